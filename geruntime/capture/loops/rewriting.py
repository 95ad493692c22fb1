"""Rewrites code so that each loop asks for its items, and each call for a function whose loops do so too.

`for x in items` becomes `for x in loops.trips(source, items)`, and `while test` a `for` that breaks unless `test`.
A body with hooks in it is there a second time without, for trips so short that the hooks would show.
"""

import ast
import builtins
import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR
from types import CodeType
from typing import Any, NamedTuple

from geruntime.capture.loops.comprehensions import is_hidden, written_out
from geruntime.tracing.staging.sources import LoopSource
from geruntime.tracing.staging.syntax import (
    SCOPES,
    Definition,
    Liveness,
    Names,
    assigned_in,
    codes_in,
    compiled_both_ways,
    definition_of,
    own_nodes,
    statements_around,
)

# Stands among a code object's constants for a weak reference to the `Loops`, until `with_constants` puts it there.
LOOPS = "<the loops of geruntime.capture>"
# How a loop has ended, besides by the `return` statement of some number.
EXHAUSTED, BROKEN = -1, -2

Loop = ast.For | ast.While
# By the constant that stands for each.
Sources = Mapping[str, LoopSource]

_COMPREHENSIONS = {"<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>"}
_COMBINING = ("enumerate", "ndindex", "product", "reversed", "zip")
# A loop with one of these may be left in mid-trip, or cannot be written twice.
_UNHOOKED = (ast.Yield, ast.YieldFrom, ast.Await, ast.Global, ast.Nonlocal)
# Through these a function may read any of its variables.
_REFLECTING = frozenset({"dir", "eval", "exec", "locals", "vars"})
# Calls that only Python can make. A strict function refuses them.
EFFECTS = (print, input, open)
_LIBRARIES = {*vars(builtins), "math", "np", "numpy"} - {effect.__name__ for effect in EFFECTS}
_SUSPENDS = CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR


class Rewritten(NamedTuple):
    """Code that has yet to be given its hooks, and its loops."""

    code: CodeType
    sources: Sources


def constant_for(loop: Loop) -> str:
    """Return what stands for a loop's source among the constants of rewritten code."""
    return f"<the loop at {loop.lineno}:{loop.col_offset} of geruntime.capture>"


def switch_for(loop: Loop) -> str:
    """Return what stands for the switch between its two bodies."""
    return f"<the switch at {loop.lineno}:{loop.col_offset} of geruntime.capture>"


def has_hooks(loop: Loop) -> bool:
    """Tell whether a trip may come to another loop."""
    inner = own_nodes(loop.body if isinstance(loop, ast.For) else [loop.test, *loop.body])
    return any(isinstance(x, Loop) or (isinstance(x, ast.Call) and _may_be_users(x.func)) for x in inner)


def _loops_in(statements: Iterable[ast.stmt]) -> list[Loop]:
    loops = [node for node in own_nodes(statements) if isinstance(node, Loop)]
    return [loop for loop in loops if not any(isinstance(node, _UNHOOKED) for node in own_nodes([loop]))]


def sources_of_cell(statements: Sequence[ast.stmt], filename: str) -> Sources:
    """Return the loops of a cell, any of whose variables may be read later."""
    loops = _loops_in(statements)
    return {constant_for(x): LoopSource(x, "<module>", filename, frozenset(), None) for x in loops}


@lru_cache(maxsize=256)
def _prepared(node: Definition, code: CodeType) -> tuple[Any, Sources]:
    """Return a function's body as it is to be rewritten, and its loops."""
    if isinstance(node, ast.Lambda) or _REFLECTING.intersection(code.co_names):
        return node.body, {}
    body = written_out(node.body)
    shared: Names = frozenset((*code.co_cellvars, *code.co_freevars))
    own, after = shared.union(code.co_varnames, filter(is_hidden, assigned_in(body))), Liveness(body).after
    shared |= {name for x in own_nodes(node.body) if isinstance(x, ast.Global) for name in x.names}
    return body, {
        constant_for(loop): LoopSource(loop, code.co_qualname, code.co_filename, own, after[loop] | shared)
        for loop in _loops_in(body)
    }


def loops_hook(
    name: str, *arguments: ast.expr, at: ast.AST, keywords: Sequence[ast.keyword] = ()
) -> ast.Call:
    """Return the call of a method of the `Loops`."""
    reference = ast.IfExp(ast.Constant(True), ast.Constant(LOOPS), ast.Constant(None))  # or Python warns
    method = ast.Attribute(ast.Call(reference, [], []), name, ast.Load())
    return ast.copy_location(ast.Call(method, list(arguments), list(keywords)), at)


def sequence_of(
    head: ast.expr, hook: Callable[..., ast.Call], visit: Callable[[ast.expr], ast.expr]
) -> ast.expr:
    """Rewrite the head of a `for`, so that `enumerate`, `zip` and their kin may give sequences."""
    function = getattr(head, "func", None)
    if (
        not isinstance(head, ast.Call)
        or getattr(function, "id", getattr(function, "attr", "")) not in _COMBINING
    ):
        return visit(head)
    arguments = [sequence_of(argument, hook, visit) for argument in head.args]
    keywords = [ast.keyword(x.arg, visit(x.value)) for x in head.keywords]
    thunk = hook("combined", visit(head.func), *arguments, keywords=keywords, at=head)
    return ast.copy_location(ast.Call(thunk, [], []), head)


def trip_of(loop: Loop, source: LoopSource) -> list[ast.stmt]:
    """Return a copy of the statements of one trip."""
    if isinstance(loop, ast.For):
        return copy.deepcopy(loop.body)
    end: list[ast.stmt] = [ast.Expr(loops_hook("note_exhausted", at=loop))] * source.has_sequel
    test = ast.If(copy.deepcopy(loop.test), [ast.Pass()], [*end, ast.Break()])
    return [ast.copy_location(test, loop.test), *copy.deepcopy(loop.body)]


def hooked(
    loop: Loop,
    source: LoopSource,
    trips: ast.expr,
    trip: list[ast.stmt],
    visit: Callable[[list[ast.stmt]], list[ast.stmt]],
) -> list[ast.stmt]:
    """Return a loop over `trips`, and after it what a graph leaves to Python: the `else`, and each `return`."""
    target = loop.target if isinstance(loop, ast.For) else ast.Tuple([], ast.Store())
    end: list[ast.stmt] = [ast.Expr(loops_hook("note_exhausted", at=loop))] * source.has_sequel
    statements: list[ast.stmt] = [ast.For(target, trips, trip, end)]
    if source.has_sequel:
        endings: dict[int, list[ast.stmt]] = {EXHAUSTED: loop.orelse} | {
            at: [copy.deepcopy(x)] for at, x in enumerate(source.returns)
        }
        cases = [
            ast.match_case(ast.MatchValue(ast.Constant(ending)), None, visit(block))
            for ending, block in endings.items()
            if block
        ]
        statements.append(ast.Match(loops_hook("ending", at=loop), cases))
    return [ast.copy_location(statement, loop) for statement in statements]


def is_loops_hook(node: ast.AST) -> bool:
    """Tell whether this is a call that `loops_hook` has made."""
    match node:
        case ast.Call(ast.Attribute(ast.Call(ast.IfExp(_, ast.Constant(constant))))):
            return constant == LOOPS
    return False


class BlockRewriter(ast.NodeTransformer):
    """Rewrites the statements of one scope."""

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        """Rewrite some statements."""
        rewritten: list[ast.stmt] = self.visit(ast.Module(statements, [])).body
        return rewritten


class LoopRewriter(BlockRewriter):
    """Rewrites loops, and the calls that may be of the user's own functions."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources

    def trip(self, loop: Loop, source: LoopSource) -> list[ast.stmt]:
        """Return the statements of one trip."""
        if not has_hooks(loop):
            return trip_of(loop, source)
        is_bare = ast.Attribute(ast.Constant(switch_for(loop)), "is_bare", ast.Load())
        return [
            ast.copy_location(ast.If(is_bare, trip_of(loop, source), self.block(trip_of(loop, source))), loop)
        ]

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, (*SCOPES, ast.GeneratorExp)) or is_loops_hook(
            node
        ):  # those may outlive the `Loops`
            return node
        if isinstance(node, Loop) and (source := self._sources.get(key := constant_for(node))):
            head = [sequence_of(node.iter, loops_hook, self.visit)] if isinstance(node, ast.For) else []
            trips = loops_hook("trips", ast.Constant(key), *head, at=node)
            return hooked(node, source, trips, self.trip(node, source), self.block)
        self.generic_visit(node)
        if isinstance(node, ast.Call) and _may_be_users(node.func):
            node.func = loops_hook("callee", node.func, at=node.func)
        return node


def _may_be_users(function: ast.expr) -> bool:
    """Go by the name. To pass over a function of the user's own costs only speed."""
    root = function
    while isinstance(root, ast.Attribute):
        root = root.value
    return getattr(root, "id", "") not in _LIBRARIES and getattr(function, "attr", "") != "append"


def recompiled(code: CodeType, rewriter: Callable[[Sources], BlockRewriter]) -> Rewritten | None:
    """Return a function's code with its body rewritten, or None if its source is not at hand."""
    node, around = definition_of(code), statements_around(code)
    return (
        None
        if node is None or around is None
        else _recompiled(code, rewriter, node, around[0], tuple(around[1]))
    )


@lru_cache(maxsize=256)
def _recompiled(
    code: CodeType,
    rewriter: Callable[[Sources], BlockRewriter],
    node: Definition,
    statement: ast.stmt,
    imports: tuple[ast.stmt, ...],
) -> Rewritten:
    copies: dict[int, Any] = {}
    statement, (body, sources) = copy.deepcopy(statement, copies), _prepared(node, code)
    own, rewriting = copies[id(node)], rewriter(sources)
    own.body = copy.deepcopy(body)
    own.body = rewriting.visit(own.body) if isinstance(own, ast.Lambda) else rewriting.block(own.body)
    unit, _ = compiled_both_ways(ast.fix_missing_locations(statement), list(imports), code)
    return Rewritten(next(filter(_is_rewritten, codes_in(unit)), code), sources)


def _is_rewritten(code: CodeType) -> bool:
    inner = (x for x in code.co_consts if isinstance(x, CodeType) and x.co_name in _COMPREHENSIONS)
    is_marked = any(type(x) is str and x.endswith(" of geruntime.capture>") for x in code.co_consts)
    return is_marked or any(map(_is_rewritten, inner))


def with_hooked_loops(code: CodeType) -> Rewritten | None:
    """Return a function's code with its loops and calls rewritten, or None if that cannot be done."""
    return None if code.co_flags & _SUSPENDS else recompiled(code, LoopRewriter)


def with_constants(code: CodeType, constants: Mapping[str, Any], filename: str) -> CodeType:
    """Return rewritten code with objects in place of the strings that stand for them."""

    def constant(item: Any) -> Any:
        if isinstance(item, CodeType):
            return with_constants(item, constants, filename)
        return constants.get(item, item) if type(item) is str else item

    return code.replace(co_consts=tuple(map(constant, code.co_consts)), co_filename=filename)
