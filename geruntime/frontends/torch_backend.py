"""The back end of `torch.compile(module, backend="geruntime")`.

Dynamo hands over graphs whose weights are inputs, so a changed weight is seen. It also guards the grad mode and which
inputs need gradients. What an ONNX model would not do just as the graph does stays with PyTorch.
"""

import copy
import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from geruntime.core.errors import GeError, UnsupportedError
from geruntime.core.tensor import tensor
from geruntime.frontends.pytorch import exported, functional, to_onnx
from geruntime.onnx import from_onnx
from geruntime.onnx.functions import all_nodes
from geruntime.runtime.model import Model, compile

log = logging.getLogger("geruntime")  # It is given text, since a record of an error would hold its tensors.

# For so many sets of Python numbers a graph is exported. With others it runs in PyTorch.
MAX_EXPORTS = 8
# PyTorch's draws have to come from its own generator.
_RANDOM_OPS = ("Random", "Bernoulli", "Multinomial", "Dropout")


def backend(module: Any, example_inputs: Sequence[Any]) -> Callable[..., Any]:
    """Return what runs one of Dynamo's graphs."""
    try:
        return _CompiledGraph(module)
    except UnsupportedError as error:
        log.info("a graph runs in PyTorch: %s", str(error))
        forward: Callable[..., Any] = module.forward
        return forward


class _CompiledGraph:
    """A graph that is exported at its first call, since an export cannot start inside Dynamo's."""

    def __init__(self, module: Any) -> None:
        self._module = module
        inputs = module.graph.find_nodes(op="placeholder")
        # Dynamo passes tensors, the sizes of their dynamic axes, and other numbers.
        self._tensors = {slot: _fake(node) for slot, node in enumerate(inputs) if not _is_number(node)}
        axes = {
            str(size): (slot, axis) for slot, x in self._tensors.items() for axis, size in enumerate(x.shape)
        }
        others = {slot: _fake(node) for slot, node in enumerate(inputs) if slot not in self._tensors}
        self._sizes = {slot: axes[str(value)] for slot, value in others.items() if str(value) in axes}
        self._numbers = [slot for slot in others if slot not in self._sizes]
        self._models: dict[str, Model | None] = {}
        _require_pure(module.graph, list(self._tensors.values()))

    def __call__(self, *inputs: Any) -> Any:
        tensors = tuple(inputs[slot].detach().resolve_neg() for slot in self._tensors)
        numbers = {
            slot: inputs[slot].item() if torch.is_tensor(inputs[slot]) else inputs[slot]
            for slot in self._numbers
        }
        key = repr(numbers)  # which tells 0.0 from -0.0, and takes a NaN for itself
        if key not in self._models and len(self._models) < MAX_EXPORTS:
            self._models[key] = self._compile(tensors, numbers)
        if model := self._models.get(key):
            try:
                results = model(*map(tensor, tensors))
                return tuple(map(torch.from_dlpack, results if isinstance(results, tuple) else [results]))
            except GeError as error:  # It has written nothing, so PyTorch can raise its own.
                log.info("a call runs in PyTorch: %s", str(error))
        return self._module(*inputs)

    def _compile(self, example: tuple[Any, ...], numbers: Mapping[int, Any]) -> Model | None:
        module = self._of_tensors(numbers)
        dynamic = {
            node.target: {axis: str(size) for axis, size in enumerate(value.shape) if not str(size).isdigit()}
            for node, value in zip(
                module.graph.find_nodes(op="placeholder"), self._tensors.values(), strict=True
            )
        }
        try:
            with warnings.catch_warnings(
                action="ignore"
            ):  # which are about the exporter, and not the user's code
                proto = to_onnx(functional(exported(module, example, dynamic)))
            if any(node.op_type.startswith(_RANDOM_OPS) for node in all_nodes(proto.graph.node)):
                raise UnsupportedError("it draws random numbers")
            model = compile(from_onnx(proto), device=str(example[0].device))
        except GeError as error:
            log.info("a graph runs in PyTorch: %s", str(error))
            return None
        log.info("a graph of %d nodes is compiled", len(proto.graph.node))
        return model

    def _of_tensors(self, numbers: Mapping[int, Any]) -> Any:
        """Return a graph that takes only the tensors: it reads the sizes from them, and holds these numbers."""
        graph = copy.deepcopy(self._module.graph)
        inputs = graph.find_nodes(op="placeholder")
        with graph.inserting_before(inputs[-1].next):
            values = {
                slot: graph.call_method("size", (inputs[x], axis)) for slot, (x, axis) in self._sizes.items()
            }
            values |= {slot: graph.call_function(type(number), (number,)) for slot, number in numbers.items()}
        for slot, value in values.items():
            for item in list(inputs[slot].users) if torch.is_tensor(_fake(inputs[slot])) else ():
                item.replace_all_uses_with(value)
                graph.erase_node(item)
            inputs[slot].replace_all_uses_with(value)
            graph.erase_node(inputs[slot])
        return torch.fx.GraphModule(self._module, graph)


def _fake(node: Any) -> Any:
    """Return Dynamo's stand-in for a node's value."""
    return node.meta.get("example_value")


def _is_number(node: Any) -> bool:
    """A Python float comes as a tensor whose item is taken."""
    return not torch.is_tensor(_fake(node)) or (
        bool(node.users) and all(x.target == "item" for x in node.users)
    )


def _require_pure(graph: Any, inputs: list[Any]) -> None:
    """Raise unless a graph only makes new, plain tensors of these."""
    outputs = list(map(_fake, graph.output_node().args[0]))
    if not (inputs and outputs and all(map(torch.is_tensor, outputs))):
        raise UnsupportedError("it does not take and return tensors")
    if any(value.requires_grad for value in outputs):
        raise UnsupportedError("it needs gradients")
    values = [*inputs, *outputs]
    if len({value.device for value in values}) > 1:
        raise UnsupportedError("its tensors are on several devices")
    if any(value.layout != torch.strided or value.is_complex() or value.is_nested for value in values):
        raise UnsupportedError("it has a sparse, complex or nested tensor")
    given, made = ({value.untyped_storage() for value in own} for own in (inputs, outputs))
    if len(made) < len(outputs) or given & made:
        raise UnsupportedError("it returns a view")
    modes = [node.args[0] for node in graph.nodes if node.target is torch._C._set_grad_enabled]
    if modes and modes[-1] != torch.is_grad_enabled():
        raise UnsupportedError("it changes the grad mode")
