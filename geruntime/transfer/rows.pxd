# Two ways through the rows of a box of elements: to visit them, and to prefetch them a little at a time.

from libc.stdint cimport int64_t
from libc.string cimport memset

from geruntime.transfer.variants cimport CACHE_LINE, MAX_AXES, Axis


cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void *address, int for_writing, int locality)

# An odometer over the axes that lie outside a row. `dst` and `src` are where the current row starts.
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


cdef inline void start_rows(
    Rows *rows, char *dst, const char *src, const Axis *axes, int rank
) noexcept nogil:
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


cdef inline void prefetch_more(Prefetcher *ahead, int64_t size) noexcept nogil:
    """Ask for about `size` more bytes of the source to be brought into the second-level cache."""
    cdef const char *row
    cdef int64_t done = ahead.done, stop
    while size > 0 and ahead.row_bytes:
        row, stop = ahead.rows.src, min(done + size, ahead.row_bytes)
        size -= stop - done
        while done < stop:
            prefetch(row + done, 0, 2)
            done += CACHE_LINE
        if done >= ahead.row_bytes:
            prefetch(row + ahead.row_bytes - 1, 0, 2)
            done = 0
            if not next_row(&ahead.rows):
                ahead.row_bytes = 0
    ahead.done = done
