"""Evaluates expressions on tracers."""

import ast
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from geruntime.tracing.staging.flow import Flow, Truth
from geruntime.tracing.staging.memories import Memories
from geruntime.tracing.staging.numbers import (
    boolean,
    for_each_type,
    has_kind,
    is_only,
    kinds_of,
    truth_of,
    without,
)
from geruntime.tracing.staging.sequences import Sequences
from geruntime.tracing.staging.surroundings import Surroundings, is_librarys
from geruntime.tracing.staging.syntax import may_outgrow, ring_operands
from geruntime.tracing.staging.trace import LoopTrace
from geruntime.tracing.staging.values import (
    UNBOUND,
    Conflict,
    Function,
    Items,
    Letter,
    Maybe,
    Method,
    Mixed,
    Outer,
    Range,
    Scope,
    Table,
    is_array,
)
from geruntime.tracing.tracer import Tracer
from geruntime.tracing.ufuncs import deliver

OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.MatMult: "matmul", ast.Div: "truediv",
    ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift",
    ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
}  # fmt: skip
# What users call the syntax that only Python can run.
_SYNTAX = {
    ast.JoinedStr: "an f-string", ast.Dict: "a dict", ast.DictComp: "a dict", ast.Set: "a set", ast.SetComp: "a set",
    ast.GeneratorExp: "a generator", ast.Try: "try", ast.With: "with", ast.Delete: "del", ast.ImportFrom: "import",
    ast.ClassDef: "class", ast.YieldFrom: "yield", ast.Starred: "a * target",
}  # fmt: skip
_VALUE = "<value>"


class Expressions(ABC):
    """The half of the interpreter that computes values."""

    def __init__(self, trace: LoopTrace, first_slots: Sequence[Any]) -> None:
        self.trace = trace
        self.memories = Memories(trace)
        self.flow = Flow(self.memories)
        self.around = Surroundings(self.memories, first_slots)
        self.sequences = Sequences(trace, self.around)

    @property
    def scope(self) -> Scope:
        """The variables of the function that is being interpreted."""
        return self.memories.scopes[-1]

    @abstractmethod
    def call(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        """Return `function(*arguments, **keywords)`."""

    @abstractmethod
    def assign(self, target: ast.expr, value: Any) -> None:
        """Carry out `target = value`."""

    @abstractmethod
    def evaluate_call(self, node: ast.Call) -> Any:
        """Return the value of a call."""

    @abstractmethod
    def evaluate_list(self, node: ast.ListComp | ast.GeneratorExp) -> Any:
        """Return the items of a comprehension."""

    def visit(self, node: ast.expr | ast.stmt, call: str) -> None:
        """Attribute what follows to `call`, on the line of `node`. Built-in functions have no lines of their own."""
        if self.scope.file:
            self.trace.place = replace(
                self.trace.place, scope=self.scope.name, file=self.scope.file, line=node.lineno
            )
        self.trace.enter(call)

    def refuse_syntax(self, node: ast.expr | ast.stmt) -> NoReturn:
        """Decline the loop for syntax that is not interpreted."""
        self.visit(node, _SYNTAX.get(type(node), type(node).__name__.lower()))
        self.trace.refuse("only Python can run this; move it out of the loop")

    def evaluate(self, node: ast.expr) -> Any:
        """Return the value of an expression."""
        value = self._evaluate(node)
        self.memories.note(value)
        return value

    def _evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.read(node, name)
            case ast.Tuple(items):
                return tuple(self.evaluate_all(items))
            case ast.List(items):
                return self.sequences.new_list(self.evaluate_all(items))
            case ast.ListComp():
                return self.evaluate_list(node)
            case ast.Slice(start, stop, step):
                return slice(*(end and self.evaluate(end) for end in (start, stop, step)))
            case ast.Subscript(owner, key):
                value, index = self.evaluate(owner), self.evaluate(key)
                self.visit(node, "getitem")
                return self.sequences.item(value, index)
            case ast.Attribute(owner, name):
                return self.attribute(node, self.evaluate(owner), name)
            case ast.Call():
                return self.evaluate_call(node)
            case ast.BinOp(left, ast.BitAnd() | ast.Mod()) if may_outgrow(left):
                return self._low_bits(node)
            case ast.BinOp(left, op, right):
                return self.operate(node, OPERATORS[type(op)], self.evaluate(left), self.evaluate(right))
            case ast.UnaryOp(ast.Not()):
                return boolean(self.trace, self.test(node))
            case ast.UnaryOp(op, operand):
                return self.operate(node, OPERATORS[type(op)], self.evaluate(operand))
            case ast.Compare(left, ops, others):
                return self._compare(node, self.evaluate(left), ops, others)
            case ast.BoolOp(op, [first, *others]):
                value, rest = self.evaluate(first), partial(self.evaluate, _joined_by(op, others))
                arms = (rest, lambda: value) if isinstance(op, ast.And) else (lambda: value, rest)
                return self.either(self.truth(node, value), *arms)
            case ast.IfExp(test, yes, no):
                return self.either(self.test(test), partial(self.evaluate, yes), partial(self.evaluate, no))
            case ast.NamedExpr(target, source) if not self.scope.is_comprehension:
                self.assign(target, value := self.evaluate(source))
                return value
            case ast.Lambda():
                return self.define(node)
        return self.refuse_syntax(node)

    def evaluate_all(self, nodes: Sequence[ast.expr]) -> list[Any]:
        """Return the values of some expressions, with those of each `*items` spread out."""
        values = []
        for node in nodes:
            is_starred = isinstance(node, ast.Starred)
            value = self.evaluate(node.value if isinstance(node, ast.Starred) else node)
            values += self.sequences.unrolled(value) if is_starred else [value]
        return values

    def read(self, node: ast.expr, name: str) -> Any:
        """Return the value of a variable."""
        self.visit(node, name)
        if name.startswith("__") and not name.endswith("__"):
            self.trace.refuse("a private name may be spelled otherwise in its class; rename it")
        return self.bound(self.scope.look_up(name))

    def bound(self, value: Any) -> Any:
        """Return what a variable holds. Python raises if that is nothing."""
        trace = self.trace
        if value is UNBOUND or type(value) is Conflict:
            trace.refuse("it has no value here" if value is UNBOUND else value.reason)
        if type(value) is Maybe:
            trace.leave_to_python(trace.negation(value.is_bound))
            return value.value
        trace.leave_to_python(has_kind(trace, value, UNBOUND))
        return without(trace, value, UNBOUND)

    def define(self, node: ast.FunctionDef | ast.Lambda) -> Function:
        """Return a function that the loop defines."""
        arguments, scope = node.args, self.scope
        names = [x.arg for x in (*arguments.posonlyargs, *arguments.args)][::-1]
        given = [*zip(names, arguments.defaults[::-1], strict=False)][::-1]
        given += [
            (x.arg, default)
            for x, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
            if default
        ]
        defaults = {name: self.evaluate(default) for name, default in given}
        name = f"{scope.name}.<locals>.{getattr(node, 'name', '<lambda>')}"
        return Function(node, scope.look_up, name, scope.file, lambda key: defaults.get(key, UNBOUND))

    def attribute(self, node: ast.expr, owner: Any, name: str) -> Any:
        """Return `owner.name`."""
        self.visit(node, name)
        kind = type(owner)
        if kind is Items or (kind is Outer and type(owner.value) in (list, np.random.Generator)):
            return Method(owner, name)
        if kind is Outer or (kind is ModuleType and not is_librarys(owner)):
            found = self.around.attribute(owner, name)
            return self.call(found(), [], {}) if type(found) is partial else found
        if kind is Mixed or isinstance(owner, Tracer):
            is_method = callable(getattr(np.ndarray, name, None)) or name in (
                "conjugate",
                "bit_length",
                "bit_count",
            )
            return Method(owner, name) if is_method else for_each_type(self.trace, getattr, owner, name)
        if not (kinds_of(owner) or is_librarys(owner) or is_librarys(kind)) or kind in (tuple, str):
            self.trace.refuse("only Python can compute this attribute")
        found = getattr(owner, name)
        return Method(owner, name) if kinds_of(owner) and callable(found) else found

    # Operators

    def operate(self, node: ast.expr | ast.stmt, name: str, *operands: Any) -> Any:
        """Return the result of an operator, which may be one that works in place."""
        self.visit(node, name)
        function = getattr(operator, f"__{name}__")
        if name in ("eq", "ne") and Letter in map(type, operands):
            operands = tuple(map(self.code_of, operands))
        if any(isinstance(operand, Tracer) for operand in operands):
            if all(kinds_of(x) or not isinstance(x, Tracer) for x in operands) and not all(
                map(kinds_of, operands)
            ):
                self.trace.refuse("only Python can apply an operator to a number and this; use an array")
            operands = tuple(map(self.sequences.plain, operands))
        elif all(type(x) in (tuple, Items) or kinds_of(x) for x in operands) and not all(
            map(kinds_of, operands)
        ):
            return self._operate_on_sequences(name, function, *operands)
        for operand in operands:
            if not (isinstance(operand, Tracer | tuple | list | np.dtype | type) or kinds_of(operand)):
                self.trace.refuse("only Python can apply an operator to this; use an array")
        if is_array(operands[0]) and name[1:] in OPERATORS.values() and type(operands[1]) is Mixed:
            return self._update(operands[0], getattr(operator, f"__{name[1:]}__"), operands[1])
        with np.errstate(all="ignore"):
            return for_each_type(self.trace, function, *operands)

    def _low_bits(self, node: ast.BinOp) -> Any:
        """Return `(a * b + c) & mask` or `% 2**k`, as hashes have it, for which the product may wrap."""
        trace, values = self.trace, {x: self.evaluate(x) for x in (*ring_operands(node.left), node.right)}
        limit = values[node.right]
        must_fit: Truth = True
        if all(is_only(value, int) for value in values.values()):
            self.visit(node, "mask")
            must_fit = truth_of(trace, limit < 0)
            if isinstance(node.op, ast.Mod):
                is_power = truth_of(trace, (limit & (limit - 1)) == 0)
                must_fit = trace.negation(trace.conjunction(trace.negation(must_fit), is_power))

        def computed(part: Any) -> Any:
            if part in values:
                is_long = must_fit is False and type(value := values[part]) is int and value >= 2**63
                return (value + 2**63) % 2**64 - 2**63 if is_long else values[part]
            operands = (
                computed(part.left),
                values[part.right] if isinstance(part.op, ast.LShift) else computed(part.right),
            )
            trace.must_fit = must_fit
            result = self.operate(part, OPERATORS[type(part.op)], *operands)
            trace.must_fit = True
            return result

        return self.operate(node, OPERATORS[type(node.op)], computed(node.left), limit)

    def code_of(self, letter: Any) -> Any:
        """Return `ord(letter)`."""
        return letter.code if type(letter) is Letter else for_each_type(self.trace, ord, letter)

    def _update(self, array: Tracer, function: Callable[..., Any], other: Mixed) -> Tracer:
        def updated(operand: Any) -> Tracer:
            return deliver(self.trace, function(array, operand).node, np.empty_like(array, order="C"))

        array.write(for_each_type(self.trace, updated, other).node)
        return array

    def _operate_on_sequences(self, name: str, function: Callable[..., Any], *operands: Any) -> Any:
        first, last = operands[0], operands[-1]
        if name in ("eq", "ne") and type(first) is type(last):
            is_equal = self._are_equal(first, last)
            return boolean(self.trace, is_equal if name == "eq" else self.trace.negation(is_equal))
        if name not in ("add", "mul", "iadd") or (name == "iadd" and type(first) is Items):
            self.trace.refuse("only Python can apply this operator to a tuple or a list; use an array")
        result = function(*operands)
        return self.sequences.new_list(result) if type(result) is list else result

    def _all(self, truths: Iterable[Truth]) -> Truth:
        return reduce(self.trace.conjunction, [True, *truths])

    def _are_equal(self, a: Any, b: Any) -> Truth:
        if type(a) in (tuple, Items) and type(a) is type(b):
            return len(a) == len(b) and self._all(map(self._are_equal, a, b))
        if Letter in (type(a), type(b)):
            a, b = self.code_of(a), self.code_of(b)
        if not (kinds_of(a) and kinds_of(b)):
            self.trace.refuse("only Python can compare these")
        return truth_of(self.trace, for_each_type(self.trace, operator.eq, a, b))

    def _compare(self, node: ast.expr, left: Any, ops: list[ast.cmpop], others: list[ast.expr]) -> Any:
        trace, op, right = self.trace, ops[0], self.evaluate(others[0])
        if type(op) in OPERATORS:
            result = self.operate(node, OPERATORS[type(op)], left, right)
        else:
            self.visit(node, "comparison")
            holds = self._is(left, right) if isinstance(op, ast.Is | ast.IsNot) else self._is_in(left, right)
            result = boolean(trace, holds if isinstance(op, ast.Is | ast.In) else trace.negation(holds))
        if len(ops) == 1:
            return result
        rest = partial(self._compare, node, right, ops[1:], others[1:])
        return self.either(self.truth(node, result), rest, lambda: result)

    def _is(self, a: Any, b: Any) -> Truth:
        if a is not None and b is not None:
            self.trace.refuse("only `is None` can be compiled; compare with ==")
        return has_kind(self.trace, b if a is None else a, None)

    def _is_in(self, value: Any, items: Any) -> Truth:
        trace, items = self.trace, self.sequences.opened(items)
        if type(items) not in (tuple, Items) and (type(items), type(value)) != (str, Letter):
            trace.refuse("only a short tuple or list can be searched; use np.any")
        misses = (trace.negation(self._are_equal(value, item)) for item in items)
        return trace.negation(self._all(misses))

    # Conditions

    def truth(self, node: ast.expr, value: Any) -> Truth:
        """Return `bool(value)`."""
        self.visit(node, "if")
        if type(value) in (Outer, Table, Range):
            value = self.sequences.length(value)
        return truth_of(self.trace, value)

    def test(self, node: ast.expr) -> Truth:
        """Return whether a condition holds."""
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                return self.trace.negation(self.test(operand))
            case ast.BoolOp(op, [first, *others]):
                if isinstance(op, ast.And):
                    return self.test_if(self.test(first), _joined_by(op, others))
                rest = partial(self._tested, _joined_by(op, others))
                return truth_of(self.trace, self.either(self.test(first), lambda: True, rest))
        return self.truth(node, self.evaluate(node))

    def test_if(self, premise: Truth, node: ast.expr) -> Truth:
        """Return `premise and node`."""
        return truth_of(self.trace, self.either(premise, partial(self._tested, node), lambda: False))

    def _tested(self, node: ast.expr) -> Any:
        return boolean(self.trace, self.test(node))

    def either(self, condition: Truth, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
        """Return the value of one of two computations, of which a run makes only that."""

        def keep(compute: Callable[[], Any]) -> None:
            value = compute()
            self.scope.variables[_VALUE] = value

        self.flow.branch(condition, partial(keep, yes), partial(keep, no), None)
        return self.bound(self.scope.variables.pop(_VALUE))


def _joined_by(op: ast.boolop, values: list[ast.expr]) -> ast.expr:
    return ast.copy_location(ast.BoolOp(op, values), values[0]) if values[1:] else values[0]
