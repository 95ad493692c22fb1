/* The body of gamma.h, for each_float.h. */

GE_BY_LANE(libm_lgamma, lgamma)

/* Stirling's series from 8 on. Below that a fit with both zeros as factors, which gamma(1 + x) = x gamma(x) extends
 * below 1. The three share one division and one logarithm. */
GE_INLINE GE_REAL GE_FN(gammaln)(GE_REAL x) {
    const GE_MASK is_small = x < 1, is_large = x >= 8;
    const GE_REAL t = GE_FN(where)(is_small, x, x - 1), logarithm = GE_FN(sum_log)(GE_FN(split)(x), GE_CONST(0));
    const GE_REAL ratio = GE_FN(where)(is_large, GE_CONST(1), GE_POLYNOMIAL(t, GE_FN(log_gamma_p))) /
                          GE_FN(where)(is_large, x, GE_POLYNOMIAL(t, GE_FN(log_gamma_q)));
    const GE_REAL fitted = GE_FN(fma)(t * (t - 1), ratio, GE_FN(where)(is_small, -logarithm, GE_CONST(0)));
    /* The constant is (log(2 pi) - 1) / 2. */
    const GE_REAL series =
        GE_FN(fma)(GE_POLYNOMIAL(ratio * ratio, GE_FN(stirling_p)), ratio, GE_CONST(0.4189385332046727));
    const GE_REAL result = GE_FN(where)(is_large, GE_FN(fma)(x - 0.5f, logarithm - 1, series), fitted);
    if (!GE_ANY((x <= 0) | (x == GE_INFINITY))) return result;
    return GE_FN(where)(GE_FN(absolute)(x) == GE_INFINITY, x, GE_FN(where)(x <= 0, GE_FN(libm_lgamma)(x), result));
}
