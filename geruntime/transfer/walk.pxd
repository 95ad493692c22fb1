from libc.stdint cimport int64_t

from geruntime.core.dtypes cimport DType
from geruntime.transfer.variants cimport MAX_AXES, Axis, CastLoop, Kernels

cdef enum:
    LARGEST_ITEM = 16  # complex128
    TILE_BYTES = 64 << 10
    LARGE_TILE_BYTES = 128 << 10  # For streamed rows that start anywhere in a line, and so have dear ends.


# One strided copy, and how to cut it into tiles. It holds no addresses, so it can run on any memory.
cdef struct Walk:
    # The caller sets these. `plan_walk` simplifies them, and puts the destination's innermost axis first.
    int rank
    Axis axes[MAX_AXES]
    int64_t dst_offset
    int64_t src_offset

    const Kernels *kernels
    CastLoop cast  # NULL if the bits stay as they are
    bint saturate
    int64_t dst_size  # of one element
    int64_t src_size
    int64_t traffic  # the bytes read and written

    int source_order[MAX_AXES]  # the axes from the source's innermost outwards; broadcast ones come last
    int64_t tile[MAX_AXES]
    int64_t tile_count
    int row_rank  # how many leading axes of a tile make one row that is contiguous in the destination
    bint gathers  # whether a tile is first collected in a buffer, in the destination's order
    bint scatters  # whether a tile is cast in a buffer, and from there spread over the destination
    bint streams  # whether the destination is written past the cache
    bint whole_lines  # whether tiles trade the ends of their rows, so that each streams whole cache lines
    bint rows_aligned_alike  # whether all rows of the destination start at one place in a cache line


cdef void plan_walk(Walk *walk, DType dst, DType src, bint saturate) noexcept


cdef inline int64_t divide_up(int64_t a, int64_t b) noexcept nogil:
    return (a + b - 1) // b
