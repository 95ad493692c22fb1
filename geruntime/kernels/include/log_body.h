/* The logarithms of exponential.h, for each_float.h. Each writes x = 2^n (1 + f), n whole and f small. */

typedef struct { GE_REAL n, f; } GE_FN(binary);

#if defined(__AVX512F__) && GE_LANES * GE_PICK(4, 8) == 64
/* For a positive, finite x. 1 + f lies between sqrt(1/2) and sqrt(2). */
GE_INLINE GE_FN(binary) GE_FN(split)(GE_REAL x) {
    const GE_REAL mantissa = GE_ASSEMBLY(GE_PACKED("getmant") "$0, %1, %0", "=v", "v"(x));
    const GE_REAL exponent = GE_INSTRUCTION("getexp", x);
    const GE_MASK is_high = mantissa >= GE_CONST(2 * GE_ROOT_HALF);
    const GE_REAL halved = GE_FN(fma)(mantissa, GE_CONST(0.5), GE_CONST(-1));
    return (GE_FN(binary)){GE_FN(where)(is_high, exponent + 1, exponent), GE_FN(where)(is_high, halved, mantissa - 1)};
}

GE_INLINE GE_FN(binary) GE_FN(split_normal)(GE_REAL x) { return GE_FN(split)(x); }

/* `finite` where x is positive and finite, and elsewhere what a logarithm to any base gives. From the right, the
 * digits answer two kinds of NaN, 0, 1, -inf, inf, other negative numbers and other positive ones. */
GE_INLINE GE_REAL GE_FN(finish_log)(GE_REAL x, GE_REAL finite) {
    const GE_BITS answers = (GE_BITS){0} + 0x03530422;
    return GE_ASSEMBLY(GE_PACKED("fixupimm") "$0, %3, %2, %0", "=v", "0"(finite), "v"(x), "v"(answers));
}
#else
/* For a positive, normal x. */
GE_INLINE GE_FN(binary) GE_FN(split_normal)(GE_REAL x) {
    GE_BITS one = (GE_BITS)GE_CONST(1), root_half = (GE_BITS)GE_CONST(GE_ROOT_HALF);
    GE_BITS exponent = ((GE_BITS)x + (one - root_half)) >> GE_MANTISSA_BITS;
    GE_REAL mantissa = (GE_REAL)((GE_BITS)x + one - (exponent << GE_MANTISSA_BITS));
    GE_REAL carried = (GE_REAL)(exponent | (GE_BITS)GE_CONST(GE_ROUNDER));
    return (GE_FN(binary)){carried - (GE_ROUNDER + GE_EXPONENT_BIAS), mantissa - 1};
}

GE_INLINE GE_FN(binary) GE_FN(split)(GE_REAL x) {
    /* A denormal's bits, read as an integer, are x / smallest: converting them needs no slow arithmetic. */
    GE_MASK denormal = x < GE_PICK(0x1p-126f, 0x1p-1022);
    GE_REAL count = (GE_REAL)((GE_BITS)x | (GE_BITS)GE_CONST(GE_FIRST_WHOLE)) - GE_FIRST_WHOLE;
    GE_FN(binary) parts = GE_FN(split_normal)(GE_FN(where)(denormal, count, x));
    parts.n -= GE_FN(where)(denormal, GE_CONST(GE_EXPONENT_BIAS - 1 + GE_MANTISSA_BITS), GE_CONST(0));
    return parts;
}

GE_INLINE GE_REAL GE_FN(finish_log)(GE_REAL x, GE_REAL finite) {
    GE_REAL edge = GE_FN(where)(x == 0, GE_CONST(-GE_INFINITY), (GE_REAL)((GE_MASK)x | (x < 0)));
    return GE_FN(where)((x > 0) & (x < GE_INFINITY), finite, edge);
}
#endif

/* f - log(1 + f). With s = f / (2 + f), 2 s is f - s f, so the division's rounding reaches only this small
 * correction and not the leading term f. */
GE_INLINE GE_REAL GE_FN(log1p_shortfall)(GE_REAL f) {
    GE_REAL s = f / (2 + f), z = s * s;
    return s * GE_FN(fma)(-z, GE_POLYNOMIAL(z, GE_FN(log_p)), f);
}

/* n log(2) + log(1 + f) + extra, adding the smallest terms first. */
GE_INLINE GE_REAL GE_FN(sum_log)(GE_FN(binary) parts, GE_REAL extra) {
    GE_REAL small = GE_FN(fma)(parts.n, GE_CONST(GE_FN(ln2_parts)[1]), extra);
    small -= GE_FN(log1p_shortfall)(parts.f);
    return GE_FN(fma)(parts.n, GE_CONST(GE_FN(ln2_parts)[0]), parts.f + small);
}

GE_INLINE GE_REAL GE_FN(log)(GE_REAL x) {
    return GE_FN(finish_log)(x, GE_FN(sum_log)(GE_FN(split)(x), GE_CONST(0)));
}

/* Exact at powers of two. */
GE_INLINE GE_REAL GE_FN(log2)(GE_REAL x) {
    GE_FN(binary) parts = GE_FN(split)(x);
    GE_REAL natural = parts.f - GE_FN(log1p_shortfall)(parts.f);
    return GE_FN(finish_log)(x, GE_FN(fma)(natural, GE_CONST(GE_LOG2_E), parts.n));
}

/* Exact at the powers of ten that the type holds. */
GE_INLINE GE_REAL GE_FN(log10)(GE_REAL x) {
    GE_FN(binary) parts = GE_FN(split)(x);
    GE_REAL natural = parts.f - GE_FN(log1p_shortfall)(parts.f);
    GE_REAL small = GE_FN(fma)(natural, GE_CONST(GE_LOG10_E), parts.n * GE_FN(log10_2_parts)[1]);
    return GE_FN(finish_log)(x, GE_FN(fma)(parts.n, GE_CONST(GE_FN(log10_2_parts)[0]), small));
}

/* The logarithm of the rounded sum, plus its slope times what the rounding lost. */
GE_INLINE GE_REAL GE_FN(log1p)(GE_REAL x) {
    GE_REAL sum = 1 + x, lost = x - (sum - 1);
    GE_REAL finite = GE_FN(sum_log)(GE_FN(split_normal)(sum), lost / sum);
    return GE_FN(where)(x == 0, x, GE_FN(finish_log)(sum, finite));
}

GE_INLINE GE_REAL GE_FN(logaddexp)(GE_REAL a, GE_REAL b) {
    /* Equal infinities have no difference. */
    GE_REAL gap = GE_FN(where)(a == b, GE_CONST(0), GE_FN(absolute)(a - b));
    return GE_FN(larger)(a, b) + GE_FN(log1p)(GE_FN(exp_of_nonpositive)(-gap));
}

GE_INLINE GE_REAL GE_FN(logaddexp2)(GE_REAL a, GE_REAL b) {
    GE_REAL gap = GE_FN(where)(a == b, GE_CONST(0), GE_FN(absolute)(a - b));
    return GE_FN(larger)(a, b) + GE_FN(log1p)(GE_FN(exp2)(-gap)) * GE_CONST(GE_LOG2_E);
}
