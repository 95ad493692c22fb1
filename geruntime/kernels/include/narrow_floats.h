/* What the floats of fewer than 32 bits share. For each, ge_decode_T turns codes into float32, exactly,
 * and ge_encode_T rounds float32 to the nearest code, without saturating.
 */
#ifndef GE_NARROW_FLOATS_H
#define GE_NARROW_FLOATS_H

#include "formats_common.h"

#define GE_F32_EXPONENT 0x7F800000 /* also the bits of infinity */
#define GE_F32_FRACTION 0x007FFFFF
#define GE_F32_QUIET 0x00400000
#define GE_F32_POWER(exponent) ((127 + (exponent)) << 23) /* the bits of 2^exponent */

GE_INLINE ge_i32 ge_magnitude_bits(ge_f32 v) { return (ge_i32)v & 0x7FFFFFFF; }

/* The sign of a code of `width` bits, moved between its top bit and that of a float32. */
GE_INLINE ge_i32 ge_sign_to_code(ge_f32 v, int width) { return (ge_i32)((ge_u32)v >> 31 << (width - 1)); }
GE_INLINE ge_f32 ge_with_sign_of_code(ge_i32 magnitude, ge_i32 code, int width) {
    return (ge_f32)((ge_u32)magnitude | (ge_u32)code >> (width - 1) << 31);
}

/* Formats in IEEE's style, by their mantissa width and smallest normal exponent. Neither function knows of
 * signs, infinities or NaN. Adding a power of two whose last place is the format's does the rounding. */
GE_INLINE ge_i32 ge_encode_magnitude(ge_i32 bits, int mantissa, int min_exponent) {
    ge_i32 power = ge_at_least(bits & GE_F32_EXPONENT, GE_F32_POWER(min_exponent));
    ge_i32 rounder = power + ((23 - mantissa) << 23);
    ge_i32 significand = (ge_i32)((ge_f32)bits + (ge_f32)rounder) - rounder;
    return significand + ((power - GE_F32_POWER(min_exponent)) >> (23 - mantissa));
}

GE_INLINE ge_i32 ge_decode_magnitude(ge_i32 code, int mantissa, int min_exponent) {
    ge_f32 subnormal = GE_CONVERT(code, f32) * (ge_f32)ge_splat_i32(GE_F32_POWER(min_exponent - mantissa));
    ge_i32 normal = (code << (23 - mantissa)) + GE_F32_POWER(min_exponent - 1);
    return ge_select_i32(code < 1 << mantissa, (ge_i32)subnormal, normal);
}

/* float16, and float8_e5m2, which is its upper byte: five exponent bits, infinities and NaNs. */
GE_INLINE ge_i32 ge_encode_e5(ge_f32 v, int mantissa) {
    ge_i32 bits = ge_magnitude_bits(v);
    ge_i32 code = ge_encode_magnitude(ge_at_most(bits, GE_F32_POWER(16)), mantissa, -14);
    return code | ((bits > GE_F32_EXPONENT) & 1 << (mantissa - 1)) | ge_sign_to_code(v, 6 + mantissa);
}

GE_INLINE ge_f32 ge_decode_e5(ge_i32 code, int mantissa) {
    ge_i32 magnitude = code & ((32 << mantissa) - 1);
    ge_i32 special = (magnitude >= 31 << mantissa) & GE_F32_EXPONENT;
    return ge_with_sign_of_code(ge_decode_magnitude(magnitude, mantissa, -14) | special, code, 6 + mantissa);
}

/* To a float32 rounded to odd, on the way to a narrow float. */
GE_INLINE ge_f32 ge_odd_from_f32(ge_f32 v) { return v; }
GE_INLINE ge_f32 ge_odd_from_f64(ge_f64 v) {
    ge_f32 nearest = ge_float32_from_f64(v);
    ge_f64 wanted = (ge_f64)((ge_i64)v & INT64_MAX);
    ge_f64 got = ge_float64_from_f32((ge_f32)ge_magnitude_bits(nearest));
    ge_bool above = GE_MASK64(got > wanted), below = GE_MASK64(got < wanted);
    return (ge_f32)(((ge_i32)nearest + above) | ((above | below) & 1));
}
GE_INLINE ge_f32 ge_odd_from_i64(ge_i64 v) { return ge_odd_from_f64(ge_odd_f64_from_i64(v)); }
GE_INLINE ge_f32 ge_odd_from_u64(ge_u64 v) { return ge_odd_from_f64(ge_odd_f64_from_u64(v)); }
GE_INLINE ge_u32 ge_drop_byte_to_odd(ge_u32 v, ge_u32 excess) {
    ge_u32 dropped = (ge_u32)(excess != 0) & 0xFF;
    return (v | ((v & dropped) + dropped)) & ~dropped;
}
GE_INLINE ge_f32 ge_odd_from_u32(ge_u32 v) { return ge_float32_from_u32(ge_drop_byte_to_odd(v, v >> 24)); }
GE_INLINE ge_f32 ge_odd_from_i32(ge_i32 v) {
    return ge_float32_from_i32((ge_i32)ge_drop_byte_to_odd((ge_u32)v, ((ge_u32)v + (1 << 24)) >> 25));
}

#define GE_DEFINE_CASTS_TO_NARROW_FLOAT(T, rounded)                    \
    GE_DEFINE_CAST(T, f32, f32, rounded)                               \
    GE_DEFINE_CAST(T, f32, f64, ge_##T##_from_f32(ge_odd_from_f64(v))) \
    GE_DEFINE_CAST(T, f32, i32, ge_##T##_from_f32(ge_odd_from_i32(v))) \
    GE_DEFINE_CAST(T, f32, u32, ge_##T##_from_f32(ge_odd_from_u32(v))) \
    GE_DEFINE_CAST(T, f32, i64, ge_##T##_from_f32(ge_odd_from_i64(v))) \
    GE_DEFINE_CAST(T, f32, u64, ge_##T##_from_f32(ge_odd_from_u64(v))) \
    GE_DEFINE_CASTS_TO_REAL(T, f32)

#endif
