/* The body of trigonometry.h, for each_float.h. */

GE_BY_LANE(libm_sin, sin)
GE_BY_LANE(libm_cos, cos)

/* Whether three parts of pi / 2 are too few for some lane. They are also of no use without fused steps. */
GE_INLINE int GE_FN(too_many_turns)(GE_REAL size) {
    return !GE_HAS_FMA || ge_any(GE_BOOL(size > GE_PICK(0x1p20f, 0x1p40)));
}

/* sin(size + quarters * pi / 2), from size = n pi / 2 + r. */
GE_INLINE GE_REAL GE_FN(turned_sin)(GE_REAL size, int quarters) {
    GE_REAL rounder = GE_CONST(GE_ROUNDER + quarters);
    GE_REAL carried = GE_FN(fma)(size, GE_CONST(GE_TWO_OVER_PI), rounder), n = carried - rounder;
    GE_REAL r = GE_FN(fma)(n, GE_CONST(-GE_FN(half_pi_parts)[0]), size);
    r = GE_FN(fma)(n, GE_CONST(-GE_FN(half_pi_parts)[1]), r);
    r = GE_FN(fma)(n, GE_CONST(-GE_FN(half_pi_parts)[2]), r);

    GE_REAL z = r * r;
    GE_REAL sine = GE_FN(fma)(GE_POLYNOMIAL(z, GE_FN(sin_p)), z * r, r);
    GE_REAL cosine = GE_FN(fma)(GE_POLYNOMIAL(z, GE_FN(cos_p)), z, GE_CONST(1));
    GE_BITS quadrant = (GE_BITS)carried;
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

GE_BY_LANE(tan, tan)
GE_BY_LANE(arcsin, asin)
GE_BY_LANE(arccos, acos)
GE_BY_LANE(arctan, atan)
GE_BY_LANE2(arctan2, atan2)
