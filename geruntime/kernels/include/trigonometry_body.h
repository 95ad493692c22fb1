/* The body of trigonometry.h, for each_float.h. */

GE_BY_LANE(libm_sin, sin)
GE_BY_LANE(libm_cos, cos)
GE_BY_LANE(libm_tan, tan)

/* Whether three parts of pi / 2 are too few for some lane. They are also of no use without fused steps. */
GE_INLINE int GE_FN(too_many_turns)(GE_REAL size) {
    return !GE_HAS_FMA || GE_ANY(size > GE_PICK(0x1p20f, 0x1p40));
}

/* sin(size + quarters * pi / 2), from size = n pi / 2 + r. */
GE_INLINE GE_REAL GE_FN(turned_sin)(GE_REAL size, int quarters) {
    GE_REAL carried = GE_FN(fma)(size, GE_CONST(GE_TWO_OVER_PI), GE_CONST(GE_ROUNDER)), n = carried - GE_ROUNDER;
    GE_REAL r = GE_FN(fma)(n, GE_CONST(-GE_FN(half_pi_parts)[0]), size);
    r = GE_FN(fma)(n, GE_CONST(-GE_FN(half_pi_parts)[1]), r);
    r = GE_FN(fma)(n, GE_CONST(-GE_FN(half_pi_parts)[2]), r);

    GE_REAL z = r * r;
    GE_REAL sine = GE_FN(fma)(GE_POLYNOMIAL(z, GE_FN(sin_p)), z * r, r);
    GE_REAL cosine = GE_FN(fma)(GE_POLYNOMIAL(z, GE_FN(cos_p)), z, GE_CONST(1));
    GE_BITS quadrant = (GE_BITS)carried + quarters;
    GE_REAL value = GE_FN(where)((GE_MASK)-(quadrant & 1), cosine, sine);
    return GE_FN(flip_sign)(value, (quadrant << GE_PICK(30, 62)) & GE_SIGN_BIT);
}

GE_INLINE GE_REAL GE_FN(sin)(GE_REAL x) {
    GE_REAL size = GE_FN(absolute)(x);
    if (GE_FN(too_many_turns)(size)) return GE_FN(libm_sin)(x);
    return GE_FN(flip_sign)(GE_FN(turned_sin)(size, 0), GE_FN(sign_of)(x));
}

GE_INLINE GE_REAL GE_FN(cos)(GE_REAL x) {
    GE_REAL size = GE_FN(absolute)(x);
    if (GE_FN(too_many_turns)(size)) return GE_FN(libm_cos)(x);
    return GE_FN(turned_sin)(size, 1);
}

/* The compiler shares all but the last few steps of the two. */
GE_INLINE GE_REAL GE_FN(tan)(GE_REAL x) {
    GE_REAL size = GE_FN(absolute)(x);
    if (GE_FN(too_many_turns)(size)) return GE_FN(libm_tan)(x);
    return GE_FN(flip_sign)(GE_FN(turned_sin)(size, 0) / GE_FN(turned_sin)(size, 1), GE_FN(sign_of)(x));
}

GE_INLINE GE_REAL GE_FN(quarter_turns_plus)(GE_REAL turns, GE_REAL angle) {
    const GE_REAL rest = GE_FN(fma)(turns, GE_CONST(GE_FN(half_pi_parts)[1]), angle);
    return GE_FN(fma)(turns, GE_CONST(GE_FN(half_pi_parts)[0]), rest);
}

/* The nearest multiple of pi / 4, and the angle from there, whose tangent takes one division. */
GE_INLINE GE_REAL GE_FN(arctan2)(GE_REAL y, GE_REAL x) {
    const GE_REAL rise = GE_FN(absolute)(y), run = GE_FN(absolute)(x), zero = GE_CONST(0), one = GE_CONST(1);
    const GE_MASK is_steep = rise > run, is_left = (GE_MASK)x < 0;
    GE_REAL low = GE_FN(where)(is_steep, run, rise), high = GE_FN(where)(is_steep, rise, run);
    if (GE_ANY((high > 0x1p120f) | (high < 0x1p-60f))) { /* the sum may overflow, or the quotient be undefined */
        const GE_REAL scale =
            GE_FN(where)(high > 1, GE_CONST(0.5), GE_FN(where)(high < 0x1p-60f, GE_CONST(0x1p60), one));
        const GE_MASK is_endless = (low == GE_INFINITY) & (high == GE_INFINITY);
        low = GE_FN(where)(is_endless, one, low * scale);
        high = GE_FN(where)(is_endless | (high == 0), one, high * scale);
    }
    const GE_MASK is_diagonal = low > high * GE_CONST(GE_TAN_EIGHTH_PI);
    const GE_REAL t = (low - GE_FN(where)(is_diagonal, high, zero)) / (high + GE_FN(where)(is_diagonal, low, zero));
    const GE_REAL z = t * t, small = GE_FN(fma)(GE_POLYNOMIAL(z, GE_FN(atan_p)), z * t, t);

    const GE_BITS mirrored = (GE_BITS)(is_steep ^ is_left) & GE_SIGN_BIT;
    const GE_REAL axis = GE_FN(where)(is_steep, one, GE_FN(where)(is_left, GE_CONST(2), zero));
    const GE_REAL turns = axis + GE_FN(flip_sign)(GE_FN(where)(is_diagonal, GE_CONST(0.5), zero), mirrored);
    const GE_REAL angle = GE_FN(quarter_turns_plus)(turns, GE_FN(flip_sign)(small, mirrored));
    return GE_FN(flip_sign)(GE_FN(absolute)(angle), GE_FN(sign_of)(y));
}

GE_INLINE GE_REAL GE_FN(arctan)(GE_REAL x) { return GE_FN(arctan2)(x, GE_CONST(1)); }

/* arcsin(|x|) up to a half. Beyond it arccos(|x|), which is 2 arcsin(sqrt((1 - |x|) / 2)). */
GE_INLINE GE_REAL GE_FN(angle_from_axis)(GE_REAL size) {
    const GE_REAL beyond = GE_FN(fma)(size, GE_CONST(-2), GE_CONST(2)), z = GE_FN(smaller)(beyond * 0.25f, size * size);
    const GE_REAL t = GE_FN(where)(size > 0.5f, GE_FN(sqrt)(beyond), size);
    return GE_FN(fma)(GE_POLYNOMIAL(z, GE_FN(asin_p)), z * t, t);
}

GE_INLINE GE_REAL GE_FN(arcsin)(GE_REAL x) {
    const GE_REAL size = GE_FN(absolute)(x), angle = GE_FN(angle_from_axis)(size);
    const GE_REAL from_top = GE_FN(quarter_turns_plus)(GE_CONST(1), -angle);
    return GE_FN(flip_sign)(GE_FN(where)(size > 0.5f, from_top, angle), GE_FN(sign_of)(x));
}

GE_INLINE GE_REAL GE_FN(arccos)(GE_REAL x) {
    const GE_REAL size = GE_FN(absolute)(x), angle = GE_FN(flip_sign)(GE_FN(angle_from_axis)(size), GE_FN(sign_of)(x));
    const GE_REAL side = GE_FN(flip_sign)(GE_CONST(1), GE_FN(sign_of)(x));
    const GE_MASK is_beyond = size > 0.5f;
    const GE_REAL turns = GE_FN(where)(is_beyond, 1 - side, GE_CONST(1));
    return GE_FN(quarter_turns_plus)(turns, GE_FN(where)(is_beyond, angle, -angle));
}
