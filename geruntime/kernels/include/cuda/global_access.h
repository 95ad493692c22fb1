/* The moves of access.h on a GPU, which faults on a misaligned address. Elements are aligned to their size.
 * A whole vector moves as one access of up to 16 bytes where its address allows, and else lane by lane. */
#ifndef GE_CUDA_GLOBAL_ACCESS_H
#define GE_CUDA_GLOBAL_ACCESS_H

template <int BYTES> GE_INLINE bool ge_is_aligned(const void *p) { return (uint64_t)p % BYTES == 0; }

#define GE_FOR_FIRST_LANES(lane, n) _Pragma("unroll") for (int lane = 0; lane < GE_LANES; lane++) if (lane < n)

#define GE_DEFINE_ACCESS(BITS)                                                                             \
    typedef uint##BITS##_t ge_element##BITS;                                                               \
    GE_INLINE ge_u##BITS ge_gather##BITS(const void *p, int64_t stride, int n) {                           \
        ge_u##BITS v = {};                                                                                 \
        GE_FOR_FIRST_LANES(lane, n) v[lane] = ((const ge_element##BITS *)p)[lane * stride];                \
        return v;                                                                                          \
    }                                                                                                      \
    GE_INLINE void ge_scatter##BITS(void *p, int64_t stride, ge_u##BITS v, int n) {                        \
        GE_FOR_FIRST_LANES(lane, n) ((ge_element##BITS *)p)[lane * stride] = v[lane];                      \
    }                                                                                                      \
    GE_INLINE ge_u##BITS ge_read##BITS(const void *p, int n) {                                             \
        if (GE_LIKELY(n == GE_LANES && ge_is_aligned<alignof(ge_u##BITS)>(p))) return *(const ge_u##BITS *)p; \
        return ge_gather##BITS(p, 1, n);                                                                   \
    }                                                                                                      \
    GE_INLINE void ge_write##BITS(void *p, ge_u##BITS v, int n) {                                          \
        if (GE_LIKELY(n == GE_LANES && ge_is_aligned<alignof(ge_u##BITS)>(p))) *(ge_u##BITS *)p = v;       \
        else ge_scatter##BITS(p, 1, v, n);                                                                 \
    }

GE_DEFINE_ACCESS(8)
GE_DEFINE_ACCESS(16)
GE_DEFINE_ACCESS(32)
GE_DEFINE_ACCESS(64)

#endif
