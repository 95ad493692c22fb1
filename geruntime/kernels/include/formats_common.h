/* bool, and the integers and floats of 32 and 64 bits. formats.h describes the functions. */
#ifndef GE_FORMATS_COMMON_H
#define GE_FORMATS_COMMON_H

#include "access.h"
#if !GE_ONLY_FLOAT32
#include "casts.h"
#endif

/* `decode` makes the register from `code`, the raw elements, and `encode` makes those from the register v. */
#define GE_DEFINE_FORMAT(T, REG, BITS, decode, encode)                                \
    GE_INLINE ge_##REG ge_load_##T(const void *p, int n) {                            \
        ge_u##BITS code = ge_read##BITS(p, n);                                        \
        return decode;                                                                \
    }                                                                                 \
    GE_INLINE ge_##REG ge_load_strided_##T(const void *p, int64_t stride, int n) {    \
        ge_u##BITS code = ge_gather##BITS(p, stride, n);                              \
        return decode;                                                                \
    }                                                                                 \
    GE_INLINE ge_##REG ge_load_splat_##T(const void *p) {                             \
        return ge_load_strided_##T(p, 0, GE_LANES);                                   \
    }                                                                                 \
    GE_INLINE void ge_store_##T(void *p, ge_##REG v, int n) {                         \
        ge_write##BITS(p, encode, n);                                                 \
    }                                                                                 \
    GE_INLINE void ge_store_strided_##T(void *p, int64_t stride, ge_##REG v, int n) { \
        ge_scatter##BITS(p, stride, encode, n);                                       \
    }

GE_DEFINE_FORMAT(float32, f32, 32, (ge_f32)code, (ge_u32)v)
#if !GE_ONLY_FLOAT32
GE_DEFINE_FORMAT(bool, bool, 8, ge_widen8(code) != 0, ge_narrow8(-v))
GE_DEFINE_FORMAT(int32, i32, 32, (ge_i32)code, (ge_u32)v)
GE_DEFINE_FORMAT(int64, i64, 64, (ge_i64)code, (ge_u64)v)
GE_DEFINE_FORMAT(uint32, u32, 32, code, v)
GE_DEFINE_FORMAT(uint64, u64, 64, code, v)
GE_DEFINE_FORMAT(float64, f64, 64, (ge_f64)code, (ge_u64)v)
#endif

#endif
