"""Decides which nodes share a kernel, and which values go to memory.

One sweep from the results back to the inputs. A node joins the earliest group that reads it, if that group's
loops can compute it; all its other readers run later, so no cycle can arise and none has to be searched for.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from geruntime.compiler.attention_forms import TiledAttention
from geruntime.compiler.attention_kernel import AttentionGroup
from geruntime.compiler.cases import MIN_SPLIT_ROW
from geruntime.compiler.groups import Group, Part, Use
from geruntime.compiler.in_place import Writes
from geruntime.compiler.indexing import Index
from geruntime.graph import dims, table
from geruntime.graph.dims import Dim
from geruntime.graph.ir import Graph, Node
from geruntime.graph.layers import dense_source
from geruntime.graph.op import Kind

# C compilers slow down faster than a function grows: 100 instructions took 0.14 s, and 1,000 took 4 s.
MAX_GROUP_NODES = 64
# How much arithmetic a group may repeat on a broadcast operand before a kernel of its own is cheaper.
MAX_REPEATED_COST = 6


@dataclass(slots=True)
class Fusion:
    """What fusion decided."""

    # In running order. A bare node is a loop, a branch or a result, or else one for the reference engine.
    groups: list[Group | Node] = field(default_factory=list)
    # Why each computed node that some kernel reads is not part of that kernel.
    refusals: dict[Node, str] = field(default_factory=dict)


def fuse(writes: Writes, supports: Callable[[Node], bool], *, enabled: bool = True) -> Fusion:
    """Group the nodes that `supports` accepts into kernels."""
    return _Fuser(writes, supports, enabled).run()


class _Fuser:
    def __init__(self, writes: Writes, supports: Callable[[Node], bool], enabled: bool) -> None:
        self._writes = writes
        self._graph = graph = writes.graph
        self._supports = supports
        self._enabled = enabled
        self._numbers = {node: number for number, node in enumerate(graph.nodes)}
        self._uses: defaultdict[Node, list[Use]] = defaultdict(list)
        self._wanted_whole = set(map(dense_source, graph.results))
        # For each value that a bare node reads, the first that does.
        self._reference_readers: dict[Node, Node] = {}
        # The keys and values that an attention puts together itself.
        self._caches: set[Node] = set()
        self._row_values = _values_after(graph, Kind.REDUCE)
        self._product_values = _values_after(graph, Kind.MATMUL)
        self._placed: list[tuple[tuple[int, ...], Group | Node]] = []
        self._refusals: dict[Node, str] = {}

    def run(self) -> Fusion:
        read = {source for node in self._graph.nodes for source in node.inputs}
        for node in reversed(self._graph.nodes):
            if node.op.kind is Kind.LOAD or node in self._caches:
                continue
            if node not in read:  # a result, or dead code that was asked to stay
                self._wanted_whole.add(dense_source(node))
            if node in self._wanted_whole or node in self._uses:
                self._place(node, self._uses.pop(node, []))
        return Fusion([item for _, item in sorted(self._placed, key=lambda pair: pair[0])], self._refusals)

    def _place(self, node: Node, uses: list[Use]) -> None:
        is_stored = node in self._wanted_whole or any(use.needs_memory for use in uses)
        if node.op.kind is Kind.INDEX and not is_stored:
            return  # each reader works it out from its own loop indices
        if isinstance(node.op, TiledAttention):
            self._attend(node)
        elif node.op.kind is Kind.CONTROL or not self._supports(node):
            if node.op.kind is not Kind.CONTROL:
                where = f"on the host, as {node.op}" if node.has_results else "on the reference engine"
                self._refusals[node] = f"{node.name} runs {where}"
            sources = dict.fromkeys(map(dense_source, node.inputs), node)
            self._wanted_whole.update(sources)
            self._reference_readers |= sources
            self._placed.append(((self._numbers[node],), node))
        elif node.op.kind is Kind.STORE:
            self._assemble(node)
        elif node.op.kind in (Kind.VIEW, Kind.INDEX):
            self._write(node, [Part(node)], (self._numbers[node],))
        else:
            self._compute(node, uses, is_stored)

    def _open(self, root: Node, position: tuple[int, ...]) -> Group:
        group = Group(root, position)
        self._placed.append((position, group))
        return group

    def _note(self, uses: list[Use]) -> None:
        for use in uses:
            self._uses[use.source].append(use)

    def _attend(self, node: Node) -> None:
        group = AttentionGroup(node, (self._numbers[node],), self._wanted_whole)
        self._placed.append((group.position, group))
        self._note(group.reads)
        self._caches.update(group.caches)

    def _assemble(self, node: Node) -> None:
        number = self._numbers[node]
        if isinstance(node.op, table.Update):
            old, part, *_ = node.inputs
            group = self._write(node, [Part(part, node.op.starts, node.op.steps)], (number, 1))
            group.overwrites = True
            if node in self._writes.homes:
                self._note([Use(group, dense_source(old), Index(()), f"{node.name} writes into its memory")])
            elif node in self._writes.stencils:
                for place, slab in enumerate(_border(old, node.op.place(part.shape))):
                    self._write(node, [slab], (number, 0, place))
            else:
                self._write(node, [Part(old)], (number, 0))
            return
        assert isinstance(node.op, table.Concat)
        for place, parts in enumerate(_sibling_parts(node, node.op.axis)):
            # Right behind computed parts, so that the kernel that computes them writes them where they belong.
            last = max(self._numbers[value] if _is_computed(value) else number for value, *_ in parts)
            self._write(node, parts, (last, number, place))

    def _write(self, target: Node, parts: list[Part], position: tuple[int, ...]) -> Group:
        group = self._open(target, position)
        self._note(group.write_parts(target, parts))
        return group

    def _compute(self, node: Node, uses: list[Use], is_stored: bool) -> None:
        first = min(uses, key=lambda use: use.group.position, default=None)
        if first:
            is_stored = is_stored or any(use.group is not first.group for use in uses)
            reason = self._refusal(node, first, uses) or self._fit(node, first.group, first.index, is_stored)
            if reason:
                self._refusals[node] = f"{node.name} is not fused into {first.group.root.name}: {reason}"
        if first and node not in self._refusals:
            group, index = first.group, first.index
        else:
            group = self._open(node, (self._numbers[node],))
            index, is_stored = group.loops.over(node.shape), True
        self._note(group.add(node, index))
        if is_stored:
            group.store(node)

    def _refusal(self, node: Node, first: Use, uses: list[Use]) -> str:
        """Return why `node` cannot join the group of its first use, whatever its op, or ""."""
        if not self._enabled:
            return "fusion is disabled"
        reader = self._reference_readers.get(node)
        if reader and (self._numbers[reader],) < first.group.position:
            return f"{reader.name} needs it earlier, outside any kernel"
        for use in uses:
            if use.group is first.group and (use.needs_memory or use.index != first.index):
                return use.needs_memory or "that kernel reads it at two different positions"
        if node in self._product_values and _has_long_rows(first.group) and len(uses) > 1:
            return "each sweep over its long rows would compute it again, and a product has it at hand"
        if len(first.group.members) >= MAX_GROUP_NODES:
            return f"that kernel is full, at {MAX_GROUP_NODES} nodes"
        update = self._writes.deadlines.get(node)
        if update and first.group.position >= (self._numbers[update], 1):
            if first.group.root is not update or not first.group.reads_where_it_writes(node, first.index):
                return f"it has to be computed before {update.name} is written in place"
            first.group.reads_its_target = True
        return ""

    def _fit(self, node: Node, group: Group, index: Index, is_stored: bool) -> str:
        """Make room for `node` in the loops of `group`, or return why there is none."""
        loops = set(group.loops.order)
        covered = group.loops.covered_by(index, node.shape)
        if node.op.kind is Kind.SCAN:
            return "a running sum needs loops of its own"
        if node.op.kind is Kind.MATMUL:
            if group.inner or group.product:
                return "that kernel already has a reduction or a matrix product"
            if covered != loops or len(index.positions[-1].terms) > 1:
                return "that kernel does not read it row by row, each element once"
            return ""
        is_reduction = isinstance(node.op, table.Reduce)
        if is_reduction and group.product:
            return "that kernel has a matrix product"
        if is_reduction and group.reads_its_target:
            return "that kernel writes over what it reads"
        if covered is not None:
            inner = loops - covered
            # A row's value from before a product, such as its operand's scale, must not keep that product out.
            is_late = self._row_values.get(node, -1) > self._product_values.get(group.root, -1)
            may_start_rows = is_late and not (group.inner or group.product or group.reads_its_target)
            if is_reduction:
                if inner != group.inner and not may_start_rows:
                    return "that kernel reduces over other axes"
                if inner and group.spread_over_inner(node, inner) is None:
                    return "its rows have another length than that kernel's"
            if is_reduction or inner == group.inner or (inner and may_start_rows):
                group.inner = inner
                return ""
            if not inner:
                return ""
        if is_reduction or is_stored:
            return "all of it is needed, and that kernel reads only a part, or reads it more than once"
        if index.axes() not in (loops, group.outer, set()):
            if group.repeated_cost + node.op.cost > MAX_REPEATED_COST:
                return "it is broadcast there, and computing it again for each use costs more than storing it"
            group.repeated_cost += node.op.cost
        return ""


def _border(whole: Node, inside: table.Slice) -> Iterator[Part]:
    """Yield the slabs of a value that lie around a slice with steps of 1, each in its own place."""
    starts: list[Dim] = [0] * whole.rank
    shape = list(whole.shape)
    for axis, length in enumerate(whole.shape):
        low = dims.minimum(dims.maximum(inside.starts[axis], 0), length)  # an empty slice may start anywhere
        high = low + inside.shape[axis]
        for starts[axis], shape[axis] in ((0, low), (high, length - high)):
            if shape[axis] != 0:
                slab = table.Slice(tuple(shape), tuple(starts), inside.steps)
                yield Part(
                    replace(whole, op=slab, inputs=(whole,), shape=slab.shape), slab.starts, slab.steps
                )
        starts[axis], shape[axis] = low, inside.shape[axis]


def _is_computed(node: Node) -> bool:
    return dense_source(node).op.kind not in (Kind.LOAD, Kind.VIEW, Kind.INDEX)


def _sibling_parts(concat: Node, along: int) -> list[list[Part]]:
    """Sort the parts of a concatenation into kernels. Neighbours that read the same arrays read them once, in one."""
    kernels: list[list[Part]] = []
    offset: Dim = 0
    last_arrays, size = None, 0
    for value in concat.inputs:
        starts = tuple(offset if axis == along else 0 for axis in range(concat.rank))
        part = Part(value, starts, (1,) * concat.rank)
        offset = offset + value.shape[along]
        arrays, count = _arrays_behind(value)
        size += count
        is_sibling = arrays and arrays == last_arrays and value.shape == kernels[-1][0].value.shape
        if is_sibling and size <= MAX_GROUP_NODES:
            kernels[-1].append(part)
        else:
            kernels.append([part])
            last_arrays, size = arrays, count
    return kernels


def _arrays_behind(value: Node) -> tuple[set[Node], int]:
    """Return the arrays that elementwise ops and views make `value` from, and the number of nodes on the way."""
    arrays, seen, waiting = set(), {value}, [value]
    while waiting and len(seen) <= MAX_GROUP_NODES:
        node = waiting.pop()
        if node.op.kind in (Kind.ELEMENTWISE, Kind.VIEW):
            waiting += set(node.inputs) - seen
            seen.update(node.inputs)
        elif node.rank:
            arrays.add(node)
    return arrays, len(seen)


def _has_long_rows(group: Group) -> bool:
    """Tell whether its reductions may be split among threads, and so keep nothing from sweep to sweep."""
    return dims.when_large(dims.product(group.loops.extents[axis] for axis in group.inner)) >= MIN_SPLIT_ROW


def _values_after(graph: Graph, kind: Kind) -> dict[Node, int]:
    """Return the nodes of a kind, and the values computed from them that still have as many elements.

    Each has the number of the latest such node that it comes from.
    """
    found: dict[Node, int] = {}
    for number, node in enumerate(graph.nodes):
        if node.op.kind is kind:
            found[node] = number
        elif node.op.kind is Kind.ELEMENTWISE or isinstance(node.op, table.Reshape):
            alike = (
                x for x in node.inputs if x in found and dims.product(x.shape) == dims.product(node.shape)
            )
            if latest := max(map(found.__getitem__, alike), default=0):
                found[node] = latest
    return found
