/* The body of power.h, for each_float.h. */

#if GE_HAS_FMA
/* The exponent y log(x) needs a dozen more bits than the type has, so it is a sum of two floats. */
#define GE_TWOFOLD GE_FN(twofold)
typedef struct { GE_REAL high, low; } GE_TWOFOLD;

/* Exact, if a is 0 or the larger. */
GE_INLINE GE_TWOFOLD GE_FN(twofold_sum)(GE_REAL a, GE_REAL b) { return (GE_TWOFOLD){a + b, (a - (a + b)) + b}; }

GE_INLINE GE_TWOFOLD GE_FN(twofold_product)(GE_TWOFOLD a, GE_REAL b) {
    return (GE_TWOFOLD){a.high * b, GE_FN(fma)(a.low, b, GE_FN(fma)(a.high, b, -(a.high * b)))};
}

/* n log(2) + 2 atanh(s) with s = f / (2 + f), with ten bits to spare. What s lacks counts by the slope. */
GE_INLINE GE_TWOFOLD GE_FN(twofold_log)(GE_REAL x) {
    const GE_FN(binary) parts = GE_FN(split)(x);
    const GE_TWOFOLD below = GE_FN(twofold_sum)(GE_CONST(2), parts.f);
    const GE_REAL reciprocal = 1 / below.high, s = parts.f * reciprocal, z = s * s;
    const GE_REAL lack = GE_FN(fma)(-s, below.low, GE_FN(fma)(-s, below.high, parts.f)) * (reciprocal + reciprocal);
    const GE_TWOFOLD cube = GE_FN(twofold_product)((GE_TWOFOLD){z, GE_FN(fma)(s, s, -z)}, s);
    const GE_TWOFOLD third = GE_FN(twofold_product)(cube, GE_CONST(GE_FN(two_thirds_parts)[0]));
    const GE_TWOFOLD first = GE_FN(twofold_sum)(parts.n * GE_FN(ln2_parts)[0], s + s);
    const GE_TWOFOLD second = GE_FN(twofold_sum)(first.high, third.high);

    GE_REAL small = GE_FN(fma)(cube.high, GE_CONST(GE_FN(two_thirds_parts)[1]), third.low);
    small += GE_FN(fma)(lack, GE_FN(fma)(z, z, z), lack);
    small += GE_FN(fma)(parts.n, GE_CONST(GE_FN(ln2_parts)[1]), first.low + second.low);
    return GE_FN(twofold_sum)(second.high, GE_FN(fma)(cube.high * z, GE_POLYNOMIAL(z, GE_FN(power_log_p)), small));
}

GE_INLINE GE_REAL GE_FN(positive_power)(GE_REAL x, GE_REAL y) {
    const GE_TWOFOLD logarithm = GE_FN(twofold_log)(x);
    const GE_TWOFOLD finished = {GE_FN(finish_log)(x, logarithm.high), logarithm.low};
    const GE_TWOFOLD exponent = GE_FN(twofold_product)(finished, y);
    const GE_REAL high = GE_FN(clamp)(exponent.high, -GE_EXPONENT_BIAS, GE_EXPONENT_BIAS);
    const GE_REAL carrier = GE_CONST(GE_EXPONENT_CARRIER);
    const GE_REAL low = GE_FN(where)(high == exponent.high, exponent.low, GE_CONST(0));
    const GE_REAL carried = GE_FN(fma)(high, GE_CONST(GE_LOG2_E), carrier), n = carried - carrier;
    const GE_TWOFOLD r = GE_FN(twofold_sum)(GE_FN(fma)(n, GE_CONST(-GE_FN(ln2_parts)[0]), high),
                                        GE_FN(fma)(n, GE_CONST(-GE_FN(ln2_parts)[1]), low));
    const GE_TWOFOLD line = GE_FN(twofold_sum)(GE_CONST(1), r.high);
    const GE_REAL bend = GE_FN(fma)(r.high * r.high, GE_POLYNOMIAL(r.high, GE_FN(expm1_p)),
                                   GE_FN(fma)(r.low, line.high, line.low));
    const GE_FN(factors) scale = GE_FN(two_to)(carried);
    return (line.high + bend) * scale.first * scale.second;
}
#undef GE_TWOFOLD
#else
GE_BY_LANE2(positive_power, pow)
#endif

GE_INLINE GE_REAL GE_FN(power)(GE_REAL x, GE_REAL y) {
    GE_REAL size = GE_FN(absolute)(x), result = GE_FN(positive_power)(size, y), half_y = y * 0.5f;
    if (!GE_ANY(((GE_MASK)x < 0) | (result != result))) return result;
    /* 1^y is 1 even for an infinite y or NaN; (-1)^y only for the first. */
    GE_MASK unit = (x == 1) | ((x == -1) & (y == y)) | (y == 0);
    GE_MASK whole = GE_FN(trunc)(y) == y, odd = whole & (GE_FN(trunc)(half_y) != half_y);
    result = GE_FN(flip_sign)(GE_FN(where)(unit, GE_CONST(1), result), GE_FN(sign_of)(x) & (GE_BITS)odd);
    return GE_FN(where)((x < 0) & (x > -GE_INFINITY) & ~whole, GE_CONST(GE_NAN), result);
}

/* Triples the digits of r, which is near m^(-1/3). Unlike the root itself, that takes no division. */
GE_INLINE GE_REAL GE_FN(refine_inverse_cbrt)(GE_REAL m, GE_REAL r) {
    const GE_REAL lack = GE_FN(fma)(-m * r, r * r, GE_CONST(1));
    return GE_FN(fma)(GE_FN(fma)(lack, GE_CONST(2.0 / 9), GE_CONST(1.0 / 3)), lack * r, r);
}

/* With |x| = 8^k m: two terms each of log and exp guess m^(-1/3) within 2%, and Newton's method has the last step. */
GE_INLINE GE_REAL GE_FN(cbrt)(GE_REAL x) {
    GE_REAL size = GE_FN(absolute)(x), third = GE_CONST(1.0 / 3), rounder = GE_CONST(GE_ROUNDER + GE_EXPONENT_BIAS);
    GE_FN(binary) parts = GE_FN(split)(size);
    GE_REAL carried = GE_FN(fma)(parts.n, third, rounder), rest = GE_FN(fma)(carried - rounder, GE_CONST(-3), parts.n);
    GE_REAL scale = (GE_REAL)((GE_BITS)(rest + rounder) << GE_MANTISSA_BITS), m = GE_FN(fma)(parts.f, scale, scale);
    GE_REAL u = GE_FN(fma)(parts.f * -0.5f, parts.f, GE_FN(fma)(rest, GE_CONST(GE_LN2), parts.f));
    GE_REAL r = GE_FN(fma)(GE_FN(fma)(u, GE_CONST(1.0 / 18), -third), u, GE_CONST(1));
    GE_UNROLLED for (int step = 0; step < GE_PICK(1, 2); step++) r = GE_FN(refine_inverse_cbrt)(m, r);
    GE_REAL guess = m * (r * r), square = guess * guess;
    GE_REAL lack = GE_FN(fma)(GE_FN(fma)(-guess, guess, square), guess, GE_FN(fma)(-square, guess, m));
    GE_REAL root = GE_FN(fma)(lack, r * r * third, guess) * (GE_REAL)((GE_BITS)carried << GE_MANTISSA_BITS);
    return GE_FN(where)((size > 0) & (size < GE_INFINITY), GE_FN(flip_sign)(root, GE_FN(sign_of)(x)), x);
}
