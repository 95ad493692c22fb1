"""Rewrites Python so that each operation that could touch an array asks an Interpreter first.

`f(x)` becomes `hooks.call(f, x)()`, and `a + b` becomes `hooks.operate("add", a, b)()`. The hook decides what to
call and the user's own frame calls it, so tracebacks, warnings, `super()` and `locals()` are as they always were.
"""

import __future__

import ast
import copy
import linecache
import warnings
from collections.abc import Iterable, Iterator, KeysView
from functools import lru_cache
from types import CodeType
from typing import Any

# Stands for the Interpreter among a code object's constants until `bound` puts it there. No name is needed for it.
_HOOKS = "<the hooks of geruntime.capture>"
_COMPREHENSIONS = {"<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>"}
_LONG_RUNNING = {ast.For, ast.While, ast.comprehension, ast.Call}
# What an import brings is unknown beforehand, and a declaration cannot stand twice.
_ONLY_REWRITTEN = {ast.Import, ast.ImportFrom, ast.Global}

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.MatMult: "matmul", ast.Div: "truediv",
    ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift",
    ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
}  # fmt: skip

# How a target unpacks: () for a name, and a tuple of patterns for `a, (b, c)`.
Pattern = tuple["Pattern", ...]


def _hook(name: str, *arguments: Any, at: ast.AST, keywords: list[ast.keyword] | None = None) -> ast.Call:
    function = ast.Attribute(ast.Constant(_HOOKS), name, ast.Load())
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


class _Rewriter(ast.NodeTransformer):
    """Rewrites the statements of one scope. What it defines stays plain, and is rewritten if it is called."""

    def __init__(self, *, is_cell: bool) -> None:
        self._is_cell = is_cell

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            node.args.defaults = list(map(self.visit, node.args.defaults))
            node.args.kw_defaults = [default and self.visit(default) for default in node.args.kw_defaults]
            if isinstance(node, ast.Lambda) or not node.decorator_list:
                return node
            return [_statement_hook("before_reading", "decorator", at=node), node]
        if isinstance(node, ast.ClassDef):
            return [_statement_hook("before_reading", "class", at=node), node]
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

    def _expression(self, node: ast.AST) -> ast.AST:
        match node:
            case ast.Name(name, ast.Load()):
                return _hook("read", name, node, at=node)
            case ast.Call(function, arguments, keywords):
                return _called(_hook("call", function, *arguments, keywords=keywords, at=node))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                return _called(_hook("operate", _OPERATORS[type(op)], left, right, at=node))
            case ast.UnaryOp(ast.Not(), operand):
                node.operand = _hook("look", "not", operand, at=node)
            case ast.UnaryOp(op, operand):
                return _called(_hook("operate", _OPERATORS[type(op)], operand, at=node))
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
            updated = _called(_hook("operate", "i" + _OPERATORS[type(node.op)], current, node.value, at=node))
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


def _compile(statements: list[ast.stmt], filename: str, flags: int) -> CodeType:
    module = ast.fix_missing_locations(ast.Module(statements, []))
    code: CodeType = compile(module, filename, "exec", flags, dont_inherit=True)
    return code


def instrumented_cell(source: str, filename: str, flags: int = 0) -> CodeType:
    """Compile a cell. The value of a last expression goes to the hook `finished_with`."""
    statements = compile(source, filename, "exec", flags | ast.PyCF_ONLY_AST, dont_inherit=True).body
    body = [part for node in statements for part in _cell_statement(node, is_last=node is statements[-1])]
    return _compile(body, filename, flags)


def _cell_statement(node: ast.stmt, *, is_last: bool) -> list[ast.stmt]:
    """Rewrite a statement. One that may run long keeps its plain form too, for when it turns out to use no array."""
    kinds, names = set(map(type, ast.walk(node))), names_in([node])
    plain = [copy.deepcopy(node)] if kinds & _LONG_RUNNING and not kinds & _ONLY_REWRITTEN else []
    rewritten: list[ast.stmt] = _Rewriter(is_cell=True).visit(ast.Module([node], [])).body
    for form in (node, *plain):
        if is_last and isinstance(form, ast.Expr):
            form.value = _hook("finished_with", form.value, at=form)
    if not plain:
        return rewritten
    plain.append(_statement_hook("assigned", *names_in(plain, ast.Store), at=node))
    return [ast.copy_location(ast.If(_hook("is_array_free", *names, at=node), plain, rewritten), node)]


def instrumented_function(code: CodeType) -> CodeType | None:
    """Return a function's code rewritten, or None if the source that it was compiled from is not at hand."""
    source = "".join(linecache.getlines(code.co_filename))
    flags = code.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings(action="ignore"):  # the source has given its warnings before
        return _twins(source, code.co_filename, flags).get(code)


@lru_cache(maxsize=64)
def _twins(source: str, filename: str, flags: int) -> dict[CodeType, CodeType]:
    """Return the rewritten twin of each function in a file. Code compares by content, so a stale file has none."""
    try:
        plain = ast.parse(source, filename).body
        rewritten = copy.deepcopy(plain)
        for node in [node for statement in rewritten for node in ast.walk(statement)]:
            if isinstance(node, ast.Lambda):
                node.body = _Rewriter(is_cell=False).visit(node.body)
            elif isinstance(node, ast.FunctionDef):
                node.body = _Rewriter(is_cell=False).visit(ast.Module(node.body, [])).body
        # An import compiles a file whole and IPython a statement at a time, and the bytecode differs.
        units = [(plain, rewritten), *(([a], [b]) for a, b in zip(plain, rewritten, strict=True))]
        pairs = [(_compile(a, filename, flags), _compile(b, filename, flags)) for a, b in units]
        twins: dict[CodeType, CodeType] = {}
        for pair in pairs:
            _pair(*pair, twins)
    except (SyntaxError, ValueError):
        return {}
    return twins


def _nested(code: CodeType) -> Iterator[CodeType]:
    return (item for item in code.co_consts if isinstance(item, CodeType))


def _pair(plain: CodeType, rewritten: CodeType, twins: dict[CodeType, CodeType]) -> CodeType:
    """Enter the functions within `plain` in `twins`, and return `rewritten` with the plain ones back in it."""
    inner = {}
    for original, twin in zip(_nested(plain), _nested(rewritten), strict=True):
        twins[original] = _pair(original, twin, twins)
        inner[id(twin)] = twins[original] if original.co_name in _COMPREHENSIONS else original
    return rewritten.replace(co_consts=tuple(inner.get(id(item), item) for item in rewritten.co_consts))


def bound(code: CodeType, hooks: object) -> CodeType:
    """Return rewritten code that reports to `hooks`."""

    def constant(item: Any) -> Any:
        if isinstance(item, CodeType) and item.co_name in _COMPREHENSIONS:
            return bound(item, hooks)
        return hooks if isinstance(item, str) and item == _HOOKS else item

    return code.replace(co_consts=tuple(map(constant, code.co_consts)))
