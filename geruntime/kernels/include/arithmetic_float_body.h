/* The floating-point half of arithmetic.h, for each_float.h. See float_basics.h for a few more. */

GE_INLINE GE_REAL GE_FN(add)(GE_REAL a, GE_REAL b) { return a + b; }
GE_INLINE GE_REAL GE_FN(subtract)(GE_REAL a, GE_REAL b) { return a - b; }
GE_INLINE GE_REAL GE_FN(multiply)(GE_REAL a, GE_REAL b) { return a * b; }
GE_INLINE GE_REAL GE_FN(divide)(GE_REAL a, GE_REAL b) { return a / b; }
GE_INLINE GE_REAL GE_FN(fused_multiply_add)(GE_REAL a, GE_REAL b, GE_REAL c) { return GE_FN(fma)(a, b, c); }
GE_INLINE GE_REAL GE_FN(negative)(GE_REAL x) { return -x; }

GE_INLINE ge_bool GE_FN(isnan)(GE_REAL x) { return GE_BOOL(x != x); }
GE_INLINE ge_bool GE_FN(isinf)(GE_REAL x) { return GE_BOOL(GE_FN(absolute)(x) == GE_INFINITY); }
GE_INLINE ge_bool GE_FN(isfinite)(GE_REAL x) { return GE_BOOL(GE_FN(absolute)(x) < GE_INFINITY); }
GE_INLINE ge_bool GE_FN(signbit)(GE_REAL x) { return GE_BOOL((GE_MASK)x < 0); }

GE_INLINE GE_REAL GE_FN(copysign)(GE_REAL a, GE_REAL b) {
    return GE_FN(flip_sign)(GE_FN(absolute)(a), GE_FN(sign_of)(b));
}

GE_INLINE GE_REAL GE_FN(sign)(GE_REAL x) {
    GE_REAL unit = GE_FN(where)(x == 0, GE_CONST(0), GE_FN(copysign)(GE_CONST(1), x));
    return GE_FN(where)(x != x, x, unit);
}

/* A true mask is all ones, which is a NaN. */
GE_INLINE GE_REAL GE_FN(maximum)(GE_REAL a, GE_REAL b) {
    return (GE_REAL)((GE_MASK)GE_FN(larger)(a, b) | (a != a));
}
GE_INLINE GE_REAL GE_FN(minimum)(GE_REAL a, GE_REAL b) {
    return (GE_REAL)((GE_MASK)GE_FN(smaller)(a, b) | (a != a));
}
GE_INLINE GE_REAL GE_FN(fmax)(GE_REAL a, GE_REAL b) { return GE_FN(where)((a > b) | (b != b), a, b); }
GE_INLINE GE_REAL GE_FN(fmin)(GE_REAL a, GE_REAL b) { return GE_FN(where)((a < b) | (b != b), a, b); }

GE_INLINE GE_REAL GE_FN(nextafter)(GE_REAL a, GE_REAL b) {
    const GE_MASK step = ((a < b) ^ (a > 0)) | 1; /* of the bits, which count outwards from 0 */
    const GE_REAL next = GE_FN(where)(a == 0, (GE_REAL)(GE_FN(sign_of)(b) | 1), (GE_REAL)((GE_BITS)a + (GE_BITS)step));
    return (GE_REAL)((GE_MASK)GE_FN(where)(a == b, b, next) | (a != a) | (b != b));
}

/* The two results of frexp. A denormal is first made normal. */
GE_INLINE GE_BITS GE_FN(normal_bits)(GE_REAL x) {
    return (GE_BITS)(x * GE_FN(where)(GE_FN(absolute)(x) < 0x1p-126f, GE_CONST(0x1p64), GE_CONST(1)));
}
GE_INLINE GE_MASK GE_FN(has_exponent)(GE_REAL x) { return (x != 0) & (GE_FN(absolute)(x) < GE_INFINITY); }

GE_INLINE GE_REAL GE_FN(mantissa)(GE_REAL x) {
    const GE_BITS bits = (GE_FN(normal_bits)(x) & ~(GE_BITS)GE_CONST(GE_INFINITY)) | (GE_BITS)GE_CONST(0.5);
    return GE_FN(where)(GE_FN(has_exponent)(x), (GE_REAL)bits, x);
}

GE_INLINE GE_REAL GE_FN(exponent)(GE_REAL x) {
    const GE_BITS field = (GE_FN(normal_bits)(x) & ~GE_SIGN_BIT) >> GE_MANTISSA_BITS;
    const GE_REAL whole = (GE_REAL)(field | (GE_BITS)GE_CONST(GE_ROUNDER)) - (GE_ROUNDER + GE_EXPONENT_BIAS - 1);
    const GE_REAL lifted = GE_FN(where)(GE_FN(absolute)(x) < 0x1p-126f, GE_CONST(64), GE_CONST(0));
    return GE_FN(where)(GE_FN(has_exponent)(x), whole - lifted, GE_CONST(0));
}

/* Within 1.5 ulp. Operands whose squares would overflow or vanish are scaled by a power of two. */
GE_INLINE GE_REAL GE_FN(hypot)(GE_REAL a, GE_REAL b) {
    const GE_REAL square = GE_FN(fma)(a, a, b * b), one = GE_CONST(1);
    const GE_MASK is_large = ~(square < GE_INFINITY);
    const GE_MASK is_small = (square < GE_PICK(0x1p-100f, 0x1p-960)) & ((GE_REAL)((GE_BITS)a | (GE_BITS)b) != 0);
    if (!GE_ANY(is_large | is_small)) return GE_FN(sqrt)(square);
    const GE_REAL up = GE_CONST(GE_PICK(0x1p90, 0x1p600)), down = GE_CONST(GE_PICK(0x1p-90, 0x1p-600));
    const GE_REAL scale = GE_FN(where)(is_large, down, GE_FN(where)(is_small, up, one));
    const GE_REAL x = GE_FN(absolute)(a) * scale, y = GE_FN(absolute)(b) * scale;
    const GE_REAL length = GE_FN(sqrt)(GE_FN(fma)(x, x, y * y)) / scale;
    return GE_FN(where)((x == GE_INFINITY) | (y == GE_INFINITY), GE_CONST(GE_INFINITY), length);
}

GE_BY_LANE2(libm_fmod, fmod)

/* Exact. While the quotient is small enough to have a fraction, one fused step gives the remainder, or the
 * remainder less the divisor where the division rounded up to an integer. */
GE_INLINE GE_REAL GE_FN(fmod)(GE_REAL a, GE_REAL b) {
    GE_REAL dividend = GE_FN(absolute)(a), divisor = GE_FN(absolute)(b);
    GE_REAL quotient = GE_FN(trunc)(dividend / divisor);
    GE_MASK hard = (quotient >= GE_FIRST_WHOLE) | (divisor == GE_INFINITY);
    if (!GE_HAS_FMA || GE_ANY(hard)) return GE_FN(libm_fmod)(a, b);
    GE_REAL rest = GE_FN(fma)(-quotient, divisor, dividend);
    return GE_FN(flip_sign)(GE_FN(where)(rest < 0, rest + divisor, rest), GE_FN(sign_of)(a));
}

/* Where a division that rounds down differs from one that truncates and leaves `rest`. */
GE_INLINE GE_MASK GE_FN(truncated_up)(GE_REAL rest, GE_REAL divisor) {
    return (rest != 0) & ((rest < 0) ^ (divisor < 0));
}

GE_INLINE GE_REAL GE_FN(remainder)(GE_REAL a, GE_REAL b) {
    GE_REAL rest = GE_FN(fmod)(a, b);
    return GE_FN(copysign)(GE_FN(where)(GE_FN(truncated_up)(rest, b), rest + b, rest), b);
}

/* Not floor(a / b), which makes 1 // 0.1 ten: the quotient that goes with the exact remainder. */
GE_INLINE GE_REAL GE_FN(floor_divide)(GE_REAL a, GE_REAL b) {
    GE_REAL rest = GE_FN(fmod)(a, b);
    GE_REAL almost = (a - rest) / b;
    almost = GE_FN(where)(GE_FN(truncated_up)(rest, b), almost - 1, almost);
    GE_REAL whole = GE_FN(floor)(almost);
    whole = GE_FN(where)(almost - whole > GE_CONST(0.5), whole + 1, whole);
    return GE_FN(where)(b == 0, a / b, GE_FN(copysign)(whole, a / b));
}
