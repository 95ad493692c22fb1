/* The four floats of 8 bits. formats.h describes the functions. */
#ifndef GE_FORMATS_FLOAT8_H
#define GE_FORMATS_FLOAT8_H

#include "narrow_floats.h"

GE_INLINE ge_u8 ge_encode_float8_e5m2(ge_f32 v) { return ge_narrow8(ge_encode_e5(v, 2)); }
GE_INLINE ge_f32 ge_decode_float8_e5m2(ge_u8 code) { return ge_decode_e5(ge_widen8(code), 2); }

/* float8_e4m3fn has no infinity. Its NaN, where 480 would be, is also what overflow gives. */
GE_INLINE ge_u8 ge_encode_float8_e4m3fn(ge_f32 v) {
    const int32_t bits_of_480 = 0x43F00000;
    ge_i32 code = ge_encode_magnitude(ge_at_most(ge_magnitude_bits(v), bits_of_480), 3, -6);
    return ge_narrow8(code | ge_sign_to_code(v, 8));
}

GE_INLINE ge_f32 ge_decode_float8_e4m3fn(ge_u8 codes) {
    ge_i32 code = ge_widen8(codes), magnitude = code & 0x7F;
    ge_i32 nan = (magnitude == 0x7F) & GE_F32_EXPONENT;
    return ge_with_sign_of_code(ge_decode_magnitude(magnitude, 3, -6) | nan, code, 8);
}

/* float8_e8m0 is 2^(code - 127). Ties round up; zero, negative numbers and overflow give NaN, 0xFF. */
GE_INLINE ge_u8 ge_encode_float8_e8m0(ge_f32 v) {
    const int32_t first_midpoint = 0x00600000; /* 1.5 * 2^-127, a subnormal */
    ge_i32 bits = (ge_i32)v;
    ge_i32 code = (ge_at_most(bits, GE_F32_EXPONENT) + (1 << 22)) >> 23;
    return ge_narrow8((code & (bits >= first_midpoint)) | (bits <= 0));
}

GE_INLINE ge_f32 ge_decode_float8_e8m0(ge_u8 codes) {
    ge_i32 code = ge_widen8(codes);
    return (ge_f32)(code << 23 | (((code == 0) | (code == 0xFF)) & 1 << 22));
}

/* HiFloat8 holds 2^E * (1 + f), and gives f fewer bits as |E| grows. From |E| = 2 on, a code is the number
 * |E| + f as a tiny float: two bits of its exponent, then the sign of E, then four bits of its mantissa.
 * So converting that number, kept with 23 bits after the point, to float32 and back does most of the work. */
GE_INLINE ge_i32 ge_negate_exponent_where(ge_bool negative, ge_i32 number) {
    return number - (negative & (number & ~GE_F32_FRACTION) * 2);
}

GE_INLINE ge_u8 ge_encode_hifloat8(ge_f32 v) {
    const int32_t bits_of_infinity = 0x47400000; /* it has the place of 1.5 * 2^15 */
    ge_i32 bits = ge_magnitude_bits(v);
    ge_i32 number = ge_at_least(ge_at_most(bits, bits_of_infinity), GE_F32_POWER(-22)) - GE_F32_POWER(0);

    /* The last place of f is 2^-4 times the leading bit of |E|, and at least 2^-3. Ties go away from zero. */
    ge_f32 exponent = GE_CONVERT(number & ~GE_F32_FRACTION, f32);
    ge_i32 leading_bit = GE_CONVERT((ge_f32)((ge_i32)exponent & GE_F32_EXPONENT), i32);
    ge_i32 step = ge_at_least(leading_bit >> 4, 1 << 20);
    number = (number + (step >> 1)) & -step;

    ge_bool negative = number < 0;
    ge_i32 folded = ge_negate_exponent_where(negative, number);
    ge_i32 tiny_float = ((ge_i32)GE_CONVERT(folded, f32) - GE_F32_POWER(23)) >> 19;
    ge_i32 code = tiny_float + (tiny_float & 0x30) + (negative & 0x10);
    code = ge_select_i32(folded < 2 << 23, (folded >> 20) + 8 + (negative & 8), code);
    code = ge_select_i32(folded >= 16 << 23, (number >> 23) + 23, code);
    code = (code | ge_sign_to_code(v, 8)) & (bits >= GE_F32_POWER(-23));
    return ge_narrow8(ge_select_i32(bits > GE_F32_EXPONENT, ge_splat_i32(0x80), code));
}

GE_INLINE ge_f32 ge_decode_hifloat8(ge_u8 codes) {
    ge_i32 code = ge_widen8(codes), magnitude = code & 0x7F;
    ge_i32 tiny_float = (code & 0x60) << 18 | (code & 0x0F) << 19;
    ge_bool near_one = magnitude < 0x20;
    ge_i32 folded = ge_select_i32(near_one, (code & 0x10) << 19 | (code & 7) << 20,
                                  GE_CONVERT((ge_f32)(tiny_float + GE_F32_POWER(23)), i32));
    ge_bool negative = ge_select_i32(near_one, code & 8, code & 0x10) > 0;
    ge_i32 bits = ge_negate_exponent_where(negative, folded) + GE_F32_POWER(0);
    bits = ge_select_i32(magnitude < 8, (magnitude << 23) + GE_F32_POWER(-23), bits);
    bits = ge_select_i32(magnitude == 0x6F, ge_splat_i32(GE_F32_EXPONENT), bits);
    ge_i32 zero_or_nan = (code == 0x80) & (GE_F32_EXPONENT | GE_F32_QUIET);
    return ge_select_f32(magnitude == 0, (ge_f32)zero_or_nan, ge_with_sign_of_code(bits, code, 8));
}

GE_DEFINE_FORMAT(float8_e4m3fn, f32, 8, ge_decode_float8_e4m3fn(code), ge_encode_float8_e4m3fn(v))
GE_DEFINE_FORMAT(float8_e5m2, f32, 8, ge_decode_float8_e5m2(code), ge_encode_float8_e5m2(v))
GE_DEFINE_FORMAT(float8_e8m0, f32, 8, ge_decode_float8_e8m0(code), ge_encode_float8_e8m0(v))
GE_DEFINE_FORMAT(hifloat8, f32, 8, ge_decode_hifloat8(code), ge_encode_hifloat8(v))

GE_DEFINE_CASTS_TO_NARROW_FLOAT(float8_e4m3fn, ge_decode_float8_e4m3fn(ge_encode_float8_e4m3fn(v)))
GE_DEFINE_CASTS_TO_NARROW_FLOAT(float8_e5m2, ge_decode_float8_e5m2(ge_encode_float8_e5m2(v)))
GE_DEFINE_CASTS_TO_NARROW_FLOAT(float8_e8m0, ge_decode_float8_e8m0(ge_encode_float8_e8m0(v)))
GE_DEFINE_CASTS_TO_NARROW_FLOAT(hifloat8, ge_decode_hifloat8(ge_encode_hifloat8(v)))

#endif
