"""Plans one strided copy: simplifies its axes, cuts it into tiles and picks the steps that a tile takes."""

from libc.stdint cimport INT64_MAX, int64_t
from libc.stdlib cimport llabs

from geruntime.core.dtypes cimport DType
from geruntime.transfer.variants cimport CACHE_LINE, Axis, active_kernels, find_cast

# Measured on an AMD EPYC with 32 KiB, 512 KiB and 32 MiB of cache.
cdef enum:
    STREAMING_TRAFFIC = 24 << 20  # A copy of this size would push its own result out of the cache.
    LONG_ROW_BYTES = 4096  # Rows that are this long on both sides need no gathering.
    SMALL_TILE_BYTES = 32 << 10  # Where short rows move whole, a tile does best in the first-level cache.
    UNBUFFERED_TILE_BYTES = 256 << 10  # With no buffer to fit, a tile is only a share of work for a thread.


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
        if (
            axis.dst_stride == last.extent * last.dst_stride
            and axis.src_stride == last.extent * last.src_stride
        ):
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
    cdef int64_t dense_bytes = walk.dst_size
    cdef int axis, dense_rank = 0  # the leading axes over which the destination has no gaps
    walk.traffic, walk.rows_aligned_alike = walk.dst_size + walk.src_size, True
    for axis in range(walk.rank):
        walk.traffic *= walk.axes[axis].extent
        if axis > 0 and walk.axes[axis].dst_stride % CACHE_LINE:
            walk.rows_aligned_alike = False
        if axis == dense_rank and walk.axes[axis].dst_stride == dense_bytes:
            dense_bytes *= walk.axes[axis].extent
            dense_rank += 1

    cdef bint rows_match = dense_rank > 0 and inner.src_stride == walk.src_size and (
        dense_rank == 1 or inner.extent * walk.dst_size >= LONG_ROW_BYTES
    )
    walk.streams = walk.traffic >= STREAMING_TRAFFIC and dense_bytes >= 4 * CACHE_LINE
    walk.scatters = walk.cast != NULL and dense_bytes < CACHE_LINE and dense_rank < walk.rank
    walk.gathers = walk.scatters or ((walk.cast != NULL or walk.streams) and not rows_match)

    cdef int64_t larger_size = max(walk.dst_size, walk.src_size)
    if walk.scatters:
        cut_tiles(walk, TILE_BYTES // larger_size)
    elif rows_match:
        cut_tiles(walk, UNBUFFERED_TILE_BYTES // larger_size)
    elif inner.src_stride == walk.src_size:
        cut_tiles(walk, SMALL_TILE_BYTES // walk.src_size)
    elif walk.streams and not walk.rows_aligned_alike:
        cut_tiles(walk, LARGE_TILE_BYTES // walk.src_size)
    else:
        cut_tiles(walk, TILE_BYTES // walk.src_size)
    choose_rows(walk, dense_rank)


cdef void choose_rows(Walk *walk, int dense_rank) noexcept:
    walk.row_rank = min(1, dense_rank)
    while walk.row_rank < dense_rank and is_whole(walk, walk.row_rank - 1):
        walk.row_rank += 1
    if not walk.streams:
        walk.whole_lines = False
        return
    cdef int64_t row_bytes = walk.tile[walk.row_rank - 1] * walk.axes[walk.row_rank - 1].dst_stride
    if walk.cast != NULL and min(walk.dst_size, walk.src_size) == 1 and row_bytes >= LONG_ROW_BYTES:
        walk.streams = False  # Such a cast is bound by its arithmetic, which hides ordinary stores.
    # What a row gains by the trade is less than two lines, so a tile at most doubles.
    walk.whole_lines = walk.streams and walk.gathers and row_bytes >= 2 * CACHE_LINE


cdef inline bint is_whole(const Walk *walk, int axis) noexcept:
    return walk.tile[axis] == walk.axes[axis].extent


cdef void cut_tiles(Walk *walk, int64_t most_elements) noexcept:
    """Grow a tile from one element, doubling the shorter of its rows in the source and the destination."""
    cdef int64_t elements = 1, length, count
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
        count = divide_up(walk.axes[axis].extent, walk.tile[axis])
        walk.tile_count *= count
        if 1 < count <= 8:  # Evened out, since a sliver at the end costs nearly as much as a whole tile.
            walk.tile[axis] = min(walk.tile[axis], divide_up(walk.axes[axis].extent, 8 * count) * 8)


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
