"""The instructions of an attention, as attention.h describes them."""

from collections.abc import Container
from dataclasses import replace
from functools import lru_cache

from geruntime.compiler.attention_forms import AttendedCache, TiledAttention
from geruntime.compiler.buffers import Buffers, new_buffer
from geruntime.compiler.geometry import FEW_QUERIES, HEAD_MULTIPLE, SPAN_KEYS, TILE_KEYS, UNIT_QUERIES
from geruntime.compiler.groups import Group, Use
from geruntime.compiler.indexing import Affine, Index
from geruntime.compiler.program import Instruction, Operand, PrebuiltInstruction, Space
from geruntime.core.dtypes import BOOL
from geruntime.core.integers import ceil_div
from geruntime.graph import dims
from geruntime.graph.dims import Dim, Shape
from geruntime.graph.ir import Node


class AttentionGroup(Group):
    """An attention, which reads each operand from memory through whatever views lie between."""

    def __init__(self, root: Node, position: tuple[int, ...], wanted: Container[Node]) -> None:
        """It stores its caches if either is `wanted`."""
        super().__init__(root, position)
        q, k, v, scale, *masking = root.inputs
        self.caches = [k, v] if isinstance(k.op, AttendedCache) and isinstance(v.op, AttendedCache) else []
        self._is_kept = any(x in wanted for x in self.caches)
        (past_k, new_k, *starts), (past_v, new_v, *_) = [x.inputs for x in self.caches] or [(k, k), (v, v)]
        self._cache_data = (
            past_k.shape[2] if self.caches else 0,
            new_k.shape[2],
            len(starts),
            int(self._is_kept),
        )
        # The scale stands in for whatever is missing.
        (mask, fill, *_), (first, *_) = (*masking, scale, scale), (*starts, scale)
        self._walks = [self._walk(x) for x in (q, new_k, new_v, past_k, past_v, mask, first, scale, fill)]
        self.reads = [use for use, _ in self._walks]

    def _walk(self, x: Node) -> tuple[Use, list[int]]:
        axes = [self.loops.private_axis(size) for size in x.shape]
        positions = (
            Affine() if size == 1 else Affine.of(axis) for axis, size in zip(axes, x.shape, strict=True)
        )
        return self.use(
            x, Index(tuple(positions)), f"the attention {self.root.name} reads it from memory"
        ), axes

    def instructions(self, buffers: Buffers) -> list[Instruction]:
        """Return the kernel, and the one that joins its spans if it may have few rows."""
        node, (q, _, v, _, *masking) = self.root, self.root.inputs
        assert isinstance(node.op, TiledAttention)
        form, operands, strides = node.op.form, [], []
        for use, axes in self._walks:
            address = buffers.address(use.source, use.index)
            operands.append(Operand(buffers[use.source], address.offset * use.source.dtype.itemsize))
            strides.append(tuple(dict(address.terms).get(axis, 0) for axis in axes) or (0,) * 4)
        (batch, heads, queries, _), (_, groups, keys, _) = q.shape, v.shape
        key_size, value_size = dims.NO_SIZES.shape((q.shape[3], v.shape[3]))
        is_dense = all(own[-1] == 1 for own in strides[:5]) and not (key_size | value_size) % HEAD_MULTIPLE
        rows = heads // groups * queries
        has_few_rows, units, span_rows = _division(rows, keys, is_dense)
        mask_kind = 0 if not masking else 2 if masking[0].dtype is BOOL else 1
        data = (
            *(groups, heads // groups, queries, keys, key_size, value_size),
            *self._cache_data,
            *(has_few_rows, mask_kind, *map(int, (form.causal, form.is_literal, form.clears_nan))),
            *(stride for own in strides[:7] for stride in own),
        )

        itemsize, count = node.dtype.itemsize, batch * groups
        parts = replace(
            node, shape=(count * span_rows, value_size + HEAD_MULTIPLE), name=f"{node.name}/spans"
        )
        spans = new_buffer(parts, Space.ARENA)
        result = Operand(buffers[node], is_output=True)
        kept = [Operand(buffers[x], is_output=True) for x in self.caches if self._is_kept]
        columns = key_size + value_size + 2 * TILE_KEYS + max(key_size, value_size, TILE_KEYS)
        attend = PrebuiltInstruction(
            node,
            (Operand(spans, is_output=True), result, *operands, *kept),
            symbol=f"ge_attend_f{8 * itemsize}",
            tiling_data=data,
            units=count * units,
            tile_bytes=(columns * UNIT_QUERIES + TILE_KEYS * (key_size + value_size)) * itemsize,
            flops=count * rows * keys * 2 * (key_size + value_size),
        )
        join = PrebuiltInstruction(
            node,
            (Operand(spans), result),
            symbol=f"ge_join_spans_f{8 * itemsize}",
            tiling_data=data,
            units=count * has_few_rows,
            tile_bytes=0,
            flops=count * span_rows * 2 * value_size,
        )
        return [attend] if has_few_rows == 0 else [attend, join]


@lru_cache(maxsize=64)  # the layers of a model are alike
def _division(rows: Dim, keys: Dim, is_dense: bool) -> Shape:
    """Return 1 if a group's keys are cut into spans and else 0, its units, and the rows that its spans leave."""
    has_few_rows = dims.minimum(dims.maximum(FEW_QUERIES + 1 - rows, 0), 1) if is_dense else 0
    blocks = ceil_div(dims.maximum(rows, 1), UNIT_QUERIES)  # even with no queries there is a cache to keep
    spans = has_few_rows * ceil_div(keys, SPAN_KEYS)
    return has_few_rows, spans + (1 - has_few_rows) * blocks, spans * rows
