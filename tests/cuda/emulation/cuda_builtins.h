/* What NVRTC has built in, for a host compiler. blocks.c runs the threads. */
#define __CUDACC__ 1
#undef __SSE2__
#undef __aarch64__

#define __device__
#define __global__ __attribute__((visibility("default")))
#define __shared__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_assume(fact)
#define memcpy __builtin_memcpy

extern "C" {
extern struct ge_dim { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;
void __syncthreads();
void emulate_shuffle(void *value, int size, int distance);
void emulate_start_copy(void *shared, const void *global, int size);
void emulate_finish_copies();
}

template <class T> static T __shfl_xor_sync(unsigned, T value, int distance) {
    emulate_shuffle(&value, sizeof value, distance);
    return value;
}

static inline unsigned long long atomicCAS(unsigned long long *p, unsigned long long old, unsigned long long value) {
    return __sync_val_compare_and_swap(p, old, value);
}

static inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }

#define MATH(name, PARAMETERS, ...)                                                            \
    extern "C" double name PARAMETERS(double) noexcept;                                        \
    extern "C" float name##f PARAMETERS(float) noexcept;                                       \
    static inline float name PARAMETERS(float) { return name##f(__VA_ARGS__); }
#define ONE(T) (T a)
#define TWO(T) (T a, T b)
#define THREE(T) (T a, T b, T c)
#define MATH1(name) MATH(name, ONE, a)
#define MATH2(name) MATH(name, TWO, a, b)
MATH1(sqrt) MATH1(cbrt) MATH1(exp) MATH1(log) MATH1(log2) MATH1(log10) MATH1(fabs)
MATH1(sin) MATH1(cos) MATH1(tan) MATH1(asin) MATH1(acos) MATH1(atan)
MATH1(sinh) MATH1(cosh) MATH1(tanh) MATH1(asinh) MATH1(acosh) MATH1(atanh)
MATH1(exp2) MATH1(expm1) MATH1(log1p) MATH1(erf) MATH1(erfc) MATH1(lgamma) MATH1(tgamma) MATH1(logb)
MATH1(ceil) MATH1(floor) MATH1(trunc) MATH1(round) MATH1(rint) MATH1(nearbyint)
MATH2(pow) MATH2(fmod) MATH2(atan2) MATH2(hypot) MATH2(fmax) MATH2(fmin)
MATH2(copysign) MATH2(fdim) MATH2(remainder) MATH2(nextafter)
MATH(fma, THREE, a, b, c)
#define SCALED(T) (T a, int b)
MATH(ldexp, SCALED, a, b) MATH(scalbn, SCALED, a, b)
extern "C" long lround(double) noexcept, lrint(double) noexcept;
extern "C" long long llround(double) noexcept, llrint(double) noexcept;
extern "C" int ilogb(double) noexcept;
#define isnan __builtin_isnan
#define isinf __builtin_isinf
#define isfinite __builtin_isfinite
#define signbit __builtin_signbit
