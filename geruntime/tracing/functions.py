"""Traces a Python function once, into one graph."""

import array
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from itertools import count
from types import CodeType, FunctionType
from typing import Any, NoReturn, TypeAlias

import numpy as np

from geruntime.core.dtypes import DType, as_dtype
from geruntime.core.errors import GeError, GeTypeError, GeValueError, MissingArgumentError
from geruntime.core.tensor import Tensor
from geruntime.graph import dims
from geruntime.graph.feeds import as_array, name_arguments
from geruntime.graph.ir import Graph, Node, Origin
from geruntime.graph.limits import MAX_CALLS, LimitError
from geruntime.tracing.aliasing import Memory
from geruntime.tracing.arguments import Traceable, has_own_arithmetic, holds_tracer, lift
from geruntime.tracing.creation import MAKERS
from geruntime.tracing.escapes import refusing_escapes
from geruntime.tracing.identity import names_any, refuse_identity_tests, true_types
from geruntime.tracing.memory_order import element_strides
from geruntime.tracing.tables import with_tables
from geruntime.tracing.trace import ConversionError, Trace, TraceError, is_library_file
from geruntime.tracing.tracer import Tracer

# For each argument's name, the label of each of its axes that may vary.
Dynamic: TypeAlias = Mapping[str, Mapping[int, str]]

_ARGUMENTS_ARE_READ_ONLY = "a graph cannot write into its arguments; work on a .copy(), or use ge.jit"


def trace(fn: Callable[..., Any], /, *args: Any, dynamic: Dynamic | None = None, **kwargs: Any) -> Graph:
    """Run NumPy code on stand-ins for the arrays among its arguments, and return the graph of what it did.

    The graph's inputs are those arrays, named after fn's parameters. Other arguments, and arrays that fn closes
    over, become constants. `dynamic={"x": {0: "batch"}}` lets axis 0 of x vary; axes with one label are equal.
    """
    if not callable(fn):
        raise GeTypeError(f"expected a function to trace, got {type(fn).__name__}")
    positional = dict(zip(positional_names(fn), args, strict=False))
    feeds = name_arguments(list(positional), args, kwargs)
    for name, value in feeds.items():
        _require_traceable(name, value)
    return _snapshot(fn, feeds, list(positional), checked_dynamic(dynamic))


def checked_dynamic(dynamic: Any) -> dict[str, dict[int, str]]:
    """Return a copy of the option `dynamic=`, or raise if it has another form."""
    match dynamic:
        case None:
            return {}
        case Mapping() if all(
            isinstance(axes, Mapping)
            and all(
                isinstance(axis, int | np.integer) and isinstance(label, str) for axis, label in axes.items()
            )
            for axes in dynamic.values()
        ):
            return {
                name: {int(axis): label for axis, label in axes.items()} for name, axes in dynamic.items()
            }
    raise GeTypeError(
        f"dynamic= gives each axis that varies a label, as {{'x': {{0: 'batch'}}}} does; got {dynamic!r}"
    )


def name_outputs(nodes: list[Node], names: Mapping[str, Node], inputs: Mapping[str, Node]) -> dict[str, Node]:
    """Call each output by its Python name where it has one of its own, and by its position otherwise."""
    python_names = {
        node: name for name, node in reversed(list(names.items())) if name not in inputs and "." not in name
    }
    outputs: dict[str, Node] = {}
    for position, node in enumerate(nodes):
        name = python_names.get(node, "output" if len(nodes) == 1 else f"output{position}")
        while name in outputs or name in inputs or names.get(name, node) is not node:
            name += "_"
        outputs[name] = node
    return outputs


def signature_of(function: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature:
    """Return a function's signature, or if it has none, one that takes anything."""
    try:
        return inspect.signature(function, follow_wrapped=follow_wrapped)
    except ValueError:  # some built-ins have none
        return inspect.signature(lambda *args, **kwargs: None)


def positional_names(function: Callable[..., Any]) -> Iterator[str]:
    """Yield a name for each position. Under a decorator they are those of the function that it wraps."""
    star = "args"
    for parameter in signature_of(function).parameters.values():
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            yield parameter.name
        elif parameter.kind is parameter.VAR_POSITIONAL:
            star = parameter.name
    yield from (f"{star}[{number}]" for number in count())


def _is_array(value: Any) -> bool:
    if isinstance(value, Traceable | type):
        return False
    return (
        isinstance(value, np.ndarray | Tensor | list | memoryview | array.array)
        or hasattr(value, "__array__")
        or hasattr(value, "__dlpack__")
    )


def _is_foreign_tensor(value: Any) -> bool:
    """Tell whether `value` is another library's plain array, such as PyTorch's."""
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)


def _holds_array(value: Any) -> bool:
    if is_dataclass(value) and not isinstance(value, type) and type(value).__eq__ is not object.__eq__:
        value = [getattr(value, field.name, None) for field in fields(value)]
    if isinstance(value, tuple | list | dict):
        return any(map(_holds_array, value.values() if isinstance(value, dict) else value))
    return isinstance(value, np.ndarray | Tensor)


def _require_traceable(name: str, value: Any) -> None:
    """Refuse an argument that the function would see as something else, or whose arrays would be frozen unseen."""
    kind = type(value).__name__
    if not _is_array(value):
        if _holds_array(value):
            raise GeTypeError(
                f"argument {name!r} is a {kind} with arrays in it; pass each as an argument of its own, or use ge.jit"
            )
    elif isinstance(value, list | array.array) or (
        has_own_arithmetic(value) and not _is_foreign_tensor(value)
    ):
        raise GeTypeError(
            f"input {name!r} is a {kind}, whose arithmetic is not an array's; pass np.asarray({name}), or use ge.jit"
        )


def _input_type(name: str, value: Any, dynamic: Dynamic) -> tuple[DType, dims.Shape]:
    if isinstance(value, np.matrix):
        raise GeTypeError(f"input {name!r} is an np.matrix, whose operators differ; pass np.asarray({name})")
    given = as_array(name, value)
    shape: list[dims.Dim] = list(given.shape)
    for axis, label in dynamic.get(name, {}).items():
        if not -len(shape) <= axis < len(shape):
            raise GeValueError(f"dynamic= names axis {axis} of input {name!r}, whose shape is {given.shape}")
        shape[axis] = dims.symbol(label)
    return as_dtype(given.dtype), tuple(shape)


class _WholeTrace(Trace):
    """A trace that fails on a refusal even if the function catches it, as it would then take a branch of its own."""

    def __init__(self, watched: CodeType | None) -> None:
        super().__init__(watched)
        self._refusals: list[TraceError] = []
        self._calls = 0
        self._error_state = np.geterr()

    def stand_in(self, name: str, value: Any, dynamic: Dynamic) -> Tracer:
        """Add the input for an argument, and return what the function gets for it."""
        self.origin = Origin("input", name)
        memory = Memory(self.input(name, *_input_type(name, value, dynamic)), _ARGUMENTS_ARE_READ_ONLY)
        if isinstance(value, np.ndarray):
            memory.strides = element_strides(value, memory.node.shape)
            memory.is_swapped = not value.dtype.isnative
        return Tracer(self, memory, is_scalar=isinstance(value, np.generic))

    def enter(self, call: str) -> None:
        super().enter(call)
        self._calls += 1
        if self._calls > MAX_CALLS:
            self.fail(
                f"a trace has at most {MAX_CALLS:,} calls; trace one step, and loop over its Model",
                LimitError,
            )
        if (state := np.geterr()) != self._error_state and "raise" in state.values():
            self.refuse(
                "a graph raises no floating-point errors; test its results with np.isfinite, or use ge.jit"
            )

    def fail(self, message: str, error: type[GeError] = GeValueError) -> NoReturn:
        try:
            super().fail(message, error)
        except TraceError as refusal:
            self._refusals.append(refusal)
            raise

    @contextmanager
    def opened(self) -> Iterator[None]:
        try:
            with super().opened():
                yield
            for refusal in self._refusals:
                # A traceback begins where the error was caught. NumPy catches some, as it tries conversions.
                caught = refusal.__traceback__
                if caught and not is_library_file(caught.tb_frame.f_code.co_filename):
                    raise refusal
        finally:
            self._refusals.clear()


def _snapshot(
    function: Callable[..., Any], feeds: Mapping[str, Any], positional: Sequence[str], dynamic: Dynamic
) -> Graph:
    """Return the graph of one call. Of `feeds`, those named in `positional` are given by position."""
    for name in dynamic:
        if name not in feeds or not _is_array(feeds[name]):
            raise MissingArgumentError(f"dynamic= names {name!r}, which is not an array among the arguments")
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code:
        refuse_identity_tests(code, {name: value for name, value in feeds.items() if _is_array(value)})

    def traced(function: Callable[..., Any]) -> Graph:
        trace = _WholeTrace(code)
        given = {name: trace.stand_in(name, x, dynamic) if _is_array(x) else x for name, x in feeds.items()}
        arguments = [given.pop(name) for name in positional]
        try:
            signature_of(function, follow_wrapped=False).bind(*arguments, **given)
        except TypeError as error:
            raise GeTypeError(f"cannot call the traced function: {error}") from None
        with refusing_escapes(trace, [function, *feeds.values()]), trace.opened(), true_types(function):
            nodes = _results(trace, function(*arguments, **given))
        names = trace.names()
        return trace.finish(name_outputs(nodes, names, trace.inputs), names)

    if not isinstance(function, FunctionType):
        return traced(function)
    try:
        try:
            return traced(function)
        except ConversionError:
            return traced(with_tables(function))
    except TraceError:
        if not names_any(function, {maker.__name__ for maker in MAKERS}):
            raise
    return traced(with_tables(function, traces_makers=True))


def _results(trace: Trace, returned: Any) -> list[Node]:
    trace.enter("return")
    results = returned if isinstance(returned, tuple | list) else [] if returned is None else [returned]
    if isinstance(returned, dict) or any(map(holds_tracer, results)):
        trace.refuse("a graph returns an array, or one flat tuple of arrays; ge.jit returns any nesting")
    return [lift(trace, result) for result in results]
