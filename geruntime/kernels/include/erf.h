/* The error function and its complement.
 *
 * erf's worst error over every float32 is 7.5 ulp with fused multiply-add and 7.8 without; over 60,000 samples
 * of float64 it is 3.3. erfc is within 8 + x^2 ulp; rounding its argument would alone move it by x^2.
 */
#ifndef GE_ERF_H
#define GE_ERF_H

#include "exponential.h"

#define GE_TWO_OVER_ROOT_PI 1.12837916709551257390

/* The form of ge_tanh_f32, for the same reasons. */
GE_INLINE ge_f32 ge_erf_f32(ge_f32 x) {
    ge_f32 z = ge_smaller_f32(ge_splat_f32(3.625f * 3.625f), x * x);
    return ge_clamp_f32(x * GE_POLYNOMIAL(z, ge_erf_p_f32) / GE_POLYNOMIAL(z, ge_erf_q_f32), -1, 1);
}

#if !GE_ONLY_FLOAT32
/* erf = -expm1(log(erfc)). The logarithm is smooth, and its errors matter less the nearer erf comes to 1, so
 * one fit covers every magnitude. */
GE_INLINE ge_f64 ge_erf_f64(ge_f64 x) {
    ge_f64 size = ge_smaller_f64(ge_splat_f64(6), ge_absolute_f64(x));
    ge_f64 bend = GE_POLYNOMIAL(size, ge_log_erfc_p_f64) / GE_POLYNOMIAL(size, ge_log_erfc_q_f64);
    ge_f64 minus_erf = ge_expm1_f64(size * ge_fma_f64(size, bend, ge_splat_f64(-GE_TWO_OVER_ROOT_PI)));
    return ge_flip_sign_f64(ge_absolute_f64(minus_erf), ge_sign_of_f64(x));
}
#endif

/* Straight from the tail, where 1 - erf would cancel. */
#define GE_ERFC(type, fitted_up_to)                                                                         \
    GE_INLINE ge_##type ge_erfc_##type(ge_##type x) {                                                       \
        ge_##type size = ge_smaller_##type(ge_splat_##type(fitted_up_to), ge_absolute_##type(x));           \
        ge_##type scaled = GE_POLYNOMIAL(size, ge_erfc_p_##type) / GE_POLYNOMIAL(size, ge_erfc_q_##type);   \
        ge_##type tail = scaled * ge_exp_of_nonpositive_##type(-x * x);                                     \
        return ge_where_##type(x < 0, 2 - tail, tail);                                                      \
    }

GE_ERFC(f32, 10.5f)
#if !GE_ONLY_FLOAT32
GE_ERFC(f64, 27.5)
#endif

#endif
