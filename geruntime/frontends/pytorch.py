"""PyTorch modules as graphs, by way of PyTorch's own ONNX exporter."""

import inspect
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from geruntime.core.errors import GeRuntimeError, GeTypeError, GeValueError, UnsupportedError, did_you_mean
from geruntime.graph.ir import Graph, GraphFamily
from geruntime.onnx import from_onnx
from geruntime.tracing.functions import Dynamic, checked_dynamic


def from_torch(
    module_or_exported_program: Any, /, *example: Any, dynamic: Dynamic | None = None
) -> Graph | GraphFamily:
    """Return the graph of a `torch.nn.Module` for arguments like `example`, or of an `ExportedProgram`.

    The inputs are named after `forward`'s parameters, and the weights are copied in. `dynamic={"x": {0: "batch"}}`
    lets axis 0 of x vary; axes with one label are equal.
    """
    if not all(map(find_spec, ("torch", "onnxscript"))):
        raise GeRuntimeError("from_torch needs PyTorch and its exporter: pip install 'geruntime[torch]'")
    import torch

    given = module_or_exported_program
    if isinstance(given, torch.export.ExportedProgram):
        if example or dynamic:
            raise GeTypeError("an ExportedProgram has its example and its dynamic axes already")
        return from_onnx(to_onnx(functional(given)))
    if not isinstance(given, torch.nn.Module):
        raise GeTypeError(f"expected a torch.nn.Module or an ExportedProgram, got {type(given).__name__}")
    try:
        arguments = inspect.signature(given.forward).bind(*example).arguments
    except TypeError as error:
        raise GeTypeError(f"the example does not fit {type(given).__name__}.forward: {error}") from None
    labels = _labels(arguments, checked_dynamic(dynamic))
    return from_onnx(to_onnx(functional(exported(given, example, labels)), labels))


def _labels(arguments: Mapping[str, Any], dynamic: dict[str, dict[int, str]]) -> dict[str, dict[int, str]]:
    """Return the label of each dynamic axis, by argument and counted from the front."""
    tensors = {name: value for name, value in arguments.items() if hasattr(value, "ndim")}
    for name, axes in dynamic.items():
        if name not in tensors:
            raise GeValueError(f"dynamic names {name!r}, which is no tensor{did_you_mean(name, tensors)}")
        if not all(-tensors[name].ndim <= axis < tensors[name].ndim for axis in axes):
            raise GeValueError(f"dynamic names an axis that {name!r} does not have")
    return {
        name: {axis % tensors[name].ndim: label for axis, label in axes.items()}
        for name, axes in dynamic.items()
    }


def exported(module: Any, example: tuple[Any, ...], dynamic: Mapping[str, Mapping[int, str]]) -> Any:
    """Return the ExportedProgram of a module in which these axes vary."""
    import torch

    call, shapes = inspect.signature(module.forward).bind(*example), torch.export.ShapesCollection()
    for name in filter(dynamic.get, dynamic):
        value = call.arguments[name]
        # PyTorch takes an example's size of 1 for that of every call.
        repeats = [2 if size == 1 and axis in dynamic[name] else 1 for axis, size in enumerate(value.shape)]
        call.arguments[name] = value = value.repeat(repeats) if 2 in repeats else value
        shapes[value] = dict.fromkeys(dynamic[name], torch.export.Dim.DYNAMIC)
    try:
        return torch.export.export(module, call.args, dynamic_shapes=shapes if len(shapes) else None)
    except Exception as error:
        raise _not_exported(error) from error


def functional(program: Any) -> Any:
    """Return a program with no write in place, or raise if one of its writes would be lost."""
    program = program.run_decompositions({})
    signature = program.graph_signature
    if written := [*signature.user_inputs_to_mutate.values(), *signature.buffers_to_mutate.values()]:
        raise UnsupportedError(
            f"the module writes into {written[0]!r}, which a graph would not; for a module in training, call eval()"
        )
    return program


def to_onnx(program: Any, labels: Mapping[str, Mapping[int, str]] = {}) -> Any:
    """Return a program's ModelProto, in which the axes of inputs have these labels."""
    import torch

    try:
        model = torch.onnx.export(program, verbose=False).model_proto
    except Exception as error:
        raise _not_exported(error) from error
    names = {
        entry.type.tensor_type.shape.dim[axis].dim_param: label
        for entry in model.graph.input
        for axis, label in labels.get(entry.name, {}).items()
    }
    for entry in (*model.graph.input, *model.graph.output):
        for dim in entry.type.tensor_type.shape.dim:
            if dim.dim_param and dim.dim_param in names:
                dim.dim_param = names[dim.dim_param]
    return model


def _not_exported(error: BaseException) -> UnsupportedError:
    while error.__cause__:
        error = error.__cause__
    return UnsupportedError(f"PyTorch cannot export it: {str(error).strip().partition(chr(10))[0]}")
