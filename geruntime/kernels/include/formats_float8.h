/* The four floats of 8 bits. formats.h describes the functions. */
#ifndef GE_FORMATS_FLOAT8_H
#define GE_FORMATS_FLOAT8_H

#include "formats_half.h"

/* Encoding needs only 16 bits a value, so ge_encode_two_T works on two registers at the price of one. */
typedef GE_VECTOR(int16_t, 2 * GE_LANES) ge_shorts;
typedef GE_VECTOR(uint16_t, 2 * GE_LANES) ge_ushorts;
typedef GE_VECTOR(uint8_t, 2 * GE_LANES) ge_two_u8;

#define GE_FIRST(lane) lane
#define GE_SECOND(lane) GE_LANES + lane
#define GE_ODD_OF_SECOND(lane) 2 * GE_LANES + GE_ODD(lane)

GE_INLINE ge_shorts ge_splat_shorts(int16_t x) { return (ge_shorts){0} + x; }
GE_INLINE ge_shorts ge_select_shorts(ge_shorts mask, ge_shorts a, ge_shorts b) {
    return (mask & a) | (~mask & b);
}

#if !defined(__clang__) && defined(__AVX2__) && GE_LANES == 8
GE_INLINE ge_shorts ge_min_shorts(ge_shorts a, ge_shorts b) { return __builtin_ia32_pminsw256(a, b); }
GE_INLINE ge_shorts ge_max_shorts(ge_shorts a, ge_shorts b) { return __builtin_ia32_pmaxsw256(a, b); }
#else
GE_INLINE ge_shorts ge_min_shorts(ge_shorts a, ge_shorts b) { return ge_select_shorts(a < b, a, b); }
GE_INLINE ge_shorts ge_max_shorts(ge_shorts a, ge_shorts b) { return ge_select_shorts(a > b, a, b); }
#endif

GE_INLINE ge_shorts ge_limit_shorts(ge_shorts v, int16_t low, int16_t high) {
    return ge_max_shorts(ge_min_shorts(v, ge_splat_shorts(high)), ge_splat_shorts(low));
}

GE_INLINE ge_shorts ge_upper_halves(ge_u32 a, ge_u32 b) {
    return __builtin_shufflevector((ge_shorts)a, (ge_shorts)b, GE_EACH_LANE(GE_ODD),
                                   GE_EACH_LANE(GE_ODD_OF_SECOND));
}

GE_INLINE ge_two_u8 ge_narrow_codes(ge_shorts codes) {
#if defined(__AVX2__) && GE_LANES == 8
    GE_VECTOR(int64_t, 4) packed = (GE_VECTOR(int64_t, 4))__builtin_ia32_packuswb256(codes, codes);
    return (ge_two_u8)__builtin_shufflevector(packed, packed, 0, 2);
#else
    return __builtin_convertvector(codes, ge_two_u8);
#endif
}

#define GE_DEFINE_ENCODE_ONE(T)                                               \
    GE_INLINE ge_u8 ge_encode_##T(ge_f32 v) {                                 \
        ge_two_u8 codes = ge_encode_two_##T(v, v);                            \
        return __builtin_shufflevector(codes, codes, GE_EACH_LANE(GE_FIRST)); \
    }

#if __CUDA_ARCH__ >= 890
#include <float8_instructions.h>
#else
/* e5m2 and e4m3fn are a float16 less its last `dropped` bits, and leave the subnormals to that conversion.
 * Rounding to odd at six bits first makes it exact wherever the result is not zero. */
GE_INLINE ge_u16 ge_odd_float16(ge_f32 v) {
    const uint32_t lost = (1 << 18) - 1;
    return ge_encode_float16((ge_f32)(((ge_u32)v | (((ge_u32)v & lost) + lost)) & ~lost));
}

GE_INLINE ge_ushorts ge_join_shorts(ge_u16 a, ge_u16 b) {
#if !defined(__clang__) && defined(__AVX2__) && GE_LANES == 8
    typedef GE_VECTOR(int, 4) words;
    return (ge_ushorts)__builtin_ia32_vinsertf128_si256(__builtin_ia32_si256_si((words)a), (words)b, 1);
#else
    return __builtin_shufflevector(a, b, GE_EACH_LANE(GE_FIRST), GE_EACH_LANE(GE_SECOND));
#endif
}

GE_INLINE ge_two_u8 ge_shorten_float16(ge_u16 a, ge_u16 b, int dropped, int16_t nan_code) {
    ge_ushorts half = ge_join_shorts(a, b);
    ge_shorts magnitude = ge_min_shorts((ge_shorts)(half & 0x7FFF), ge_splat_shorts(nan_code << dropped));
    ge_shorts below_half = ge_splat_shorts((1 << (dropped - 1)) - 1);
    ge_shorts code = (magnitude + below_half + (magnitude >> dropped & 1)) >> dropped;
    return ge_narrow_codes(code | (ge_shorts)(half >> 15 << 7));
}

GE_INLINE ge_two_u8 ge_e5m2_from_float16(ge_u16 a, ge_u16 b) { return ge_shorten_float16(a, b, 8, 0x7E); }
GE_INLINE ge_two_u8 ge_encode_two_float8_e5m2(ge_f32 a, ge_f32 b) {
    return ge_e5m2_from_float16(ge_odd_float16(a), ge_odd_float16(b));
}
GE_DEFINE_ENCODE_ONE(float8_e5m2)

GE_INLINE ge_f32 ge_decode_float8_e5m2(ge_u8 code) { return ge_decode_e5(ge_widen8(code), 2); }

/* float8_e4m3fn has no infinity. Its NaN, where 480 would be, is also what overflow gives. */
GE_INLINE ge_two_u8 ge_encode_two_float8_e4m3fn(ge_f32 a, ge_f32 b) {
    const float rebias = 0x1p-8f;
    return ge_shorten_float16(ge_odd_float16(a * rebias), ge_odd_float16(b * rebias), 7, 0x7F);
}
GE_DEFINE_ENCODE_ONE(float8_e4m3fn)

GE_INLINE ge_f32 ge_decode_float8_e4m3fn(ge_u8 codes) {
    ge_i32 code = ge_widen8(codes), magnitude = code & 0x7F;
    ge_i32 nan = (magnitude == 0x7F) & GE_F32_EXPONENT;
    return ge_with_sign_of_code(ge_decode_magnitude(magnitude, 3, -6) | nan, code, 8);
}
#endif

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

/* HiFloat8 holds 2^E * (1 + f), and gives f fewer bits as |E| grows. With D the bit length of |E|:
 *
 *     D        0       1        2        3        4        subnormal
 *     code     0001fff 001Sfff  01SEfff  10SEEff  11SEEEf  0000mmm, 2^(m - 23)
 *
 * where S is the sign of E, and the Es are the bits of |E| after its first. 0x80 is NaN and 0x6F infinity.
 */
GE_INLINE ge_two_u8 ge_encode_two_hifloat8(ge_f32 a, ge_f32 b) {
    /* Ties go away from zero, so the upper half of a float32 decides, once any NaN shows there. */
    ge_shorts upper = ge_upper_halves((ge_u32)a | (ge_u32)(a != a), (ge_u32)b | (ge_u32)(b != b));
    const int16_t one = 128;
    ge_shorts number = (upper & 0x7FFF) - (int16_t)(127 * one); /* E + f */

    /* How many values above 1.0 the nearest lies. Each range of E doubles the values in a binade. */
    ge_shorts x = ge_limit_shorts(number, -22 * one, 15 * one + one / 2);
    ge_shorts inner = ge_limit_shorts(x, -7 * one, 8 * one) + 2 * ge_limit_shorts(x, -3 * one, 4 * one);
    ge_shorts rank = (x + ge_max_shorts(x, ge_splat_shorts(-15 * one)) + 2 * inner + (int16_t)(one / 2)) >> 7;

    /* Below 1.0, mirroring the rank gives that of |E| with f inverted: `flip` rights f and sets S. */
    ge_shorts negative = rank >> 15;
    ge_shorts mirrored = (rank ^ negative) + (negative & 8), group = mirrored & 0x30;
    ge_shorts flip = ge_min_shorts(0x0F + group, ge_max_shorts(0x1B - (group >> 2), ge_splat_shorts(0x11)));
    ge_shorts code = (mirrored + ge_max_shorts(group, ge_splat_shorts(8))) ^ (negative & flip);
    code = ge_select_shorts(mirrored > 63, rank + 64, code) | (ge_shorts)((ge_ushorts)upper >> 15 << 7);

    code &= number > (int16_t)(-23 * one - 1);
    return ge_narrow_codes(ge_select_shorts(number > (int16_t)(128 * one), ge_splat_shorts(0x80), code));
}
GE_DEFINE_ENCODE_ONE(hifloat8)

GE_INLINE ge_shorts ge_hifloat8_as_bfloat16(ge_shorts code) {
    const int16_t one = 128;
    ge_shorts magnitude = code & 0x7F, group = code & 0x60;

    /* From D = 2 on, the last four bits after a leading 1 are |E| + f, with the point where D puts it. */
    ge_shorts number = (0x10 | (code & 0x0F)) * ge_max_shorts(group >> 1, group - 0x20);
    number -= ((code & 0x10) != 0) & 2 * (number & (int16_t)-one);
    number = ge_select_shorts(magnitude < 0x20, 16 * (magnitude - 8 - ((magnitude > 0x17) & 0x18)), number);
    number = ge_select_shorts(magnitude < 8, one * (magnitude - 23), number);
    number = ge_select_shorts(magnitude == 0x6F, ge_splat_shorts(128 * one), number);

    ge_shorts bits = (number + (int16_t)(127 * one)) | (ge_shorts)((ge_ushorts)code >> 7 << 15);
    return ge_select_shorts(magnitude == 0, (code == 0x80) & 0x7FC0, bits);
}

GE_INLINE ge_f32 ge_decode_hifloat8(ge_u8 code) {
    return (ge_f32)((ge_u32)ge_hifloat8_as_bfloat16((ge_shorts)ge_widen8(code)) << 16);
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
