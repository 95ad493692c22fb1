/* What a generated CUDA kernel is launched with, and how the threads of a block share a tile.
 *
 * Each axis has a power of two of threads, and takes its own bits of threadIdx.x. The threads that differ only
 * along reduced axes are a team. No thread leaves early, so every one arrives at each barrier and shuffle.
 */
#ifndef GE_CUDA_BLOCK_H
#define GE_CUDA_BLOCK_H

#include "formats_common.h"
#include <async_copy.h>

/* 32 bits wide unless the launch needs more. */
typedef GE_INDEX ge_index;

/* A thread takes few turns of a loop, so unrolling it would only cost registers and compile time. */
#define GE_ROLLED _Pragma("unroll 1")

struct ge_complex64 { float re, im; };
struct ge_complex128 { double re, im; };

extern __shared__ __align__(128) char tiles[];

/* Knowing that an address is of global memory, the compiler picks faster loads. */
struct ge_operand {
    char *address;
    template <class T> GE_MEMBER operator T *() const {
        char *global = address;
        __builtin_assume(__isGlobal(global));
        return (T *)global;
    }
};

/* The first index that a run finds out of range. `instruction` is 0 while all is well. */
struct ge_fault { unsigned long long instruction; int64_t task, index, size; };

template <int OPERANDS, int FIELDS> struct ge_launch {
    ge_fault *fault;
    ge_operand operands[OPERANDS];
    int64_t task;
    int64_t tiling[FIELDS]; /* the tiling key, the phase, and then whatever the chosen case lists */
};

struct ge_span { ge_index begin, end; };

GE_INLINE ge_index ge_least(ge_index a, ge_index b) { return a < b ? a : b; }

/* Takes the lowest digit off a unit's number, and returns that tile's share of the axis. Division is slow, and
 * neither an axis of one tile nor the last digit needs it. */
GE_INLINE ge_span ge_next_span(uint32_t *digits, uint32_t count, ge_index extent, ge_index tile) {
    if (count == 1) return {0, extent};
    const uint32_t rest = *digits < count ? 0 : *digits / count;
    const ge_index begin = (ge_index)(*digits - rest * count) * tile;
    *digits = rest;
    return {begin, ge_least(begin + tile, extent)};
}

GE_INLINE ge_index ge_thread_along(int first_bit, int threads) { return threadIdx.x >> first_bit & (threads - 1); }

/* Counts a negative index from the end. Records a fault and returns -1 if it is out of range. */
template <class L> GE_INLINE int64_t ge_checked_index(L *launch, bool live, int instruction, int64_t index, int64_t size) {
    const int64_t wrapped = index < 0 ? index + size : index;
    if (GE_LIKELY((uint64_t)wrapped < (uint64_t)size)) return wrapped;
    ge_fault *const fault = launch->fault;
    if (live && atomicCAS(&fault->instruction, 0ULL, instruction + 1ULL) == 0)
        fault->task = launch->task, fault->index = index, fault->size = size;
    return -1;
}

/* Starts to copy one element into shared memory. For a narrow one there is no asynchronous way. */
template <class T> GE_INLINE void ge_start_element(T *to, const T *from) {
    if constexpr (sizeof(T) >= 4 && sizeof(T) == alignof(T)) ge_start_copy<sizeof(T)>(to, from);
    else *to = *from;
}

/* A slot is shared memory that one thread has to itself. It may hold one type after another. */

template <class T> GE_INLINE void ge_fetch(char *slot, const T *from, int n) {
    constexpr int BYTES = GE_LANES * sizeof(T);
    if constexpr (BYTES >= 4)
        if (GE_LIKELY(n == GE_LANES && ge_is_aligned<BYTES>(from))) return ge_start_copy<BYTES>(slot, from);
    GE_FOR_FIRST_LANES(lane, n) ge_start_element((T *)slot + lane, from + lane);
}

template <int ITEMSIZE> GE_INLINE const void *ge_fetched(const char *slot) {
    return __builtin_assume_aligned(slot, GE_LANES * ITEMSIZE);
}

template <class V> GE_INLINE void ge_keep(char *slot, V v) {
    asm volatile("" ::: "memory");
    *(V *)slot = v;
}

/* A transposed tile lies as it does in global memory, in rows of WIDTH elements, 128 bytes or a multiple. Its
 * 16-byte chunks are shuffled within each row, so that a warp that reads down the columns uses every bank. */
template <int WIDTH, class T> GE_INLINE T *ge_in_tile(T *tile, int row, int column) {
    return (T *)((char *)tile + ((row * WIDTH + column) * (int)sizeof(T) ^ (row / GE_LANES & 7) << 4));
}

template <int WIDTH, bool LOADS, class T, class M>
GE_INLINE void ge_move_tile(T *tile, M *memory, ge_index stride, int rows, int columns) {
    constexpr int CHUNK = 16 / sizeof(T), CHUNKS = WIDTH / CHUNK;
    const int column = threadIdx.x % CHUNKS * CHUNK, step = blockDim.x / CHUNKS;
    GE_ROLLED for (int row = threadIdx.x / CHUNKS; row < rows; row += step) {
        T *const near = ge_in_tile<WIDTH>(tile, row, column);
        M *const far = memory + row * stride + column;
        if (GE_LIKELY(column + CHUNK <= columns && ge_is_aligned<16>(far))) {
            if constexpr (LOADS) ge_start_copy<16>(near, far);
            else *(ge_vector<uint32_t, 4> *)far = *(ge_vector<uint32_t, 4> *)near;
            continue;
        }
        GE_ROLLED for (int i = 0; i < CHUNK && column + i < columns; i++) {
            if constexpr (LOADS) ge_start_element(near + i, far + i);
            else far[i] = near[i];
        }
    }
}

/* `size` threads, `stride` apart. Both are powers of two. */
struct ge_team {
    int stride, size;
    GE_MEMBER int bits() const { return (size - 1) * stride; }
    GE_MEMBER bool leads() const { return (threadIdx.x & bits()) == 0; }
    GE_MEMBER int rank() const { return (threadIdx.x & bits()) / stride; }
    /* Where this team's part of a split reduction lies among those of all units. */
    GE_MEMBER int64_t part_of(int64_t unit) const {
        return unit * (blockDim.x / size) + threadIdx.x % stride + threadIdx.x / (stride * size) * stride;
    }
};

/* Returns v with `lane` in place of its first. */
template <class V> GE_INLINE V ge_from_lane(V v, int lane) {
    v[0] = v[lane];
    return v;
}

template <class V> GE_INLINE V ge_first_lane(V v) {
    const auto first = v[0];
    GE_FOR_FIRST_LANES(lane, GE_LANES) v[lane] = first;
    return v;
}

/* Returns the value of the thread whose number differs in the bit `distance`. A ROW has the same in every lane. */
template <bool ROW, class V> GE_INLINE V ge_shuffle_xor(V v, int distance) {
    GE_FOR_FIRST_LANES(lane, (ROW ? 1 : GE_LANES)) v[lane] = __shfl_xor_sync(~0u, v[lane], distance);
    return ROW ? ge_first_lane(v) : v;
}

/* Combines the values of a team, and gives every member the result: by shuffles within a warp, and between
 * warps through `exchange`. The lanes of a ROW are one reduction, and otherwise each has its own. */
template <bool ROW, class V, class F> GE_INLINE V ge_reduce_team(V v, F combine, ge_team team, char *exchange) {
    if constexpr (ROW) {
        V total = v;
        GE_FOR_FIRST_LANES(lane, GE_LANES - 1) total = combine(total, ge_from_lane(v, lane + 1));
        v = ge_first_lane(total);
    }
    const int end = team.stride * team.size;
    int distance = team.stride;
    GE_ROLLED for (; distance < end && distance < 32; distance *= 2)
        v = combine(v, ge_shuffle_xor<ROW>(v, distance));
    if (distance >= end) return v;
    V *const values = (V *)exchange;
    values[threadIdx.x] = v;
    __syncthreads();
    const V *const first = values + (threadIdx.x & ~team.bits());
    v = first[0];
    GE_ROLLED for (int other = distance; other < end; other += distance) v = combine(v, first[other]);
    __syncthreads();
    return ROW ? ge_first_lane(v) : v;
}

#endif
