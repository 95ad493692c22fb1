"""Sorts calls, and traces those of Python's and NumPy's functions."""

import ast
import math
import operator
import random
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product
from typing import Any

import numpy as np

from geruntime.tracing.handlers import HANDLERS, handler_of
from geruntime.tracing.sizes import DynamicSize
from geruntime.tracing.staging import prelude
from geruntime.tracing.staging.arithmetic import ARITHMETIC, item
from geruntime.tracing.staging.generators import Generators
from geruntime.tracing.staging.inlining import OTHER_STREAM, Inlining
from geruntime.tracing.staging.integers import as_constant, as_index, as_size, compile_in, is_integer
from geruntime.tracing.staging.numbers import chosen, for_each_type, is_only, kinds_of, truth_of
from geruntime.tracing.staging.sequences import backwards, enumerated, larger, product_of, smaller, zipped
from geruntime.tracing.staging.stacks import Stacks
from geruntime.tracing.staging.trace import LoopTrace
from geruntime.tracing.staging.values import (
    Function,
    Indexed,
    Items,
    Method,
    Mixed,
    Outer,
    Range,
    is_array,
)
from geruntime.tracing.trace import TraceError
from geruntime.tracing.tracer import Scalar, Tracer, dispatch

_FOLDS: dict[Any, Any] = {
    sum: prelude.total, math.prod: prelude.product, min: prelude.least, max: prelude.greatest, any: prelude.some,
    all: prelude.every,
}  # fmt: skip
_OF_INTEGERS: dict[Any, Any] = {
    math.gcd: prelude.common_divisor, math.isqrt: prelude.integer_root, math.factorial: prelude.factorial,
    pow: prelude.modular_power,
}  # fmt: skip
# How many of the leading arguments of these are sizes or shapes.
_SHAPED = {"zeros": 1, "ones": 1, "empty": 1, "full": 1, "eye": 2, "identity": 1, "arange": 2, "reshape": 99}
# To these a list of arrays is one array.
_STACKING = (np.array, np.asarray, np.sum, np.mean, np.max, np.min)
_DESCRIBING = (np.dtype, np.finfo, np.iinfo, slice)


class Calls(Inlining):
    """The whole interpreter."""

    def __init__(
        self, trace: LoopTrace, first_slots: Sequence[Any], is_transparent: Callable[[Any], bool]
    ) -> None:
        super().__init__(trace, first_slots, is_transparent)
        self.stacks = Stacks(self.memories, self.flow.forms)
        self.generators = Generators(trace, self.around, self.sequences)

    def evaluate_call(self, node: ast.Call) -> Any:
        """Return the value of a call."""
        function = self.evaluate(node.func)
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "call")
        if function is print:
            self.visit(node, name)
            self.trace.refuse("only Python can print; append to a list, and print that after the loop")
        first = node.args[0] if node.args else None
        if (
            isinstance(first, ast.GeneratorExp | ast.ListComp)
            and _is_among(function, _FOLDS)
            and not node.keywords
        ):
            is_lazy = isinstance(first, ast.GeneratorExp) or function not in (any, all)
            if is_lazy and len(node.args) == 1:
                return self._comprehend(first, _FOLDS[function], self._source_of(first))
        if isinstance(first, ast.GeneratorExp) and _is_among(function, (list, tuple, sum)):
            arguments = [self.evaluate_list(first), *self.evaluate_all(node.args[1:])]
        elif isinstance(first, ast.ListComp) and _is_among(function, _STACKING):
            arguments = [self.evaluate_list(first, is_for_numpy=True), *self.evaluate_all(node.args[1:])]
        else:
            arguments = self.evaluate_all(node.args)
        keywords = {x.arg or self.refuse_syntax(node): self.evaluate(x.value) for x in node.keywords}
        self.visit(node, name)
        self._site = node
        return self.call(function, arguments, keywords)

    def call(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        """Return `function(*arguments, **keywords)`."""
        match function:
            case Function():
                return self._inline(function, arguments, keywords)
            case Method(owner, str(name)):
                return self._call_method(owner, name, arguments, keywords)
            case Method(owner, method):
                return self.call(method, [owner, *arguments], keywords)
            case Outer():
                return self.call(self._callee(function), arguments, keywords)
        if not callable(function) or isinstance(function, Tracer):
            self.trace.refuse("only Python can call this")
        if (result := self._call_builtin(function, arguments, keywords)) is not NotImplemented:
            return result
        return self._call_library(function, arguments, keywords)

    # Python's own functions

    def _call_builtin(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        trace, sequences = self.trace, self.sequences
        if function is range and 0 < len(arguments) < 4 and not keywords:
            ends = [as_index(trace, x) for x in arguments]
            steps = Range(*ends) if ends[1:] else Range(0, *ends)
            trace.leave_to_python(truth_of(trace, steps.step == 0))
            return steps
        if function is enumerate and arguments:
            (start,) = [*arguments[1:], *keywords.values()] or [0]
            return enumerated(sequences.indexed(arguments[0]), as_index(trace, start))
        if function is zip and arguments and keywords.keys() <= {"strict"}:
            parts = list(map(sequences.indexed, arguments))
            for part in parts[1:] if keywords.get("strict") else ():
                trace.leave_to_python(truth_of(trace, part.length != parts[0].length))
            return zipped(trace, parts)
        if function is np.ndindex and arguments and not keywords:
            shape = arguments[0] if type(arguments[0]) is tuple and not arguments[1:] else arguments
            for size in shape:
                trace.leave_to_python(truth_of(trace, as_index(trace, size) < 0))
            function, arguments = product, [Range(0, as_index(trace, size)) for size in shape]
        if function is product and arguments and keywords.keys() <= {"repeat"}:
            if not all(type(sequences.opened(x)) in (Range, tuple, Items) for x in arguments):
                trace.refuse("it takes ranges and tuples; write nested loops")
            repeat = as_constant(trace, keywords.get("repeat", 1), "repeat= depends on values")
            return product_of(list(map(sequences.indexed, arguments)) * repeat)
        if _is_among(function, _FOLDS) and (len(arguments) == 1 or function not in (min, max)):
            return self.call_prelude(_FOLDS[function], arguments, keywords)
        if keywords:
            return NotImplemented
        if function is pow and len(arguments) == 2:
            return for_each_type(trace, pow, *map(sequences.plain, arguments))
        if _is_among(function, _OF_INTEGERS):
            if function is pow and any(not is_only(x, int) for x in arguments):
                trace.refuse("it takes Python's own integers; convert them with int()")
            return self.call_prelude(_OF_INTEGERS[function], [as_index(trace, x) for x in arguments], {})
        if (
            function is isinstance
            and len(arguments) == 2
            and (kinds_of(arguments[0]) or is_array(arguments[0]))
        ):
            return for_each_type(trace, isinstance, *arguments)
        if function is min or function is max:
            return reduce(partial(self._extreme, function), arguments)
        return self._call_on_sequence(function, *arguments) if len(arguments) == 1 else NotImplemented

    def _call_on_sequence(self, function: Any, value: Any) -> Any:
        sequences = self.sequences
        if function is ord:
            return self.code_of(value)
        if function is len:
            return sequences.length(value)
        if function is sorted and len(pair := sequences.unrolled(value)) == 2:
            return sequences.new_list([self._extreme(min, *pair), self._extreme(max, *pair[::-1])])
        if function is tuple or function is list:
            return (tuple if function is tuple else sequences.new_list)(sequences.unrolled(value))
        if function is not reversed or type(value) is Indexed:
            return NotImplemented
        if type(value) is Range and type(value.step) is int and abs(value.step) == 1:
            return Range(value.stop - value.step, value.start - value.step, -value.step)
        return backwards(sequences.indexed(value))

    def _extreme(self, function: Any, best: Any, other: Any) -> Any:
        trace = self.trace
        if not (kinds_of(best) and kinds_of(other)):
            trace.refuse("it takes numbers; use np.minimum or np.maximum for arrays")
        if is_only(best, int) and is_only(other, int):
            return (smaller if function is min else larger)(trace, best, other)
        is_better = for_each_type(trace, operator.lt if function is min else operator.gt, other, best)
        if isinstance(is_better := truth_of(trace, is_better), bool):
            return other if is_better else best
        return chosen(trace, [(is_better, other), (True, best)])

    # NumPy's functions, and methods

    def append(self, target: Outer, value: Any) -> None:
        """Carry out `target.append(value)` on a list from around the loop."""
        self.stacks.append(target, value)

    def _call_method(self, owner: Any, name: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if type(owner) is Outer and type(owner.value) is not list:
            return self.generators.call(owner, name, arguments, keywords)
        if type(owner) is Outer or type(owner) is Items:
            if name != "append" or keywords or len(arguments) != 1:
                self.trace.refuse("of a list's methods only append can be compiled; use an array")
            if isinstance(owner, Outer):
                return self.append(owner, *arguments)
            self.sequences.require_changeable(owner)
            return owner.append(*arguments)
        if name in ("bit_length", "bit_count") and is_only(owner, int):
            return self.call_prelude(getattr(prelude, name), [owner, *arguments], keywords)
        if name == "item" and not arguments and not is_only(owner, int) and not is_only(owner, float):
            return self._traced(partial(item, self.trace), [owner], keywords)
        if name in _SHAPED:
            arguments = self._with_sizes(name, arguments)
        return self._traced(
            lambda x, *given, **named: getattr(x, name)(*given, **named), [owner, *arguments], keywords
        )

    def _call_library(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        trace, name = self.trace, self.trace.origin.op_type
        is_constant = all(_is_constant(x) for x in (*arguments, *keywords.values()))
        is_of_numbers = _is_among(function, ARITHMETIC) or type(function) is np.ufunc
        if _is_among(function, _DESCRIBING) or (is_of_numbers and is_constant):
            with np.errstate(all="ignore"):
                return function(*arguments, **keywords)
        if _is_among(function, ARITHMETIC):
            return self._traced(partial(ARITHMETIC[function], trace), arguments, keywords)
        owner = getattr(function, "__self__", None)
        key: Any
        if type(function) is np.ufunc:
            if len(arguments) > function.nin:
                keywords, arguments = (
                    keywords | {"out": tuple(arguments[function.nin :])},
                    arguments[: function.nin],
                )
            elif "out" in keywords and type(keywords["out"]) is not tuple:
                keywords = keywords | {"out": (keywords["out"],)}
            key, arguments = np.ufunc, [function, *arguments]
        else:
            key = (owner, function.__name__) if type(owner) is np.ufunc else function
        if not (handler_of(key) if type(owner) is np.ufunc else _is_among(key, HANDLERS)):
            if isinstance(owner, np.random.RandomState | random.Random):
                trace.refuse(OTHER_STREAM)
            trace.refuse("only Python can make this call; move it out of the loop")
        if function is not np.reshape and getattr(function, "__name__", "") in _SHAPED:
            arguments = self._with_sizes(function.__name__, arguments)
        return self._traced(partial(dispatch, trace, name, key), arguments, keywords)

    def _with_sizes(self, name: str, arguments: list[Any]) -> list[Any]:
        def sized(value: Any) -> Any:
            if type(value) in (tuple, Items):
                return tuple(map(sized, value))
            return as_size(self.trace, value) if is_integer(value) else value

        return [*map(sized, arguments[: _SHAPED[name]]), *arguments[_SHAPED[name] :]]

    def _traced(self, function: Callable[..., Any], arguments: list[Any], keywords: dict[str, Any]) -> Any:
        given = list(map(self.sequences.plain, [*arguments, *keywords.values()]))
        before = self.memories.snapshot().nodes if any(type(x) is Mixed for x in _leaves(given)) else {}

        def call(*values: Any) -> Any:
            named = dict(zip(keywords, values[len(arguments) :], strict=True))
            return function(*values[: len(arguments)], **named)

        try:
            result = for_each_type(self.trace, call, *given)
        except TraceError:  # it may need an axis, a shift, a count or else a shape as a constant
            compile_in(self.trace, [x for x in _leaves(given) if type(x) in (Scalar, DynamicSize)])
            compile_in(self.trace, [size for x in _leaves(given) if is_array(x) for size in x.shape])
            raise
        if any(memory.node is not node for memory, node in before.items()):
            self.trace.refuse("a number here changes its type; start it with the type that it ends with")
        result = tuple(result) if isinstance(result, tuple) else result  # as np.linalg's named ones
        return self.sequences.new_list(result) if type(result) is list else result


def _is_among(function: Any, table: Any) -> bool:
    return type(function).__hash__ is not None and not isinstance(function, Tracer) and function in table


def _is_constant(value: Any) -> bool:
    return bool(kinds_of(value)) and type(value) is not Mixed and not isinstance(value, Tracer)


def _leaves(values: Sequence[Any]) -> list[Any]:
    return [leaf for x in values for leaf in (_leaves(x) if type(x) in (tuple, list) else [x])]
