"""Writes bodies, and the loops and branches that hold them."""

import re
from collections.abc import Collection, Sequence

from geruntime.devices.cpu.nests import analysis, values
from geruntime.devices.cpu.nests.bounds import AssumedBounds, Bounds
from geruntime.devices.cpu.nests.code import Code, Term, as_dim, may_fail, names_in
from geruntime.devices.cpu.nests.rules import rule, rule_for, source_value
from geruntime.devices.cpu.nests.scope import Scope
from geruntime.devices.cpu.nests.values import Uniform, Value, View
from geruntime.graph.control import If, Loop, Result
from geruntime.graph.dims import Dim
from geruntime.graph.ir import Graph, Node

# A loop with a longer body gains too little from a second copy without checks to repay compiling it.
MAX_DOUBLED_LINES = 200
# Fewer terms are summed sooner one by one than in a vector.
MIN_VECTOR_TERMS = 16


# Statements that change memory: a temporary, a store or a draw.
STORES = re.compile(r"\] = |\bge_store|\bdraw\d+\(|\bt\d+\[\d+\];")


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
    return Uniform(value.dtype, value.shape, term)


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
    code.write(*(f"{name} = {term};" for name, term in new.items()))


def _publish(scope: Scope, holder: Node, homes: Sequence[Value]) -> None:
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
            homes.append(variable(code, Uniform(dtype, shape, 0)))
        elif old and old.shape == sizes and scope.can_claim(old) and not _share_memory(scope[old], homes):
            homes.append(scope.claim(old))
        else:
            homes.append(values.temporary(code, dtype, shape))
    for head, body in ((f"if ({scope.term(condition)})", op.then), ("else", op.otherwise)):
        with code.aside() as lines:
            assign(code, homes, write_body(scope.bounds, body, [scope[x] for x in operands], scope.kept()))
        if lines or body is op.then:
            code.place(head, lines)
    _publish(scope, node, homes)


def _share_memory(value: Value, others: Sequence[Value]) -> bool:
    return any(value.pointers & other.pointers for other in others)


@rule(Loop)
def _loop(scope: Scope, node: Node, op: Loop) -> None:
    code, (go, *operands) = scope.code, node.inputs
    for source in operands[op.carried :]:
        scope[source] = values.computed(code, scope[source])
    starts = [scope[source] for source in operands[: op.carried]]
    homes = [
        variable(code, scope[source]) if scope[source].is_single else scope.claim(source, operands[at + 1 :])
        for at, source in enumerate(operands[: op.carried])
    ]
    LoopWriter(code, op, homes, [scope[x] for x in operands[op.carried :]], scope.kept()).write(
        scope[go], starts
    )
    _publish(scope, node, homes)


class LoopWriter:
    """Writes a loop whose carried values are in `homes`, and leaves them there."""

    def __init__(
        self, code: Code, loop: Loop, homes: Sequence[Value], invariants: Sequence[Value], kept: set[str]
    ) -> None:
        self._code, self._loop, self._homes = code, loop, homes
        self._operands = [*homes, *invariants]
        self._kept = kept.union(*(value.pointers for value in invariants))
        self._count = analysis.count_of(loop)

    def write(self, go: Value, starts: Sequence[Value], tally: Sequence[str] = ()) -> None:
        """Write it. The carried values begin as `starts`, and each trip ends with the statements of `tally`."""
        code, self._tally = self._code, tally
        self._go = variable(code, go)
        checked = self._trip(Bounds(code))
        is_innermost = not any("GE_POLL" in line or "work +=" in line for line in checked)
        if self._count and is_innermost and len(checked) <= MAX_DOUBLED_LINES:
            self._in_stretches(self._count, starts[self._count.position], checked)
        else:
            code.place(f"while ({self._go.term})", [*checked, f"GE_POLL({len(checked)});"])

    def _trip(self, bounds: Bounds) -> list[str]:
        with self._code.aside() as lines:
            go_on, *successors = write_body(bounds, self._loop.body, self._operands, self._kept)
            assign(self._code, [self._go, *self._homes], [go_on, *successors])
        return [*lines, *self._tally]

    def _steady(self, node: Node) -> Dim:
        operands = dict(zip(self._loop.body.inputs.values(), self._operands, strict=True))
        return as_dim((operands.get(node) or source_value(self._code, node)).at(self._code, ()))

    def _in_stretches(self, count: analysis.Count, start: Value, checked: list[str]) -> None:
        """Write an innermost loop as runs of trips, each with one test for its checks and one poll."""
        code, go = self._code, self._go.term
        counter = as_dim(self._homes[count.position].at(code, ()))
        first, step, stop = as_dim(start.at(code, ())), self._steady(count.step), self._steady(count.stop)
        near, far, stride = (counter, stop, step) if count.is_rising else (stop, counter, -step)
        span = stop - first if count.is_rising else first - stop
        # The C compiler unrolls a loop whose few trips it knows.
        is_short = isinstance(stop, int) and isinstance(span, int) and stride == 1 and span < MIN_VECTOR_TERMS
        with code.block(f"if ({go})" if is_short else f"while ({go})"):
            trips = (
                max(as_dim(span), 1) if is_short else code.integer(f"ge_trips({near}, {far}, {stride})", "n")
            )
            steady = code.variables.keys() - {str(x.term) for x in self._homes if isinstance(x, Uniform)}
            bounds = AssumedBounds(code, counter, step, trips, steady)
            quick, k = self._trip(bounds), code.name("k", "int64_t")
            head = f"for (int64_t {k} = 0; {k} < {trips}{'' if count.is_exact else f' && {go}'}; {k}++)"
            tests, hints = list(bounds.assumptions), []
            if count.is_exact and not is_short and (totals := self._reorderable(quick)):
                tests.insert(0, f"{trips} >= {MIN_VECTOR_TERMS}")
                hints.append(f"GE_SUMMING({', '.join(totals)})")
            if tests:
                with code.block("if (GE_USUALLY(" + " &&\n".join(tests) + "))"):
                    code.write(*hints)
                    code.place(head, quick)
                with code.block("else"):
                    code.place(head, checked)
            else:
                code.place(head, checked)
            if count.is_exact and not is_short:
                code.write(f"{go} = {near} < {far};")
            if not is_short:
                code.write(f"GE_POLL({trips * len(quick)});")

    def _reorderable(self, lines: list[str]) -> list[str]:
        """Return the sums of a loop that does nothing but total."""
        if may_fail(lines) or any(STORES.search(line) for line in lines):
            return []
        return [str(self._homes[position].at(self._code, ())) for position in analysis.sums_in(self._loop)]
