"""Sorts a recording's work on arrays and numbers: into the graph, into the guards, or done once and for all."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from geruntime.capture.operations import Operation, has_traced_form
from geruntime.capture.pending import SMALL_ARRAY
from geruntime.capture.recording import kinds
from geruntime.capture.recording.declining import Verdict
from geruntime.capture.recording.sources import Sources
from geruntime.capture.recording.stand_ins import Held, StandIn, held_by, leaves, map_leaves, peek
from geruntime.capture.recording.surroundings import Surroundings
from geruntime.graph import dims
from geruntime.runtime.session import Variable
from geruntime.tracing.sizes import DynamicSize
from geruntime.tracing.tracer import Tracer

_SIZE_OPERATORS = {
    getattr(operator, prefix + name): getattr(operator, name)
    for name in ("add", "sub", "mul", "floordiv", "mod")
    for prefix in ("", "i")
}
_POWERS = (operator.pow, operator.ipow, np.power, np.float_power)
# A constant exponent among these has a cheaper kernel, or in NumPy, another answer at -inf.
_SPECIAL_EXPONENTS = frozenset({-1, 0, 0.5, 1, 2, 3, 4})
_FILLS = (np.zeros, np.empty, np.ones, np.full)
# These look at a tracer's type alone, without dispatching on it.
_INSPECTING = (np.isscalar, np.iscomplexobj, np.isrealobj)


@dataclass(slots=True)
class Tally:
    """How much has been traced, which tells whether that pays."""

    scalar_operations: int = 0
    has_large_operation: bool = False


class Arrays:
    """Work that depends on an array from outside joins the graph. The rest is done now, and by guards if it varies."""

    def __init__(self, surroundings: Surroundings, sources: Sources, verdict: Verdict) -> None:
        self.tally = Tally()
        self._around, self._sources, self._verdict = surroundings, sources, verdict
        self._segment = sources.segment
        self._outer_error_state = np.geterr()

    def is_array(self, value: Any) -> bool:
        """Tell whether a stand-in for `value` is an array's, or a NumPy scalar's that the graph computes."""
        return (
            type(value) is np.ndarray
            or issubclass(type(value), Tracer | Variable)
            or self._sources.has(value)
        )

    def is_traced(self, held: Held) -> bool:
        """Tell whether only the graph has the elements of a value."""
        if isinstance(held.value, Tracer | Variable) or self._sources.has(held.value):
            return True
        return type(held.value) is np.ndarray and self._segment.is_stale(held.value)

    def depends_on_values(self, size: dims.Dim) -> bool:
        """Tell whether only a run of the graph knows a size."""
        return not dims.symbols_in(size) <= self._around.axes.keys()

    def compute(self, operation: Operation, *, is_operator: bool = False) -> Any:
        """Carry out an operator, or a call of a library's function."""
        name, around = operation.name, self._around
        arguments, keywords = around.opened((operation.arguments, operation.keywords), name)
        operation = replace(operation, arguments=arguments, keywords=keywords)
        operands = list(leaves((arguments, keywords)))
        is_traceable = is_operator or has_traced_form(operation) or operation.function in _INSPECTING
        if self._fills_in_graph(operation, operands):
            return self._traced(operation, operands)
        if any(map(self.is_traced, operands)) or self._writes_what_is_read(operation):
            if not is_traceable:
                raise self._verdict.decline(name, "this call cannot be traced")
            return self._traced(operation, operands)
        has_array = any(type(held.value) is np.ndarray for held in operands)
        if is_traceable and has_array and any(held.varies and not held.dim for held in operands):
            return self._traced(operation, operands)
        if not is_traceable and not kinds.is_pure(operation.function):
            raise self._verdict.decline(name, "it may have an effect, or another result on the next call")
        return self._evaluated(operation, operands, has_array=has_array)

    def _writes_what_is_read(self, operation: Operation) -> bool:
        targets = (held.value for held in leaves(operation.targets))
        return any(type(target) is np.ndarray and self._segment.reads(target) for target in targets)

    def _fills_in_graph(self, operation: Operation, operands: list[Held]) -> bool:
        """Tell whether this is np.zeros or its kin, for which no constant will do."""
        if (
            operation.function not in _FILLS
            or not operation.arguments
            or operation.keywords.keys() - {"dtype"}
        ):
            return False
        shape = operation.arguments[0]
        sizes = [peek(size) for size in (shape if type(shape) in (list, tuple) else [shape])]
        is_large = all(type(size) is int for size in sizes) and math.prod(sizes) >= SMALL_ARRAY
        return is_large or any(held.varies for held in operands)

    # In the graph

    def _traced(self, operation: Operation, operands: list[Held]) -> Any:
        exponents = leaves(operation.arguments[1:2] if operation.function in _POWERS else ())
        for held in exponents:
            if held.varies and self.evaluate("in", _SPECIAL_EXPONENTS.__contains__, StandIn(held)):
                self._around.pin(held)
        while True:
            try:
                result = self._apply(operation)
                break
            except Exception as error:
                # The call may need a number's value, as an axis for one.
                if not any(held.varies for held in operands):
                    raise self._verdict.decline_for(operation.name, error) from None
                for held in operands:
                    self._around.pin(held)
        subject = result if isinstance(result, Tracer) else None
        count = dims.product(subject.last_node.shape) if subject is not None else 0
        size = 0 if self.depends_on_values(count) else self._around.sizes()(count)
        self.tally.scalar_operations += size == 1
        self.tally.has_large_operation |= size >= SMALL_ARRAY
        return self.wrap(result, is_tensor=_gives_tensor(operation))

    def _apply(self, operation: Operation) -> Any:
        arguments, keywords = map_leaves(self._in_graph, (operation.arguments, operation.keywords))
        return self._segment.apply(operation.name, operation.function, arguments, keywords)

    def _in_graph(self, held: Held) -> Any:
        if held.dim is not None:
            return DynamicSize(self._segment.trace, held.dim)
        if held.varies or type(held.value) is np.ndarray or self._sources.has(held.value):
            return self._sources.tracer_for(held)
        return held.value

    def wrap(self, result: Any, *, is_tensor: bool = False) -> Any:
        """Return what recorded code gets for what a tracer has answered."""
        if type(result) in (list, tuple):
            return type(result)(map(self.wrap, result))
        if isinstance(result, tuple):
            return self._around.local(result._make(map(self.wrap, result)))  # type: ignore[attr-defined]
        if isinstance(result, DynamicSize) and not self.depends_on_values(result.dim):
            return self._around.size(result.dim)
        if not isinstance(result, Tracer):
            return self._around.wrap(result)
        stand_in = self._around.wrap(self._sources.original_of(result))
        held_by(stand_in).is_tensor |= is_tensor and not result.is_scalar
        return stand_in

    # Now

    def evaluate(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return the result of a function that has no effect, on values that are all known."""
        return self.compute(Operation(name, function, arguments), is_operator=True)

    def _evaluated(self, operation: Operation, operands: list[Held], *, has_array: bool) -> Any:
        around = self._around
        keywords = map_leaves(around.pin, operation.keywords)
        function = partial(operation.function, **keywords) if keywords else operation.function
        try:
            result = function(*map_leaves(lambda held: held.value, operation.arguments))
        except Exception as error:
            map_leaves(around.pin, operation.arguments)  # other numbers may do
            raise self._verdict.decline_for(operation.name, error) from None
        if not all(map(kinds.is_data, _flattened(result))):
            raise self._verdict.decline(operation.name, f"a {type(result).__name__} cannot be compiled")
        if not any(held.varies for held in operands):
            return around.wrap(result)
        if (dim := self._as_dim(operation)) is not None:
            return around.size(dim)
        if has_array or type(result) is list:
            map_leaves(around.pin, operation.arguments)
            return around.wrap(result)
        if type(result) is np.ndarray:
            self._sources.expect_axes(result, self._axes_that_follow(function, operation.arguments, result))
        if (state := np.geterr()) != self._outer_error_state:  # guards run outside the function's `with`
            function = np.errstate(**state)(function)
        return around.derived(function, operation.arguments, result, operation.name)

    def _as_dim(self, operation: Operation) -> dims.Dim | None:
        """Return arithmetic on dynamic sizes as a size, so that it can be part of a shape."""
        terms: list[Any] = [
            held_by(x).dim or peek(x) if type(x) is StandIn else x for x in operation.arguments
        ]
        if not all(type(term) is int or isinstance(term, dims.Expr) for term in terms):
            return None
        if any(type(x) is StandIn and held_by(x).varies and not held_by(x).dim for x in operation.arguments):
            return None
        if operation.function is operator.neg or operation.function is int:
            return -terms[0] if operation.function is operator.neg else terms[0]  # type: ignore[no-any-return]
        function = _SIZE_OPERATORS.get(operation.function)
        if function in (operator.floordiv, operator.mod) and not operation.arguments[1] > 0:
            return None
        return function(*terms) if function else None

    def _axes_that_follow(self, function: Callable[..., Any], arguments: Any, result: Any) -> dict[int, str]:
        """Return the axes of an array such as np.arange(n) that grow with a dynamic size, and its label."""
        axes: dict[int, str] = {}
        for label in {label for held in leaves(arguments) if held.dim and (label := dims.label_of(held.dim))}:
            size = self._around.axes[label][0]
            try:
                grown = function(*map_leaves(partial(_one_more_if, dims.symbol(label)), arguments))
            except Exception:
                continue
            pairs = enumerate(zip(result.shape, np.shape(grown), strict=False))
            axes |= {axis: label for axis, sizes in pairs if sizes == (size, size + 1)}
        return axes


def _one_more_if(symbol: dims.Dim, held: Held) -> Any:
    return held.value + 1 if held.dim == symbol else held.value


def _gives_tensor(operation: Operation) -> bool:
    first = operation.arguments[0] if operation.arguments else None
    return type(first) is StandIn and held_by(first).is_tensor and operation.is_a_tensors_own


def _flattened(result: Any) -> list[Any]:
    if type(result) is slice:
        return [result.start, result.stop, result.step]
    return (
        [leaf for item in result for leaf in _flattened(item)]
        if isinstance(result, list | tuple)
        else [result]
    )
