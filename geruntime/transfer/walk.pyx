"""Plans one strided copy: simplifies its axes, cuts it into tiles and picks the steps that a tile takes."""

from libc.stdint cimport INT64_MAX, int64_t
from libc.stdlib cimport llabs

from geruntime.core.dtypes cimport DType
from geruntime.transfer.variants cimport CACHE_LINE, Axis, active_kernels, find_cast

# Measured on an AMD EPYC with 32 KiB, 512 KiB and 32 MiB of cache.
cdef enum:
    STREAMING_TRAFFIC = 24 << 20  # A copy of this size would push its own result out of the cache.
    LONG_ROW_BYTES = 4096  # Rows that are this long on both sides need no gathering.
    LONG_TILE_BYTES = 256 << 10  # With no buffer to fit, a tile is only a share of work for a thread.


cdef void plan_walk(Walk *walk, DType dst, DType src, bint saturate) noexcept:
    """Fill in the rest of a walk whose axes and offsets are set. No axis may be empty."""
    walk.kernels = active_kernels()
    walk.saturate = saturate and dst.kind in ("f", "c")
    walk.cast = find_cast(dst, src) if dst is not src or walk.saturate else NULL
    walk.dst_size, walk.src_size = dst.itemsize, src.itemsize
    sort_axes(walk)
    merge_axes(walk)
    order_by_source(walk)
    choose_steps(walk)


cdef void sort_axes(Walk *walk) noexcept:
    """Drop the axes of one element, make the destination's strides positive and sort by them."""
    cdef Axis axis
    cdef int i, place, rank = 0
    for i in range(walk.rank):
        axis = walk.axes[i]
        if axis.extent == 1:
            continue
        if axis.dst_stride < 0:
            walk.dst_offset += (axis.extent - 1) * axis.dst_stride
            walk.src_offset += (axis.extent - 1) * axis.src_stride
            axis = Axis(axis.extent, -axis.dst_stride, -axis.src_stride)
        place = rank
        while place > 0 and walk.axes[place - 1].dst_stride > axis.dst_stride:
            walk.axes[place] = walk.axes[place - 1]
            place -= 1
        walk.axes[place] = axis
        rank += 1
    if rank == 0:
        walk.axes[0] = Axis(1, walk.dst_size, walk.src_size)
    walk.rank = max(rank, 1)


cdef void merge_axes(Walk *walk) noexcept:
    """Join each axis to the one before it where it carries straight on, on both sides."""
    cdef Axis *last = walk.axes
    cdef Axis axis
    for axis in walk.axes[1:walk.rank]:
        if axis.dst_stride == last.extent * last.dst_stride and axis.src_stride == last.extent * last.src_stride:
            last.extent *= axis.extent
        else:
            last += 1
            last[0] = axis
    walk.rank = last - walk.axes + 1


cdef inline int64_t source_step(const Walk *walk, int axis) noexcept:
    return llabs(walk.axes[axis].src_stride) or INT64_MAX


cdef void order_by_source(Walk *walk) noexcept:
    cdef int axis, place
    for axis in range(walk.rank):
        place = axis
        while place > 0 and source_step(walk, walk.source_order[place - 1]) > source_step(walk, axis):
            walk.source_order[place] = walk.source_order[place - 1]
            place -= 1
        walk.source_order[place] = axis


cdef void choose_steps(Walk *walk) noexcept:
    cdef Axis inner = walk.axes[0]
    cdef int64_t elements = 1, row = walk.dst_size
    cdef int axis, dense_rank = 0
    for axis in range(walk.rank):
        elements *= walk.axes[axis].extent
        if axis == dense_rank and walk.axes[axis].dst_stride == row:
            row *= walk.axes[axis].extent
            dense_rank += 1
    walk.traffic = elements * (walk.dst_size + walk.src_size)

    cdef bint short_rows = row < CACHE_LINE and dense_rank < walk.rank
    cdef bint rows_match = dense_rank > 0 and inner.src_stride == walk.src_size and (
        dense_rank == 1 or inner.extent * walk.dst_size >= LONG_ROW_BYTES
    )
    walk.streams = walk.traffic >= STREAMING_TRAFFIC and row >= 4 * CACHE_LINE
    walk.scatters = walk.cast != NULL and short_rows
    walk.gathers = walk.scatters or ((walk.cast != NULL or walk.streams) and not rows_match)

    if rows_match and not walk.gathers:
        cut_tiles(walk, TILE_BYTES // walk.src_size)
        walk.row_rank = 1
        return
    cut_tiles(walk, TILE_BYTES // (max(walk.dst_size, walk.src_size) if walk.scatters else walk.src_size))
    walk.row_rank = min(1, dense_rank)
    while walk.row_rank < dense_rank and is_whole(walk, walk.row_rank - 1):
        walk.row_rank += 1


cdef inline bint is_whole(const Walk *walk, int axis) noexcept:
    return walk.tile[axis] == walk.axes[axis].extent


cdef void cut_tiles(Walk *walk, int64_t most_elements) noexcept:
    """Grow a tile from one element, doubling whichever of its rows is short: the source's or the destination's."""
    cdef int64_t elements = 1, length
    cdef int axis
    for axis in range(walk.rank):
        walk.tile[axis] = walk.axes[axis].extent
        elements *= walk.tile[axis]
    walk.tile_count = 1
    if elements <= most_elements:
        return

    for axis in range(walk.rank):
        walk.tile[axis] = 1
    elements = 1
    while True:
        axis = axis_to_grow(walk)
        length = min(2 * walk.tile[axis], walk.axes[axis].extent)
        elements = elements // walk.tile[axis] * length
        if elements > most_elements:
            break
        walk.tile[axis] = length
    for axis in range(walk.rank):
        walk.tile_count *= (walk.axes[axis].extent - 1) // walk.tile[axis] + 1


cdef int axis_to_grow(const Walk *walk) noexcept:
    cdef int64_t dst_row = walk.dst_size, src_row = walk.src_size
    cdef int dst_axis = 0, src_axis, place = 0
    while is_whole(walk, dst_axis):
        dst_row *= walk.tile[dst_axis]
        dst_axis += 1
    while is_whole(walk, walk.source_order[place]):
        src_row *= walk.tile[walk.source_order[place]]
        place += 1
    src_axis = walk.source_order[place]
    if walk.axes[src_axis].src_stride == 0:
        return dst_axis
    return dst_axis if dst_row * walk.tile[dst_axis] <= src_row * walk.tile[src_axis] else src_axis
