/* Casts from each register type to bool and to the integers and floats of 32 and 64 bits. */
#ifndef GE_CASTS_H
#define GE_CASTS_H

#include "vector.h"

/* v limited to [low, high]; NaN stays. */
GE_INLINE ge_f32 ge_limit_f32(ge_f32 v, float low, float high) {
#if !defined(__clang__) && defined(__AVX__) && GE_LANES == 8
    return __builtin_ia32_maxps256(ge_splat_f32(low), __builtin_ia32_minps256(ge_splat_f32(high), v));
#else
    return ge_select_f32(v < low, ge_splat_f32(low), ge_select_f32(v > high, ge_splat_f32(high), v));
#endif
}
GE_INLINE ge_f64 ge_limit_f64(ge_f64 v, double low, double high) {
    ge_f64 capped = ge_blend_f64((ge_i64)(v > high), ge_splat_f64(high), v);
    return ge_blend_f64((ge_i64)(v < low), ge_splat_f64(low), capped);
}

/* The same, with NaN as 0: safe to convert to an integer. */
GE_INLINE ge_f32 ge_in_range_f32(ge_f32 v, float low, float high) {
#if !defined(__clang__) && defined(__AVX__) && GE_LANES == 8
    if (low == 0) return __builtin_ia32_minps256(__builtin_ia32_maxps256(v, ge_splat_f32(0)), ge_splat_f32(high));
#endif
    return (ge_f32)((ge_i32)ge_limit_f32(v, low, high) & (v == v));
}
GE_INLINE ge_f64 ge_in_range_f64(ge_f64 v, double low, double high) {
    return (ge_f64)((ge_i64)ge_limit_f64(v, low, high) & (ge_i64)(v == v));
}

/* To bool. */
GE_INLINE ge_bool ge_bool_from_bool(ge_bool v) { return v; }
GE_INLINE ge_bool ge_bool_from_i32(ge_i32 v) { return v != 0; }
GE_INLINE ge_bool ge_bool_from_u32(ge_u32 v) { return v != 0; }
GE_INLINE ge_bool ge_bool_from_u64(ge_u64 v) { return ge_low_half(v | v >> 32) != 0; }
GE_INLINE ge_bool ge_bool_from_i64(ge_i64 v) { return ge_bool_from_u64((ge_u64)v); }
GE_INLINE ge_bool ge_bool_from_f32(ge_f32 v) { return v != 0; }
GE_INLINE ge_bool ge_bool_from_f64(ge_f64 v) { return GE_MASK64(v != 0); }
GE_INLINE ge_bool ge_bool_from_c64(ge_c64 v) { return ge_bool_from_f32(v.re) | ge_bool_from_f32(v.im); }
GE_INLINE ge_bool ge_bool_from_c128(ge_c128 v) { return ge_bool_from_f64(v.re) | ge_bool_from_f64(v.im); }

/* To float64. Most processors cannot convert 8-byte integers in vectors, so each half becomes the mantissa
 * of a power of two, and only the sum of the two is rounded. */
GE_INLINE ge_f64 ge_join_halves(ge_u64 v, double bias) {
    ge_f64 high = (ge_f64)(v >> 32 | (ge_u64)ge_splat_f64(0x1p84));
    ge_f64 low = (ge_f64)((v & 0xFFFFFFFF) | (ge_u64)ge_splat_f64(0x1p52));
    return (high - (0x1p84 + 0x1p52 + bias)) + low;
}
GE_INLINE ge_f64 ge_float64_from_u64(ge_u64 v) { return ge_join_halves(v, 0); }
GE_INLINE ge_f64 ge_float64_from_i64(ge_i64 v) { return ge_join_halves((ge_u64)v ^ 1ULL << 63, 0x1p63); }
GE_INLINE ge_f64 ge_float64_from_i32(ge_i32 v) { return GE_CONVERT(v, f64); }
GE_INLINE ge_f64 ge_float64_from_u32(ge_u32 v) {
    return ge_float64_from_i32((ge_i32)(v ^ 1U << 31)) + 0x1p31;
}
GE_INLINE ge_f64 ge_float64_from_f32(ge_f32 v) { return GE_CONVERT(v, f64); }
GE_INLINE ge_f64 ge_float64_from_f64(ge_f64 v) { return v; }

/* Rounding to odd, which truncates and sets the last bit if anything was lost, is the first of two roundings
 * that give the result of one. Large 8-byte integers lose 11 bits that way, and then fit a float64. */
GE_INLINE ge_u64 ge_drop_to_odd(ge_u64 v, ge_u64 excess) {
    ge_u64 dropped = (ge_u64)(excess != 0) & 0x7FF;
    return (v | ((v & dropped) + dropped)) & ~dropped;
}
GE_INLINE ge_f64 ge_odd_f64_from_u64(ge_u64 v) { return ge_float64_from_u64(ge_drop_to_odd(v, v >> 53)); }
GE_INLINE ge_f64 ge_odd_f64_from_i64(ge_i64 v) {
    return ge_float64_from_i64((ge_i64)ge_drop_to_odd((ge_u64)v, ((ge_u64)v + (1ULL << 53)) >> 54));
}

/* To float32. */
GE_INLINE ge_f32 ge_float32_from_i32(ge_i32 v) { return GE_CONVERT(v, f32); }
GE_INLINE ge_f32 ge_float32_from_u32(ge_u32 v) { return GE_CONVERT(v, f32); }
GE_INLINE ge_f32 ge_float32_from_f32(ge_f32 v) { return v; }
GE_INLINE ge_f32 ge_float32_from_f64(ge_f64 v) { return GE_CONVERT(v, f32); }
GE_INLINE ge_f32 ge_float32_from_i64(ge_i64 v) { return ge_float32_from_f64(ge_odd_f64_from_i64(v)); }
GE_INLINE ge_f32 ge_float32_from_u64(ge_u64 v) { return ge_float32_from_f64(ge_odd_f64_from_u64(v)); }

/* To integers of 32 and 64 bits. A float cannot hold the largest one, so that is put in afterwards. */
GE_INLINE ge_i32 ge_int32_from_i32(ge_i32 v) { return v; }
GE_INLINE ge_i32 ge_int32_from_u64(ge_u64 v) { return (ge_i32)ge_low_half(v); }
GE_INLINE ge_i32 ge_int32_from_f32(ge_f32 v) {
    return GE_CONVERT(ge_in_range_f32(v, -0x1p31f, 0x1.fffffep30f), i32) | ((v >= 0x1p31f) & INT32_MAX);
}
GE_INLINE ge_i32 ge_int32_from_f64(ge_f64 v) {
    return __builtin_convertvector(ge_in_range_f64(v, INT32_MIN, INT32_MAX), ge_i32);
}
GE_INLINE ge_u32 ge_uint32_from_f32(ge_f32 v) {
    return __builtin_convertvector(ge_in_range_f32(v, 0, 0x1.fffffep31f), ge_u32) | (ge_u32)(v >= 0x1p32f);
}
GE_INLINE ge_u32 ge_uint32_from_f64(ge_f64 v) {
    return __builtin_convertvector(ge_in_range_f64(v, 0, UINT32_MAX), ge_u32);
}
GE_INLINE ge_i64 ge_int64_from_i32(ge_i32 v) { return GE_CONVERT(v, i64); }
GE_INLINE ge_i64 ge_int64_from_u32(ge_u32 v) { return GE_CONVERT(v, i64); }
GE_INLINE ge_i64 ge_int64_from_u64(ge_u64 v) { return (ge_i64)v; }
GE_INLINE ge_i64 ge_int64_from_f64(ge_f64 v) {
    ge_i64 below_largest = __builtin_convertvector(ge_in_range_f64(v, -0x1p63, 0x1.fffffffffffffp62), ge_i64);
    return below_largest | ((ge_i64)(v >= 0x1p63) & INT64_MAX);
}
GE_INLINE ge_u64 ge_uint64_from_f64(ge_f64 v) {
    ge_u64 below_largest = __builtin_convertvector(ge_in_range_f64(v, 0, 0x1.fffffffffffffp63), ge_u64);
    return below_largest | (ge_u64)(v >= 0x1p64);
}

/* The rest follow from those. */
#define GE_DEFINE_CAST(T, RESULT, REG, value) \
    GE_INLINE ge_##RESULT ge_##T##_from_##REG(ge_##REG v) { return value; }

GE_DEFINE_CAST(int32, i32, u32, (ge_i32)v)
GE_DEFINE_CAST(int32, i32, i64, (ge_i32)ge_low_half((ge_u64)v))
GE_DEFINE_CAST(uint32, u32, i32, (ge_u32)v)
GE_DEFINE_CAST(uint32, u32, u32, v)
GE_DEFINE_CAST(uint32, u32, i64, ge_low_half((ge_u64)v))
GE_DEFINE_CAST(uint32, u32, u64, ge_low_half(v))
GE_DEFINE_CAST(int64, i64, i64, v)
GE_DEFINE_CAST(int64, i64, f32, ge_int64_from_f64(ge_float64_from_f32(v)))
GE_DEFINE_CAST(uint64, u64, i32, (ge_u64)ge_int64_from_i32(v))
GE_DEFINE_CAST(uint64, u64, u32, (ge_u64)ge_int64_from_u32(v))
GE_DEFINE_CAST(uint64, u64, i64, (ge_u64)v)
GE_DEFINE_CAST(uint64, u64, u64, v)
GE_DEFINE_CAST(uint64, u64, f32, ge_uint64_from_f64(ge_float64_from_f32(v)))

#define GE_DEFINE_CASTS_TO_REAL(T, RESULT)                  \
    GE_DEFINE_CAST(T, RESULT, bool, ge_##T##_from_i32(-v))  \
    GE_DEFINE_CAST(T, RESULT, c64, ge_##T##_from_f32(v.re)) \
    GE_DEFINE_CAST(T, RESULT, c128, ge_##T##_from_f64(v.re))

GE_DEFINE_CASTS_TO_REAL(int32, i32)
GE_DEFINE_CASTS_TO_REAL(uint32, u32)
GE_DEFINE_CASTS_TO_REAL(int64, i64)
GE_DEFINE_CASTS_TO_REAL(uint64, u64)
GE_DEFINE_CASTS_TO_REAL(float32, f32)
GE_DEFINE_CASTS_TO_REAL(float64, f64)

#endif
