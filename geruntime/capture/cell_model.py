"""Joins the graphs that a cell has run into the one Model that `%%npu NAME` asks for."""

import ast
from collections.abc import Iterator, Set
from typing import Any

import numpy as np

from geruntime.capture.deferred import Deferred, resolved
from geruntime.capture.instrument import names_in
from geruntime.capture.pending import PendingWork
from geruntime.capture.records import Fallback
from geruntime.capture.segment import REAL_TYPES, Real, overlap, unused_name
from geruntime.capture.variables import Variables
from geruntime.core.errors import GeValueError
from geruntime.graph import table
from geruntime.graph.ir import Graph, Node
from geruntime.tracing.trace import Trace


class CellModel:
    """The cell so far as one graph, from the notebook's arrays to all that graphs have computed of them."""

    def __init__(self, variables: Variables) -> None:
        self.feeds: dict[str, Real] = {}
        # The places where values of the graph were read by NumPy or by Python.
        self.leaks: list[Fallback] = []
        # Why no graph can be right, whatever it returns.
        self.obstacle = ""
        self._variables = variables
        self._trace = Trace()
        # By id: a real array or a NumPy scalar, and its node. An array that was changed unseen has none.
        self._values: dict[int, tuple[Any, Node | None]] = {}

    def node_of(self, value: Any) -> Node | None:
        """Return the node of a value that is an input, or that a graph has computed."""
        return self._values.get(id(resolved(value)), (None, None))[1]

    def depends_on_inputs(self, array: Any) -> bool:
        """Tell whether an array may follow from the notebook's."""
        return type(array) is Deferred or id(array) in self._values or self._variables.had(array)

    def note_value(self, value: Any, node: Node | None) -> None:
        """Note the node that a real value stands for."""
        if type(value) is not np.bool_:  # of which there are only two
            self._values[id(value)] = value, node

    def note_write(self, array: Real) -> None:
        """Note that NumPy has changed an array, and so all that share its memory."""
        others = [value for value, _ in self._values.values() if type(value) in REAL_TYPES]
        for other in [array] * self.depends_on_inputs(array) + others:
            if overlap(array, other):
                self.note_value(other, None)

    def add(self, work: PendingWork) -> list[tuple[Any, Node]]:
        """Append work that is about to run. Return what it owes, for `note_results` once it has run."""
        live_out: list[tuple[Any, Node]] = [(value, tracer.node) for value, tracer in work.waiting()]
        live_out += [(item.array, item.tracer.node) for item in work.written]
        new = {item.node: self._source(item.array, item.node) for item in work.inputs.values()}
        for node in work.trace.nodes:
            if node not in new:
                self._trace.origin = node.origin
                new[node] = self._trace.add(node.op, *(new[source] for source in node.inputs))
        # The earlier values of a name come first.
        for name, node in sorted(work.trace.names().items(), key=lambda pair: "." not in pair[0]):
            if not isinstance(node.op, table.Input):
                self._trace.note_name(name.partition(".")[0], new[node])
        for item in work.written:
            self.note_write(item.array)
        return [(value, new[node]) for value, node in live_out]

    def note_results(self, live_out: list[tuple[Any, Node]]) -> None:
        """Note the real values of what `add` returned."""
        for value, node in live_out:
            self.note_value(resolved(value), node)

    def _source(self, array: Real, node: Node) -> Node:
        if known := self.node_of(array):
            return known
        self._trace.origin = node.origin
        if id(array) in self._values:
            self.obstacle = self.obstacle or f"{node.name} was changed by NumPy, or through another array"
        if not self._variables.had(array):
            return self._trace.constant(np.array(array, order="C"))
        name = unused_name(node.name, self.feeds)
        self.feeds[name] = array
        self.note_value(array, self._trace.input(name, node.dtype, node.shape))
        return self._trace.inputs[name]

    def finish(self, name: str, wanted: tuple[str, ...] | None, result: Any, cell: ast.Module) -> Graph:
        """Return the graph of the variables `wanted`, or else of all that the cell computes, or of its result."""
        namespace, changed = self._variables.namespace, self._variables.changed_names()
        candidates = dict.fromkeys([*self._trace.names(), *changed, *self.feeds])
        names = wanted or [x for x in candidates if self._is_computed(namespace.get(x), x in changed)]
        culprits = _following_from(cell, self.leaks)
        for output in names:
            if why := self.obstacle or culprits.get(output) or self._why_unknown(output):
                way_out = "Name outputs that do not need it with -o, or move that line to a cell of its own"
                raise GeValueError(
                    f"the cell has run, but no Model {name!r} can give {output!r}: {why}. {way_out}"
                )
        values = {output: namespace[output] for output in names}
        if not values:
            values = {"result": result} | {
                x: array for x, array in self.feeds.items() if self._is_computed(array)
            }
        outputs = {x: node for x, value in values.items() if (node := self.node_of(value))}
        if not outputs or (cause := "result" in outputs and culprits.get("<result>")):
            why = f"its result needs {cause}" if outputs else "the cell computes no array"
            raise GeValueError(f"{why}, so there is no model to call {name!r}")
        position = {key: index for index, key in enumerate(self._variables.reading_order())}
        self.feeds = dict(sorted(self.feeds.items(), key=lambda pair: position[id(pair[1])]))
        self._trace.inputs = {x: self._trace.inputs[x] for x in self.feeds}
        return self._trace.finish(outputs, self._trace.names())

    def _is_computed(self, value: Any, is_assigned: bool = False) -> bool:
        node = self.node_of(value)
        return not isinstance(node.op, table.Input) if node else is_assigned and id(value) in self._values

    def _why_unknown(self, name: str) -> str:
        return "" if self.node_of(self._variables.namespace.get(name)) else "no graph computes it"


def _following_from(cell: ast.Module, leaks: list[Fallback]) -> dict[str, str]:
    """Return the names that may depend on what was done at a leak, and that leak for each."""
    statements = list(_dependencies(cell.body))
    if cell.body and isinstance(last := cell.body[-1], ast.Expr):
        statements.append((last, names_in([last], ast.Load), {"<result>"}))
    culprits: dict[str, str] = {}
    for _ in statements:
        before = len(culprits)
        for head, read, bound in statements:
            lines = range(head.lineno, (head.end_lineno or head.lineno) + 1)
            causes = [
                *(str(leak) for leak in leaks if leak.line in lines),
                *filter(None, map(culprits.get, read)),
            ]
            culprits = dict.fromkeys(bound if causes else (), "".join(causes[:1])) | culprits
        if len(culprits) == before:
            break
    return culprits


def _dependencies(body: list[ast.stmt]) -> Iterator[tuple[ast.stmt | ast.expr, Set[str], Set[str]]]:
    """Yield each simple statement and each head of a compound one, the names that it reads, and those it decides."""
    for statement in body:
        match statement:
            case ast.If(head) | ast.While(head) | ast.For(_, head) | ast.Match(head):
                jumps = any(isinstance(node, ast.Break | ast.Continue) for node in ast.walk(statement))
                yield head, names_in([head], ast.Load), _changed(body if jumps else [statement])
            case ast.With() | ast.Try() | ast.FunctionDef() | ast.ClassDef():
                pass
            case _:
                yield statement, names_in([statement], ast.Load), _changed([statement])
        if not isinstance(statement, ast.FunctionDef | ast.ClassDef):
            parts = [statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
            for block in (getattr(part, x, []) for part in parts for x in ("body", "orelse", "finalbody")):
                yield from _dependencies(block)


def _changed(statements: list[ast.stmt]) -> set[str]:
    """Return the names that statements bind, or store into."""
    stores = [
        node.value
        for statement in statements
        for node in ast.walk(statement)
        if (isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store))
        or (isinstance(node, ast.Attribute) and node.attr in ("append", "extend", "insert", "update"))
    ]  # fmt: skip
    return names_in(statements, ast.Store) | names_in(stores, ast.Load)
