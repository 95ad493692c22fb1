/* Exponentials, logarithms and tanh, each named after its NumPy ufunc.
 *
 * Worst errors in ulp, with fused multiply-add / without. A star marks a sweep of every float32; the rest are
 * the worst of a million samples or more.
 *
 *               exp           exp2        expm1       log, log1p  log2   log10  tanh
 *     float32   2.0 / 2.3 *   2.0 / 2.2   1.5 / 1.6   1.0         1.6    1.9    6.8 / 7.8 *
 *     float64   1.2 / 1.5     1.2 / 1.6   2.1         0.9         1.6    1.8    2.6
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
    ge_f64 half = ge_shrunk_expm1_f64(size + size, 1);
    return ge_flip_sign_f64(half / (half + 1), ge_sign_of_f64(x));
}
#endif

#endif
