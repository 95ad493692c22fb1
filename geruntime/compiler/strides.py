"""Inputs that kernels read where they lie, whatever their strides.

Kernels are compiled for a pattern of strides. Those that the pattern leaves open are symbols, and so tiling data.
"""

from collections.abc import Container, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import TypeAlias

from geruntime.compiler.program import Buffer, Program, Space
from geruntime.graph import dims, table
from geruntime.graph.dims import Dim, Sizes
from geruntime.graph.ir import Graph, Node
from geruntime.graph.rewriting import Rewriter, rewrite

# A stride up to this is compiled in, which turns reversed, broadcast and interleaved loads into shuffles.
LARGEST_FIXED = 4


class Stride(Enum):
    """A stride that is no fixed number."""

    DENSE = auto()  # it steps over just the axes inside it, so the loops over them may merge
    ANY = auto()


# In elements, or None for a dense array.
Strides: TypeAlias = tuple[int, ...] | None
Pattern: TypeAlias = tuple[int | Stride, ...] | None


def pattern_of(shape: Sequence[int], strides: Strides) -> Pattern:
    """Return the narrowest pattern that an array fits."""
    if strides is None:
        return None
    pattern: list[int | Stride] = []
    inside = 1
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if size == 1 or stride == inside:
            pattern.append(Stride.DENSE)
            inside *= size
        else:
            pattern.append(stride if abs(stride) <= LARGEST_FIXED else Stride.ANY)
            inside = stride * size
    return tuple(reversed(pattern))


def widened(first: Pattern, second: Pattern) -> Pattern:
    """Return the narrowest pattern that fits whatever either fits."""
    if first == second:
        return first
    dense = (Stride.DENSE,) * len(first or second or ())
    return tuple(a if a == b else Stride.ANY for a, b in zip(first or dense, second or dense, strict=True))


def strided_buffers(graph: Graph, patterns: Sequence[Pattern]) -> dict[Node, Buffer]:
    """Return the buffer of each input that is not dense: the span of memory that it lies in."""
    inputs = enumerate(zip(graph.inputs.values(), patterns, strict=False))
    return {node: _buffer(node, slot, pattern) for slot, (node, pattern) in inputs if pattern}


def behind_views(graph: Graph, strided: Container[Node]) -> Graph:
    """Put a view that changes nothing between each strided input and its readers, and likewise its updated values.

    Kernels fold it away. Whoever needs dense memory, as a reshape across axes may, gets the view stored. An update
    reaches behind it, so that it can be written in place.
    """
    # For each such view, the input whose memory it may show.
    owners: dict[Node, Node] = {}

    def view(b: Rewriter, node: Node) -> Node | None:
        if node in strided:
            owner = node
            b.nodes.append(node)
        elif isinstance(node.op, table.Update) and (old := node.inputs[0]) in owners:
            owner, node = owners[old], b.add(node.op, old.inputs[0], *node.inputs[1:])
            node.name = b.original.name
        else:
            return None
        shown = b.add(table.Broadcast(node.shape), node)
        owners[shown] = owner
        return shown

    if not strided:
        return graph
    viewed = rewrite(graph, view)
    updates = {
        target: value.inputs[0] if owners.get(value) is target else value
        for target, value in zip(graph.updates, viewed.updates.values(), strict=True)
    }
    read = {*viewed.outputs.values(), *updates.values(), *(x for node in viewed.nodes for x in node.inputs)}
    unread = owners.keys() - read  # which would be stored, as dead code that was asked to stay
    return replace(
        viewed,
        nodes=tuple(node for node in viewed.nodes if node not in unread),
        inputs=graph.inputs,
        updates=updates,
        aliases={name: node.inputs[0] if node in unread else node for name, node in viewed.aliases.items()},
    )


def _buffer(node: Node, slot: int, pattern: Sequence[int | Stride]) -> Buffer:
    strides: list[Dim] = []
    inside: Dim = 1
    for axis, stride in reversed(list(enumerate(pattern))):
        if isinstance(stride, Stride):
            strides.append(inside if stride is Stride.DENSE else dims.symbol(_label(slot, f"stride {axis}")))
        else:
            strides.append(stride)
        inside = strides[-1] * node.shape[axis]
    span, start = (dims.symbol(_label(slot, part)) for part in ("span", "start"))
    return Buffer(
        node, Space.INPUT, span * node.dtype.itemsize, strides=tuple(reversed(strides)), start=start
    )


def with_strides(
    sizes: Sizes, program: Program, shapes: Sequence[Sequence[int]], strides: Sequence[Strides]
) -> Sizes:
    """Return `sizes` with the values of the symbols in the buffers of a program's strided inputs."""
    values = dict(sizes.values)
    for slot, buffer in enumerate(program.inputs):
        if buffer.strides is not None:
            values |= _symbol_values(slot, shapes[slot], strides[slot])
    return sizes if len(values) == len(sizes.values) else Sizes(values)


def _symbol_values(slot: int, shape: Sequence[int], strides: Strides) -> dict[str, int]:
    steps = list(strides or dims.NO_SIZES.shape(dims.dense_strides(tuple(shape))))
    inside = 1
    for axis in reversed(range(len(shape))):
        # An axis of one element may have any stride, and the pattern takes it to be dense.
        steps[axis] = inside if shape[axis] == 1 else steps[axis]
        inside = steps[axis] * shape[axis]
    reaches = [(size - 1) * step for size, step in zip(shape, steps, strict=True)]
    values = {f"stride {axis}": step for axis, step in enumerate(steps)}
    values["span"] = 0 if 0 in shape else 1 + sum(map(abs, reaches))
    values["start"] = 0 if 0 in shape else -sum(min(reach, 0) for reach in reaches)
    return {_label(slot, part): value for part, value in values.items()}


def _label(slot: int, part: str) -> str:
    return f"<{part} of input {slot}>"
