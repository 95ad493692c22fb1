"""A fusion group: the nodes that become one kernel, each with the element that the kernel's loops ask of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from geruntime.compiler.indexing import Affine, Index, Loops, combine, through_slice, through_view
from geruntime.graph import dims, table
from geruntime.graph.dims import Shape
from geruntime.graph.ir import Node
from geruntime.graph.layers import dense_source, view_chain
from geruntime.graph.op import Kind


@dataclass(eq=False, slots=True)
class Use:
    """A group's need for the elements of `source`, with any views between them folded into `index`."""

    group: "Group"
    source: Node
    index: Index
    # Why the source has to be in memory for this use, or "".
    needs_memory: str = ""

    @property
    def is_internal(self) -> bool:
        """Whether the group computes this very element itself."""
        return not self.needs_memory and self.group.members.get(self.source) == self.index


@dataclass(eq=False, slots=True)
class Store:
    """A value that a group writes into the memory of `target`."""

    value: Use
    target: Node
    index: Index


class Part(NamedTuple):
    """A value, and the slice of a larger one that it fills. With no `starts`, it fills all of it."""

    value: Node
    starts: Shape = ()
    steps: tuple[int, ...] = ()


class Group:
    """Nodes that share one nest of loops. It grows from its results towards their inputs."""

    def __init__(self, root: Node, position: tuple[int, ...]) -> None:
        self.root = root
        # Groups run in the order of their positions.
        self.position = position
        self.loops = Loops(self._rewrite_indices)
        # The loops that reductions run over. The others tell one row from another.
        self.inner: set[int] = set()
        self.members: dict[Node, Index] = {}
        self.operands: dict[Node, list[Use]] = {}
        self.stores: list[Store] = []
        # The axis that a gather picks along, or that a matrix product sums over.
        self.private_axes: dict[Node, int] = {}
        self.product: Node | None = None
        # The axes that a convolution sums over.
        self.window_axes: list[int] = []
        # The axis along the rows of each right operand of a product: the matrix, and any scales and zero points.
        self.right_axes: list[int] = []
        # The cost of members that are computed more than once an element, because they are broadcast.
        self.repeated_cost = 0
        # Whether it writes over part of what an earlier group wrote.
        self.overwrites = False
        # Whether it also reads the very elements that it writes over.
        self.reads_its_target = False
        # For a dynamic slice, an update or a roll, the private axis that each of its positions stands in.
        self.shifts: dict[Node, dict[int, Use]] = {}
        self._uses: list[Use] = []

    @property
    def outer(self) -> set[int]:
        """The loops that no reduction runs over."""
        return set(self.loops.order) - self.inner

    def use(self, node: Node, index: Index, needs_memory: str = "") -> Use:
        """Ask for the elements of `node` at `index`, from behind as many views as can be folded away."""
        self._uses.append(Use(self, node, index, needs_memory))
        return self._fold_views(self._uses[-1])

    def write_parts(self, target: Node, parts: Sequence[Part]) -> list[Use]:
        """Store values of one shape into slices of `target`, and return what that needs."""
        index = self.loops.over(parts[0].value.shape)
        for value, starts, steps in parts:
            self._uses.append(use := Use(self, value, index))
            place = through_slice(index, starts, steps) if starts else index
            if isinstance(target.op, table.DynamicUpdateSlice) and starts:
                self._add_shifts(target, _place_counts(target.op.axes, target.shape, value.shape))
                place = self._shifted(place, target, target.op.axes)
            self.stores.append(Store(use, target, place))
        # Only now, since a view may split a loop, and so change the index of every part.
        return [self._fold_views(store.value) for store in self.stores] + [
            *self.shifts.get(target, {}).values()
        ]

    def _add_shifts(self, node: Node, counts: Shape) -> None:
        self.shifts[node] = {
            self.loops.private_axis(count): self.use(position, Index(()), f"{node.name} starts there")
            for count, position in zip(counts, node.inputs[-len(counts) :], strict=True)
        }

    def _shifted(self, index: Index, node: Node, axes: tuple[int, ...]) -> Index:
        positions = list(index.positions)
        for axis, private in zip(axes, self.shifts[node], strict=True):
            positions[axis] = combine([(positions[axis], 1), (Affine.of(private), 1)])
        return Index(tuple(positions))

    def reads_where_it_writes(self, node: Node, index: Index) -> bool:
        """Tell whether an update's group could compute `node`, and read of the old value only what it replaces."""
        place, update = self.stores[0].index, self.root
        old = dense_source(update.inputs[0])
        if self.inner:  # several units may share an element
            return False
        if isinstance(node.op, table.DynamicSlice) and isinstance(update.op, table.DynamicUpdateSlice):
            (x, *positions), (target, part, *places) = node.inputs, update.inputs
            return (x, node.shape, node.op.axes, positions) == (
                target,
                part.shape,
                update.op.axes,
                places,
            ) and (
                self._shifted(through_slice(index, node.op.starts, node.op.steps), update, node.op.axes)
                == place
            )
        return node.op.kind is Kind.ELEMENTWISE and all(
            self._address(source, index.broadcast_from(source.shape)) == place.address(update.shape)
            for source in node.inputs
            if view_chain(source)[-1] is old
        )

    def _address(self, view: Node, index: Index) -> Affine | None:
        """Return the position of an element in the value behind `view`, if that is affine."""
        *views, source = view_chain(view)
        for link in views:
            if index.is_flat and not isinstance(link.op, table.Reshape):
                return None
            index = through_view(link, partial(Index, *index), self.loops, may_split=False)
        return index.address(source.shape)

    def _fold_views(self, use: Use) -> Use:
        while use.source.op.kind is Kind.VIEW and (
            isinstance(use.source.op, table.Reshape) or not use.index.is_flat
        ):
            if isinstance(use.source.op, table.Slide):
                use.needs_memory = use.needs_memory or "windows slide over it"
            # Splitting a loop pays only to reach something that can be computed in it.
            is_computed = use.source.inputs[0].op.kind not in (Kind.LOAD, Kind.STORE, Kind.MATMUL)
            may_split = is_computed and not use.needs_memory and self.product is None
            use.index = through_view(use.source, lambda: use.index, self.loops, may_split=may_split)
            use.source = use.source.inputs[0]
        if use.index.is_flat and not use.needs_memory:
            use.needs_memory = "it is reshaped across its axes"
        return use

    def add(self, node: Node, index: Index) -> list[Use]:
        """Compute the elements of `node` at `index` in this group, and return what that needs in turn."""
        self.members[node] = index
        if isinstance(node.op, table.Reduce):
            uses = [self.use(node.inputs[0], self._reduced_index(node, node.op.axes))]
            uses += [self._broadcast(node, source) for source in node.inputs[1:]]
        elif isinstance(node.op, table.CumSum):
            self.inner = {axis for axis, _ in index.positions[node.op.axis].terms}
            uses = [self.use(node.inputs[0], index)]
        elif isinstance(node.op, table.BlockedConv):
            uses = self._patches_and_panels(node)
        elif node.op.kind is Kind.MATMUL:
            uses = self._product_operands(node)
        elif isinstance(node.op, table.DynamicSlice):
            uses = self._moved_slice(node, node.op)
        elif isinstance(node.op, table.Roll):
            uses = self._rolled(node, node.op.axes)
        elif isinstance(node.op, table.Gather):
            uses = [self._gathered(node, node.op.axis), self._broadcast(node, node.inputs[1])]
        else:
            uses = [self._broadcast(node, source) for source in node.inputs]
        self.operands[node] = uses
        return uses

    def store(self, node: Node) -> None:
        """Write a member to its memory."""
        index = self.members[node]
        self.stores.append(Store(self.use(node, index), node, index))

    def spread_over_inner(self, node: Node, inner: set[int]) -> list[Affine] | None:
        """Return the index into the axes that `node` reduces, in terms of the loops `inner`."""
        assert isinstance(node.op, table.Reduce)
        reduced = tuple(node.inputs[0].shape[axis] for axis in node.op.axes)
        turn = self.loops.row_major([axis for axis in self.loops.order if axis in inner])
        if self.loops.digits(turn, dims.product(reduced)) is None:
            return None
        return self.loops.unflatten(turn, reduced, may_split=False)

    def _broadcast(self, node: Node, source: Node) -> Use:
        index = self.members[node]
        return self.use(source, index if source.shape == node.shape else index.broadcast_from(source.shape))

    def _reduced_index(self, node: Node, axes: tuple[int, ...]) -> Index:
        if self.inner:
            spread = self.spread_over_inner(node, self.inner)
            assert spread is not None
        else:
            fresh = self.loops.over(tuple(node.inputs[0].shape[axis] for axis in axes))
            self.inner, spread = fresh.axes(), list(fresh.positions)
        positions = dict(enumerate(self.members[node].positions)) | dict(zip(axes, spread, strict=True))
        return Index(tuple(positions.values()))

    def _gathered(self, node: Node, axis: int) -> Use:
        source = node.inputs[0]
        self.private_axes[node] = self.loops.private_axis(source.shape[axis])
        positions = list(self.members[node].broadcast_from(source.shape).positions)
        positions[axis] = Affine.of(self.private_axes[node])
        return self.use(source, Index(tuple(positions)), f"{node.name} picks from all of it")

    def _moved_slice(self, node: Node, op: table.DynamicSlice) -> list[Use]:
        source = node.inputs[0]
        self._add_shifts(node, _place_counts(op.axes, source.shape, node.shape))
        index = self._shifted(through_slice(self.members[node], op.starts, op.steps), node, op.axes)
        return [self.use(source, index, f"{node.name} may read any of it"), *self.shifts[node].values()]

    def _rolled(self, node: Node, axes: tuple[int, ...]) -> list[Use]:
        self._add_shifts(node, tuple(node.shape[axis] for axis in axes))
        index = self._shifted(self.members[node], node, axes)
        return [
            self.use(node.inputs[0], index, f"{node.name} may read any of it"),
            *self.shifts[node].values(),
        ]

    def _product_operands(self, node: Node) -> list[Use]:
        left, *right = node.inputs
        self.product = node
        self.private_axes[node] = self.loops.private_axis(left.shape[-1])
        *batch, row, column = self.members[node].positions
        k = Affine.of(self.private_axes[node])
        reason = f"the matrix product {node.name} reads it many times"
        self.right_axes = [self.private_axes[node]]
        if len(right) > 1:
            self.right_axes = [self.loops.private_axis(x.shape[-2]) for x in right]
        places = [(row, k), *((Affine.of(axis), column) for axis in self.right_axes)]
        return [
            self.use(x, Index((*batch, *place)).broadcast_from(x.shape), reason)
            for x, place in zip(node.inputs, places, strict=True)
        ]

    def _patches_and_panels(self, node: Node) -> list[Use]:
        patches, panels = node.inputs
        self.product = node
        batch, group, block, *places, _ = self.members[node].positions
        self.window_axes = [self.loops.private_axis(size) for size in patches.shape[2 + len(places) :]]
        patch = Index((batch, group, *places, *map(Affine.of, self.window_axes)))
        # Flat, so that no view but a reshape is folded away: the kernel counts on dense panels.
        panel = Index((group, block, Affine(), self.members[node].positions[-1])).address(panels.shape)
        reason = f"the convolution {node.name} reads it many times"
        return [self.use(patches, patch, reason), self.use(panels, Index((panel,), is_flat=True), reason)]

    def _rewrite_indices(self, axis: int, added: int, value: Affine) -> None:
        if axis in self.inner:
            self.inner.add(added)
        self.members = {node: index.substituted(axis, value) for node, index in self.members.items()}
        holders: list[Use | Store] = [*self._uses, *self.stores]
        for holder in holders:
            holder.index = holder.index.substituted(axis, value)


def _place_counts(axes: tuple[int, ...], whole: Shape, part: Shape) -> Shape:
    return tuple(table.place_count(whole, part, axis) for axis in axes)
