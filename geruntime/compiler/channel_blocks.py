"""Puts convolutions on the NC1HWC0 layout, and carries that layout through the ops around them.

A value (N, C, ...) is held as (N, ceil(C / C0), ..., C0). Each blocked node is replaced by a view that reads it back
in the plain order. An op that can work on blocks reaches behind that view, so the views that stay alive are exactly
the places where the layout ends. The lanes past the last channel may hold anything.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from geruntime.compiler.constants import constant_value
from geruntime.compiler.geometry import PANEL_COLUMNS
from geruntime.compiler.headroom import rated, rated_length
from geruntime.compiler.product_kernels import BYTES, ByteConv
from geruntime.core.formats import Format
from geruntime.core.integers import ceil_div
from geruntime.core.tensor import empty
from geruntime.graph import composites, dims, table, windows
from geruntime.graph.builder import Builder
from geruntime.graph.convolution import Conv
from geruntime.graph.dims import NO_SIZES, Dim, Shape
from geruntime.graph.ir import Graph, Node
from geruntime.graph.op import Kind, Op
from geruntime.graph.reference import each_value
from geruntime.graph.rewriting import rewrite

# A block of output channels is one panel of the product.
C0 = PANEL_COLUMNS


def block_channels(graph: Graph) -> Graph:
    """Run convolutions, and what lies between them, on blocks of channels. No value changes."""
    if not any(isinstance(node.op, Conv) for node in graph.nodes):
        return graph
    blocker = _Blocker()
    graph = rewrite(graph, blocker.rule)
    # Most views are about to die, and whoever asks for one by name means the work behind it.
    aliases = {name: blocker.blocked.get(node, node) for name, node in graph.aliases.items()}
    for view, blocked in blocker.blocked.items():
        blocked.name = f"{view.name}/{Format.NC1HWC0}"
        aliases[view.name] = blocked
    return replace(graph, aliases=aliases)


def is_blockable(node: Node) -> bool:
    """Tell whether `node` is a convolution that can run on blocks: one whose filters have a fixed size."""
    return isinstance(node.op, Conv) and all(isinstance(size, int) and size for size in node.inputs[1].shape)


def _block_count(channels: Dim, c0: int = C0) -> Dim:
    return ceil_div(channels, c0)


def _blocked_shape(shape: Shape) -> Shape:
    return (shape[0], _block_count(shape[1]), *shape[2:], C0)


def _split(b: Builder, x: Node, axis: int, c0: int = C0) -> Node:
    """Pad `axis` with zeros to whole blocks, and move the position within a block to a new last axis."""
    count = _block_count(x.shape[axis], c0)
    padded = windows.pad(
        b, x, [(0, count * c0 - size if own == axis else 0) for own, size in enumerate(x.shape)]
    )
    blocks = b.reshape(padded, (*x.shape[:axis], count, c0, *x.shape[axis + 1 :]))
    return b.transpose(blocks, (*range(axis + 1), *range(axis + 2, blocks.rank), axis + 1))


def _joined(b: Builder, x: Node, axis: int, channels: Dim) -> Node:
    """Undo `_split`."""
    blocks = b.transpose(x, (*range(axis + 1), x.rank - 1, *range(axis + 1, x.rank - 1)))
    padded = b.reshape(blocks, (*x.shape[:axis], x.shape[axis] * C0, *x.shape[axis + 1 : -1]))
    return composites.span(b, padded, axis, 0, channels)


def _arranged(b: Builder, x: Node, arrange: Callable[[Builder, Node], Node]) -> Node:
    """Return `arrange` of x, which for a constant is done now and once."""
    if (value := constant_value(x)) is None:
        return arrange(b, x)
    scratch = Builder()
    result = arrange(scratch, scratch.constant(value))
    value = dict(each_value(scratch.finish({}), {}))[result]
    aligned = empty(value.shape, x.dtype).numpy()
    aligned[...] = value
    return b.constant(aligned)


def _rated(b: Builder, panels: Node) -> Node:
    """Add the ratings that panels of int8 end with. Those of computed filters promise nothing."""
    *outer, terms, _ = NO_SIZES.shape(panels.shape)
    if (value := constant_value(panels)) is None:
        return windows.pad(b, panels, [(0, 0), (0, 0), (0, rated_length(terms) - terms), (0, 0)])
    return b.constant(rated(value.reshape(-1, terms // 4, 4 * C0)).reshape(*outer, -1, C0))


def _zero_padded_blocks(b: Builder, x: Node) -> Node:
    return _arranged(b, x, lambda b, x: _split(b, x, 1))


class _Blocker:
    def __init__(self) -> None:
        # The blocked node behind each plain view.
        self.blocked: dict[Node, Node] = {}

    def rule(self, b: Builder, node: Node) -> Node | None:
        if isinstance(node.op, Conv):
            return self._conv(b, node, node.op) if is_blockable(node) else None
        if isinstance(node.op, table.Slide) and self._is_regrouped(x := node.inputs[0]):
            # Without a copy, every window would read the blocks with a stride.
            return b.add(node.op, b.add(table.Cast(x.dtype), x))
        if not any(x in self.blocked for x in node.inputs) or node.rank < 2:
            return None
        blocked = self._carried(b, node) if isinstance(node.shape[1], int) else None
        return blocked and self._plain(b, blocked, node.shape[1])

    def _is_regrouped(self, x: Node) -> bool:
        """Tell whether x is a blocked value whose channels have been reshaped."""
        return isinstance(x.op, table.Reshape) and x not in self.blocked and x.inputs[0] in self.blocked

    def _plain(self, b: Builder, blocked: Node, channels: Dim) -> Node:
        view = _joined(b, blocked, 1, channels)
        self.blocked[view] = blocked
        return view

    def _whole(self, b: Builder, x: Node) -> Node:
        """Return x in blocks."""
        if x in self.blocked:
            return self.blocked[x]
        if isinstance(x.op, table.Broadcast) and not x.inputs[0].rank:
            return b.broadcast_to(x.inputs[0], _blocked_shape(x.shape))
        return _zero_padded_blocks(b, x)

    def _operand(self, b: Builder, x: Node, reader: Node) -> Node:
        """Return x shaped to broadcast against the blocks of `reader`."""
        if not x.rank:
            return x
        shape = (*[1] * (reader.rank - x.rank), *x.shape)
        if shape[1] == 1 and (x not in self.blocked or reader.shape[1] != 1):
            return b.reshape(x, (*shape, 1))
        return self._whole(b, b.reshape(x, shape))

    def _carried(self, b: Builder, node: Node) -> Node | None:
        """Return `node` computed on blocks, or None if it mixes or moves channels."""
        op = node.op
        if op.kind is Kind.ELEMENTWISE:
            if not any(
                x in self.blocked and (x.rank, x.shape[1]) == (node.rank, node.shape[1]) for x in node.inputs
            ):
                return None
            return b.add(op, *(self._operand(b, x, node) for x in node.inputs))
        if isinstance(op, table.Gather):
            source, indices = node.inputs
            if op.axis < 2 or indices.shape[1] != 1 or indices in self.blocked:
                return None
            return b.add(op, self.blocked[source], self._operand(b, indices, node))
        if (on_blocks := _on_blocks(node)) is None:
            return None
        result = b.add(on_blocks, *(self._whole(b, x) for x in node.inputs))
        if isinstance(op, table.Slide):
            return b.transpose(result, (*range(result.rank - 2), -1, -2))
        return result

    def _conv(self, b: Builder, node: Node, op: Conv) -> Node:
        x, filters = node.inputs
        groups, spatial = op.groups, x.rank - 2
        (batch, _, *lengths), (outputs, group_channels, *sizes) = x.shape, filters.shape
        # A few channels, as of an image, are read where they lie, in blocks of one.
        is_blocked = group_channels % C0 == 0 or (
            groups == 1 and (x in self.blocked or dims.is_nonnegative(group_channels - C0))
        )
        depth = BYTES.depth if isinstance(op, ByteConv) else 1
        c0 = C0 if is_blocked else depth
        source = self._patch_source(b, x) if is_blocked else x
        if 1 < c0 < C0:  # bytes, which are read a word at a time
            grouped = b.reshape(x, (batch, groups, group_channels, *lengths))
            source = b.add(table.Cast(x.dtype), _split(b, grouped, 2, c0))
        seen = op.windows(
            b, b.reshape(source, (batch, groups, _block_count(group_channels, c0), *lengths, c0)), filters, 3
        )
        # From (N, G, C1, *places, C0, *taps) to (N, G, *places, C1, *taps, C0).
        lane = 3 + spatial
        patches = b.transpose(seen, (0, 1, *range(3, lane), 2, *range(lane + 1, seen.rank), lane))

        def panels(b: Builder, filters: Node) -> Node:
            """Give (G, O1, C1 * taps * C0, O0): for each block of outputs, a panel as deep as a patch."""
            blocks = _split(
                b,
                _split(b, b.reshape(filters, (groups, outputs // groups, group_channels, *sizes)), 2, c0),
                1,
            )
            shape = (*blocks.shape[:2], dims.product(blocks.shape[2:-1]), C0)
            if depth > 1:
                blocks = b.transpose(b.reshape(blocks, (-1, depth, C0)), (0, 2, 1))
                blocks = b.add(table.Cast(blocks.dtype), blocks)
            return b.reshape(blocks, shape)

        packed = _arranged(b, filters, panels)
        result = b.add(table.BlockedConv(), patches, _rated(b, packed) if depth > 1 else packed)
        if groups > 1 and outputs // groups % C0 != 0:
            return b.reshape(_joined(b, result, 2, outputs // groups), node.shape)
        return self._plain(b, b.reshape(result, _blocked_shape(node.shape)), outputs)

    def _patch_source(self, b: Builder, x: Node) -> Node:
        """Return x in dense blocks with zeros past the last channel, since a zero weight does not silence NaN."""
        if x not in self.blocked:
            blocks = _zero_padded_blocks(b, x)
            # The cast makes a copy of what would be a view, which every window would read with a stride.
            return b.add(table.Cast(x.dtype), blocks)
        blocks = self.blocked[x]
        if x.shape[1] % C0 == 0 or x.dtype.kind != "f":
            return blocks
        is_channel = _arranged(
            b, b.constant(np.ones(NO_SIZES(x.shape[1]), bool)), lambda b, ones: _split(b, ones, 0)
        )
        mask = composites.insert_axes(b, is_channel, range(1, x.rank - 1))
        zero = b.scalar(0, x.dtype)
        match blocks:
            # Inside the padding, the kernel that computes the blocks can mask them.
            case Node(table.UpdateSlice(), [fill, part]) if _is_zeros(fill):
                return b.add(blocks.op, fill, b.where(mask, part, zero))
        return b.where(mask, blocks, zero)


def _is_zeros(x: Node) -> bool:
    is_fill = isinstance(x.op, table.Broadcast) and not x.inputs[0].rank
    return is_fill and bool(constant_value(x.inputs[0]) == 0)


def _on_blocks(node: Node) -> Op | None:
    """Return the op that does on blocks what a view, a reduction or an assembly does, if it keeps each lane."""
    match node.op:
        case table.Reshape(shape) if node.inputs[0].shape[:2] == shape[:2]:
            return table.Reshape(_blocked_shape(shape))
        case table.Slice(shape, (batch, channel, *rest), steps) if (channel % C0, steps[1]) == (0, 1):
            return table.Slice(_blocked_shape(shape), (batch, channel // C0, *rest, 0), (*steps, 1))
        case table.UpdateSlice(starts, steps) if (node.inputs[1].shape[1], steps[1]) == (node.shape[1], 1):
            return table.UpdateSlice((*starts, 0), (*steps, 1))
        case table.Concat(axis) if axis != 1 or all(x.shape[1] % C0 == 0 for x in node.inputs[:-1]):
            return node.op
        case table.Reduce(axes) if 1 not in axes:
            return node.op
        case table.Slide(axis) if axis != 1:
            return node.op
    return None
