"""Writes out as a loop the comprehension over a `range` that a statement begins with, so that it can be compiled.

Within a loop there is no need: staging takes comprehensions as they are.
"""

import ast
import copy
from typing import Any

from geruntime.tracing.staging.syntax import SCOPES, assigned_in

# Stands for the built-in among a code object's constants.
SUM = "<the sum of geruntime.capture>"

_STAY = (ast.Lambda, ast.NamedExpr, ast.Await, ast.Yield, ast.YieldFrom)


def is_hidden(name: str) -> bool:
    """Tell whether a variable is one of a written-out comprehension's."""
    return "@" in name


class _Writer(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, (*SCOPES, ast.For, ast.While, ast.expr)):
            return node
        if isinstance(node, ast.Assign | ast.Return | ast.Expr) and node.value:
            return _written_out(node) or node
        return self.generic_visit(node)


def written_out(statements: list[ast.stmt]) -> list[ast.stmt]:
    """Return a copy of a scope's statements in which those comprehensions are loops."""
    body: list[ast.stmt] = _Writer().visit(ast.Module(copy.deepcopy(statements), [])).body
    return body


def _written_out(statement: ast.Assign | ast.Return | ast.Expr) -> ast.stmt | None:
    value: Any = statement.value
    is_argument = isinstance(value, ast.Call) and bool(value.args) and _is_lookup(value.func)
    node = value.args[0] if is_argument else value
    is_sum = is_argument and ast.unparse(value.func) == "sum" and not (value.args[1:] or value.keywords)
    is_sum &= isinstance(node, ast.GeneratorExp)
    if not (is_sum or isinstance(node, ast.ListComp)) or any(isinstance(x, _STAY) for x in ast.walk(node)):
        return None
    head = node.generators[0].iter
    is_counted = isinstance(head, ast.Call) and ast.unparse(head.func) == "range"
    if not is_counted or any(clause.is_async for clause in node.generators):
        return None
    plain, suffix = copy.deepcopy(statement), f"@{node.lineno}:{node.col_offset}"
    own, outside = assigned_in(x.target for x in node.generators), set(ast.walk(head))
    for name in ast.walk(node):
        if isinstance(name, ast.Name) and name.id in own and name not in outside:
            name.id += suffix
    result, store = ast.Name(suffix, ast.Load()), ast.Name(suffix, ast.Store())
    inner: ast.stmt = ast.Expr(ast.Call(ast.Attribute(result, "append", ast.Load()), [node.elt], []))
    inner = ast.copy_location(
        ast.Assign([store], ast.BinOp(result, ast.Add(), node.elt)) if is_sum else inner, node.elt
    )
    for clause in reversed(node.generators):
        for test in reversed(clause.ifs):
            inner = ast.copy_location(ast.If(test, [inner], []), test)
        inner = ast.copy_location(ast.For(clause.target, clause.iter, [inner], []), clause.target)
    if is_argument and not is_sum:
        value.args[0] = copy.copy(result)
    else:
        statement.value = copy.copy(result)
    start = ast.Assign([copy.copy(store)], ast.Constant(0) if is_sum else ast.List([], ast.Load()))
    test = (
        ast.Compare(ast.Name("sum", ast.Load()), [ast.Is()], [_constant(SUM)])
        if is_sum
        else ast.Constant(True)
    )
    release = ast.Assign([copy.copy(store)], ast.Constant(None))
    whole = ast.If(test, [ast.copy_location(start, node), inner, statement, release], [plain] * is_sum)
    return ast.fix_missing_locations(ast.copy_location(whole, statement))


def _constant(text: str) -> ast.expr:
    return ast.IfExp(ast.Constant(True), ast.Constant(text), ast.Constant(None))  # or Python warns of `is`


def _is_lookup(node: ast.expr) -> bool:
    """Tell whether this is a name, or an attribute of one, which may as well be looked up after the loop."""
    return isinstance(node, ast.Name) or (
        isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)
    )
