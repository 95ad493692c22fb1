"""Rewrites Python so that each operation that could touch an array asks an Interpreter first.

`f(x)` becomes `hooks.call(f, x)()`, and `a + b` becomes `hooks.operate("add", a, b)()`. The hook decides what to
call and the user's own frame calls it, so tracebacks, warnings, `super()` and `locals()` are as they always were.
"""

import ast
import copy
import warnings
from collections.abc import Iterable, KeysView
from types import CodeType
from typing import Any

from geruntime.capture.loops.comprehensions import written_out
from geruntime.capture.loops.rewriting import (
    BlockRewriter,
    Loop,
    LoopRewriter,
    Rewritten,
    Sources,
    constant_for,
    hooked,
    is_loops_hook,
    recompiled,
    sequence_of,
    sources_of_cell,
    trip_of,
)
from geruntime.tracing.staging.expressions import OPERATORS
from geruntime.tracing.staging.sources import LoopSource

# Stands for the Interpreter among a code object's constants until `Loops.bound` puts it there. It needs no name.
HOOKS = "<the hooks of geruntime.capture>"
_LONG_RUNNING = {ast.For, ast.While, ast.comprehension, ast.Call}
# What an import brings is unknown beforehand, and a declaration cannot stand twice.
_ONLY_REWRITTEN = {ast.Import, ast.ImportFrom, ast.Global}

# How a target unpacks: () for a name, and a tuple of patterns for `a, (b, c)`.
Pattern = tuple["Pattern", ...]


def _hook(name: str, *arguments: Any, at: ast.AST, keywords: list[ast.keyword] | None = None) -> ast.Call:
    function = ast.Attribute(ast.Constant(HOOKS), name, ast.Load())
    nodes = [item if isinstance(item, ast.expr) else ast.Constant(item) for item in arguments]
    return ast.copy_location(ast.Call(function, nodes, keywords or []), at)


def _statement_hook(name: str, *arguments: Any, at: ast.AST) -> ast.stmt:
    return ast.copy_location(ast.Expr(_hook(name, *arguments, at=at)), at)


def _called(function: ast.Call) -> ast.Call:
    return ast.copy_location(ast.Call(function, [], []), function)


def _is_literal(node: ast.AST) -> bool:
    return isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Constant)


def _pattern(target: ast.expr) -> Pattern:
    if not isinstance(target, ast.Tuple | ast.List):
        return ()
    has_star = any(isinstance(item, ast.Starred) for item in target.elts)
    return ((),) if has_star else tuple(map(_pattern, target.elts))


class _Rewriter(BlockRewriter):
    """Rewrites the statements of one scope. What it defines stays plain, and is rewritten if it is called."""

    def __init__(self, sources: Sources, *, is_cell: bool) -> None:
        self._sources, self._is_cell = sources, is_cell
        self.plain = LoopRewriter(sources)

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, Loop) and (source := self._sources.get(constant_for(node))):
            return self._loop(node, source)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            node.args.defaults = list(map(self.visit, node.args.defaults))
            node.args.kw_defaults = [default and self.visit(default) for default in node.args.kw_defaults]
            if isinstance(node, ast.Lambda) or not node.decorator_list:
                return node
            return [_statement_hook("before_reading", "decorator", at=node), node]
        if isinstance(node, ast.ClassDef):
            return [_statement_hook("before_reading", "class", at=node), node]
        if is_loops_hook(node):
            return node
        if isinstance(node, ast.pattern) or type(node).__name__ == "TypeAlias" or _is_literal(node):
            return node
        if isinstance(node, ast.AugAssign):
            return self._update(node)
        if isinstance(node, ast.AnnAssign):
            annotation, node.annotation = node.annotation, ast.Constant(None)
            self.generic_visit(node)
            node.annotation = annotation
        else:
            self.generic_visit(node)
        return self._statement(node) if isinstance(node, ast.stmt) else self._expression(node)

    def _loop(self, loop: Loop, source: LoopSource) -> list[ast.stmt]:
        """Give a loop its body twice. While the interpreter rests, the trips are the user's own code."""
        plain, traced = self.plain.trip(loop, source), self.block(trip_of(loop, source))
        trip = ast.If(ast.Attribute(ast.Constant(HOOKS), "is_resting", ast.Load()), plain, traced)
        head: list[Any] = [()]
        if isinstance(loop, ast.For):
            head = [_pattern(loop.target), sequence_of(loop.iter, _hook, self.visit)]
            loop.target = self.visit(loop.target)
        trips = _hook("trips", constant_for(loop), *head, at=loop)
        return hooked(loop, source, trips, [ast.copy_location(trip, loop)], self.block)

    def _expression(self, node: ast.AST) -> ast.AST:
        match node:
            case ast.Name(name, ast.Load()):
                return _hook("read", name, node, at=node)
            case ast.Call(function, arguments, keywords):
                return _called(_hook("call", function, *arguments, keywords=keywords, at=node))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in OPERATORS:
                return _called(_hook("operate", OPERATORS[type(op)], left, right, at=node))
            case ast.UnaryOp(ast.Not(), operand):
                node.operand = _hook("look", "not", operand, at=node)
            case ast.UnaryOp(op, operand):
                return _called(_hook("operate", OPERATORS[type(op)], operand, at=node))
            case ast.Subscript(value, key, ast.Load()):
                return _called(_hook("operate", "getitem", value, key, at=node))
            case ast.Attribute(value, _, ast.Load()):
                node.value = _hook("owner", value, at=node)
            case ast.Subscript(value) | ast.Attribute(value):
                node.value = _hook("place", value, at=node)
            case ast.Compare(left, ops, others) if not all(isinstance(op, ast.Is | ast.IsNot) for op in ops):
                node.left = _hook("compared", left, at=node)
                node.comparators = [_hook("compared", item, at=node) for item in others]
            case ast.Compare(left, _, others) if not any(map(_is_literal, others)):
                node.left = _hook("identity", left, at=node)
                node.comparators = [_hook("identity", item, at=node) for item in others]
            case ast.BoolOp(_, [*tested, last]):
                node.values = [*(_hook("look", "if", item, at=item) for item in tested), last]
            case ast.IfExp(test):
                node.test = _hook("look", "if", test, at=test)
            case ast.FormattedValue(value):
                node.value = _hook("shown", value, at=node)
            case ast.YieldFrom(value):
                node.value = _hook("delegate", value, at=node)
            case ast.Starred(value, ast.Load()):
                node.value = _hook("iterate", value, at=node)
            case ast.comprehension(target, source, tests, is_async=0):
                node.iter = _hook("iterate", source, _pattern(target), at=source)
                node.ifs = [_hook("look", "if", test, at=test) for test in tests]
        return node

    def _statement(self, node: ast.stmt) -> ast.stmt | list[ast.stmt]:
        match node:
            case ast.If(test) | ast.While(test) | ast.Assert(test):
                node.test = _hook("look", "if", test, at=test)
                if isinstance(node, ast.Assert) and node.msg:
                    node.msg = _hook("shown", node.msg, at=node.msg)
            case ast.With(items):
                for item in items:
                    item.context_expr = _hook("managed", item.context_expr, at=item.context_expr)
            case ast.Match(subject):
                node.subject = _hook("shown", subject, at=subject)
            case ast.For(target, source):
                node.iter = _hook("iterate", source, _pattern(target), at=source)
            case ast.Assign(targets, value):
                if len(targets) == 1 and _pattern(targets[0]):
                    node.value = _hook("unpack", value, _pattern(targets[0]), at=value)
                return self._naming(node, targets)
            case ast.AnnAssign(target, _, value) if value:
                return self._naming(node, [target])
        return node

    def _update(self, node: ast.AugAssign) -> list[ast.stmt]:
        target, node.value = node.target, self.visit(node.value)
        if isinstance(target, ast.Name):
            current = self.visit(ast.copy_location(ast.Name(target.id, ast.Load()), target))
            updated = _called(_hook("operate", "i" + OPERATORS[type(node.op)], current, node.value, at=node))
            return self._naming(ast.copy_location(ast.Assign([target], updated), node), [target])
        self.visit(target)
        return [node]

    def _naming(self, node: ast.stmt, targets: list[ast.expr]) -> list[ast.stmt]:
        names = names_in(targets, ast.Store) if self._is_cell else []
        return [node, _statement_hook("assigned", *names, at=node)] if names else [node]


def names_in(trees: Iterable[ast.AST], context: type[ast.expr_context] = ast.expr_context) -> KeysView[str]:
    """Return the variables that some code mentions, in order: all of them, or those that it loads or stores."""
    nodes = (node for tree in trees for node in ast.walk(tree))
    return {x.id: x for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, context)}.keys()


def instrumented_cell(source: str, filename: str, flags: int, *, is_one_graph: bool) -> Rewritten:
    """Compile a cell. The value of a last expression goes to the hook `finished_with`."""
    statements = compile(source, filename, "exec", flags | ast.PyCF_ONLY_AST, dont_inherit=True).body
    compile(ast.Module(statements, []), filename, "exec", flags, dont_inherit=True)  # for Python's own errors
    ends_in_value = bool(statements) and isinstance(statements[-1], ast.Expr)
    if not is_one_graph:
        statements = (
            written_out(statements[: len(statements) - ends_in_value]) + statements[-1:] * ends_in_value
        )
    sources = sources_of_cell(statements, filename)
    rewriter = _Rewriter(sources, is_cell=True)
    body = [part for x in statements for part in _cell_statement(rewriter, x, is_last=x is statements[-1])]
    with warnings.catch_warnings(action="ignore"):
        module = ast.fix_missing_locations(ast.Module(body, []))
        return Rewritten(compile(module, filename, "exec", flags, dont_inherit=True), sources)


def _cell_statement(rewriter: _Rewriter, statement: ast.stmt, *, is_last: bool) -> list[ast.stmt]:
    """Rewrite a statement. One that may run long keeps its plain form too, for when it turns out to use no array."""
    kinds, names = set(map(type, ast.walk(statement))), names_in([statement])
    has_plain_form = kinds & _LONG_RUNNING and not kinds & _ONLY_REWRITTEN
    rewritten = rewriter.block([copy.deepcopy(statement)])
    plain = rewriter.plain.block([copy.deepcopy(statement)]) if has_plain_form else []
    for form in (*rewritten, *plain) if is_last and isinstance(statement, ast.Expr) else ():
        assert isinstance(form, ast.Expr)
        form.value = _hook("finished_with", form.value, at=form)
    if not plain:
        return rewritten
    plain.append(_statement_hook("assigned", *names_in([statement], ast.Store), at=statement))
    return [
        ast.copy_location(ast.If(_hook("is_array_free", *names, at=statement), plain, rewritten), statement)
    ]


def instrumented_function(code: CodeType) -> Rewritten | None:
    """Return a function's code rewritten, or None if the source that it was compiled from is not at hand."""
    return recompiled(code, _function_rewriter)


def _function_rewriter(sources: Sources) -> _Rewriter:
    return _Rewriter(sources, is_cell=False)
