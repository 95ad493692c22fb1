"""Decides which slice updates are written in place, so that they cost the slice and not the array.

An update takes over the memory of the value that it updates if nothing reads that value afterwards. A small view that
is read afterwards, or by the update itself, is copied first. The memory of an input or a variable is taken over only if
the graph assigns to it, and only once nothing can fail any more. A body owns the inputs that its holder updates.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from geruntime.compiler.dead_code import fallible_nodes
from geruntime.compiler.geometry import PANEL_COLUMNS
from geruntime.graph import dims, table
from geruntime.graph.builder import Builder
from geruntime.graph.control import Loop, Result
from geruntime.graph.ir import Graph, Node
from geruntime.graph.layers import dense_source, view_chain
from geruntime.graph.op import Kind
from geruntime.graph.rewriting import Rewriter, rewrite

# A second pass over fewer elements costs less than launching the kernels that copy a border.
MIN_STENCIL_ELEMENTS = 4096
# The same for a fill, which reads nothing.
MIN_BORDERED_ELEMENTS = 65536


@dataclass(slots=True)
class Writes:
    """What was decided."""

    # With the copies that it takes, and with each written input's last value in that input's memory.
    graph: Graph
    # Each update that is written in place, and the first value in the memory that it writes to.
    homes: dict[Node, Node] = field(default_factory=dict)
    # The update that a node has to be computed before: it overwrites what the node reads, or the node may fail.
    deadlines: dict[Node, Node] = field(default_factory=dict)
    # Why each other update copies an array that is in memory.
    refusals: dict[Node, str] = field(default_factory=dict)
    # The updates that copy, or fill, only what lies around their slice.
    stencils: set[Node] = field(default_factory=set)

    def home(self, node: Node) -> Node:
        """Return the first value in the memory that holds `node`."""
        node = dense_source(node)
        return self.homes.get(node, node)


def plan_writes(graph: Graph, *, enabled: bool, owned: Collection[Node] = ()) -> Writes:
    """Decide for a graph that the passes have finished with, or for a body and the inputs that it owns."""
    writes = Writes(graph)
    if enabled and any(_overwritten(node) for node in graph.nodes):
        graph = _with_late_views_copied(_in_writing_order(graph), owned)
        writes, uses = Writes(graph), _Uses(graph, owned)
        for update in filter(_overwritten, graph.nodes):
            old = dense_source(update.inputs[0])
            if reason := uses.obstacle(update, writes.home(old), uses.late_views(update)):
                writes.refusals[update] = f"{update.name} is not written in place: {reason}"
            elif writes.home(old) not in graph.updates and _is_stencil(update):
                writes.refusals[update] = f"{update.name} is not written in place: it reads its neighbours"
                writes.stencils.add(update)
            else:
                writes.homes[update] = writes.home(old)
    if enabled:
        writes.stencils.update(filter(_is_large_padding, graph.nodes))
    if any(isinstance(target.op, table.Input) for target in graph.updates):
        _finish_inputs(writes)
    if writes.homes:
        _set_deadlines(writes)
    return writes


def updated_operands(holder: Node) -> dict[int, int]:
    """Return the results of a loop or a branch that it makes by updating an operand, and its position in a body."""
    if isinstance(holder.op, Loop):
        return {index: index for index in range(holder.op.carried)}
    updated: dict[int, int] = {}
    for body in holder.bodies:
        origins = _origins(body)
        for index, result in enumerate(body.results):
            if result in origins and origins[result] not in updated.values():
                updated.setdefault(index, origins[result])
    return updated


def _origins(body: Graph) -> dict[Node, int]:
    """Return the values that are an input, or come from it by updates alone, with its position."""
    origins = dict(body.input_positions)
    updated = {node: updated_operands(node) for node in body.nodes if node.has_results}
    for node in body.nodes:
        if isinstance(node.op, table.Update | table.Reshape):
            source = node.inputs[0]
        elif isinstance(node.op, Result) and node.op.index in updated[holder := node.inputs[0]]:
            source = holder.inputs[1 + updated[holder][node.op.index]]
        else:
            continue
        if source in origins:
            origins[node] = origins[source]
    return origins


def _overwritten(node: Node) -> Node | None:
    """Return the value that an update could write over. One that is not in memory is built where it is needed."""
    old = dense_source(node.inputs[0]) if isinstance(node.op, table.Update) else None
    return None if old is None or old.op.kind in (Kind.VIEW, Kind.INDEX) else old


def _size(node: Node) -> int:
    return dims.when_large(dims.product(node.shape))


def _is_large_padding(node: Node) -> bool:
    """Tell whether an update pads blocks of channels, and so many that only the border is worth filling.

    There a border is whole cache lines. In a plain image, it would touch two lines of every row.
    """
    if not isinstance(node.op, table.UpdateSlice) or set(node.op.steps) != {1}:
        return False
    fill, part = node.inputs
    is_fill = isinstance(fill.op, table.Broadcast) and not fill.inputs[0].rank
    is_blocked = fill.rank > 3 and fill.shape[-1] == part.shape[-1] == PANEL_COLUMNS
    return is_fill and is_blocked and 2 * _size(part) > _size(fill) >= MIN_BORDERED_ELEMENTS


def _is_stencil(update: Node) -> bool:
    """Tell whether an update replaces most of an array by a function of other elements of it.

    In place, that is a pass to compute the part and another to store it. Into new memory it is one.
    """
    op, (old, part, *_) = update.op, update.inputs
    is_most = 2 * _size(part) > _size(old) >= MIN_STENCIL_ELEMENTS
    if not isinstance(op, table.UpdateSlice) or set(op.steps) != {1} or not is_most:
        return False
    seen, waiting = set[Node](), [part]
    while waiting:
        node = waiting.pop()
        if view_chain(node)[-1] is dense_source(old):
            if (node.op, node.inputs) != (op.place(part.shape), (old,)):
                return True
        elif node.op.kind is Kind.ELEMENTWISE and node not in seen:
            seen.add(node)
            waiting += node.inputs
    return False


def _before_failures(graph: Graph) -> dict[Node, Node]:
    """Return each node that may fail or that such a one depends on, with that one."""
    found = {node: node for node in fallible_nodes(graph)}
    for node in reversed(graph.nodes):
        if node in found:
            found |= {source: found[node] for source in node.inputs if source not in found}
    return found


def _in_writing_order(graph: Graph) -> Graph:
    """Put views right behind their sources, and writes into inputs and variables behind all that they can follow."""
    early = _before_failures(graph)
    keys: dict[Node, tuple[bool, int]] = {}
    for number, node in enumerate(graph.nodes):
        commits = _overwritten(node) in graph.updates and node not in early
        is_late = commits or any(keys[source][0] for source in node.inputs)
        keys[node] = keys[node.inputs[0]] if node.op.kind is Kind.VIEW else (is_late, number)
    return replace(graph, nodes=tuple(sorted(graph.nodes, key=keys.__getitem__)))


def _with_late_views_copied(graph: Graph, owned: Collection[Node]) -> Graph:
    """Copy the views that stand in an update's way, where that is less than copying the array."""
    uses, homes, copied = _Uses(graph, owned), dict[Node, Node](), set[Node]()
    for update in filter(_overwritten, graph.nodes):
        old = dense_source(update.inputs[0])
        home = homes.get(old, old)
        smallest = {min(view_chain(view), key=_size) for view in uses.late_views(update)}
        if sum(map(_size, smallest)) < _size(old) and not uses.obstacle(update, home, {}):
            homes[update] = home
            copied |= smallest

    def copy(b: Rewriter, node: Node) -> Node | None:
        return b.add(table.Cast(node.dtype), b.add(node.op, *node.inputs)) if b.original in copied else None

    return rewrite(graph, copy) if copied else graph


class _Uses:
    """Who reads the memory of each value, and when."""

    def __init__(self, graph: Graph, owned: Collection[Node] = ()) -> None:
        self._graph, self._owned = graph, owned
        self._numbers = {node: number for number, node in enumerate(graph.nodes)}
        self._early = _before_failures(graph)
        # Each reader, or None for the end of the run, with the operand's position and the view that it reads.
        self.reads: defaultdict[Node, list[tuple[Node | None, int, Node]]] = defaultdict(list)
        for node in graph.nodes:
            for position, view in enumerate(node.inputs if node.op.kind is not Kind.VIEW else ()):
                self.reads[view_chain(view)[-1]].append((node, position, view))
        for view in graph.results:
            self.reads[view_chain(view)[-1]].append((None, 0, view))

    def late_views(self, update: Node) -> dict[Node, Node | None]:
        """Return what shows the old value, itself included, to a reader that does not come before `update`."""
        number = self._numbers[update]
        return {
            view: reader
            for reader, position, view in self.reads[dense_source(update.inputs[0])]
            if reader is None or (self._numbers[reader], position) > (number, 0)
        }

    def obstacle(self, update: Node, home: Node, late: dict[Node, Node | None]) -> str:
        """Return why an update cannot write to the memory of `home`, or ""."""
        is_callers = home.op.kind is Kind.LOAD and home not in self._owned
        if is_callers and home not in self._graph.updates:
            return f"the {home.op.name} {home.name} has to stay as it is"
        if is_callers and update in self._early:
            return f"{self._early[update].name} could still fail, and then {home.name} must be unchanged"
        for view, reader in late.items():
            return f"{view.name} is {f'still read by {reader.name}' if reader else 'a result'}"
        return ""


def _finish_inputs(writes: Writes) -> None:
    """End with a write of the whole of each input whose last value is not in its memory yet."""
    graph, b = writes.graph, Builder()
    written = [target for target in graph.updates if isinstance(target.op, table.Input)]
    latest = {target: target for target in written}
    latest |= {home: update for update, home in writes.homes.items() if home in latest}

    def set_aside(value: Node) -> Node:
        if writes.home(view_chain(value)[-1]) not in latest:
            return value
        b.origin = value.origin
        copy = b.add(table.Cast(value.dtype), value)
        copy.name = f"{value.name}/copy"
        return copy

    outputs = {name: set_aside(value) for name, value in graph.outputs.items()}
    done = {target for target in written if dense_source(graph.updates[target]) is latest[target]}
    updates = {target: x if target in done else set_aside(x) for target, x in graph.updates.items()}
    for target in (target for target in written if target not in done):
        b.origin, whole = updates[target].origin, table.UpdateSlice((0,) * target.rank, (1,) * target.rank)
        update = updates[target] = b.add(whole, b.reshape(latest[target], target.shape), updates[target])
        update.name, writes.homes[update] = f"{target.name}/assigned", target
    writes.graph = replace(graph, nodes=(*graph.nodes, *b.nodes), outputs=outputs, updates=updates)


def _set_deadlines(writes: Writes) -> None:
    uses, fallible = _Uses(writes.graph), fallible_nodes(writes.graph)
    for update, home in writes.homes.items():
        for reader, _, _ in uses.reads[dense_source(update.inputs[0])]:
            if reader and reader is not update:
                writes.deadlines.setdefault(reader, update)
        while fallible and home in writes.graph.updates:
            writes.deadlines.setdefault(fallible.pop(), update)
