"""Runs a planned copy tile by tile, on the thread pool.

A tile that needs more than moving is gathered into a buffer in the destination's order, and leaves it row by
row: cast if the dtypes differ, and streamed past the cache if the copy is large. While its rows go out, the
next tile's source is prefetched, so that reading and writing keep memory busy together.
"""

from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcpy, memset

from geruntime.core.pool cimport parallel_for, thread_count
from geruntime.transfer.variants cimport CACHE_LINE, CAST_GROUP, MAX_AXES, Axis
from geruntime.transfer.walk cimport TILE_BYTES, Walk


cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void *address, int for_writing, int locality)
    int trailing_zeros "__builtin_ctzll"(int64_t value)

cdef enum:
    LARGEST_ITEM = 16
    PIECE_BYTES = 1024  # Cast at a time before streaming: longer pieces leave the reads idle.
    CHUNK_TRAFFIC = 256 << 10  # A share of work that repays waking a thread.
    BUFFER_BYTES = TILE_BYTES * 3 // 2 + CACHE_LINE  # An overhang adds up to half a tile.

cdef struct Job:
    const Walk *walk
    char *dst
    const char *src
    int64_t tiles_per_chunk

cdef struct Box:
    char *dst
    const char *src
    Axis axes[MAX_AXES]
    int64_t start[MAX_AXES]  # the index of its first element in the whole copy

# Counts through the rows of a box, like an odometer.
cdef struct Rows:
    const Axis *axes
    int rank
    int64_t index[MAX_AXES]
    char *dst
    const char *src

cdef struct Prefetcher:
    Axis axes[MAX_AXES]
    Rows rows
    int64_t row_bytes  # 0 once there is nothing left to fetch
    int64_t done  # of the current row


cdef int worker_count(const Walk *walk) noexcept nogil:
    return max(1, min(walk.traffic // CHUNK_TRAFFIC, walk.tile_count, thread_count()))


cdef void run_walk(const Walk *walk, char *dst, const char *src) noexcept nogil:
    cdef Job job = Job(walk, dst + walk.dst_offset, src + walk.src_offset, walk.tile_count)
    cdef int workers = worker_count(walk)
    if workers == 1:
        run_chunk(&job, 0, 0)
        return
    job.tiles_per_chunk = max(1, walk.tile_count // (walk.traffic // CHUNK_TRAFFIC))
    parallel_for(divide_up(walk.tile_count, job.tiles_per_chunk), workers, run_chunk, &job)


cdef void run_chunk(void *context, int64_t chunk, int worker) noexcept nogil:
    cdef const Job *job = <const Job *>context
    cdef const Walk *walk = job.walk
    cdef int64_t tile, first = chunk * job.tiles_per_chunk
    cdef Box box, following
    cdef Prefetcher ahead
    locate(job, first, &following)
    for tile in range(first, min(first + job.tiles_per_chunk, walk.tile_count)):
        box, ahead.row_bytes = following, 0
        if tile + 1 < walk.tile_count:
            locate(job, tile + 1, &following)
            if walk.streams:
                aim_prefetcher(&ahead, walk, &following)
        if walk.scatters:
            cast_and_scatter(walk, &box)
        elif walk.gathers:
            gather_and_write(walk, &box, &ahead)
        elif walk.cast != NULL or walk.streams:
            write_rows(walk, &box, &ahead)
        else:
            walk.kernels.move(box.dst, box.src, box.axes, walk.rank, walk.src_size)
    if walk.streams:
        walk.kernels.fence()


cdef void locate(const Job *job, int64_t tile, Box *box) noexcept nogil:
    """Find a tile by its number. Tiles are numbered in the order in which the source lies in memory."""
    cdef const Walk *walk = job.walk
    cdef int64_t tiles_along, start
    cdef int place, axis
    box.dst, box.src = job.dst, job.src
    for place in range(walk.rank):
        axis, start = walk.source_order[place], 0
        if tile:
            tiles_along = divide_up(walk.axes[axis].extent, walk.tile[axis])
            start, tile = tile % tiles_along * walk.tile[axis], tile // tiles_along
        box.axes[axis], box.start[axis] = walk.axes[axis], start
        box.axes[axis].extent = min(walk.tile[axis], walk.axes[axis].extent - start)
        box.dst += start * walk.axes[axis].dst_stride
        box.src += start * walk.axes[axis].src_stride


# The steps that a tile can take.

cdef void write_rows(const Walk *walk, const Box *box, Prefetcher *ahead) noexcept nogil:
    cdef Rows rows
    start_rows(&rows, box.dst, box.src, box.axes + 1, walk.rank - 1)
    while True:
        write_row(walk, rows.dst, rows.src, box.axes[0].extent, ahead)
        if not next_row(&rows):
            return


cdef void gather_and_write(const Walk *walk, const Box *box, Prefetcher *ahead) noexcept nogil:
    """Gather a tile and write its rows.

    Streaming is only fast for whole cache lines, and a row of a tile seldom starts on one. So the line that
    two tiles share belongs to the first: it also gathers an overhang, the start of its neighbour's rows.
    """
    cdef char space[BUFFER_BYTES]
    cdef char *buffer = space + to_line_boundary(space)
    cdef Box overhang
    cdef Axis outer[MAX_AXES]
    cdef int axis, last = walk.row_rank - 1
    cdef bint whole_lines = writes_whole_lines(walk, box)
    cdef int64_t length = count_elements(box.axes, walk.row_rank)
    cdef int64_t extra = find_overhang(walk, box, &overhang) if whole_lines else 0
    gather(walk, buffer, box, walk.row_rank, length + extra)
    if extra:
        gather(walk, buffer + length * walk.src_size, &overhang, walk.row_rank, length + extra)

    cdef int64_t begin = 0, end = length, step = (length + extra) * walk.src_size
    for axis in range(walk.row_rank, walk.rank):
        outer[axis] = Axis(box.axes[axis].extent, box.axes[axis].dst_stride, step)
        step *= box.axes[axis].extent
    cdef Rows rows
    start_rows(&rows, box.dst, buffer, outer + walk.row_rank, walk.rank - walk.row_rank)
    while True:
        if whole_lines and box.start[last]:
            begin = elements_to_line_boundary(walk, rows.dst)
        if extra:
            end = length + min(extra, elements_to_line_boundary(walk, rows.dst + length * walk.dst_size))
        write_row(walk, rows.dst + begin * walk.dst_size, rows.src + begin * walk.src_size, end - begin, ahead)
        if not next_row(&rows):
            return


cdef bint writes_whole_lines(const Walk *walk, const Box *box) noexcept nogil:
    """Whether tiles trade the ends of their rows. An overhang is under two lines, so this keeps it in the buffer."""
    cdef int last = walk.row_rank - 1
    return walk.streams and walk.tile[last] * walk.axes[last].dst_stride >= 4 * CACHE_LINE


cdef int64_t find_overhang(const Walk *walk, const Box *box, Box *overhang) noexcept nogil:
    """Describe the cache line's worth that follows each row of `box`, and return its length in elements."""
    cdef int axis, last = walk.row_rank - 1
    cdef uintptr_t misalignment = <uintptr_t>box.dst
    for axis in range(walk.row_rank, walk.rank):
        misalignment |= box.axes[axis].dst_stride
    if (misalignment | box.axes[last].extent * box.axes[last].dst_stride) % CACHE_LINE == 0:
        return 0
    overhang[0] = box[0]
    overhang.src += box.axes[last].extent * box.axes[last].src_stride
    overhang.axes[last].extent = walk.axes[last].extent - box.start[last] - box.axes[last].extent
    for axis in range(walk.row_rank):
        overhang.axes[axis].extent = min(
            overhang.axes[axis].extent, divide_up(CACHE_LINE, box.axes[axis].dst_stride)
        )
    return count_elements(overhang.axes, walk.row_rank)


cdef void cast_and_scatter(const Walk *walk, const Box *box) noexcept nogil:
    cdef char gathered[TILE_BYTES]
    cdef char converted[TILE_BYTES]
    cdef Axis axes[MAX_AXES]
    cdef int64_t elements = 1
    cdef int axis
    for axis in range(walk.rank):
        axes[axis] = Axis(box.axes[axis].extent, box.axes[axis].dst_stride, elements * walk.dst_size)
        elements *= box.axes[axis].extent
    gather(walk, gathered, box, walk.rank, elements)
    cast(walk, converted, gathered, elements)
    walk.kernels.move(box.dst, converted, axes, walk.rank, walk.dst_size)


cdef void gather(const Walk *walk, char *buffer, const Box *box, int row_rank, int64_t pitch) noexcept nogil:
    """Copy a box into `buffer`, where rows of its first `row_rank` axes start `pitch` elements apart."""
    cdef Axis axes[MAX_AXES]
    cdef int64_t step = walk.src_size
    cdef int axis
    for axis in range(walk.rank):
        if axis == row_rank:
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
    cdef char src_group[CAST_GROUP * LARGEST_ITEM]
    cdef char dst_group[CAST_GROUP * LARGEST_ITEM]
    cdef int64_t last_group = count - CAST_GROUP
    if last_group < 0:
        memset(src_group, 0, sizeof(src_group))
        memcpy(src_group, src, count * walk.src_size)
        walk.cast(dst_group, src_group, CAST_GROUP, walk.saturate)
        memcpy(dst, dst_group, count * walk.dst_size)
        return
    walk.cast(dst, src, count - count % CAST_GROUP, walk.saturate)
    if count % CAST_GROUP:
        walk.cast(dst + last_group * walk.dst_size, src + last_group * walk.src_size, CAST_GROUP, walk.saturate)


# Prefetching.

cdef void aim_prefetcher(Prefetcher *ahead, const Walk *walk, const Box *box) noexcept nogil:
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
    ahead.row_bytes, ahead.done = row_bytes if row_bytes >= CACHE_LINE else 0, 0


cdef inline void prefetch_more(Prefetcher *ahead, int64_t size) noexcept nogil:
    """Ask for the next `size` bytes or so."""
    cdef int64_t stop
    while size > 0 and ahead.row_bytes:
        stop = min(ahead.done + size, ahead.row_bytes)
        size -= stop - ahead.done
        while ahead.done < stop:
            prefetch(ahead.rows.src + ahead.done, 0, 2)
            ahead.done += CACHE_LINE
        if ahead.done >= ahead.row_bytes:
            prefetch(ahead.rows.src + ahead.row_bytes - 1, 0, 2)
            ahead.done = 0
            if not next_row(&ahead.rows):
                ahead.row_bytes = 0


# Small change.

cdef inline void start_rows(Rows *rows, char *dst, const char *src, const Axis *axes, int rank) noexcept nogil:
    rows.dst, rows.src, rows.axes, rows.rank = dst, src, axes, rank
    memset(rows.index, 0, sizeof(rows.index))


cdef inline bint next_row(Rows *rows) noexcept nogil:
    cdef int axis
    for axis in range(rows.rank):
        if rows.index[axis] + 1 < rows.axes[axis].extent:
            rows.index[axis] += 1
            rows.dst += rows.axes[axis].dst_stride
            rows.src += rows.axes[axis].src_stride
            return True
        rows.dst -= rows.index[axis] * rows.axes[axis].dst_stride
        rows.src -= rows.index[axis] * rows.axes[axis].src_stride
        rows.index[axis] = 0
    return False


cdef inline int64_t count_elements(const Axis *axes, int rank) noexcept nogil:
    cdef int64_t count = 1
    cdef int axis
    for axis in range(rank):
        count *= axes[axis].extent
    return count


cdef inline int64_t divide_up(int64_t a, int64_t b) noexcept nogil:
    return (a + b - 1) // b


cdef inline int64_t to_line_boundary(const char *address) noexcept nogil:
    return -<uintptr_t>address % CACHE_LINE


cdef inline int64_t in_elements(const Walk *walk, int64_t dst_bytes) noexcept nogil:
    return dst_bytes >> trailing_zeros(walk.dst_size)


cdef inline int64_t elements_to_line_boundary(const Walk *walk, const char *dst) noexcept nogil:
    return in_elements(walk, to_line_boundary(dst))
