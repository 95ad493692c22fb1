"""Traces a Python function: once, for `trace`, or again for each kind of arguments, for `jit`."""

import array
import inspect
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from types import CodeType, FunctionType
from typing import Any, NoReturn, TypeAlias

import numpy as np

from geruntime.core.dtypes import DType, as_dtype
from geruntime.core.errors import GeError, GeTypeError, GeValueError, MissingArgumentError
from geruntime.core.tensor import Tensor
from geruntime.graph import dims
from geruntime.graph.feeds import as_array, name_arguments
from geruntime.graph.ir import Graph, GraphFamily, Node, Origin
from geruntime.tracing.aliasing import Memory
from geruntime.tracing.arguments import Traceable, holds_tracer, lift
from geruntime.tracing.memory_order import element_strides
from geruntime.tracing.tables import with_tables
from geruntime.tracing.trace import ConversionError, Trace, TraceError, is_library_file
from geruntime.tracing.tracer import Tracer

# For each argument's name, the label of each of its axes that may vary.
Dynamic: TypeAlias = Mapping[str, Mapping[int, str]]

_ARGUMENTS_ARE_READ_ONLY = "a compiled function cannot write into its arguments; work on a .copy()"


def trace(fn: Callable[..., Any], /, *args: Any, dynamic: Dynamic | None = None, **kwargs: Any) -> Graph:
    """Run NumPy code on stand-ins for the arrays among its arguments, and return the graph of what it did.

    The graph's inputs are those arrays, named after fn's parameters. Other arguments, and arrays that fn closes
    over, become constants. `dynamic={"x": {0: "batch"}}` lets axis 0 of x vary; axes with one label are equal.
    """
    function = TracedFunction(fn, dynamic)
    return function.specialize(function.name_arguments(*args, **kwargs))


def _is_array(value: Any) -> bool:
    if isinstance(value, Traceable | type):
        return False
    return (
        isinstance(value, np.ndarray | Tensor | list | memoryview | array.array)
        or hasattr(value, "__array__")
        or hasattr(value, "__dlpack__")
    )


def _fingerprint(name: str, value: Any) -> Hashable:
    """Return a key that tells 1 from 1.0 and True, and 0.0 from -0.0."""
    if isinstance(value, tuple):
        return type(value), *(_fingerprint(name, item) for item in value)
    if not isinstance(value, Hashable) or isinstance(value, Tensor):
        raise GeTypeError(
            f"argument {name!r} is neither an array nor a constant that can be hashed, but holds a "
            f"{type(value).__name__}; pass each array as an argument of its own"
        )
    return _spelling(value), value


def _spelling(value: Any) -> object:
    """Return what equality overlooks in a constant, and in the numbers that it is made of."""
    if isinstance(value, frozenset):
        return frozenset((item, _spelling(item)) for item in value)
    if isinstance(value, tuple):
        return type(value), *map(_spelling, value)
    if is_dataclass(value) and type(value).__eq__ is not object.__eq__:
        return type(value), *(_spelling(getattr(value, x.name)) for x in fields(value) if x.compare)
    return type(value), repr(value) if isinstance(value, float | complex | np.inexact) else None


class _WholeTrace(Trace):
    """A trace that fails on a refusal even if the function catches it, as it would then take a branch of its own."""

    def __init__(self, watched: CodeType | None) -> None:
        super().__init__(watched)
        self._refusals: list[TraceError] = []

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


class TracedFunction(GraphFamily):
    """The graphs of one Python function."""

    def __init__(self, function: Callable[..., Any], dynamic: Dynamic | None = None) -> None:
        if not callable(function):
            raise GeTypeError(f"expected a function to trace, got {type(function).__name__}")
        self.function = function
        self.dynamic = dict(dynamic or {})
        self._signature = _signature(function)
        parameters = self._signature.parameters.values()
        self._star = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)
        self._positional = [
            p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        ]
        self._required = [
            p.name
            for p in parameters
            if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return TracedFunction, (self.function, self.dynamic)

    def name_arguments(self, *arguments: Any, **keywords: Any) -> dict[str, Any]:
        extra = range(len(arguments) - len(self._positional)) if self._star else ()
        return name_arguments(
            [*self._positional, *(f"{self._star}[{i}]" for i in extra)], arguments, keywords
        )

    def key(self, feeds: Mapping[str, Any]) -> Hashable:
        return tuple(
            (name, self._describe(name, value), self._strides(name, value), isinstance(value, np.generic))
            if _is_array(value)
            else (name, _fingerprint(name, value))
            for name, value in feeds.items()
        )

    def specialize(self, feeds: Mapping[str, Any]) -> Graph:
        for name in [*self._required, *self.dynamic]:
            if name not in feeds:
                raise MissingArgumentError(f"input {name!r} is missing: expected an array, got nothing")
        try:
            return self._trace(self.function, feeds)
        except ConversionError:
            if not isinstance(self.function, FunctionType):
                raise
        return self._trace(with_tables(self.function), feeds)

    def _trace(self, function: Callable[..., Any], feeds: Mapping[str, Any]) -> Graph:
        trace = _WholeTrace(getattr(inspect.unwrap(self.function), "__code__", None))
        stand_ins = {name: self._stand_in(trace, name, value) for name, value in feeds.items()}
        with trace.opened():
            returned = self._call(function, stand_ins)
            trace.enter("return")
            results = (
                returned if isinstance(returned, tuple | list) else [] if returned is None else [returned]
            )
            if isinstance(returned, dict) or any(map(holds_tracer, results)):
                trace.refuse("a compiled function returns an array, or one flat tuple of arrays")
            nodes = [lift(trace, result) for result in results]
        names = trace.names()
        return trace.finish(_name_outputs(nodes, names, trace.inputs), names)

    def _call(self, function: Callable[..., Any], values: dict[str, Any]) -> Any:
        arguments = []
        for name in self._positional:
            if name not in values:
                break
            arguments.append(values.pop(name))
        arguments += [values.pop(name) for name in list(values) if name.startswith(f"{self._star}[")]
        try:
            self._signature.bind(*arguments, **values)
        except TypeError as error:
            raise GeTypeError(f"cannot call the traced function: {error}") from None
        return function(*arguments, **values)

    def _describe(self, name: str, value: Any) -> tuple[DType, dims.Shape]:
        if isinstance(value, np.matrix):
            raise GeTypeError(
                f"input {name!r} is an np.matrix, whose operators differ; pass np.asarray({name})"
            )
        given = as_array(name, value)
        shape: list[dims.Dim] = list(given.shape)
        for axis, label in self.dynamic.get(name, {}).items():
            if not -len(shape) <= axis < len(shape):
                raise GeValueError(
                    f"dynamic= names axis {axis} of input {name!r}, whose shape is {given.shape}"
                )
            shape[axis] = dims.symbol(label)
        return as_dtype(given.dtype), tuple(shape)

    def _strides(self, name: str, value: Any) -> dims.Shape | None:
        """Return an argument's strides unless it is row-major. They decide whether a reshape shares memory."""
        return element_strides(value) if isinstance(value, np.ndarray) and name not in self.dynamic else None

    def _stand_in(self, trace: Trace, name: str, value: Any) -> Any:
        if not _is_array(value):
            _fingerprint(name, value)
            return value
        trace.origin = Origin("input", name)
        memory = Memory(trace.input(name, *self._describe(name, value)), _ARGUMENTS_ARE_READ_ONLY)
        memory.strides = self._strides(name, value)
        return Tracer(trace, memory, is_scalar=isinstance(value, np.generic))


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except ValueError:  # some built-ins have none
        return inspect.signature(lambda *args, **kwargs: None)


def _name_outputs(
    nodes: list[Node], names: Mapping[str, Node], inputs: Mapping[str, Node]
) -> dict[str, Node]:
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
