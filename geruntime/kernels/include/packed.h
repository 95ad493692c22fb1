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

#define ge_packed_signbit(x) (sizeof x == 4 ? __builtin_copysignf(1, x) < 0 : __builtin_copysign(1, x) < 0)

#endif
