/* complex64 and complex128. formats.h describes the functions. */
#ifndef GE_FORMATS_COMPLEX_H
#define GE_FORMATS_COMPLEX_H

#include "formats_common.h"

/* A complex number is two neighbouring floats, and a register of them is two registers of floats. */
#define GE_FIRST_PAIRS(lane) lane / 2 + lane % 2 * GE_LANES
#define GE_LAST_PAIRS(lane) GE_FIRST_PAIRS(lane) + GE_LANES / 2

#define GE_DEFINE_COMPLEX_FORMAT(T, REG, PART, BITS)                                                         \
    GE_INLINE ge_##REG ge_load_strided_##T(const void *p, int64_t stride, int n) {                           \
        const ge_element##BITS *parts = (const ge_element##BITS *)p;                                         \
        return (ge_##REG){(ge_##PART)ge_gather##BITS(parts, 2 * stride, n),                                  \
                          (ge_##PART)ge_gather##BITS(parts + 1, 2 * stride, n)};                             \
    }                                                                                                        \
    GE_INLINE void ge_store_strided_##T(void *p, int64_t stride, ge_##REG v, int n) {                        \
        ge_element##BITS *parts = (ge_element##BITS *)p;                                                     \
        ge_scatter##BITS(parts, 2 * stride, (ge_u##BITS)v.re, n);                                            \
        ge_scatter##BITS(parts + 1, 2 * stride, (ge_u##BITS)v.im, n);                                        \
    }                                                                                                        \
    GE_INLINE ge_##REG ge_load_splat_##T(const void *p) { return ge_load_strided_##T(p, 0, GE_LANES); }      \
    GE_INLINE ge_##REG ge_load_##T(const void *p, int n) {                                                   \
        if (!GE_LIKELY(n == GE_LANES)) return ge_load_strided_##T(p, 1, n);                                  \
        const ge_element##BITS *parts = (const ge_element##BITS *)p;                                         \
        ge_u##BITS first = ge_read##BITS(parts, GE_LANES), last = ge_read##BITS(parts + GE_LANES, GE_LANES); \
        return (ge_##REG){(ge_##PART)__builtin_shufflevector(first, last, GE_EACH_LANE(GE_EVEN)),            \
                          (ge_##PART)__builtin_shufflevector(first, last, GE_EACH_LANE(GE_ODD))};            \
    }                                                                                                        \
    GE_INLINE void ge_store_##T(void *p, ge_##REG v, int n) {                                                \
        ge_element##BITS *parts = (ge_element##BITS *)p;                                                     \
        ge_u##BITS re = (ge_u##BITS)v.re, im = (ge_u##BITS)v.im;                                             \
        if (GE_LIKELY(n == GE_LANES)) {                                                                      \
            ge_write##BITS(parts, __builtin_shufflevector(re, im, GE_EACH_LANE(GE_FIRST_PAIRS)), n);         \
            ge_write##BITS(parts + n, __builtin_shufflevector(re, im, GE_EACH_LANE(GE_LAST_PAIRS)), n);      \
        } else {                                                                                             \
            ge_store_strided_##T(p, 1, v, n);                                                                \
        }                                                                                                    \
    }

GE_DEFINE_COMPLEX_FORMAT(complex64, c64, f32, 32)
GE_DEFINE_COMPLEX_FORMAT(complex128, c128, f64, 64)

#define GE_DEFINE_CAST_TO_COMPLEX(T, RESULT, PART, REG) \
    GE_DEFINE_CAST(T, RESULT, REG, ((ge_##RESULT){ge_##PART##_from_##REG(v), {0}}))
#define GE_DEFINE_CAST_OF_PARTS(T, RESULT, PART, REG, PART_REG) \
    GE_DEFINE_CAST(T, RESULT, REG,                              \
                   ((ge_##RESULT){ge_##PART##_from_##PART_REG(v.re), ge_##PART##_from_##PART_REG(v.im)}))
#define GE_DEFINE_CASTS_TO_COMPLEX(T, RESULT, PART)    \
    GE_DEFINE_CAST_TO_COMPLEX(T, RESULT, PART, bool)   \
    GE_DEFINE_CAST_TO_COMPLEX(T, RESULT, PART, i32)    \
    GE_DEFINE_CAST_TO_COMPLEX(T, RESULT, PART, u32)    \
    GE_DEFINE_CAST_TO_COMPLEX(T, RESULT, PART, i64)    \
    GE_DEFINE_CAST_TO_COMPLEX(T, RESULT, PART, u64)    \
    GE_DEFINE_CAST_TO_COMPLEX(T, RESULT, PART, f32)    \
    GE_DEFINE_CAST_TO_COMPLEX(T, RESULT, PART, f64)    \
    GE_DEFINE_CAST_OF_PARTS(T, RESULT, PART, c64, f32) \
    GE_DEFINE_CAST_OF_PARTS(T, RESULT, PART, c128, f64)

GE_DEFINE_CASTS_TO_COMPLEX(complex64, c64, float32)
GE_DEFINE_CASTS_TO_COMPLEX(complex128, c128, float64)

#endif
