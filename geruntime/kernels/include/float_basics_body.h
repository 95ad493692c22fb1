/* The body of float_basics.h, for each_float.h. */

/* Whether the vector is exactly one register, as an operand of assembly must be. */
#define GE_ONE_REGISTER (GE_LANES * GE_PICK(4, 8) >= 16 && GE_LANES * GE_PICK(4, 8) <= GE_REGISTER_BYTES)

/* mask ? a : b, without narrowing a mask of 8-byte lanes to a ge_bool and widening it again. */
GE_INLINE GE_REAL GE_FN(where)(GE_MASK mask, GE_REAL a, GE_REAL b) {
    return GE_PICK(ge_select_f32, ge_blend_f64)(mask, a, b);
}

GE_INLINE GE_BITS GE_FN(sign_of)(GE_REAL x) { return (GE_BITS)x & GE_SIGN_BIT; }
GE_INLINE GE_REAL GE_FN(flip_sign)(GE_REAL x, GE_BITS sign) { return (GE_REAL)((GE_BITS)x ^ sign); }
GE_INLINE GE_REAL GE_FN(absolute)(GE_REAL x) { return (GE_REAL)((GE_BITS)x & ~GE_SIGN_BIT); }

/* The smaller and the larger of two values. A NaN in b comes through; a NaN in a may not. */
GE_INLINE GE_REAL GE_FN(smaller)(GE_REAL a, GE_REAL b) {
#if GE_ONE_REGISTER && defined(GE_INSTRUCTION2)
    return GE_INSTRUCTION2("min", a, b);
#else
    return GE_FN(where)(a < b, a, b);
#endif
}

GE_INLINE GE_REAL GE_FN(larger)(GE_REAL a, GE_REAL b) {
#if GE_ONE_REGISTER && defined(GE_INSTRUCTION2)
    return GE_INSTRUCTION2("max", a, b);
#else
    return GE_FN(where)(a > b, a, b);
#endif
}

/* NaN stays NaN. */
GE_INLINE GE_REAL GE_FN(clamp)(GE_REAL x, double low, double high) {
    return GE_FN(smaller)(GE_CONST(high), GE_FN(larger)(GE_CONST(low), x));
}

GE_INLINE GE_REAL GE_FN(sqrt)(GE_REAL x) {
#if GE_ONE_REGISTER && defined(GE_INSTRUCTION)
    return GE_INSTRUCTION("sqrt", x);
#else
    for (int lane = 0; lane < GE_LANES; lane++) x[lane] = GE_LIBM(sqrt)(x[lane]);
    return x;
#endif
}

#if GE_ONE_REGISTER && defined(GE_ROUND)
GE_INLINE GE_REAL GE_FN(rint)(GE_REAL x) { return GE_ROUND(x, "8", "n"); }
GE_INLINE GE_REAL GE_FN(floor)(GE_REAL x) { return GE_ROUND(x, "9", "m"); }
GE_INLINE GE_REAL GE_FN(ceil)(GE_REAL x) { return GE_ROUND(x, "10", "p"); }
GE_INLINE GE_REAL GE_FN(trunc)(GE_REAL x) { return GE_ROUND(x, "11", "z"); }
#else
GE_INLINE GE_REAL GE_FN(rint)(GE_REAL x) {
    GE_REAL size = GE_FN(absolute)(x);
    GE_REAL whole = (size + GE_FIRST_WHOLE) - GE_FIRST_WHOLE;
    return GE_FN(where)(size < GE_FIRST_WHOLE, GE_FN(flip_sign)(whole, GE_FN(sign_of)(x)), x);
}
GE_INLINE GE_REAL GE_FN(floor)(GE_REAL x) {
    GE_REAL nearest = GE_FN(rint)(x);
    return GE_FN(where)(nearest > x, nearest - 1, nearest);
}
GE_INLINE GE_REAL GE_FN(ceil)(GE_REAL x) { return -GE_FN(floor)(-x); }
GE_INLINE GE_REAL GE_FN(trunc)(GE_REAL x) {
    return GE_FN(flip_sign)(GE_FN(floor)(GE_FN(absolute)(x)), GE_FN(sign_of)(x));
}
#endif

/* terms[0] + terms[step] x + terms[2 * step] x^2 ..., by Horner's rule. */
GE_INLINE GE_REAL GE_FN(horner)(GE_REAL x, const GE_PICK(float, double) *terms, int count, int step) {
    GE_REAL sum = GE_CONST(terms[(count - 1) * step]);
    GE_UNROLLED for (int power = count - 2; power >= 0; power--)
        sum = GE_FN(fma)(sum, x, GE_CONST(terms[power * step]));
    return sum;
}

/* A long chain leaves the processor waiting, so its even and odd powers go side by side. */
GE_INLINE GE_REAL GE_FN(polynomial)(GE_REAL x, const GE_PICK(float, double) *terms, int count) {
    if (count < 8) return GE_FN(horner)(x, terms, count, 1);
    GE_REAL odd = GE_FN(horner)(x * x, terms + 1, count / 2, 2);
    return GE_FN(fma)(odd, x, GE_FN(horner)(x * x, terms, count - count / 2, 2));
}

#ifdef __CUDACC__
GE_INLINE GE_REAL ge_polynomial(GE_REAL x, const GE_PICK(float, double) *terms, int count) {
    return GE_FN(polynomial)(x, terms, count);
}
#endif

#undef GE_ONE_REGISTER
