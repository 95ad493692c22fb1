/* Exponentials, logarithms, powers and hyperbolic functions, each named after its NumPy ufunc.
 *
 * Worst errors in ulp, with fused multiply-add / without. A star marks a sweep of every float32; the rest are
 * the worst of a million samples or more. Functions defined by lane have the C library's accuracy.
 *
 *               exp           exp2        expm1       log, log1p  log2   log10  tanh          power
 *     float32   2.0 / 2.3 *   2.0 / 2.2   1.5 / 1.6   1.0         1.6    1.9    6.8 / 7.8 *   0.8
 *     float64   1.2 / 1.5     1.2 / 1.6   2.1         0.9         1.6    1.8    2.6           by lane
 */
#ifndef GE_EXPONENTIAL_H
#define GE_EXPONENTIAL_H

#include "coefficients.h"
#include "float_basics.h"

#define GE_LN2 0.69314718055994530942
#define GE_LOG2_E 1.44269504088896340736
#define GE_LOG10_E 0.43429448190325182765
#define GE_ROOT_HALF 0.70710678118654752440

#define GE_BODY "exp_body.h"
#include "each_float.h"
#define GE_BODY "log_body.h"
#include "each_float.h"

/* Past the fitted range P / Q stands still, so the product soon passes 1 and is clamped to it. Clamping x
 * would be one instruction fewer, but rounding could then leave the result short of 1 or carry it past. */
GE_INLINE ge_f32 ge_tanh_f32(ge_f32 x) {
    ge_f32 z = ge_smaller_f32(ge_splat_f32(7.75f * 7.75f), x * x);
    return ge_clamp_f32(x * GE_POLYNOMIAL(z, ge_tanh_p_f32) / GE_POLYNOMIAL(z, ge_tanh_q_f32), -1, 1);
}

#if !GE_ONLY_FLOAT32
/* expm1(2 x) / (expm1(2 x) + 2) on the magnitude, where nothing cancels. */
GE_INLINE ge_f64 ge_tanh_f64(ge_f64 x) {
    ge_f64 size = ge_smaller_f64(ge_splat_f64(20), ge_absolute_f64(x));
    ge_f64 half = ge_half_expm1_f64(size + size);
    return ge_flip_sign_f64(half / (half + 1), ge_sign_of_f64(x));
}
#endif

/* terms[0] + ... + terms[3] x^3. Unfused, because beside float32 a float64 vector fills two registers, and
 * compilers split only C's operators well. */
GE_INLINE ge_f64 ge_wide_cubic(ge_f64 x, const double *terms) {
    return (terms[0] + terms[1] * x) + x * x * (terms[2] + terms[3] * x);
}

/* 2^(y log2(x)) for x >= 0. The exponent needs a dozen more bits than float32 has, so the middle is done in
 * float64; results that float32 holds exactly, such as 3^4, then come out exactly. */
GE_INLINE ge_f32 ge_positive_power_f32(ge_f32 x, ge_f32 y) {
    const double *log2_p = ge_power_log2_p_f64, *exp2_p = ge_power_exp2_p_f64;
    ge_binary_f32 parts = ge_split_f32(x);
    ge_f64 f = GE_CONVERT(parts.f, f64), s = f / (2 + f), z = s * s;
    ge_f64 whole = GE_CONVERT(ge_finish_log_f32(x, parts.n), f64);
    ge_f64 exponent = GE_CONVERT(y, f64) * (whole + s * log2_p[0] + s * z * ge_wide_cubic(z, log2_p + 1));

    ge_f32 rough = GE_CONVERT(exponent, f32), carrier = ge_splat_f32(0x1.8p23f + 254);
    ge_f32 carried = ge_clamp_f32(rough, -254, 254) + carrier;
    ge_f64 r = exponent - GE_CONVERT(carried - carrier, f64), square = r * r;
    ge_f64 wide = ge_wide_cubic(r, exp2_p) + square * square * ge_wide_cubic(r, exp2_p + 4);
    ge_f32 mantissa = ge_select_f32(ge_absolute_f32(rough) > 254, ge_splat_f32(1), GE_CONVERT(wide, f32));
    ge_factors_f32 scale = ge_two_to_f32(carried);
    return mantissa * scale.first * scale.second;
}

GE_INLINE ge_f32 ge_power_f32(ge_f32 x, ge_f32 y) {
    ge_f32 size = ge_absolute_f32(x), half_y = y * 0.5f;
    /* 1^y is 1 even for an infinite y or NaN; (-1)^y only for the first. */
    ge_bool unit = (x == 1) | ((x == -1) & (y == y));
    ge_f32 result = ge_select_f32(unit, size, ge_positive_power_f32(size, y));
    ge_bool whole = ge_trunc_f32(y) == y, odd = whole & (ge_trunc_f32(half_y) != half_y);
    result = ge_flip_sign_f32(result, ge_sign_of_f32(x) & (ge_u32)odd);
    result = ge_select_f32((x < 0) & (x > -GE_INFINITY) & ~whole, ge_splat_f32(GE_NAN), result);
    return ge_select_f32(y == 0, ge_splat_f32(1), result);
}

#if !GE_ONLY_FLOAT32
static inline ge_f64 ge_power_f64(ge_f64 x, ge_f64 y) {
    for (int lane = 0; lane < GE_LANES; lane++) x[lane] = __builtin_pow(x[lane], y[lane]);
    return x;
}
#endif

#endif
