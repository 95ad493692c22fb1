/* float16 and bfloat16. formats.h describes the functions. */
#ifndef GE_FORMATS_HALF_H
#define GE_FORMATS_HALF_H

#include "narrow_floats.h"

GE_INLINE ge_u16 ge_encode_float16(ge_f32 v) {
#if defined(__AVX512F__) && GE_LANES == 16
    return (ge_u16)__builtin_ia32_vcvtps2ph512_mask(v, 0, (GE_VECTOR(short, 16)){0}, -1);
#elif defined(__F16C__) && GE_LANES == 8
    return (ge_u16)__builtin_ia32_vcvtps2ph256(v, 0);
#elif defined(__F16C__) && GE_LANES == 4
    return (ge_u16)((GE_VECTOR(int64_t, 2))__builtin_ia32_vcvtps2ph(v, 0))[0];
#elif defined(__aarch64__) && GE_LANES == 4
    ge_u16 code;
    __asm__("fcvtn %0.4h, %1.4s" : "=w"(code) : "w"(v));
    return code;
#elif defined(__CUDA_ARCH__)
    GE_LANEWISE_PTX(ge_u16, "cvt.rn.f16.f32", "=h", "f", v);
#else
    return ge_narrow16(ge_encode_e5(v, 10));
#endif
}

GE_INLINE ge_f32 ge_decode_float16(ge_u16 code) {
#if defined(__clang__) && defined(__F16C__) /* Clang 22 has dropped the builtins for this direction. */
    return __builtin_convertvector((GE_VECTOR(__fp16, GE_LANES))code, ge_f32);
#elif defined(__AVX512F__) && GE_LANES == 16
    return __builtin_ia32_vcvtph2ps512_mask((GE_VECTOR(short, 16))code, ge_splat_f32(0), -1, 4);
#elif defined(__F16C__) && GE_LANES == 8
    return __builtin_ia32_vcvtph2ps256((GE_VECTOR(short, 8))code);
#elif defined(__F16C__) && GE_LANES == 4
    return __builtin_ia32_vcvtph2ps((GE_VECTOR(short, 8))(GE_VECTOR(int64_t, 2)){(int64_t)code, 0});
#elif defined(__aarch64__) && GE_LANES == 4
    ge_f32 v;
    __asm__("fcvtl %0.4s, %1.4h" : "=w"(v) : "w"(code));
    return v;
#elif defined(__CUDA_ARCH__)
    GE_LANEWISE_PTX(ge_f32, "cvt.f32.f16", "=f", "h", code);
#else
    return ge_decode_e5(ge_widen16(code), 10);
#endif
}

/* bfloat16 is the upper half of a float32. A NaN is not rounded: the carry could make it a number. */
GE_INLINE ge_u32 ge_bfloat16_in_upper_half(ge_f32 v) {
    ge_u32 bits = (ge_u32)v;
    return ge_select_u32(v != v, bits | GE_F32_QUIET, bits + 0x7FFF + (bits >> 16 & 1));
}
GE_INLINE ge_u16 ge_upper_half(ge_u32 bits) {
#ifdef __AVX2__
    GE_VECTOR(uint16_t, 2 * GE_LANES) halves = (GE_VECTOR(uint16_t, 2 * GE_LANES))bits;
    return __builtin_shufflevector(halves, halves, GE_EACH_LANE(GE_ODD));
#else
    return ge_narrow16((ge_i32)(bits >> 16));
#endif
}
GE_INLINE ge_f32 ge_decode_bfloat16(ge_u16 code) { return (ge_f32)((ge_u32)ge_widen16(code) << 16); }
#if __CUDA_ARCH__ >= 800
GE_INLINE ge_u16 ge_encode_bfloat16(ge_f32 v) { GE_LANEWISE_PTX(ge_u16, "cvt.rn.bf16.f32", "=h", "f", v); }
GE_INLINE ge_f32 ge_round_to_bfloat16(ge_f32 v) { return ge_decode_bfloat16(ge_encode_bfloat16(v)); }
#else
GE_INLINE ge_u16 ge_encode_bfloat16(ge_f32 v) { return ge_upper_half(ge_bfloat16_in_upper_half(v)); }
GE_INLINE ge_f32 ge_round_to_bfloat16(ge_f32 v) { return (ge_f32)(ge_bfloat16_in_upper_half(v) & 0xFFFF0000); }
#endif

GE_DEFINE_FORMAT(float16, f32, 16, ge_decode_float16(code), ge_encode_float16(v))
GE_DEFINE_FORMAT(bfloat16, f32, 16, ge_decode_bfloat16(code), ge_upper_half((ge_u32)v))

GE_DEFINE_CASTS_TO_NARROW_FLOAT(float16, ge_decode_float16(ge_encode_float16(v)))
GE_DEFINE_CASTS_TO_NARROW_FLOAT(bfloat16, ge_round_to_bfloat16(v))

#endif
