"""What can be told from a function's source alone: its syntax tree, and where its variables are live."""

import __future__

import ast
import linecache
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

Names = frozenset[str]
Definition = ast.FunctionDef | ast.Lambda

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_RING = (ast.Add, ast.Sub, ast.Mult, ast.LShift, ast.BitAnd, ast.BitOr, ast.BitXor)
_NONE: Names = frozenset()


def own_nodes(trees: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield the nodes of some code, but not those within the functions and classes that it defines."""
    for tree in trees:
        yield tree
        if not isinstance(tree, SCOPES):
            yield from own_nodes(ast.iter_child_nodes(tree))


def assigned_in(trees: Iterable[ast.AST]) -> Names:
    """Return the variables of its own scope that some code binds."""
    names = set()
    for tree in trees:
        if isinstance(tree, ast.Name) and not isinstance(tree.ctx, ast.Load):
            names.add(tree.id)
        elif isinstance(tree, ast.FunctionDef):
            names.add(tree.name)
        elif isinstance(tree, COMPREHENSIONS):
            names |= assigned_in(x.target for x in ast.walk(tree) if isinstance(x, ast.NamedExpr))
        elif not isinstance(tree, SCOPES):
            names |= assigned_in(ast.iter_child_nodes(tree))
    return frozenset(names)


def read_in(*trees: ast.AST | None) -> Names:
    """Return the variables that some code may need the value of."""
    names: set[str] = set()
    for tree in filter(None, trees):
        if isinstance(tree, ast.Name) and not isinstance(tree.ctx, ast.Store):
            names.add(tree.id)
        elif isinstance(tree, ast.AugAssign) and isinstance(tree.target, ast.Name):
            names.add(tree.target.id)
        inner = read_in(*ast.iter_child_nodes(tree))
        if isinstance(tree, COMPREHENSIONS):
            inner = inner - assigned_in(x.target for x in tree.generators) | read_in(tree.generators[0].iter)
        names |= inner
    return frozenset(names)


def jumps_in(statements: Iterable[ast.AST], *, is_nested: bool = False) -> Iterator[ast.stmt]:
    """Yield each `break`, `continue` and `return` that leaves these statements."""
    for node in statements:
        if isinstance(node, ast.Return) or (isinstance(node, ast.Break | ast.Continue) and not is_nested):
            yield node
        elif isinstance(node, ast.For | ast.AsyncFor | ast.While):
            yield from jumps_in(node.body, is_nested=True)
            yield from jumps_in(node.orelse, is_nested=is_nested)
        elif not isinstance(node, (*SCOPES, ast.expr)):
            yield from jumps_in(ast.iter_child_nodes(node), is_nested=is_nested)


def always_jumps(statements: Sequence[ast.stmt]) -> bool:
    """Tell whether no path leads through to the end of these statements."""
    last = statements[-1] if statements else None
    if isinstance(last, ast.If):
        return always_jumps(last.body) and always_jumps(last.orelse)
    return isinstance(last, ast.Break | ast.Continue | ast.Return)


def ring_operands(node: ast.expr) -> list[ast.expr]:
    """Return the operands of the operators, from `node` down, whose low bits depend on no higher ones."""
    if not isinstance(node, ast.BinOp) or not isinstance(node.op, _RING):
        return [node]
    return ring_operands(node.left) + (
        [node.right] if isinstance(node.op, ast.LShift) else ring_operands(node.right)
    )


def may_outgrow(node: ast.expr) -> bool:
    """Tell whether there is a product or a shift among those operators."""
    if not isinstance(node, ast.BinOp) or not isinstance(node.op, _RING):
        return False
    return isinstance(node.op, ast.Mult | ast.LShift) or may_outgrow(node.left) or may_outgrow(node.right)


class _Targets(NamedTuple):
    """What is live where each kind of jump leads."""

    after_break: Names = _NONE
    after_continue: Names = _NONE
    after_raise: Names = _NONE


class Liveness:
    """The variables whose values may still be read, around each statement of a block."""

    def __init__(self, statements: Sequence[ast.stmt], after: Names = _NONE) -> None:
        # Where the paths through a statement meet, those that jump out of it included.
        self.meeting: dict[ast.AST, Names] = {}
        # Of each loop: before a trip, and once it is over.
        self.head: dict[ast.AST, Names] = {}
        self.after: dict[ast.AST, Names] = {}
        self._at_end = after
        self._block(statements, after, _Targets())

    def _block(self, statements: Sequence[ast.stmt], live: Names, targets: _Targets) -> Names:
        jumped = _NONE
        if any(jumps_in(statements)):
            jumped = targets.after_break | targets.after_continue | self._at_end
        for statement in reversed(statements):
            self.meeting[statement] = live | jumped
            live = self._before(statement, live, targets) | targets.after_raise
        return live

    def _before(self, statement: ast.stmt, live: Names, targets: _Targets) -> Names:
        match statement:
            case ast.If(test, body, orelse):
                return read_in(test) | self._block(body, live, targets) | self._block(orelse, live, targets)
            case ast.For() | ast.While():
                return self._before_loop(statement, live, targets)
            case ast.Break():
                return targets.after_break
            case ast.Continue():
                return targets.after_continue
            case ast.Return():
                return read_in(statement) | self._at_end
            case ast.Assign(places):
                return live - _surely_assigned(places) | read_in(statement)
        # Of `try`, `with` and `match`, any part may follow any other.
        live |= read_in(statement)
        if not isinstance(statement, SCOPES) and (blocks := _blocks_of(statement)):
            live |= targets.after_break | targets.after_continue
            for block in blocks:
                self._block(block, live, _Targets(live, live, live))
        return live

    def _before_loop(self, loop: ast.For | ast.While, live: Names, targets: _Targets) -> Names:
        ended = self._block(loop.orelse, live, targets)
        head, wider = None, ended | (read_in(loop.test) if isinstance(loop, ast.While) else _NONE)
        while head != wider:
            head = wider
            inner = self._block(loop.body, head, _Targets(live, head, targets.after_raise))
            if isinstance(loop, ast.For):
                inner = inner - _surely_assigned([loop.target]) | read_in(loop.target)
            wider = head | inner
        self.head[loop], self.after[loop] = wider, live | ended
        self.meeting[loop] |= wider
        return wider | (read_in(loop.iter) if isinstance(loop, ast.For) else _NONE)


def _blocks_of(statement: ast.AST) -> list[list[ast.stmt]]:
    parts = [statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    return [
        block for x in parts for name in ("body", "orelse", "finalbody") if (block := getattr(x, name, []))
    ]


def _surely_assigned(places: Iterable[ast.expr]) -> Names:
    return frozenset[str]().union(
        *([x.id] if isinstance(x, ast.Name) else _surely_assigned(getattr(x, "elts", ())) for x in places)
    )


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """Yield the code of each function within some code, at any depth."""
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield inner
            yield from codes_in(inner)


def statements_around(code: CodeType) -> tuple[ast.stmt, list[ast.stmt]] | None:
    """Return the statement of a file that defines a function, and those that bear on how it is compiled."""
    statements = _parsed("".join(linecache.getlines(code.co_filename)))
    own = next((x for x in statements if code.co_firstlineno <= (x.end_lineno or 0)), None)
    imports = [x for x in statements if not isinstance(x, SCOPES) and x is not own]
    return (
        None
        if own is None
        else (own, [x for x in own_nodes(imports) if isinstance(x, ast.Import | ast.ImportFrom)])
    )


@lru_cache(maxsize=16)
def _parsed(source: str) -> list[ast.stmt]:
    try:
        with warnings.catch_warnings(action="ignore"):  # the source has given its warnings before
            return ast.parse(source).body
    except (SyntaxError, ValueError):
        return []


def compiled_both_ways(statement: ast.stmt, imports: list[ast.stmt], like: CodeType) -> list[CodeType]:
    """Compile a statement as an import does, in its file, and as IPython does, alone. The bytecode differs."""
    flags = like.co_flags & __future__.annotations.compiler_flag
    plain = [x for x in imports if getattr(x, "module", "") != "__future__"]
    with warnings.catch_warnings(action="ignore"), suppress(SyntaxError, ValueError):
        return [
            compile(ast.Module(unit, []), like.co_filename, "exec", flags, dont_inherit=True)
            for unit in ([*plain, statement], [statement])
        ]
    return []


def definition_of(code: CodeType) -> Definition | None:
    """Return the syntax of a function, or None if the source that it was compiled from is not at hand."""
    found = statements_around(code)
    return found and _definition(code, found[0], tuple(found[1]))


@lru_cache(maxsize=256)
def _definition(code: CodeType, statement: ast.stmt, imports: tuple[ast.stmt, ...]) -> Definition | None:
    # Code compares by content, so a file that has changed since has no such function.
    if not any(code in codes_in(unit) for unit in compiled_both_ways(statement, list(imports), code)):
        return None
    candidates = [x for x in ast.walk(statement) if isinstance(x, Definition) and _is_at(x, code)]
    if len(candidates) > 1:
        candidates = [x for x in candidates if isinstance(x, ast.Lambda) and _is_body_of(x.body, code)]
    return candidates[0] if len(candidates) == 1 else None


def _is_at(node: Definition, code: CodeType) -> bool:
    first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    return (getattr(node, "name", "<lambda>"), first) == (code.co_name, code.co_firstlineno)


def _is_body_of(body: ast.expr, code: CodeType) -> bool:
    return (body.lineno, body.end_lineno, body.col_offset, body.end_col_offset) in code.co_positions()
