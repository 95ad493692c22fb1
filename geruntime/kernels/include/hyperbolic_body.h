/* The body of hyperbolic.h, for each_float.h. */

/* expm1(|x|) / 4, which is still finite where sinh and cosh overflow. */
GE_INLINE GE_REAL GE_FN(quarter_expm1)(GE_REAL x) {
    return GE_FN(shrunk_expm1)(GE_FN(smaller)(GE_CONST((GE_EXPONENT_BIAS + 2.25) * GE_LN2), GE_FN(absolute)(x)), 2);
}

GE_INLINE GE_REAL GE_FN(sinh)(GE_REAL x) {
    GE_REAL quarter = GE_FN(quarter_expm1)(x), size = 2 * (quarter + 0.25f * (quarter / (quarter + 0.25f)));
    return GE_FN(where)(GE_FN(absolute)(x) < 0x1p-60f, x, GE_FN(flip_sign)(size, GE_FN(sign_of)(x)));
}

GE_INLINE GE_REAL GE_FN(cosh)(GE_REAL x) {
    GE_REAL quarter = GE_FN(quarter_expm1)(x) + 0.25f;
    return 2 * (quarter + 0.0625f / quarter);
}

/* log1p(excess), where 1 + excess tends to 2 x. For a large x the excess has overflowed, and the limit serves. */
GE_INLINE GE_REAL GE_FN(log1p_towards_double)(GE_REAL x, GE_REAL excess) {
    GE_MASK is_large = x > 0x1p60f;
    return GE_FN(log1p)(GE_FN(where)(is_large, x, excess)) + GE_FN(where)(is_large, GE_CONST(GE_LN2), GE_CONST(0));
}

GE_INLINE GE_REAL GE_FN(arcsinh)(GE_REAL x) {
    GE_REAL size = GE_FN(absolute)(x), square = x * x, excess = size + square / (1 + GE_FN(sqrt)(1 + square));
    return GE_FN(flip_sign)(GE_FN(log1p_towards_double)(size, excess), GE_FN(sign_of)(x));
}

GE_INLINE GE_REAL GE_FN(arccosh)(GE_REAL x) {
    GE_REAL above = GE_FN(where)(x < 1, GE_CONST(GE_NAN), x - 1);
    return GE_FN(log1p_towards_double)(x, above + GE_FN(sqrt)(GE_FN(fma)(above, above, above + above)));
}

GE_INLINE GE_REAL GE_FN(arctanh)(GE_REAL x) {
    GE_REAL size = GE_FN(absolute)(x);
    return GE_FN(flip_sign)(0.5f * GE_FN(log1p)((size + size) / (1 - size)), GE_FN(sign_of)(x));
}
