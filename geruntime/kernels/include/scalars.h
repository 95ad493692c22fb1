/* NumPy's functions on single numbers, where C's operators and library differ from them.
 *
 * Integers of every width are computed in 64 bits and cut down afterwards. They wrap round, and dividing never traps.
 */
#ifndef GE_SCALARS_H
#define GE_SCALARS_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#define GE_LARGER(a, b) ({ __auto_type a_ = (a); __auto_type b_ = (b); a_ > b_ ? a_ : b_; })
#define GE_SMALLER(a, b) ({ __auto_type a_ = (a); __auto_type b_ = (b); a_ < b_ ? a_ : b_; })
#define GE_SWAP(a, b) ({ __auto_type a_ = (a); (a) = (b), (b) = a_; })

/* A float as an integer: truncated, held within the type's range, and 0 for NaN. */
#define GE_SATURATE(type, x, low, high) \
    (__builtin_expect(x > (double)low && x < (double)high, 1) ? (type)x : x > 0 ? (type)high : x < 0 ? (type)low : 0)

static inline double ge_real(int64_t bits) { return (union { int64_t bits; double real; }){bits}.real; }

/* The size that two axes broadcast to. */
static inline int64_t ge_stretched(int64_t a, int64_t b) { return a == 1 ? b : a; }

/* Integers */

static inline bool ge_add_overflows(int64_t a, int64_t b) { return __builtin_add_overflow(a, b, &a); }
static inline bool ge_subtract_overflows(int64_t a, int64_t b) { return __builtin_sub_overflow(a, b, &a); }
static inline bool ge_multiply_overflows(int64_t a, int64_t b) { return __builtin_mul_overflow(a, b, &a); }

static inline uint64_t ge_floor_divide_unsigned(uint64_t a, uint64_t b) { return b ? a / b : 0; }
static inline uint64_t ge_remainder_unsigned(uint64_t a, uint64_t b) { return b ? a % b : 0; }
static inline uint64_t ge_fmod_unsigned(uint64_t a, uint64_t b) { return ge_remainder_unsigned(a, b); }
static inline uint64_t ge_left_shift_unsigned(uint64_t a, uint64_t b) { return b < 64 ? a << b : 0; }
static inline uint64_t ge_right_shift_unsigned(uint64_t a, uint64_t b) { return b < 64 ? a >> b : 0; }

static inline uint64_t ge_power_unsigned(uint64_t base, uint64_t exponent) {
    uint64_t result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1) result *= base;
    return result;
}

static inline int64_t ge_left_shift_signed(int64_t a, int64_t b) { return ge_left_shift_unsigned(a, b); }
static inline int64_t ge_right_shift_signed(int64_t a, uint64_t b) { return a >> (b < 64 ? b : 63); }
static inline int64_t ge_fmod_signed(int64_t a, int64_t b) { return b == 0 || b == -1 ? 0 : a % b; }

/* Whether a divisor is a power of two that the compiler knows. Rounding down is then a shift. */
#define GE_IS_SHIFT(b) (__builtin_constant_p(b) && b > 0 && (b & (b - 1)) == 0)

static inline int64_t ge_remainder_signed(int64_t a, int64_t b) {
    if (GE_IS_SHIFT(b)) return a & (b - 1);
    int64_t rest = ge_fmod_signed(a, b);
    return rest && (rest ^ b) < 0 ? rest + b : rest;
}

static inline int64_t ge_floor_divide_signed(int64_t a, int64_t b) {
    if (GE_IS_SHIFT(b)) return a >> __builtin_ctzll(b);
    if (b == 0 || b == -1) return a * b;
    return a / b - (a % b && (a ^ b) < 0);
}

/* Where NumPy refuses a negative exponent, this truncates. */
static inline int64_t ge_power_signed(int64_t base, int64_t exponent) {
    if (exponent >= 0) return ge_power_unsigned(base, exponent);
    return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
}

/* A divisor that serves a whole nest. From 2 up, a / value is (a * reciprocal) >> (64 + shift) for any a >= 0. */
typedef struct { int64_t value; uint64_t reciprocal; int shift; } ge_divisor;

static inline ge_divisor ge_divisor_of(int64_t value) {
    if (value < 2) return (ge_divisor){value, 0, 0};
    int shift = 63 - __builtin_clzll(value - 1);
    return (ge_divisor){value, ((unsigned __int128)1 << (64 + shift)) / value + 1, shift};
}

static inline int64_t ge_floor_divide_by(int64_t a, ge_divisor b) {
    if (__builtin_expect(a < 0 || !b.reciprocal, 0)) return ge_floor_divide_signed(a, b.value);
    return (uint64_t)((unsigned __int128)(uint64_t)a * b.reciprocal >> 64) >> b.shift;
}

static inline int64_t ge_remainder_by(int64_t a, ge_divisor b) {
    return __builtin_expect(b.value, 1) ? a - ge_floor_divide_by(a, b) * b.value : 0;
}

/* Floats, and their complex numbers. F is the C library's suffix. */

#define GE_DEFINE_REALS(T, REAL, F)                                                                  \
    static inline REAL ge_maximum_##T(REAL a, REAL b) { return (a != a) | (a > b) ? a : b; }          \
    static inline REAL ge_minimum_##T(REAL a, REAL b) { return (a != a) | (a < b) ? a : b; }          \
    static inline REAL ge_fmax_##T(REAL a, REAL b) { return (b != b) | (a > b) ? a : b; }             \
    static inline REAL ge_fmin_##T(REAL a, REAL b) { return (b != b) | (a < b) ? a : b; }             \
    static inline REAL ge_sign_##T(REAL x) { return x != x ? x : (x > 0) - (x < 0); }                \
    static inline REAL ge_remainder_##T(REAL a, REAL b) {                                            \
        if (a > 0 && a < b) return a;                                                                \
        REAL rest = fmod##F(a, b);                                                                   \
        return copysign##F(rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest, b);                 \
    }                                                                                                \
    /* Not floor(a / b), which makes 1 // 0.1 ten: the quotient that goes with the exact remainder. */ \
    static inline REAL ge_floor_divide_##T(REAL a, REAL b) {                                         \
        if (b == 0) return a / b;                                                                    \
        REAL rest = fmod##F(a, b), almost = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));   \
        REAL whole = floor##F(almost);                                                               \
        return copysign##F(almost - whole > (REAL)0.5 ? whole + 1 : whole, a / b);                   \
    }

GE_DEFINE_REALS(float32, float, f)
GE_DEFINE_REALS(float64, double, )

#define GE_RE(z) (__real__(z))
#define GE_IM(z) (__imag__(z))

/* C's own product and quotient call the runtime to recover infinities, which NumPy and Python do not. */
#define GE_DEFINE_COMPLEX(T, REAL, F)                                                                         \
    typedef REAL _Complex ge_##T##_t;                                                                         \
    static inline ge_##T##_t ge_##T(REAL re, REAL im) { return __builtin_complex(re, im); }                   \
    static inline REAL ge_absolute_##T(ge_##T##_t z) {                                                        \
        double square = (double)GE_RE(z) * GE_RE(z) + (double)GE_IM(z) * GE_IM(z);                            \
        return square > 0x1p-960 && square < INFINITY ? sqrt(square) : hypot##F(GE_RE(z), GE_IM(z));          \
    }                                                                                                         \
    static inline ge_##T##_t ge_conjugate_##T(ge_##T##_t z) { return ge_##T(GE_RE(z), -GE_IM(z)); }           \
    static inline ge_##T##_t ge_join_parts_##T(ge_##T##_t a, ge_##T##_t b) {                                  \
        return ge_##T(GE_RE(a), GE_RE(b));                                                                    \
    }                                                                                                         \
    static inline bool ge_isnan_##T(ge_##T##_t z) { return isnan(GE_RE(z)) || isnan(GE_IM(z)); }              \
    static inline bool ge_isinf_##T(ge_##T##_t z) { return isinf(GE_RE(z)) || isinf(GE_IM(z)); }              \
    static inline bool ge_isfinite_##T(ge_##T##_t z) { return isfinite(GE_RE(z)) && isfinite(GE_IM(z)); }     \
    static inline ge_##T##_t ge_multiply_##T(ge_##T##_t a, ge_##T##_t b) {                                    \
        return ge_##T(GE_RE(a) * GE_RE(b) - GE_IM(a) * GE_IM(b), GE_RE(a) * GE_IM(b) + GE_IM(a) * GE_RE(b));  \
    }                                                                                                         \
    /* Smith's method, which scales by the larger part of the divisor. */                                     \
    static inline ge_##T##_t ge_divide_##T(ge_##T##_t a, ge_##T##_t b) {                                      \
        REAL p = GE_RE(a), q = GE_IM(a), r = GE_RE(b), s = GE_IM(b);                                          \
        if (b == 0) return ge_##T(p / fabs##F(r), q / fabs##F(r));                                            \
        bool is_flat = fabs##F(r) >= fabs##F(s);                                                              \
        REAL ratio = is_flat ? s / r : r / s, scale = 1 / (is_flat ? r + s * ratio : s + r * ratio);          \
        return is_flat ? ge_##T((p + q * ratio) * scale, (q - p * ratio) * scale)                             \
                       : ge_##T((p * ratio + q) * scale, (q * ratio - p) * scale);                            \
    }

GE_DEFINE_COMPLEX(complex64, float, f)
GE_DEFINE_COMPLEX(complex128, double, )

#endif
