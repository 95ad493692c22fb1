/* Greatest common divisors and counts of bits, each named after its NumPy ufunc. Both ignore signs. */
#ifndef GE_INTEGER_FUNCTIONS_H
#define GE_INTEGER_FUNCTIONS_H

#include "arithmetic.h"

/* Euclid's algorithm runs until the last lane is done. Bits are summed in twos, fours and eights, and then by bytes. */
#define GE_DIVISORS(REG, UREG, SCALAR)                                                                   \
    GE_INLINE ge_##UREG ge_gcd_##UREG(ge_##UREG a, ge_##UREG b) {                                        \
        while (ge_has_true_lane(ge_not_equal_##UREG(b, ge_splat_##UREG(0)))) {                           \
            const ge_##UREG rest = ge_remainder_##UREG(a, b);                                            \
            a = b | (a & (ge_##UREG)(b == 0)), b = rest;                                                 \
        }                                                                                                \
        return a;                                                                                        \
    }                                                                                                    \
    GE_INLINE ge_##UREG ge_bitwise_count_##UREG(ge_##UREG x) {                                           \
        const SCALAR ones = ~(SCALAR)0;                                                                  \
        x -= (x >> 1) & (ones / 3);                                                                      \
        x = (x & (ones / 5)) + ((x >> 2) & (ones / 5));                                                  \
        x = (x + (x >> 4)) & (ones / 17);                                                                \
        GE_UNROLLED for (unsigned bits = 8; bits < 8 * sizeof ones; bits *= 2) x += x >> bits;           \
        return x & 127;                                                                                  \
    }                                                                                                    \
    GE_BINARY(gcd, REG, ge_gcd_##UREG((ge_##UREG)ge_absolute_##REG(a), (ge_##UREG)ge_absolute_##REG(b))) \
    GE_UNARY(bitwise_count, REG, ge_bitwise_count_##UREG((ge_##UREG)ge_absolute_##REG(x)))

GE_DIVISORS(i32, u32, uint32_t)
GE_DIVISORS(i64, u64, uint64_t)

#endif
