"""Inlines the user's own functions, and comprehensions as the functions that they are."""

import ast
import builtins
import copy
import operator
import random
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from inspect import Parameter, Signature
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from geruntime.tracing.staging import prelude
from geruntime.tracing.staging.integers import as_size, of_dim
from geruntime.tracing.staging.numbers import truth_of, without
from geruntime.tracing.staging.sequences import MAX_UNROLLED
from geruntime.tracing.staging.statements import NO_JUMP, RESULT, Statements
from geruntime.tracing.staging.syntax import Definition, Liveness, assigned_in, definition_of
from geruntime.tracing.staging.trace import LoopTrace
from geruntime.tracing.staging.values import (
    UNBOUND,
    Function,
    Maybe,
    Method,
    Outer,
    Scope,
    Table,
    is_array,
)
from geruntime.tracing.tracer import Scalar, dispatch

OTHER_STREAM = "only Python can draw from this stream; draw from np.random.default_rng()"

Comprehension = ast.ListComp | ast.GeneratorExp


class Inlining(Statements):
    """The part of the interpreter that enters other scopes."""

    def __init__(
        self, trace: LoopTrace, first_slots: Sequence[Any], is_transparent: Callable[[Any], bool]
    ) -> None:
        """An object that `is_transparent` may be called through its `__wrapped__`."""
        super().__init__(trace, first_slots)
        # The comprehensions that have become loops which fill an array.
        self.gathered: set[ast.AST] = set()
        self._is_transparent = is_transparent
        self._site: ast.AST = ast.Pass()

    def global_of(self, namespace: int, name: str) -> Any:
        """Return the value of a helper's global, in the namespace that a slot holds."""
        return self.around.variable(namespace, name)

    def free_variable(self, function: Outer, name: str) -> Any:
        """Return the value of a variable that a helper closes over."""
        position = function.value.__code__.co_freevars.index(name)
        return self.around.part(function, name, lambda x: x.__closure__[position].cell_contents)

    def _callee(self, function: Outer) -> Any:
        around, real = self.around, function.value
        if isinstance(getattr(real, "__self__", None), np.random.RandomState | random.Random):
            self.trace.refuse(OTHER_STREAM)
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

    def call_prelude(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        """Inline a function of the prelude."""
        node = definition_of(function.__code__)
        assert node is not None
        inlined = Function(node, vars(builtins).__getitem__, "", "", partial(_default_of, function=function))
        return self._inline(inlined, arguments, keywords)

    # Comprehensions

    def evaluate_list(self, node: Comprehension, *, is_for_numpy: bool = False) -> Any:
        """Return the items of a comprehension. If NumPy takes them at once, a copy of each array will do."""
        source = self._source_of(node)
        items, (clause, *others) = self.sequences.indexed(source), node.generators
        is_few = type(items.length) is int and items.length <= MAX_UNROLLED and not clause.ifs
        if others or is_few or items.is_unrolled or node in self.trace.hints.unrolled:
            return self._comprehend(node, prelude.listed, source)
        self.gathered.add(node)
        trace, before = self.trace, self.memories.snapshot()
        with trace.body():
            sample = self._comprehend(node, prelude.first, source)
        may_be_copied = not self.memories.restore(before) and is_for_numpy
        if not (type(sample) is Scalar or (is_array(sample) and may_be_copied)):
            trace.refuse("its items are not numbers of one type")
        shape = [as_size(trace, items.length), *(of_dim(trace, size) for size in sample.last_node.shape)]
        out = dispatch(trace, "list", np.empty, shape, sample.dtype)
        self.memories.note(out)
        count = self._comprehend(node, prelude.gathered, source, out=out)
        trace.leave_to_python(truth_of(trace, count == 0))  # NumPy takes an empty list for floats
        out = self.sequences.item(out, slice(count)) if clause.ifs else out
        return out if is_array(sample) else Table(out, sample.is_weak)

    def _source_of(self, node: Comprehension) -> Any:
        return self.sequences.opened(self.evaluate(node.generators[0].iter))

    def _comprehend(self, node: Comprehension, fold: Any, source: Any, **given: Any) -> Any:
        """Carry out a function of the prelude on a comprehension, whose first clause steps through `source`."""
        body, live = _folding(node, fold)
        outer, variables = (
            self.scope,
            {f".{name}": value for name, value in (given | {"items": source}).items()},
        )
        path = (*outer.path, node, body[0])
        scope = Scope(outer.look_up, outer.name, outer.file, variables, live, path, is_comprehension=True)
        scope.unrolls_all = fold is prelude.listed
        return self._run(scope, body)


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
        source = loop.iter if clause is node.generators[0] else clause.iter
        inner = [ast.copy_location(ast.For(clause.target, source, inner, []), clause.target)]
    body[at : at + 1] = inner
    return body, Liveness(body).meeting
