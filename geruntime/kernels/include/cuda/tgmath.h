/* For a user's op. CUDA overloads the math functions for float and double already, and this adds C's rule for
 * the rest: with an integer or mixed arguments, they work in double. */
#ifndef GE_CUDA_TGMATH_H
#define GE_CUDA_TGMATH_H

#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define M_E 2.7182818284590452354
#define M_LN2 0.69314718055994530942
#define M_PI 3.14159265358979323846
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440

#define GE_PROMOTE(name) \
    template <class A> GE_INLINE double name(A a) { return name((double)a); }
#define GE_PROMOTE2(name) \
    template <class A, class B> GE_INLINE double name(A a, B b) { return name((double)a, (double)b); }

GE_PROMOTE(sqrt) GE_PROMOTE(cbrt) GE_PROMOTE(exp) GE_PROMOTE(log) GE_PROMOTE(log2) GE_PROMOTE(log10)
GE_PROMOTE2(pow) GE_PROMOTE2(fmax) GE_PROMOTE2(fmin) GE_PROMOTE2(fmod) GE_PROMOTE2(fdim)
GE_PROMOTE2(atan2) GE_PROMOTE2(hypot) GE_PROMOTE2(copysign) GE_PROMOTE2(remainder)

#endif
