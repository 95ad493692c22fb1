"""Runs a planned copy tile by tile, on the thread pool.

A tile that needs more than moving is gathered into a buffer in the destination's order, and leaves it row by
row: cast if the dtypes differ, and streamed past the cache if the copy is large. While its rows go out, the
next tile's source is prefetched, so that reading and writing keep memory busy together.

Streaming is only fast for whole cache lines, and a row of a tile seldom starts on one. So a line that two
tiles share belongs to the first, which also gathers an overhang: the start of its neighbour's rows.
"""

from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcpy, memset

from geruntime.core.pool cimport parallel_for, thread_count
from geruntime.transfer.rows cimport Prefetcher, Rows, next_row, prefetch, prefetch_more, start_rows
from geruntime.transfer.variants cimport CACHE_LINE, CAST_GROUP, MAX_AXES, Axis
from geruntime.transfer.walk cimport LARGE_TILE_BYTES, LARGEST_ITEM, TILE_BYTES, Walk, divide_up

from geruntime.core.errors import GeMemoryError


cdef extern from * nogil:
    int trailing_zeros "__builtin_ctzll"(int64_t value)

cdef enum:
    BRIEF_TRAFFIC = 32 << 10  # Over in about a microsecond: giving up the GIL would cost more.
    PIECE_BYTES = 1024  # How much is cast at a time on its way to being streamed.
    CHUNK_TRAFFIC = 256 << 10  # A share of work that repays waking a thread.
    BUFFER_BYTES = 2 * LARGE_TILE_BYTES  # A tile and its overhang, or a tile before and after its cast.

# Tile buffers are kept between copies. They would overrun the stack of a thread that was given a small one.
cdef list idle_buffers = []

cdef struct Job:
    const Walk *walk
    char *dst
    const char *src
    char *buffers  # BUFFER_BYTES for each worker, if the walk gathers
    int64_t tiles_per_chunk
    int64_t shift  # how many elements later each cut along the innermost axis falls

cdef struct Box:
    char *dst
    const char *src
    Axis axes[MAX_AXES]
    int64_t start[MAX_AXES]  # the index of its first element in the whole copy


cdef int worker_count(const Walk *walk) noexcept nogil:
    return max(1, min(walk.traffic // CHUNK_TRAFFIC, walk.tile_count, thread_count()))


cdef int run_walk(const Walk *walk, char *dst, const char *src) except -1:
    cdef int workers = worker_count(walk)
    cdef Job job = Job(walk, dst + walk.dst_offset, src + walk.src_offset, NULL, walk.tile_count, 0)
    cdef bytearray buffers = take_buffers(workers) if walk.gathers else None
    if buffers is not None:
        job.buffers = buffers
        job.buffers += bytes_to_line_end(job.buffers)
    if walk.whole_lines and walk.rows_aligned_alike and walk.tile[0] < walk.axes[0].extent:
        job.shift = elements_to_line_end(walk, job.dst)  # Cuts that fall between lines need no overhang.
    if workers > 1:
        job.tiles_per_chunk = max(1, walk.tile_count // (walk.traffic // CHUNK_TRAFFIC))

    if walk.traffic <= BRIEF_TRAFFIC:
        run_chunk(&job, 0, 0)
    else:
        with nogil:
            parallel_for(divide_up(walk.tile_count, job.tiles_per_chunk), workers, run_chunk, &job)
    if buffers is not None:
        idle_buffers.append(buffers)
    return 0


cdef bytearray take_buffers(int workers):
    cdef Py_ssize_t size = <Py_ssize_t>workers * BUFFER_BYTES + CACHE_LINE
    cdef bytearray buffers = idle_buffers.pop() if idle_buffers else None
    try:
        return buffers if buffers is not None and len(buffers) >= size else bytearray(size)
    except MemoryError:
        raise GeMemoryError(f"cannot allocate {size:,} bytes of host memory for the tiles of a copy") from None


cdef void run_chunk(void *context, int64_t chunk, int worker) noexcept nogil:
    cdef const Job *job = <const Job *>context
    cdef const Walk *walk = job.walk
    cdef int64_t tile, first = chunk * job.tiles_per_chunk
    cdef Box box
    cdef Prefetcher ahead
    for tile in range(first, min(first + job.tiles_per_chunk, walk.tile_count)):
        locate(job, tile, &box)
        if box.axes[0].extent == 0:  # The shift has left nothing for the last tile.
            continue
        ahead.row_bytes = ahead.done = 0
        if walk.gathers and walk.streams and tile + 1 < walk.tile_count:
            aim_at_tile(job, tile + 1, &ahead)

        if walk.scatters:
            cast_and_scatter(walk, &box, job.buffers + worker * BUFFER_BYTES)
        elif walk.gathers:
            gather_and_write(walk, &box, job.buffers + worker * BUFFER_BYTES, &ahead)
            prefetch_more(&ahead, BUFFER_BYTES)
        elif walk.cast != NULL or walk.streams:
            write_rows(walk, &box, &ahead)
        else:
            walk.kernels.move(box.dst, box.src, box.axes, walk.rank, walk.src_size)
    if walk.streams:
        walk.kernels.fence()


cdef void locate(const Job *job, int64_t tile, Box *box) noexcept nogil:
    """Find a tile by its number. Tiles are numbered in the order in which the source lies in memory."""
    cdef const Walk *walk = job.walk
    cdef int64_t tiles_along, start, end, shift
    cdef int place, axis
    box.dst, box.src = job.dst, job.src
    for place in range(walk.rank):
        axis, start = walk.source_order[place], 0
        if tile:
            tiles_along = divide_up(walk.axes[axis].extent, walk.tile[axis])
            start, tile = tile % tiles_along * walk.tile[axis], tile // tiles_along
        shift = job.shift if axis == 0 else 0
        end = min(start + walk.tile[axis] + shift, walk.axes[axis].extent)
        if start:
            start = min(start + shift, end)
        box.axes[axis], box.start[axis] = walk.axes[axis], start
        box.axes[axis].extent = end - start
        box.dst += start * walk.axes[axis].dst_stride
        box.src += start * walk.axes[axis].src_stride


cdef int64_t find_overhang(const Walk *walk, const Box *box, Box *overhang) noexcept nogil:
    """Describe the cache line's worth that follows each row of `box`, and return its length in elements."""
    if not walk.whole_lines:
        return 0
    cdef int axis, last = walk.row_rank - 1
    cdef uintptr_t row_ends = <uintptr_t>box.dst + box.axes[last].extent * box.axes[last].dst_stride
    for axis in range(walk.row_rank, walk.rank):
        row_ends |= box.axes[axis].dst_stride
    if row_ends % CACHE_LINE == 0:
        return 0
    overhang[0] = box[0]
    overhang.src += box.axes[last].extent * box.axes[last].src_stride
    overhang.axes[last].extent = walk.axes[last].extent - box.start[last] - box.axes[last].extent
    for axis in range(walk.row_rank):
        overhang.axes[axis].extent = min(
            overhang.axes[axis].extent, divide_up(CACHE_LINE, box.axes[axis].dst_stride)
        )
    return row_length(walk, overhang)


# The steps that a tile can take.

cdef void write_rows(const Walk *walk, const Box *box, Prefetcher *ahead) noexcept nogil:
    cdef Rows rows
    start_rows(&rows, box.dst, box.src, box.axes + 1, walk.rank - 1)
    while True:
        write_row(walk, rows.dst, rows.src, box.axes[0].extent, ahead)
        if not next_row(&rows):
            return


cdef void gather_and_write(const Walk *walk, const Box *box, char *buffer, Prefetcher *ahead) noexcept nogil:
    cdef Box overhang
    cdef int64_t length = row_length(walk, box), extra = find_overhang(walk, box, &overhang)
    cdef bint starts_written = walk.whole_lines and box.start[walk.row_rank - 1] > 0
    if walk.streams:
        prefetch_partial_lines(walk, box, not starts_written, not extra)
    gather(walk, buffer, box, length + extra)
    if extra:
        gather(walk, buffer + length * walk.src_size, &overhang, length + extra)

    cdef Rows rows
    cdef const char *row = buffer
    cdef int64_t begin = 0, end = length
    start_rows_of(&rows, walk, box)
    while True:
        if starts_written:
            begin = elements_to_line_end(walk, rows.dst)
        if extra:
            end = length + min(extra, elements_to_line_end(walk, rows.dst + length * walk.dst_size))
        write_row(walk, rows.dst + begin * walk.dst_size, row + begin * walk.src_size, end - begin, ahead)
        row += (length + extra) * walk.src_size
        if not next_row(&rows):
            return


cdef void cast_and_scatter(const Walk *walk, const Box *box, char *gathered) noexcept nogil:
    cdef char *converted = gathered + TILE_BYTES
    cdef Axis axes[MAX_AXES]
    cdef int64_t elements = 1
    cdef int axis
    for axis in range(walk.rank):
        axes[axis] = Axis(box.axes[axis].extent, box.axes[axis].dst_stride, elements * walk.dst_size)
        elements *= box.axes[axis].extent
    gather(walk, gathered, box, row_length(walk, box))
    cast(walk, converted, gathered, elements)
    walk.kernels.move(box.dst, converted, axes, walk.rank, walk.dst_size)


cdef void gather(const Walk *walk, char *buffer, const Box *box, int64_t pitch) noexcept nogil:
    """Copy a box into `buffer`, where its rows start `pitch` elements apart."""
    cdef Axis axes[MAX_AXES]
    cdef int64_t step = walk.src_size
    cdef int axis
    for axis in range(walk.rank):
        if axis == walk.row_rank:
            step = pitch * walk.src_size
        axes[axis] = Axis(box.axes[axis].extent, step, box.axes[axis].src_stride)
        step *= box.axes[axis].extent
    walk.kernels.move(buffer, box.src, axes, walk.rank, walk.src_size)


cdef inline void write_row(
    const Walk *walk, char *dst, const char *src, int64_t count, Prefetcher *ahead
) noexcept nogil:
    if not walk.streams:
        cast(walk, dst, src, count)
        return
    cdef char piece[PIECE_BYTES]
    cdef int64_t length
    while count > 0:
        length = min(count, in_elements(walk, PIECE_BYTES - <uintptr_t>dst % CACHE_LINE))
        prefetch_more(ahead, length * walk.src_size)
        if walk.cast != NULL:
            cast(walk, piece, src, length)
        walk.kernels.stream(dst, src if walk.cast == NULL else piece, length * walk.dst_size)
        dst += length * walk.dst_size
        src += length * walk.src_size
        count -= length


cdef inline void cast(const Walk *walk, char *dst, const char *src, int64_t count) noexcept nogil:
    """Cast any number of elements with a loop that takes whole groups."""
    cdef char src_group[CAST_GROUP * LARGEST_ITEM]
    cdef char dst_group[CAST_GROUP * LARGEST_ITEM]
    cdef int64_t last = count - CAST_GROUP
    if last < 0:
        memset(src_group, 0, CAST_GROUP * walk.src_size)
        memcpy(src_group, src, count * walk.src_size)
        walk.cast(dst_group, src_group, CAST_GROUP, walk.saturate)
        memcpy(dst, dst_group, count * walk.dst_size)
        return
    walk.cast(dst, src, count - count % CAST_GROUP, walk.saturate)
    if count % CAST_GROUP:
        walk.cast(dst + last * walk.dst_size, src + last * walk.src_size, CAST_GROUP, walk.saturate)


# Prefetching.

cdef void aim_at_tile(const Job *job, int64_t tile, Prefetcher *ahead) noexcept nogil:
    cdef const Walk *walk = job.walk
    cdef Box box, overhang
    locate(job, tile, &box)
    if walk.row_rank == 1:
        box.axes[0].extent += find_overhang(walk, &box, &overhang)

    cdef int64_t row_bytes = walk.src_size
    cdef int place, rank = 0
    cdef Axis axis
    for place in range(walk.rank):
        axis = box.axes[walk.source_order[place]]
        if rank == 0 and 0 < axis.src_stride <= max(row_bytes, CACHE_LINE):
            row_bytes += (axis.extent - 1) * axis.src_stride
        elif axis.src_stride:
            ahead.axes[rank] = axis
            rank += 1
    start_rows(&ahead.rows, box.dst, box.src, ahead.axes, rank)
    ahead.row_bytes = row_bytes if row_bytes >= CACHE_LINE else 0


cdef void prefetch_partial_lines(const Walk *walk, const Box *box, bint at_start, bint at_end) noexcept nogil:
    """Ask for the lines that rows only partly fill: a store that waits for one holds up the streaming."""
    cdef int64_t row_bytes = row_length(walk, box) * walk.dst_size
    cdef Rows rows
    start_rows_of(&rows, walk, box)
    while at_start or at_end:
        if at_start and bytes_to_line_end(rows.dst):
            prefetch(rows.dst, 1, 3)
        if at_end and bytes_to_line_end(rows.dst + row_bytes):
            prefetch(rows.dst + row_bytes, 1, 3)
        if not next_row(&rows):
            return


# Rows and cache lines.

cdef inline void start_rows_of(Rows *rows, const Walk *walk, const Box *box) noexcept nogil:
    start_rows(rows, box.dst, box.src, box.axes + walk.row_rank, walk.rank - walk.row_rank)


cdef inline int64_t row_length(const Walk *walk, const Box *box) noexcept nogil:
    cdef int64_t length = 1
    cdef int axis
    for axis in range(walk.row_rank):
        length *= box.axes[axis].extent
    return length


cdef inline int64_t bytes_to_line_end(const char *address) noexcept nogil:
    return -<uintptr_t>address % CACHE_LINE


cdef inline int64_t elements_to_line_end(const Walk *walk, const char *dst) noexcept nogil:
    return in_elements(walk, bytes_to_line_end(dst))


cdef inline int64_t in_elements(const Walk *walk, int64_t dst_bytes) noexcept nogil:
    return dst_bytes >> trailing_zeros(walk.dst_size)
