/* Arithmetic, comparisons and bit operations, each named after the NumPy ufunc whose values it gives.
 *
 * Integers wrap round, and dividing them never traps. Floating-point results are exact or correctly rounded,
 * but for hypot and complex numbers.
 */
#ifndef GE_ARITHMETIC_H
#define GE_ARITHMETIC_H

#include "float_basics.h"

#define GE_BODY "arithmetic_float_body.h"
#include "each_float.h"

/* Define ge_NAME_REG of x, or of a and b, as one expression. */
#define GE_UNARY(NAME, REG, value) \
    GE_INLINE ge_##REG ge_##NAME##_##REG(ge_##REG x) { return (ge_##REG)(value); }
#define GE_BINARY(NAME, REG, value) \
    GE_INLINE ge_##REG ge_##NAME##_##REG(ge_##REG a, ge_##REG b) { return (ge_##REG)(value); }
#define GE_RELATION(NAME, REG, value) \
    GE_INLINE ge_bool ge_##NAME##_##REG(ge_##REG a, ge_##REG b) { return value; }

#define GE_COMPARISONS(REG, TO_BOOL)             \
    GE_RELATION(equal, REG, TO_BOOL(a == b))     \
    GE_RELATION(not_equal, REG, TO_BOOL(a != b)) \
    GE_RELATION(less, REG, TO_BOOL(a < b))       \
    GE_RELATION(less_equal, REG, TO_BOOL(a <= b))

GE_COMPARISONS(f32, (ge_bool))

#if !GE_ONLY_FLOAT32
GE_COMPARISONS(i32, (ge_bool))
GE_COMPARISONS(u32, (ge_bool))
GE_COMPARISONS(i64, GE_MASK64)
GE_COMPARISONS(u64, GE_MASK64)
GE_COMPARISONS(f64, GE_MASK64)

/* Booleans. True is -1 here, so their order is the reverse of their registers'. */
GE_RELATION(equal, bool, ~(a ^ b))
GE_RELATION(not_equal, bool, a ^ b)
GE_RELATION(less, bool, ~a & b)
GE_RELATION(less_equal, bool, ~a | b)
GE_BINARY(add, bool, a | b)
GE_BINARY(multiply, bool, a & b)
GE_BINARY(maximum, bool, a | b)
GE_BINARY(minimum, bool, a & b)
GE_UNARY(absolute, bool, x)

/* What booleans and integers share. */
#define GE_WHOLE_NUMBERS(REG)                                                          \
    GE_BINARY(bitwise_and, REG, a & b)                                                 \
    GE_BINARY(bitwise_or, REG, a | b)                                                  \
    GE_BINARY(bitwise_xor, REG, a ^ b)                                                 \
    GE_UNARY(invert, REG, ~x)                                                          \
    GE_BINARY(fmax, REG, ge_maximum_##REG(a, b))                                       \
    GE_BINARY(fmin, REG, ge_minimum_##REG(a, b))                                       \
    GE_UNARY(floor, REG, x)                                                            \
    GE_UNARY(ceil, REG, x)                                                             \
    GE_UNARY(trunc, REG, x)                                                            \
    GE_INLINE ge_bool ge_isnan_##REG(ge_##REG x) { return (void)x, ge_splat_bool(0); } \
    GE_INLINE ge_bool ge_isinf_##REG(ge_##REG x) { return (void)x, ge_splat_bool(0); } \
    GE_INLINE ge_bool ge_isfinite_##REG(ge_##REG x) { return (void)x, ge_splat_bool(1); }

GE_WHOLE_NUMBERS(bool)

/* Unsigned quotients, with any value where the divisor is 0. No processor divides vectors of integers, but below 2^52
 * the float64 quotient truncates exactly, and such an integer is the low bits of its sum with 2^52. */
GE_INLINE ge_u64 ge_quotient_u64(ge_u64 a, ge_u64 b) {
    if (ge_any_wide(((a | b) >> 52) != 0)) return a / (b - (ge_u64)(b == 0));
    const ge_u64 offset = (ge_u64)ge_splat_f64(0x1p52);
    const ge_f64 quotient = ((ge_f64)(a | offset) - 0x1p52) / ((ge_f64)(b | offset) - 0x1p52);
    return (ge_u64)(ge_floor_f64(quotient) + 0x1p52) ^ offset;
}

/* An added half keeps the quotient clear of whole numbers, so a reciprocal will do, and a loop needs only one for a
 * divisor that stays. Only signed integers convert quickly, and divisors from 2 up leave a quotient that fits one. */
GE_INLINE ge_u32 ge_quotient_u32(ge_u32 a, ge_u32 b) {
    ge_u32 safe = ge_select_u32(b < 2, ge_splat_u32(2), b);
    ge_f64 dividend = GE_CONVERT((ge_i32)(a ^ 0x80000000u), f64) + (0x1p31 + 0.5);
    ge_f64 divisor = GE_CONVERT((ge_i32)(safe ^ 0x80000000u), f64) + 0x1p31;
    return ge_select_u32(b < 2, a, (ge_u32)GE_CONVERT(dividend * (1 / divisor), i32));
}

/* What signed and unsigned integers share. Whatever can overflow is done in UREG, where that is defined.
 * A comparison gives -1 where it holds, so "& (condition)" keeps a value there and clears it elsewhere. */
#define GE_INTEGERS(REG, UREG, BITS)                                                            \
    GE_BINARY(add, REG, (ge_##UREG)a + (ge_##UREG)b)                                            \
    GE_BINARY(subtract, REG, (ge_##UREG)a - (ge_##UREG)b)                                       \
    GE_BINARY(multiply, REG, (ge_##UREG)a * (ge_##UREG)b)                                       \
    GE_UNARY(negative, REG, -(ge_##UREG)x)                                                      \
    GE_BINARY(maximum, REG, a ^ ((a ^ b) & (ge_##REG)(a < b)))                                  \
    GE_BINARY(minimum, REG, a ^ ((a ^ b) & (ge_##REG)(a > b)))                                  \
    GE_BINARY(left_shift, REG,                                                                  \
              ((ge_##UREG)a << ((ge_##UREG)b & (BITS - 1))) & (ge_##UREG)((ge_##UREG)b < BITS)) \
    GE_WHOLE_NUMBERS(REG)

#define GE_UNSIGNED(REG, BITS)                                                            \
    GE_INTEGERS(REG, REG, BITS)                                                           \
    GE_UNARY(absolute, REG, x)                                                            \
    GE_UNARY(sign, REG, -(x != 0))                                                        \
    GE_BINARY(right_shift, REG, (a >> (b & (BITS - 1))) & (ge_##REG)(b < BITS))           \
    GE_BINARY(floor_divide, REG, ge_quotient_##REG(a, b) & (ge_##REG)(b != 0))            \
    GE_BINARY(remainder, REG, (a - ge_quotient_##REG(a, b) * b) & (ge_##REG)(b != 0))     \
    GE_BINARY(fmod, REG, ge_remainder_##REG(a, b))                                        \
    GE_INLINE ge_##REG ge_power_##REG(ge_##REG base, ge_##REG exponent) {                 \
        ge_##REG result = ge_splat_##REG(1);                                              \
        for (; ge_any(ge_not_equal_##REG(exponent, ge_splat_##REG(0))); exponent >>= 1) { \
            result *= 1 + ((base - 1) & -(exponent & 1)); /* by the base or by 1 */       \
            base *= base;                                                                 \
        }                                                                                 \
        return result;                                                                    \
    }

/* Signed division divides the magnitudes, so the lowest integer over -1 is no special case. Where NumPy
 * refuses a negative exponent, power truncates: only the bases 1 and -1 then give anything but 0. */
#define GE_SIGNED(REG, UREG, BITS)                                                                                \
    GE_INTEGERS(REG, UREG, BITS)                                                                                  \
    GE_BINARY(negate_where, REG, ge_subtract_##REG(a ^ b, b))                                                     \
    GE_UNARY(absolute, REG, ge_negate_where_##REG(x, x < 0))                                                      \
    GE_UNARY(sign, REG, (x < 0) - (x > 0))                                                                        \
    GE_BINARY(right_shift, REG, a >> ((b | ((ge_##UREG)b >= BITS)) & (BITS - 1)))                                 \
    GE_INLINE ge_##REG ge_quotient_##REG(ge_##REG a, ge_##REG b) {                                                \
        ge_##UREG dividend = (ge_##UREG)ge_absolute_##REG(a), divisor = (ge_##UREG)ge_absolute_##REG(b);          \
        return ge_negate_where_##REG((ge_##REG)ge_quotient_##UREG(dividend, divisor), (a ^ b) < 0);               \
    }                                                                                                             \
    GE_BINARY(fmod, REG, ge_subtract_##REG(a, ge_multiply_##REG(ge_quotient_##REG(a, b), b)) & (b != 0))          \
    GE_INLINE ge_##REG ge_floor_divide_##REG(ge_##REG a, ge_##REG b) {                                            \
        ge_##REG below = ((a ^ b) < 0) & (a != 0); /* where it is ~((|a| - 1) / |b|) */                           \
        ge_##UREG dividend = (ge_##UREG)ge_absolute_##REG(a) + (ge_##UREG)below;                                  \
        return ((ge_##REG)ge_quotient_##UREG(dividend, (ge_##UREG)ge_absolute_##REG(b)) ^ below) & (b != 0);      \
    }                                                                                                             \
    GE_BINARY(remainder, REG, ge_subtract_##REG(a, ge_multiply_##REG(ge_floor_divide_##REG(a, b), b)) & (b != 0)) \
    GE_INLINE ge_##REG ge_power_##REG(ge_##REG base, ge_##REG exponent) {                                         \
        ge_##REG natural = exponent >= 0, used = exponent & (natural | 1);                                        \
        ge_##REG result = (ge_##REG)ge_power_##UREG((ge_##UREG)base, (ge_##UREG)used);                            \
        return result & (natural | (base == 1) | (base == -1));                                                   \
    }

GE_UNSIGNED(u32, 32)
GE_UNSIGNED(u64, 64)
GE_SIGNED(i32, u32, 32)
GE_SIGNED(i64, u64, 64)

/* Whether the exact result is beyond int64. A product that wraps moves by 2^64 or more, which rounding cannot hide. */
GE_RELATION(add_overflows, i64, GE_MASK64(((a ^ ge_add_i64(a, b)) & ~(a ^ b)) < 0))
GE_RELATION(subtract_overflows, i64, GE_MASK64(((a ^ ge_subtract_i64(a, b)) & (a ^ b)) < 0))
GE_INLINE ge_bool ge_multiply_overflows_i64(ge_i64 a, ge_i64 b) {
    ge_f64 error = GE_CONVERT(a, f64) * GE_CONVERT(b, f64) - GE_CONVERT(ge_multiply_i64(a, b), f64);
    return GE_MASK64(ge_absolute_f64(error) > 0x1p62);
}
GE_RELATION(add_overflows, i32, ((void)a, (void)b, ge_splat_bool(0)))
GE_RELATION(subtract_overflows, i32, ge_add_overflows_i32(a, b))
GE_RELATION(multiply_overflows, i32, ge_add_overflows_i32(a, b))

/* Division is Smith's method, which scales by the larger part of the divisor. */
#define GE_COMPLEX(REG, PART)                                                                                    \
    GE_BINARY(add, REG, ((ge_##REG){a.re + b.re, a.im + b.im}))                                                  \
    GE_BINARY(subtract, REG, ((ge_##REG){a.re - b.re, a.im - b.im}))                                             \
    GE_UNARY(negative, REG, ((ge_##REG){-x.re, -x.im}))                                                          \
    GE_UNARY(conjugate, REG, ((ge_##REG){x.re, -x.im}))                                                          \
    GE_BINARY(join_parts, REG, ((ge_##REG){a.re, b.re}))                                                         \
    GE_UNARY(absolute, REG, ((ge_##REG){ge_hypot_##PART(x.re, x.im), ge_splat_##PART(0)}))                       \
    GE_INLINE ge_##REG ge_multiply_##REG(ge_##REG a, ge_##REG b) {                                               \
        ge_##PART re = ge_fma_##PART(a.re, b.re, -(a.im * b.im));                                                \
        return (ge_##REG){re, ge_fma_##PART(a.re, b.im, a.im * b.re)};                                           \
    }                                                                                                            \
    GE_RELATION(equal, REG, ge_equal_##PART(a.re, b.re) & ge_equal_##PART(a.im, b.im))                           \
    GE_RELATION(not_equal, REG, ~ge_equal_##REG(a, b))                                                           \
    GE_INLINE ge_##REG ge_divide_##REG(ge_##REG a, ge_##REG b) {                                                 \
        const ge_bool is_flat = ge_less_equal_##PART(ge_absolute_##PART(b.im), ge_absolute_##PART(b.re));        \
        const ge_##REG c = ge_select_##REG(is_flat, b, (ge_##REG){b.im, b.re});                                  \
        const ge_##PART ratio = c.im / c.re, scale = ge_splat_##PART(1) / (c.re + c.im * ratio);                 \
        const ge_##REG flat = {a.re + a.im * ratio, a.im - a.re * ratio};                                        \
        const ge_##REG q = ge_select_##REG(is_flat, flat, (ge_##REG){a.re * ratio + a.im, a.im * ratio - a.re}); \
        const ge_bool is_zero = ge_equal_##REG(b, ge_splat_##REG(0, 0));                                         \
        const ge_##PART factor = ge_select_##PART(is_zero, ge_splat_##PART(GE_INFINITY), scale);                 \
        const ge_##REG unscaled = ge_select_##REG(is_zero, a, q);                                                \
        return (ge_##REG){unscaled.re * factor, unscaled.im * factor};                                           \
    }                                                                                                            \
    GE_INLINE ge_bool ge_isnan_##REG(ge_##REG x) { return ge_isnan_##PART(x.re) | ge_isnan_##PART(x.im); }       \
    GE_INLINE ge_bool ge_isinf_##REG(ge_##REG x) { return ge_isinf_##PART(x.re) | ge_isinf_##PART(x.im); }       \
    GE_INLINE ge_bool ge_isfinite_##REG(ge_##REG x) { return ge_isfinite_##PART(x.re) & ge_isfinite_##PART(x.im); }

GE_COMPLEX(c64, f32)
GE_COMPLEX(c128, f64)
#endif

#endif
