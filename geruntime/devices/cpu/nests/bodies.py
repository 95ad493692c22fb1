"""Writes bodies and branches, and hands their results on."""

from collections.abc import Collection, Sequence

from geruntime.core.dtypes import BOOL
from geruntime.devices.cpu.nests import analysis, values
from geruntime.devices.cpu.nests.bounds import Bounds
from geruntime.devices.cpu.nests.code import Code, Term, names_in
from geruntime.devices.cpu.nests.rules import rule, rule_for
from geruntime.devices.cpu.nests.scope import Scope
from geruntime.devices.cpu.nests.values import Uniform, Value, View
from geruntime.graph.control import If, Result
from geruntime.graph.ir import Graph, Node


def write_body(bounds: Bounds, body: Graph, operands: Sequence[Value], kept: Collection[str]) -> list[Value]:
    """Write the statements of a body, and return its results."""
    scope = Scope(bounds.code, bounds, body, operands, kept)
    for node in body.nodes:
        if node not in scope:
            scope.begin(node)
            write = rule_for(node.op)
            assert write is not None, node
            if (value := write(scope, node, node.op)) is not None:
                scope[node] = value
    return [scope[node] for node in body.results]


def variable(code: Code, value: Value) -> Uniform:
    """Return a variable that starts as the one element of `value`."""
    term = code.define(value.dtype, value.at(code, value.origin), "x", is_mutable=True)
    is_new = value.is_new if isinstance(value, Uniform) else 1
    return Uniform(value.dtype, value.shape, term, 1 if is_new == 1 else code.define(BOOL, is_new, "x", True))


def assign(code: Code, homes: Sequence[Value], results: Sequence[Value]) -> None:
    """Put each result in its variable or array, as if all at once."""
    pending = list(results)
    for at, home in enumerate(homes):
        if isinstance(home, View) and not home.is_same(pending[at]):
            for later in range(at + 1, len(pending)):
                if home.pointer in pending[later].pointers:
                    pending[later] = values.copied(code, pending[later])
            values.write(code, home, pending[at])
    new: dict[str, Term] = {}
    for home, result in zip(homes, pending, strict=True):
        if isinstance(home, Uniform) and (term := result.at(code, result.origin)) != home.term:
            new[str(home.term)] = code.define(home.dtype, term) if names_in(term) & new.keys() else term
            if home.is_new != 1:
                new[str(home.is_new)] = result.is_new if isinstance(result, Uniform) else 1
    code.write(*(f"{name} = {term};" for name, term in new.items()))


def publish(scope: Scope, holder: Node, homes: Sequence[Value]) -> None:
    """Give the results their values at once, so that no node before them writes over one."""
    for node in scope.body.nodes:
        if isinstance(node.op, Result) and node.inputs[0] is holder:
            scope[node] = homes[node.op.index]


@rule(If)
def _branch(scope: Scope, node: Node, op: If) -> None:
    code, (condition, *operands) = scope.code, node.inputs
    homes: list[Value] = []
    for at, (dtype, sizes) in enumerate(op.result_types):
        shape, position = code.shape(sizes), analysis.operand_for(node, at)
        old = None if position is None else operands[position]
        if all(size == 1 for size in shape):
            is_new = value.is_new if old and isinstance(value := scope[old], Uniform) else 1
            homes.append(variable(code, Uniform(dtype, shape, 0, is_new)))
        elif old and old.shape == sizes and scope.can_claim(old) and not _share_memory(scope[old], homes):
            homes.append(scope.claim(old))
        else:
            homes.append(values.temporary(code, dtype, shape))
    for head, body in ((f"if ({scope.term(condition)})", op.then), ("else", op.otherwise)):
        with code.aside() as lines:
            assign(code, homes, write_body(scope.bounds, body, [scope[x] for x in operands], scope.kept()))
        if lines or body is op.then:
            code.place(head, lines)
    publish(scope, node, homes)


def _share_memory(value: Value, others: Sequence[Value]) -> bool:
    return any(value.pointers & other.pointers for other in others)
