"""Calls: the user's own functions are inlined, and those of Python and NumPy are traced."""

import ast
import builtins
import copy
import math
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce
from inspect import Parameter, Signature
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from geruntime.tracing.handlers import HANDLERS, handler_of
from geruntime.tracing.sizes import DynamicSize
from geruntime.tracing.staging import prelude
from geruntime.tracing.staging.arithmetic import ARITHMETIC, item
from geruntime.tracing.staging.generators import Generators
from geruntime.tracing.staging.integers import as_index, as_size, compile_in, is_integer
from geruntime.tracing.staging.numbers import chosen, for_each_type, kinds_of, truth_of, without
from geruntime.tracing.staging.sequences import backwards, enumerated, larger, smaller, zipped
from geruntime.tracing.staging.stacks import Stacks
from geruntime.tracing.staging.statements import NO_JUMP, RESULT, Statements
from geruntime.tracing.staging.syntax import Definition, Liveness, assigned_in, definition_of
from geruntime.tracing.staging.trace import LoopTrace
from geruntime.tracing.staging.values import (
    UNBOUND,
    Function,
    Indexed,
    Items,
    Maybe,
    Method,
    Mixed,
    Outer,
    Range,
    Scope,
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
_DESCRIBING = (np.dtype, np.finfo, np.iinfo, slice)


class Calls(Statements):
    """The whole interpreter."""

    def __init__(
        self, trace: LoopTrace, first_slots: Sequence[Any], is_transparent: Callable[[Any], bool]
    ) -> None:
        """An object that `is_transparent` may be called through its `__wrapped__`."""
        super().__init__(trace, first_slots)
        self.stacks = Stacks(self.memories, self.flow.forms)
        self.generators = Generators(trace, self.around, self.sequences)
        self._is_transparent = is_transparent
        self._site: ast.AST = ast.Pass()

    def global_of(self, namespace: int, name: str) -> Any:
        """Return the value of a helper's global, in the namespace that a slot holds."""
        return self.around.variable(namespace, name)

    def free_variable(self, function: Outer, name: str) -> Any:
        """Return the value of a variable that a helper closes over."""
        position = function.value.__code__.co_freevars.index(name)
        return self.around.part(function, name, lambda x: x.__closure__[position].cell_contents)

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
                return self._comprehend(first, _FOLDS[function])
        if isinstance(first, ast.GeneratorExp) and _is_among(function, (list, tuple, sum)):
            arguments = [self.evaluate_list(first), *self.evaluate_all(node.args[1:])]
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

    # The user's own functions

    def _callee(self, function: Outer) -> Any:
        around, real = self.around, function.value
        if type(real) is MethodType:
            owner, method = (
                around.part(function, f"{function.label}.{x}", operator.attrgetter(x))
                for x in ("__self__", "__func__")
            )
            return Method(owner, method)
        if self._is_transparent(real):
            around.once(
                (function.slot, "is_transparent"), lambda: around.guard(self._is_transparent, function.slot)
            )
            return around.part(function, function.label, operator.attrgetter("__wrapped__"))
        if type(real) is not FunctionType:
            if type(getattr(type(real), "__call__", None)) is not FunctionType:  # noqa: B004
                self.trace.refuse("only Python can make this call; move it out of the loop")
            return around.attribute(function, "__call__")
        return around.once((function.slot, "function"), partial(self._helper, function))

    def _helper(self, function: Outer) -> Function:
        around = self.around
        code: CodeType = around.guard(operator.attrgetter("__code__"), function.slot)
        if (node := definition_of(code)) is None:
            self.trace.refuse("its source is not at hand")
        namespace = around.step(operator.attrgetter("__globals__"), function.slot)

        def outer(name: str) -> Any:
            return (
                self.free_variable(function, name)
                if name in code.co_freevars
                else self.global_of(namespace, name)
            )

        def default(name: str) -> Any:
            return around.part(function, f"{function.label}({name}=)", partial(_default_of, name))

        return Function(node, outer, code.co_qualname, code.co_filename, default)

    def _inline(self, function: Function, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        node, path = function.node, (*self.scope.path, self._site, function.node)
        if node in self.scope.path:
            self.trace.refuse("a recursive call cannot be compiled; write it as a loop")
        signature, body, live = _prepared(node)
        given = signature.bind_partial(*arguments, **keywords).arguments
        if node.args.kwarg:
            self.trace.refuse("a function that takes **keywords cannot be compiled; name them")
        variables = dict.fromkeys(assigned_in(body), UNBOUND)
        for name, parameter in signature.parameters.items():
            is_missing = name not in given and parameter.kind is not Parameter.VAR_POSITIONAL
            variables[name] = self.bound(function.default(name)) if is_missing else given.get(name, ())
            self.memories.note(variables[name])
        return self._run(Scope(function.outer, function.name, function.file, variables, live, path), body)

    def _run(self, scope: Scope, body: Sequence[ast.stmt]) -> Any:
        """Carry out a function's body, each path through which returns or raises."""
        place = self.trace.place
        scope.variables = dict(sorted(scope.variables.items())) | NO_JUMP
        self.memories.scopes.append(scope)
        self.execute(body)
        self.memories.scopes.pop()
        self.trace.place = place
        self.trace.enter("return")
        result = scope.variables.get(RESULT)
        return self.bound(result.value if type(result) is Maybe else without(self.trace, result, UNBOUND))

    def _call_prelude(self, function: FunctionType, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        node = definition_of(function.__code__)
        assert node is not None
        inlined = Function(node, vars(builtins).__getitem__, "", "", partial(_default_of, function=function))
        return self._inline(inlined, arguments, keywords)

    # Comprehensions

    def evaluate_list(self, node: ast.ListComp | ast.GeneratorExp) -> Items:
        """Return the items of a comprehension."""
        items: Items = self._comprehend(node, prelude.listed)
        return items

    def _comprehend(self, node: ast.ListComp | ast.GeneratorExp, fold: FunctionType) -> Any:
        body, live = _folding(node, fold)
        outer = self.scope
        scope = Scope(
            outer.look_up, outer.name, outer.file, {}, live, (*outer.path, node), is_comprehension=True
        )
        scope.unrolls_all = fold is prelude.listed
        return self._run(scope, body)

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
        if _is_among(function, _FOLDS) and (len(arguments) == 1 or function not in (min, max)):
            return self._call_prelude(_FOLDS[function], arguments, keywords)
        if keywords:
            return NotImplemented
        if function is pow and len(arguments) == 2:
            return for_each_type(trace, pow, *map(sequences.plain, arguments))
        if _is_among(function, _OF_INTEGERS):
            if function is pow and any(kinds_of(x) != {int} for x in arguments):
                trace.refuse("it takes Python's own integers; convert them with int()")
            return self._call_prelude(_OF_INTEGERS[function], [as_index(trace, x) for x in arguments], {})
        if function is min or function is max:
            return reduce(partial(self._extreme, function), arguments)
        return self._call_on_sequence(function, *arguments) if len(arguments) == 1 else NotImplemented

    def _call_on_sequence(self, function: Any, value: Any) -> Any:
        sequences = self.sequences
        if function is len:
            return sequences.length(value)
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
        if kinds_of(best) == kinds_of(other) == {int}:
            return (smaller if function is min else larger)(trace, best, other)
        is_better = for_each_type(trace, operator.lt if function is min else operator.gt, other, best)
        if isinstance(is_better := truth_of(trace, is_better), bool):
            return other if is_better else best
        return chosen(trace, [(is_better, other), (True, best)])

    # NumPy's functions, and methods

    def _call_method(self, owner: Any, name: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if type(owner) is Outer and type(owner.value) is not list:
            return self.generators.call(owner, name, arguments, keywords)
        if type(owner) is Outer or type(owner) is Items:
            if name != "append" or keywords or len(arguments) != 1:
                self.trace.refuse("of a list's methods only append can be compiled; use an array")
            if type(owner) is Outer:
                return self.stacks.append(owner, *arguments)
            self.sequences.require_changeable(owner)
            return owner.append(*arguments)
        if name == "item" and not arguments and kinds_of(owner) != {int} and kinds_of(owner) != {float}:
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
        except TraceError:  # it may need an axis, a shift or a count as a constant
            compile_in(self.trace, [x for x in _leaves(given) if type(x) in (Scalar, DynamicSize)])
            raise
        if any(memory.node is not node for memory, node in before.items()):
            self.trace.refuse("a number here changes its type; start it with the type that it ends with")
        result = tuple(result) if isinstance(result, tuple) else result  # as np.linalg's named ones
        return self.sequences.new_list(result) if type(result) is list else result


def _is_among(function: Any, table: Any) -> bool:
    return function.__hash__ is not None and not isinstance(function, Tracer) and function in table


def _is_constant(value: Any) -> bool:
    return bool(kinds_of(value)) and type(value) is not Mixed and not isinstance(value, Tracer)


def _leaves(values: Sequence[Any]) -> list[Any]:
    return [leaf for x in values for leaf in (_leaves(x) if type(x) in (tuple, list) else [x])]


def _default_of(name: str, function: FunctionType) -> Any:
    names = function.__code__.co_varnames[: function.__code__.co_argcount][::-1]
    defaults = dict(zip(names, (function.__defaults__ or ())[::-1], strict=False))
    return (defaults | (function.__kwdefaults__ or {})).get(name, UNBOUND)


Prepared = tuple[list[ast.stmt], dict[ast.AST, frozenset[str]]]


@lru_cache(maxsize=256)
def _prepared(node: Definition) -> tuple[Signature, list[ast.stmt], dict[ast.AST, frozenset[str]]]:
    """Return a function's parameters, its body with a `return` on every path, and what is live in that."""
    given = node.args
    groups = given.posonlyargs, given.args, [given.vararg] if given.vararg else [], given.kwonlyargs
    kinds = (
        Parameter.POSITIONAL_ONLY,
        Parameter.POSITIONAL_OR_KEYWORD,
        Parameter.VAR_POSITIONAL,
        Parameter.KEYWORD_ONLY,
    )
    signature = Signature(
        [Parameter(x.arg, kind) for kind, group in zip(kinds, groups, strict=True) for x in group]
    )
    if isinstance(node, ast.Lambda):
        body: list[ast.stmt] = [ast.copy_location(ast.Return(node.body), node.body)]
    else:
        body = [
            *node.body,
            *[ast.copy_location(ast.Return(None), node)] * (not isinstance(node.body[-1], ast.Raise)),
        ]
    return signature, body, Liveness(body).meeting


@lru_cache(maxsize=256)
def _folding(node: ast.ListComp | ast.GeneratorExp, fold: FunctionType) -> Prepared:
    """Return the body of a function from the prelude, with a comprehension's loops in place of its own."""
    definition = copy.deepcopy(definition_of(fold.__code__))
    assert isinstance(definition, ast.FunctionDef)
    body = definition.body[1:]
    if (start := _default_of("start", fold)) is not UNBOUND:
        body.insert(0, ast.Assign([ast.Name("start", ast.Store())], ast.Constant(start)))
    for part in ast.walk(ast.Module(body, [])):
        ast.copy_location(part, node)
        if isinstance(part, ast.Name):
            part.id = f".{part.id}"  # which no variable of the user's can be
    ((at, loop),) = [(at, x) for at, x in enumerate(body) if isinstance(x, ast.For)]
    inner: list[ast.stmt] = [ast.copy_location(ast.Assign([loop.target], node.elt), node.elt), *loop.body]
    for clause in reversed(node.generators):
        for test in reversed(clause.ifs):
            inner = [ast.copy_location(ast.If(test, inner, []), test)]
        inner = [ast.copy_location(ast.For(clause.target, clause.iter, inner, []), clause.target)]
    body[at : at + 1] = inner
    return body, Liveness(body).meeting
