/* The body of power.h, for each_float.h. */

GE_INLINE GE_REAL GE_FN(power)(GE_REAL x, GE_REAL y) {
    GE_REAL size = GE_FN(absolute)(x), result = GE_FN(positive_power)(size, y), half_y = y * 0.5f;
    if (!GE_ANY(((GE_MASK)x < 0) | (result != result))) return result;
    /* 1^y is 1 even for an infinite y or NaN; (-1)^y only for the first. */
    GE_MASK unit = (x == 1) | ((x == -1) & (y == y)) | (y == 0);
    GE_MASK whole = GE_FN(trunc)(y) == y, odd = whole & (GE_FN(trunc)(half_y) != half_y);
    result = GE_FN(flip_sign)(GE_FN(where)(unit, GE_CONST(1), result), GE_FN(sign_of)(x) & (GE_BITS)odd);
    return GE_FN(where)((x < 0) & (x > -GE_INFINITY) & ~whole, GE_CONST(GE_NAN), result);
}

/* With |x| = 8^k m: a guess by way of the logarithm of m, and one step of Newton's method. */
GE_INLINE GE_REAL GE_FN(cbrt)(GE_REAL x) {
    GE_REAL size = GE_FN(absolute)(x), third = GE_CONST(1.0 / 3), rounder = GE_CONST(GE_ROUNDER + GE_EXPONENT_BIAS);
    GE_FN(binary) parts = GE_FN(split)(size);
    GE_REAL carried = GE_FN(fma)(parts.n, third, rounder), rest = parts.n - 3 * (carried - rounder);
    GE_REAL m = (1 + parts.f) * (GE_REAL)((GE_BITS)(rest + rounder) << GE_MANTISSA_BITS);
    GE_REAL r = GE_FN(fma)(rest, GE_CONST(GE_LN2), parts.f - GE_FN(log1p_shortfall)(parts.f)) * third;
    GE_REAL guess = GE_FN(fma)(GE_POLYNOMIAL(r, GE_FN(exp_p)), r, GE_CONST(1)), square = guess * guess;
    GE_REAL lack = GE_FN(fma)(-square, guess, m) - GE_FN(fma)(guess, guess, -square) * guess;
    GE_REAL root = (guess + lack / (3 * square)) * (GE_REAL)((GE_BITS)carried << GE_MANTISSA_BITS);
    return GE_FN(where)((size > 0) & (size < GE_INFINITY), GE_FN(flip_sign)(root, GE_FN(sign_of)(x)), x);
}
