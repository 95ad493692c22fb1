/* Exponentials, logarithms, powers and hyperbolic functions, each named after its NumPy ufunc. */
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

/* Computes exp(x / 2) and squares it. The root's exponent always exists, so overflow and gradual underflow
 * come from that one multiplication, at less cost than ge_scale_f32. The lower clamp makes the root exactly
 * 0, so a masked score meets no denormal. */
GE_INLINE ge_f32 ge_exp_f32(ge_f32 x) {
    x = ge_clamp_f32(x, -176, 176);
    ge_f32 rounder = ge_splat_f32(0x1.8p23f + 127);
    ge_f32 carried = ge_fma_f32(x, ge_splat_f32(GE_LOG2_E / 2), rounder);
    ge_f32 scale = ge_f32_from_bits(ge_bits_f32(carried) << 23), n = carried - rounder;
    ge_f32 r = ge_fma_f32(n, ge_splat_f32(-2 * ge_ln2_parts_f32[0]), x);
    r = ge_fma_f32(n, ge_splat_f32(-2 * ge_ln2_parts_f32[1]), r);
    ge_f32 root = ge_fma_f32(GE_POLYNOMIAL(r, ge_root_exp_p_f32), r * scale, scale);
    return root * root;
}

GE_INLINE ge_f64 ge_exp_f64(ge_f64 x) {
    x = ge_clamp_f64(x, -2046 * GE_LN2, 2046 * GE_LN2);
    ge_f64 carrier = ge_splat_f64(0x1.8p52 + 2046);
    ge_f64 carried = ge_fma_f64(x, ge_splat_f64(GE_LOG2_E), carrier);
    return ge_scale_f64(1 + ge_small_expm1_f64(ge_minus_n_ln2_f64(x, carried - carrier)), carried);
}

#define GE_BODY "log_body.h"
#include "each_float.h"

/* Past the fitted range P / Q stands still, so the product soon passes 1 and is clamped to it. */
GE_INLINE ge_f32 ge_tanh_f32(ge_f32 x) {
    ge_f32 z = ge_smaller_f32(ge_splat_f32(8.5f * 8.5f), x * x);
    return ge_clamp_f32(x * GE_POLYNOMIAL(z, ge_tanh_p_f32) / GE_POLYNOMIAL(z, ge_tanh_q_f32), -1, 1);
}

/* expm1(2 x) / (expm1(2 x) + 2) on the magnitude, where nothing cancels. */
GE_INLINE ge_f64 ge_tanh_f64(ge_f64 x) {
    ge_f64 size = ge_smaller_f64(ge_splat_f64(20), ge_absolute_f64(x));
    ge_f64 half = ge_half_expm1_f64(size + size);
    return ge_flip_sign_f64(half / (half + 1), ge_sign_of_f64(x));
}

/* 2^(y log2(x)) for x >= 0. The exponent needs a dozen more bits than float32 has, so the middle is done in
 * float64; results that float32 holds exactly, such as 3^4, then come out exactly. */
GE_INLINE ge_f32 ge_positive_power_f32(ge_f32 x, ge_f32 y) {
    ge_binary_f32 parts = ge_split_f32(x);
    ge_f64 f = GE_CONVERT(parts.f, f64), s = f / (2 + f);
    ge_f64 whole = GE_CONVERT(ge_finish_log_f32(x, parts.n), f64);
    ge_f64 exponent = GE_CONVERT(y, f64) * (whole + s * GE_POLYNOMIAL(s * s, ge_power_log2_p_f64));

    ge_f32 rough = GE_CONVERT(exponent, f32), carrier = ge_splat_f32(0x1.8p23f + 254);
    ge_f32 carried = ge_clamp_f32(rough, -254, 254) + carrier;
    ge_f64 r = exponent - GE_CONVERT(carried - carrier, f64);
    ge_f32 mantissa = GE_CONVERT(GE_POLYNOMIAL(r, ge_power_exp2_p_f64), f32);
    return ge_scale_f32(ge_select_f32(ge_absolute_f32(rough) > 254, ge_splat_f32(1), mantissa), carried);
}

GE_INLINE ge_f32 ge_power_f32(ge_f32 x, ge_f32 y) {
    ge_f32 size = ge_absolute_f32(x), half_y = y * 0.5f;
    ge_f32 result = ge_select_f32((size == 1) & ((y == y) | (x > 0)), size, ge_positive_power_f32(size, y));
    ge_bool whole = ge_trunc_f32(y) == y, odd = whole & (ge_trunc_f32(half_y) != half_y);
    result = ge_flip_sign_f32(result, ge_sign_of_f32(x) & (ge_u32)odd);
    result = ge_select_f32((x < 0) & (x > -GE_INFINITY) & ~whole, ge_splat_f32(GE_NAN), result);
    return ge_select_f32(y == 0, ge_splat_f32(1), result);
}

static inline ge_f64 ge_power_f64(ge_f64 x, ge_f64 y) {
    for (int lane = 0; lane < GE_LANES; lane++) x[lane] = __builtin_pow(x[lane], y[lane]);
    return x;
}

#endif
