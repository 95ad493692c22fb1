/* What a user's op may take from C's <tgmath.h>, as far as NVRTC lacks it. */
#ifndef GE_CUDA_TGMATH_H
#define GE_CUDA_TGMATH_H

typedef float float_t;
typedef double double_t;

#define INFINITY __builtin_inff()
#define HUGE_VALF INFINITY
#define HUGE_VAL __builtin_inf()
#define NAN __builtin_nanf("")
#define M_E 0x1.5bf0a8b145769p+1
#define M_LOG2E 0x1.71547652b82fep+0
#define M_LOG10E 0x1.bcb7b1526e50ep-2
#define M_LN2 0x1.62e42fefa39efp-1
#define M_LN10 0x1.26bb1bbb55516p+1
#define M_PI 0x1.921fb54442d18p+1
#define M_PI_2 (M_PI / 2)
#define M_PI_4 (M_PI / 4)
#define M_1_PI 0x1.45f306dc9c883p-2
#define M_2_PI (2 * M_1_PI)
#define M_2_SQRTPI 0x1.20dd750429b6dp+0
#define M_SQRT2 0x1.6a09e667f3bcdp+0
#define M_SQRT1_2 (M_SQRT2 / 2)

/* CUDA overloads these for float and double. With an integer or mixed arguments, C works in double. */
#define GE_PROMOTE(name) \
    template <class... A> GE_INLINE auto name(A... a) -> decltype(name((double)a...)) { return name((double)a...); }
#define GE_PROMOTE_FIRST(name) \
    template <class A> GE_INLINE double name(A a, int exponent) { return name((double)a, exponent); }

GE_PROMOTE(sqrt) GE_PROMOTE(cbrt) GE_PROMOTE(hypot) GE_PROMOTE(pow) GE_PROMOTE(fma)
GE_PROMOTE(exp) GE_PROMOTE(exp2) GE_PROMOTE(expm1) GE_PROMOTE(log) GE_PROMOTE(log2) GE_PROMOTE(log10) GE_PROMOTE(log1p)
GE_PROMOTE(sin) GE_PROMOTE(cos) GE_PROMOTE(tan) GE_PROMOTE(asin) GE_PROMOTE(acos) GE_PROMOTE(atan) GE_PROMOTE(atan2)
GE_PROMOTE(sinh) GE_PROMOTE(cosh) GE_PROMOTE(tanh) GE_PROMOTE(asinh) GE_PROMOTE(acosh) GE_PROMOTE(atanh)
GE_PROMOTE(erf) GE_PROMOTE(erfc) GE_PROMOTE(lgamma) GE_PROMOTE(tgamma)
GE_PROMOTE(ceil) GE_PROMOTE(floor) GE_PROMOTE(trunc) GE_PROMOTE(round) GE_PROMOTE(rint) GE_PROMOTE(nearbyint)
GE_PROMOTE(lround) GE_PROMOTE(llround) GE_PROMOTE(lrint) GE_PROMOTE(llrint) GE_PROMOTE(logb) GE_PROMOTE(ilogb)
GE_PROMOTE(fabs) GE_PROMOTE(copysign) GE_PROMOTE(fmax) GE_PROMOTE(fmin) GE_PROMOTE(fdim)
GE_PROMOTE(fmod) GE_PROMOTE(remainder) GE_PROMOTE(nextafter)
GE_PROMOTE_FIRST(ldexp) GE_PROMOTE_FIRST(scalbn)

template <class A, class B> GE_INLINE bool isunordered(A a, B b) { return a != a || b != b; }
template <class A, class B> GE_INLINE bool isgreater(A a, B b) { return a > b; }
template <class A, class B> GE_INLINE bool isgreaterequal(A a, B b) { return a >= b; }
template <class A, class B> GE_INLINE bool isless(A a, B b) { return a < b; }
template <class A, class B> GE_INLINE bool islessequal(A a, B b) { return a <= b; }
template <class A, class B> GE_INLINE bool islessgreater(A a, B b) { return a < b || a > b; }
template <class A> GE_INLINE bool isnormal(A a) {
    return fabs(a) >= (sizeof a == 4 ? 0x1p-126 : 0x1p-1022) && fabs(a) < INFINITY;
}

#endif
