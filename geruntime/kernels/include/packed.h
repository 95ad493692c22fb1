/* NumPy's functions, spelt so that a C compiler can vectorise a loop of them. Integers have 8 or 16 bits. */
#ifndef GE_PACKED_H
#define GE_PACKED_H

#include "vector.h"

/* An added half keeps the quotient clear of whole numbers, so a float32 reciprocal will do. */
GE_INLINE int ge_packed_floor_divide(int a, int b) {
    const float quotient = (a + (b < 0 ? -0.5f : 0.5f)) * (1.0f / (b | (b == 0)));
    return b ? (int)quotient - (quotient < 0) : 0;
}

GE_INLINE int ge_packed_remainder(int a, int b) { return b ? a - ge_packed_floor_divide(a, b) * b : 0; }

GE_INLINE int ge_packed_fmod(int a, int b) {
    const int rest = ge_packed_remainder(a, b);
    return rest != 0 && (a ^ b) < 0 ? rest - b : rest;
}

GE_INLINE int ge_packed_left_shift(int a, int b) { return (unsigned)b < 16 ? (unsigned)a << (b & 15) : 0; }
GE_INLINE int ge_packed_right_shift(int a, int b) { return (unsigned)b < 16 ? a >> (b & 15) : -(a < 0); }

/* A share is in 65536ths, which takes one multiplication of 16 bits. The added 1 makes up for rounding it down. */
GE_INLINE uint16_t ge_byte_floor_divide(int b) { return b ? 65535 / b : 0; }
GE_INLINE uint16_t ge_byte_right_shift(int b) { return b < 8 ? 65535 >> b : 0; }
GE_INLINE uint16_t ge_share_of(uint8_t a, uint16_t share) {
    const uint16_t next = -(uint16_t)~(uint16_t)a; /* given a + 1, GCC multiplies in 32 bits */
    return (uint32_t)next * share >> 16;
}

/* Bits are summed in twos, fours and eights. */
#define GE_BITS_IN_BYTES(T, value)                               \
    ({                                                           \
        T x = value;                                             \
        x -= (T)(x >> 1) & (T)0x5555;                            \
        x = (x & (T)0x3333) + ((T)(x >> 2) & (T)0x3333);         \
        (T)((T)(x + (T)(x >> 4)) & (T)0x0F0F);                   \
    })
GE_INLINE uint8_t ge_bits_in_byte(uint8_t size) { return GE_BITS_IN_BYTES(uint8_t, size); }
GE_INLINE uint16_t ge_bits_in_short(uint16_t size) {
    return (uint16_t)(GE_BITS_IN_BYTES(uint16_t, size) * 0x0101) >> 8;
}
#define ge_packed_bitwise_count(x, size) (sizeof x == 1 ? ge_bits_in_byte(size) : ge_bits_in_short(size))

/* GCC packs the masks of 8-byte values with slow shuffles, where converting a float does that in one step. */
GE_INLINE int32_t ge_wide_truth(int64_t truth) {
    const union { int64_t bits; double value; } one_or_zero = {-truth & 0x3FF0000000000000};
    return one_or_zero.value;
}

#define ge_packed_signbit(x) (sizeof x == 4 ? __builtin_copysignf(1, x) < 0 : __builtin_copysign(1, x) < 0)

#endif
