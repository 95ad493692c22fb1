/* Floor division of integers by one divisor for a whole loop, as a multiplication (Granlund and Montgomery's method).
 *
 * A negative quotient is the complement of one of magnitudes, of which the dividend's is less by 1.
 */
#ifndef GE_DIVISORS_H
#define GE_DIVISORS_H

#include "vector.h"

typedef struct {
    uint32_t multiplier; /* less its top bit */
    int bits;            /* those of the magnitude less 1 */
    int32_t sign, keep;  /* -1 if it is negative, and if it is not 0 */
} ge_reciprocal;

/* For dividends of `width` bits. */
GE_INLINE ge_reciprocal ge_reciprocal_of(int64_t divisor, int width) {
    const uint64_t size = divisor < 0 ? -divisor : divisor + !divisor;
    const int bits = 63 - __builtin_clzll(2 * size - 1);
    return (ge_reciprocal){(((1ull << bits) - size) << width) / size + 1, bits, -(divisor < 0), -(divisor != 0)};
}

GE_INLINE ge_u32 ge_high_product(ge_u32 a, uint32_t b) {
#if defined(__AVX2__) && !defined(__clang__) && GE_LANES == 8
#define GE_HIGH_HALF(lane) (lane | 1) + lane % 2 * GE_LANES
    const ge_i32 factor = ge_splat_i32(b), odd = (ge_i32)((GE_VECTOR(uint64_t, 4))a >> 32);
    return __builtin_shufflevector((ge_u32)__builtin_ia32_pmuludq256((ge_i32)a, factor),
                                   (ge_u32)__builtin_ia32_pmuludq256(odd, factor), GE_EACH_LANE(GE_HIGH_HALF));
#else
#define GE_HIGH_PRODUCT(lane) (uint64_t)a[lane] * b >> 32
    return (ge_u32){GE_EACH_LANE(GE_HIGH_PRODUCT)};
#endif
}

GE_INLINE ge_u32 ge_floor_divide_by_u32(ge_u32 a, ge_reciprocal d) {
    const ge_u32 high = ge_high_product(a, d.multiplier);
    return (high + ((a - high) >> (d.bits > 0))) >> (d.bits - (d.bits > 0)) & (uint32_t)d.keep;
}

GE_INLINE ge_i32 ge_floor_divide_by_i32(ge_i32 a, ge_reciprocal d) {
    const ge_i32 below = (a ^ d.sign) < (d.keep ? d.sign : INT32_MIN);
    return (ge_i32)ge_floor_divide_by_u32(((ge_u32)(a ^ d.sign) - (uint32_t)d.sign) ^ (ge_u32)below, d) ^ below;
}

#define GE_REMAINDER_BY(REG)                                                                            \
    GE_INLINE ge_##REG ge_remainder_by_##REG(ge_##REG a, ge_reciprocal d, ge_##REG b) {                 \
        return (ge_##REG)(((ge_u32)a - (ge_u32)ge_floor_divide_by_##REG(a, d) * (ge_u32)b) & (uint32_t)d.keep); \
    }
GE_REMAINDER_BY(u32)
GE_REMAINDER_BY(i32)

/* The same for a plain loop over 16 bits. C compilers widen a shift by a variable, so that is a multiplication too. */
typedef struct { uint16_t multiplier, shift, is_one, is_two; int16_t sign, limit; } ge_short_reciprocal;

/* GCC multiplies in 16 bits only what it cannot trace to a wider value. */
GE_INLINE uint16_t ge_opaque_short(uint16_t x) {
    __asm__("" : "+r"(x));
    return x;
}

GE_INLINE ge_short_reciprocal ge_short_reciprocal_of(int divisor) {
    const ge_reciprocal d = ge_reciprocal_of(divisor, 16);
    return (ge_short_reciprocal){ge_opaque_short(d.multiplier), ge_opaque_short(d.bits < 2 ? 0 : 1 << (17 - d.bits)),
                                 -(d.bits == 0) & d.keep, -(d.bits == 1), d.sign, d.keep ? d.sign : INT16_MIN};
}

GE_INLINE uint16_t ge_short_quotient_u(uint16_t a, ge_short_reciprocal d) {
    const uint16_t high = (uint32_t)a * d.multiplier >> 16, sum = high + (uint16_t)((uint16_t)(a - high) >> 1);
    return (uint16_t)((uint32_t)sum * d.shift >> 16) | (sum & d.is_two) | (a & d.is_one);
}

GE_INLINE int16_t ge_short_quotient_i(int16_t a, ge_short_reciprocal d) {
    const int16_t flipped = a ^ d.sign, below = flipped < d.limit ? -1 : 0;
    return ge_short_quotient_u((uint16_t)(flipped - d.sign) ^ below, d) ^ below;
}

/* A shift to the right. A signed value is biased to be unsigned, and keeps its sign however far it goes. */
typedef struct { uint16_t multiplier, is_zero, bias, shifted_bias; } ge_short_shift;

GE_INLINE ge_short_shift ge_short_shift_of(unsigned count, int is_signed) {
    const int places = count < 16 ? count : 16 - is_signed, bias = is_signed << 15;
    return (ge_short_shift){ge_opaque_short(65536 >> places & -(places < 16)), -(places == 0), bias, bias >> places};
}

GE_INLINE uint16_t ge_short_shifted(uint16_t a, ge_short_shift s) {
    const uint16_t biased = a ^ s.bias, high = (uint32_t)biased * s.multiplier >> 16;
    return (high | (biased & s.is_zero)) - s.shifted_bias;
}

#endif
