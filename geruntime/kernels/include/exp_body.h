/* The exponentials of exponential.h, for each_float.h. Each writes x = n log(2) + r, n whole and r small. */

/* An exponent n travels as the float n + GE_EXPONENT_CARRIER, whose lowest bits are n + 2 * bias. */
#define GE_EXPONENT_CARRIER (GE_ROUNDER + 2 * GE_EXPONENT_BIAS)

/* 2^n for |n| <= 2 * bias, as two factors that exist even where their product does not: overflow and gradual
 * underflow then come from the last multiplication. For the lowest n both are 0, so a masked attention score
 * never takes the processor's slow path for denormals. */
typedef struct { GE_REAL first, second; } GE_FN(factors);

GE_INLINE GE_FN(factors) GE_FN(two_to)(GE_REAL carried) {
    GE_BITS both = (GE_BITS)carried, half = both >> 1;
    GE_BITS first = half << GE_MANTISSA_BITS, second = (both - half) << GE_MANTISSA_BITS;
    return (GE_FN(factors)){(GE_REAL)first, (GE_REAL)second};
}

/* 2^n exp(r). The first factor is applied beside the polynomial, not after it, which shortens the chain. */
GE_INLINE GE_REAL GE_FN(scaled_exp)(GE_REAL r, GE_FN(factors) scale) {
    return GE_FN(fma)(GE_POLYNOMIAL(r, GE_FN(exp_p)), r * scale.first, scale.first) * scale.second;
}

GE_INLINE GE_REAL GE_FN(minus_n_ln2)(GE_REAL x, GE_REAL n) {
    x = GE_FN(fma)(n, GE_CONST(-GE_FN(ln2_parts)[0]), x);
    return GE_FN(fma)(n, GE_CONST(-GE_FN(ln2_parts)[1]), x);
}

GE_INLINE GE_REAL GE_FN(exp)(GE_REAL x) {
    x = GE_FN(clamp)(x, -2 * GE_EXPONENT_BIAS * GE_LN2, 2 * GE_EXPONENT_BIAS * GE_LN2);
    GE_REAL carried = GE_FN(fma)(x, GE_CONST(GE_LOG2_E), GE_CONST(GE_EXPONENT_CARRIER));
    return GE_FN(scaled_exp)(GE_FN(minus_n_ln2)(x, carried - GE_EXPONENT_CARRIER), GE_FN(two_to)(carried));
}

/* The bits of exp for x <= 0 or NaN, which is all that softmax asks for, in four instructions fewer: with
 * nothing to overflow, the second factor is a constant. */
GE_INLINE GE_REAL GE_FN(exp_of_nonpositive)(GE_REAL x) {
    int bias = GE_EXPONENT_BIAS + GE_PICK(48, 106);
    GE_REAL second = GE_CONST(GE_PICK(0x1p-48, 0x1p-106)), rounder = GE_CONST(GE_ROUNDER + bias);
    x = GE_FN(larger)(GE_CONST(-bias * GE_LN2), x);
    GE_REAL carried = GE_FN(fma)(x, GE_CONST(GE_LOG2_E), rounder);
    GE_FN(factors) scale = {(GE_REAL)((GE_BITS)carried << GE_MANTISSA_BITS), second};
    return GE_FN(scaled_exp)(GE_FN(minus_n_ln2)(x, carried - rounder), scale);
}

GE_INLINE GE_REAL GE_FN(exp2)(GE_REAL x) {
    x = GE_FN(clamp)(x, -2 * GE_EXPONENT_BIAS, 2 * GE_EXPONENT_BIAS);
    GE_REAL carried = x + GE_EXPONENT_CARRIER;
    GE_REAL r = (x - (carried - GE_EXPONENT_CARRIER)) * GE_CONST(GE_LN2);
    return GE_FN(scaled_exp)(r, GE_FN(two_to)(carried));
}

/* expm1(x) / 2^k = h expm1(r) + (h - 2^-k) with h = 2^(n - k), for x from -bias / 2 to just past overflow. */
GE_INLINE GE_REAL GE_FN(shrunk_expm1)(GE_REAL x, int k) {
    GE_REAL rounder = GE_CONST(GE_ROUNDER + (GE_EXPONENT_BIAS - k));
    GE_REAL carried = GE_FN(fma)(x, GE_CONST(GE_LOG2_E), rounder);
    GE_REAL h = (GE_REAL)((GE_BITS)carried << GE_MANTISSA_BITS);
    GE_REAL r = GE_FN(minus_n_ln2)(x, carried - rounder);
    GE_REAL small = GE_FN(fma)(GE_POLYNOMIAL(r, GE_FN(expm1_p)), r * r, r);
    return GE_FN(fma)(h, small, h - GE_CONST(1.0 / (1 << k)));
}

GE_INLINE GE_REAL GE_FN(expm1)(GE_REAL x) {
    GE_REAL half = GE_FN(shrunk_expm1)(GE_FN(clamp)(x, -40, (GE_EXPONENT_BIAS + 1.25) * GE_LN2), 1);
    /* Halving would cost a denormal its last bit, and -0 its sign. */
    return GE_FN(where)(GE_FN(absolute)(x) < 0x1p-60f, x, half + half);
}
