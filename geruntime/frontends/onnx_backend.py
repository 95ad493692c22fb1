"""geruntime behind ONNX's Backend interface, which the `onnx` package's own test suite drives."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, defs, helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from geruntime.core.device import get_device
from geruntime.core.errors import GeError, UnsupportedError
from geruntime.graph.feeds import name_arguments
from geruntime.onnx import from_onnx
from geruntime.onnx.rules import NEWEST_OPSET
from geruntime.runtime.model import Model, compile


class PreparedModel(BackendRep):
    """A compiled ONNX model. `model` is the Model behind it."""

    def __init__(self, model: Model, input_names: Sequence[str], output_names: Sequence[str]) -> None:
        self.model = model
        self._input_names = input_names
        self._output_names = output_names
        self._outputs = namedtupledict("Outputs", output_names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Run on one array, a list or a dict of them. The outputs can be indexed by position or by name."""
        if not isinstance(inputs, Mapping):
            inputs = name_arguments(
                self._input_names, inputs if isinstance(inputs, list | tuple) else [inputs], {}
            )
        outputs = self.model.run(inputs)
        return self._outputs(*(outputs[name] for name in self._output_names))


class GeBackend(Backend):
    """The backend. A device is "CPU" or "CUDA", and other keywords are options of `compile`."""

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """Import and compile `model`."""
        stored = {tensor.name for tensor in model.graph.initializer}
        fed = [entry.name for entry in model.graph.input if entry.name not in stored]
        # ONNX's test runner hands a case's tolerances to the backend along with its options.
        options = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        compiled = compile(from_onnx(model), device=device.lower(), **options)
        return PreparedModel(compiled, fed, [entry.name for entry in model.graph.output])

    @classmethod
    def run_node(
        cls, node: NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Run one node on a list of arrays, at `opset_version` or else the newest opset."""
        opset = kwargs.pop("opset_version", min(NEWEST_OPSET, defs.onnx_opset_version()))
        feeds = name_arguments(list(filter(None, node.input)), [np.asarray(value) for value in inputs], {})
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in feeds.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        graph = helper.make_graph([node], "node", declared, results)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
        return cls.prepare(model, device, **kwargs).run(feeds)

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Tell whether the model's ops and types are supported, without compiling it."""
        try:
            from_onnx(model)
        except UnsupportedError:
            return False
        return cls.supports_device(device)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Tell whether this machine has `device`."""
        try:
            get_device(device.lower())
        except GeError:
            return False
        return True
