/* The body of complex_functions.h, for each_float.h. */

/* A part may be finite where exp(re) is not, so a large re is taken in three steps. */
GE_INLINE GE_CPLX GE_CPLX_FN(exp)(GE_CPLX z) {
    const GE_REAL step = GE_CONST(GE_PICK(88, 709)), zero = GE_CONST(0);
    const GE_REAL size = GE_FN(exp)(GE_FN(smaller)(step, z.re)), angle = GE_FN(absolute)(z.im);
    GE_CPLX w = GE_FN(too_many_turns)(angle) ? (GE_CPLX){GE_FN(libm_cos)(angle), GE_FN(libm_sin)(angle)}
                                             : (GE_CPLX){GE_FN(turned_sin)(angle, 1), GE_FN(turned_sin)(angle, 0)};
    w = (GE_CPLX){size * w.re, GE_FN(flip_sign)(size * w.im, GE_FN(sign_of)(z.im))};
    if (!GE_ANY(~(GE_FN(absolute)(z.re) < step))) return w;
    const GE_REAL second = GE_FN(exp)(GE_FN(smaller)(step, GE_FN(larger)(zero, z.re - step)));
    const GE_REAL third = GE_FN(exp)(GE_FN(larger)(zero, z.re - 2 * step));
    const GE_MASK is_aimless = ~(angle < GE_INFINITY), is_zero = is_aimless & (z.re == -GE_INFINITY);
    const GE_REAL re = GE_FN(where)(is_aimless & (z.re == GE_INFINITY), z.re, w.re * second * third);
    return (GE_CPLX){GE_FN(where)(is_zero, zero, re),
                     GE_FN(where)(is_zero | (angle == 0), GE_FN(copysign)(zero, z.im), w.im * second * third)};
}

/* Picks a constant by whether z is near overflow, or near the denormals. */
GE_INLINE GE_REAL GE_FN(by_range)(GE_CPLX z, double for_large, double for_small, double otherwise) {
    const GE_REAL top = GE_FN(larger)(GE_FN(absolute)(z.re), GE_FN(absolute)(z.im));
    const GE_REAL rest = GE_FN(where)(top < GE_PICK(0x1p-100f, 0x1p-960), GE_CONST(for_small), GE_CONST(otherwise));
    return GE_FN(where)(top > GE_PICK(0x1p125f, 0x1p1021), GE_CONST(for_large), rest);
}

/* The larger part is sqrt((|re| + |z|) / 2), in which nothing cancels, and the other follows from their product. */
GE_INLINE GE_CPLX GE_CPLX_FN(sqrt)(GE_CPLX z) {
    const GE_REAL scale = GE_FN(by_range)(z, 0.25, 0x1p60, 1), rise = GE_FN(absolute)(z.im);
    const GE_REAL x = GE_FN(absolute)(z.re) * scale, sum = x + GE_FN(hypot)(x, rise * scale);
    const GE_REAL larger = GE_FN(sqrt)(sum * 0.5f) * GE_FN(by_range)(z, 2, 0x1p-30, 1);
    const GE_REAL smaller = GE_FN(where)(larger == 0, larger, rise / (larger + larger));
    const GE_REAL re = GE_FN(where)(z.re < 0, smaller, larger), im = GE_FN(where)(z.re < 0, larger, smaller);
    const GE_MASK is_endless = rise == GE_INFINITY;
    return (GE_CPLX){GE_FN(where)(is_endless, rise, re), GE_FN(copysign)(GE_FN(where)(is_endless, rise, im), z.im)};
}

/* Near the unit circle the real part is log1p(|z|^2 - 1) / 2. */
GE_INLINE GE_CPLX GE_CPLX_FN(log)(GE_CPLX z) {
    const GE_REAL x = GE_FN(absolute)(z.re), y = GE_FN(absolute)(z.im), scale = GE_FN(by_range)(z, 0.25, 0x1p60, 1);
    const GE_REAL size = GE_FN(hypot)(x * scale, y * scale), high = GE_FN(larger)(x, y), low = GE_FN(smaller)(x, y);
    const GE_REAL outer = GE_FN(log)(size) + GE_FN(by_range)(z, 2 * GE_LN2, -60 * GE_LN2, 0);
    const GE_REAL inner = 0.5f * GE_FN(log1p)(GE_FN(fma)(high - 1, high + 1, low * low));
    return (GE_CPLX){GE_FN(where)((size > 0.75f) & (size < 2), inner, outer), GE_FN(arctan2)(z.im, z.re)};
}
