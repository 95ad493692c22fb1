/* What the floating-point functions are built from: signs, clamps, roots, rounding and polynomials. */
#ifndef GE_FLOAT_BASICS_H
#define GE_FLOAT_BASICS_H

#include "vector.h"

#define GE_INFINITY __builtin_inff()
#define GE_NAN __builtin_nanf("")

/* Instructions that C's operators cannot ask for. One line of assembly serves every width and both
 * compilers, whose builtins differ from each other and from release to release. */
#define GE_ASSEMBLY(text, place, ...) \
    __extension__({ GE_REAL out_; __asm__(text : place(out_) : __VA_ARGS__); out_; })

#if defined(__aarch64__)
#define GE_OPERAND(n) "%" #n GE_PICK(".4s", ".2d")
#define GE_INSTRUCTION(name, a) GE_ASSEMBLY("f" name " " GE_OPERAND(0) ", " GE_OPERAND(1), "=w", "w"(a))
#define GE_INSTRUCTION2(name, a, b) \
    GE_ASSEMBLY("f" name " " GE_OPERAND(0) ", " GE_OPERAND(1) ", " GE_OPERAND(2), "=w", "w"(a), "w"(b))
#define GE_ROUND(a, x86_mode, arm_mode) GE_INSTRUCTION("rint" arm_mode, a)

#elif defined(__AVX__)
#define GE_PACKED(name) "v" name GE_PICK("ps ", "pd ")
#define GE_INSTRUCTION(name, a) GE_ASSEMBLY(GE_PACKED(name) "%1, %0", "=x", "x"(a))
#define GE_INSTRUCTION2(name, a, b) GE_ASSEMBLY(GE_PACKED(name) "%2, %1, %0", "=x", "x"(a), "x"(b))
#ifdef __AVX512VL__
#define GE_ROUNDING GE_PACKED("rndscale")
#else
#define GE_ROUNDING GE_PACKED("round")
#endif
#define GE_ROUND(a, x86_mode, arm_mode) GE_ASSEMBLY(GE_ROUNDING "$" x86_mode ", %1, %0", "=x", "x"(a))

#elif defined(__SSE2__)
#define GE_PACKED(name) name GE_PICK("ps ", "pd ")
#define GE_INSTRUCTION(name, a) GE_ASSEMBLY(GE_PACKED(name) "%1, %0", "=x", "x"(a))
#define GE_INSTRUCTION2(name, a, b) GE_ASSEMBLY(GE_PACKED(name) "%2, %0", "=x", "0"(a), "x"(b))
#endif

/* The polynomial whose terms are in an array of coefficients.h. */
#ifdef __CUDACC__
#define GE_POLYNOMIAL(x, terms) ge_polynomial(x, terms, sizeof terms / sizeof *terms)
#elif GE_ONLY_FLOAT32
#define GE_POLYNOMIAL(x, terms) ge_polynomial_f32(x, terms, sizeof terms / sizeof *terms)
#else
#define GE_POLYNOMIAL(x, terms) \
    _Generic(x, ge_f32: ge_polynomial_f32, ge_f64: ge_polynomial_f64)(x, terms, sizeof terms / sizeof *terms)
#endif

/* For a rare function: define it by calling the C library once a lane. */
#define GE_BY_LANE(name, libm_name)                                                        \
    static inline GE_REAL GE_FN(name)(GE_REAL x) {                                         \
        for (int lane = 0; lane < GE_LANES; lane++) x[lane] = GE_LIBM(libm_name)(x[lane]); \
        return x;                                                                          \
    }
#define GE_BY_LANE2(name, libm_name)                                                                \
    static inline GE_REAL GE_FN(name)(GE_REAL a, GE_REAL b) {                                       \
        for (int lane = 0; lane < GE_LANES; lane++) a[lane] = GE_LIBM(libm_name)(a[lane], b[lane]); \
        return a;                                                                                   \
    }

#define GE_BODY "float_basics_body.h"
#include "each_float.h"

#endif
