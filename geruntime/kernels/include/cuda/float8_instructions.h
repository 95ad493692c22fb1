/* float8_e4m3fn and float8_e5m2 on GPUs that convert them, two at a time. */
#ifndef GE_CUDA_FLOAT8_INSTRUCTIONS_H
#define GE_CUDA_FLOAT8_INSTRUCTIONS_H

/* The instruction saturates. The code after the largest number's is what overflow gives: NaN, or infinity. */
#define GE_DEFINE_ENCODE(T, PAIR, overflows)                                                                 \
    GE_INLINE ge_u8 ge_encode_##T(ge_f32 v) {                                                                \
        ge_u8 codes;                                                                                         \
        _Pragma("unroll") for (int i = 0; i < GE_LANES; i += 2) {                                            \
            uint16_t two;                                                                                    \
            asm("cvt.rn.satfinite." PAIR ".f32 %0, %1, %2;" : "=h"(two) : "f"(v.lanes[i + 1]), "f"(v.lanes[i])); \
            two += (fabsf(v[i]) overflows) + ((fabsf(v[i + 1]) overflows) << 8);                             \
            codes[i] = two, codes[i + 1] = two >> 8;                                                         \
        }                                                                                                    \
        return codes;                                                                                        \
    }
GE_DEFINE_ENCODE(float8_e4m3fn, "e4m3x2", > 464.0f)
GE_DEFINE_ENCODE(float8_e5m2, "e5m2x2", >= 61440.0f)

GE_INLINE ge_f32 ge_decode_float8_e5m2(ge_u8 codes) { return ge_decode_float16(GE_CONVERT(codes, u16) << 8); }

GE_INLINE ge_u32 ge_float16_pairs_from_e4m3(ge_u16 pairs) {
    GE_LANEWISE_PTX(ge_u32, "cvt.rn.f16x2.e4m3x2", "=r", "h", pairs);
}
GE_INLINE ge_f32 ge_decode_float8_e4m3fn(ge_u8 codes) {
    return ge_decode_float16(GE_CONVERT(ge_float16_pairs_from_e4m3(GE_CONVERT(codes, u16)), u16));
}

#endif
