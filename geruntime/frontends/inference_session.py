"""geruntime behind ONNX Runtime's Python interface."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from copy import deepcopy
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from geruntime.core.errors import GeTypeError, GeValueError, did_you_mean
from geruntime.core.pool import own_thread_count
from geruntime.core.tensor import Tensor
from geruntime.devices import devices
from geruntime.graph.ir import Graph, GraphFamily
from geruntime.graph.reference_ops import Array
from geruntime.onnx import require_onnx
from geruntime.runtime.model import compile

if TYPE_CHECKING:
    from geruntime.onnx.metadata import ModelMetadata, NodeArg

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"

ProviderOptions: TypeAlias = Mapping[str, Any]
Provider: TypeAlias = str | tuple[str, ProviderOptions]


class InferenceSession:
    """An ONNX model, compiled, with the interface of `onnxruntime.InferenceSession`.

    Of `sess_options` it reads `intra_op_num_threads`. It runs on the first of `providers` that is at hand, and else on
    the CPU. Several threads may call it at once.
    """

    def __init__(
        self,
        path_or_bytes: str | PathLike[str] | bytes,
        sess_options: Any = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[ProviderOptions] | None = None,
    ) -> None:
        self._threads = 0 if sess_options is None else _thread_count(sess_options)
        self._device = _device_for(providers or (), provider_options)
        with own_thread_count(self._threads):
            self._model = compile(self._read(path_or_bytes), device=self._device)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Array]:
        """Return the outputs that are named, or else all, as NumPy arrays. `run_options` has no effect."""
        positions = (
            [*map(self._position_of, output_names)] if output_names else range(len(self._output_names))
        )
        if missing := [name for name in self._input_names if name not in input_feed]:
            raise GeValueError(
                f"the inputs {missing} are missing from the feed, which has {list(input_feed)}"
            )
        with own_thread_count(self._threads):
            if len(input_feed) == len(self._input_names):  # Only a call by position can skip Python.
                results = self._model(*[input_feed[name] for name in self._input_names])
                results = results if isinstance(results, tuple) else [results]
            else:
                results = list(self._model.run(input_feed).values())
        return [_as_array(results[position]) for position in positions]

    def get_inputs(self) -> list[NodeArg]:
        """Return the `name`, `type` and `shape` of each input that has to be fed."""
        return deepcopy(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        """Return the same for each output."""
        from geruntime.onnx.metadata import inferred_outputs

        return inferred_outputs(self._structure)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Return the same for each input that an initializer stands for unless it is fed."""
        return deepcopy(self._optional_inputs)

    def get_modelmeta(self) -> ModelMetadata:
        """Return the model's producer, its description and its custom metadata."""
        return deepcopy(self._metadata)

    def get_providers(self) -> list[str]:
        """Return ONNX Runtime's names for the devices in use."""
        return [CPU] if self._device == "cpu" else [CUDA, CPU]

    def _read(self, path_or_bytes: str | PathLike[str] | bytes) -> Graph | GraphFamily:
        """Note what a model says of itself, and return its graph."""
        require_onnx()
        from geruntime.onnx.family import import_model
        from geruntime.onnx.files import read_model
        from geruntime.onnx.flat_model import FlatModel
        from geruntime.onnx.metadata import metadata_of, node_arg
        from geruntime.onnx.structure import optional_inputs

        proto, folders = read_model(path_or_bytes)
        flat = FlatModel(proto, folders)
        self._metadata, self._structure = metadata_of(proto), flat.structure
        self._inputs = [node_arg(entry) for entry in proto.graph.input if entry.name in flat.inputs]
        self._optional_inputs = list(map(node_arg, optional_inputs(proto)))
        self._input_names, self._output_names = list(flat.inputs), list(flat.outputs.values())
        return import_model(flat)

    def _position_of(self, name: str) -> int:
        if name not in self._output_names:
            raise GeValueError(f"there is no output named {name!r}{did_you_mean(name, self._output_names)}")
        return self._output_names.index(name)


def _as_array(result: Any) -> Array:
    return np.array(result.numpy()) if isinstance(result, Tensor) else np.asarray(result)


def _thread_count(options: Any) -> int:
    if not hasattr(options, "intra_op_num_threads"):
        raise GeTypeError(f"sess_options must be ONNX Runtime's SessionOptions, not {type(options).__name__}")
    return max(int(options.intra_op_num_threads), 0)


def _device_for(providers: Sequence[Provider], all_options: Sequence[ProviderOptions] | None) -> str:
    if isinstance(providers, str) or (all_options and len(all_options) != len(providers)):
        raise GeTypeError(
            "providers must be a list, and provider_options a list with a dict for each of them"
        )
    for provider, given in zip(providers, all_options or [{}] * len(providers), strict=True):
        name, options = (provider, given) if isinstance(provider, str) else provider
        if name == CPU:
            break
        if name == CUDA and (device := f"cuda:{options.get('device_id', 0)}") in devices():
            return device
        warnings.warn(f"the provider {name!r} is not available, and is passed over", stacklevel=3)
    return "cpu"
