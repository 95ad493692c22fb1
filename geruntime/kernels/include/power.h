/* Powers and cube roots, each named after its NumPy ufunc.
 *
 * Both are within 2 ulp. With fused multiply-add, a result that the type holds, such as 3^4, comes out exactly.
 */
#ifndef GE_POWER_H
#define GE_POWER_H

#include "exponential.h"

/* terms[0] + ... + terms[3] x^3. Unfused, because beside float32 a float64 vector fills two registers, and
 * compilers split only C's operators well. */
GE_INLINE ge_f64 ge_wide_cubic(ge_f64 x, const double *terms) {
    return (terms[0] + terms[1] * x) + x * x * (terms[2] + terms[3] * x);
}

/* 2^(y log2(x)) for x >= 0. The exponent needs a dozen more bits than float32 has, so the middle is done in
 * float64. */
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

#if !GE_ONLY_FLOAT32 && GE_HAS_FMA
/* float64 has no wider type, so its middle is done in sums of two floats. */
typedef struct { ge_f64 high, low; } ge_twofold;

/* Exact, if a is 0 or the larger. */
GE_INLINE ge_twofold ge_twofold_sum(ge_f64 a, ge_f64 b) { return (ge_twofold){a + b, (a - (a + b)) + b}; }

GE_INLINE ge_twofold ge_twofold_product(ge_twofold a, ge_f64 b) {
    return (ge_twofold){a.high * b, ge_fma_f64(a.low, b, ge_fma_f64(a.high, b, -(a.high * b)))};
}

/* n log(2) + 2 atanh(s) with s = f / (2 + f), to about 63 bits. What s lacks counts by the slope, 2 / (1 - s^2). */
GE_INLINE ge_twofold ge_twofold_log(ge_f64 x) {
    const ge_binary_f64 parts = ge_split_f64(x);
    const ge_twofold below = ge_twofold_sum(ge_splat_f64(2), parts.f);
    const ge_f64 reciprocal = 1 / below.high, s = parts.f * reciprocal, z = s * s;
    const ge_f64 lack = ge_fma_f64(-s, below.low, ge_fma_f64(-s, below.high, parts.f)) * (reciprocal + reciprocal);
    const ge_twofold cube = ge_twofold_product((ge_twofold){z, ge_fma_f64(s, s, -z)}, s);
    const ge_twofold third = ge_twofold_product(cube, ge_splat_f64(ge_two_thirds_parts_f64[0]));
    const ge_twofold first = ge_twofold_sum(parts.n * ge_ln2_parts_f64[0], s + s);
    const ge_twofold second = ge_twofold_sum(first.high, third.high);

    ge_f64 small = ge_fma_f64(cube.high, ge_splat_f64(ge_two_thirds_parts_f64[1]), third.low);
    small += ge_fma_f64(lack, ge_fma_f64(z, z, z), lack);
    small += ge_fma_f64(parts.n, ge_splat_f64(ge_ln2_parts_f64[1]), first.low + second.low);
    return ge_twofold_sum(second.high, ge_fma_f64(cube.high * z, GE_POLYNOMIAL(z, ge_power_log_p_f64), small));
}

GE_INLINE ge_f64 ge_positive_power_f64(ge_f64 x, ge_f64 y) {
    const ge_twofold logarithm = ge_twofold_log(x);
    const ge_twofold exponent = ge_twofold_product((ge_twofold){ge_finish_log_f64(x, logarithm.high), logarithm.low}, y);
    const ge_f64 high = ge_clamp_f64(exponent.high, -1000, 1000), carrier = ge_splat_f64(0x1.8p52 + 2046);
    const ge_f64 low = ge_where_f64(high == exponent.high, exponent.low, ge_splat_f64(0));
    const ge_f64 carried = ge_fma_f64(high, ge_splat_f64(GE_LOG2_E), carrier), n = carried - carrier;
    const ge_twofold r = ge_twofold_sum(ge_fma_f64(n, ge_splat_f64(-ge_ln2_parts_f64[0]), high),
                                        ge_fma_f64(n, ge_splat_f64(-ge_ln2_parts_f64[1]), low));
    const ge_twofold line = ge_twofold_sum(ge_splat_f64(1), r.high);
    const ge_f64 bend = ge_fma_f64(r.high * r.high, GE_POLYNOMIAL(r.high, ge_expm1_p_f64),
                                   ge_fma_f64(r.low, line.high, line.low));
    const ge_factors_f64 scale = ge_two_to_f64(carried);
    return (line.high + bend) * scale.first * scale.second;
}
#elif !GE_ONLY_FLOAT32
static inline ge_f64 ge_positive_power_f64(ge_f64 x, ge_f64 y) {
    for (int lane = 0; lane < GE_LANES; lane++) x[lane] = __builtin_pow(x[lane], y[lane]);
    return x;
}
#endif

#define GE_BODY "power_body.h"
#include "each_float.h"

#endif
