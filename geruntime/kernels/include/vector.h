/* The registers that every kernel computes in, and the few operations that C's operators lack.
 *
 * The includer defines GE_LANES (2, 4, 8 or 16): as many 4-byte lanes as fill a register, or half as many
 * when the kernel has 8-byte values. Any choice is correct; a vector wider than a register is only slower.
 * It may also define GE_ONLY_FLOAT32 as 1: the headers then leave out other types, and parse in half the time.
 */
#ifndef GE_VECTOR_H
#define GE_VECTOR_H

#include <stdint.h>

#if GE_LANES == 2
#define GE_EACH_LANE(f) f(0), f(1)
#elif GE_LANES == 4
#define GE_EACH_LANE(f) f(0), f(1), f(2), f(3)
#elif GE_LANES == 8
#define GE_EACH_LANE(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)
#elif GE_LANES == 16
#define GE_EACH_LANE(f) \
    f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7), f(8), f(9), f(10), f(11), f(12), f(13), f(14), f(15)
#else
#error "define GE_LANES as 2, 4, 8 or 16 before including vector.h"
#endif

#if defined(__AVX512F__)
#define GE_REGISTER_BYTES 64
#elif defined(__AVX2__)
#define GE_REGISTER_BYTES 32
#else
#define GE_REGISTER_BYTES 16
#endif

#ifdef __CUDACC__
#include <vector_template.h>
#else
#define GE_INLINE static inline __attribute__((always_inline, unused))
#define GE_VECTOR(scalar, lanes) scalar __attribute__((vector_size((lanes) * sizeof(scalar))))
#endif
#define GE_LIKELY(condition) __builtin_expect(!!(condition), 1)

/* Given a count, Clang unrolls by it before inlining has made the bounds constant. */
#ifdef __clang__
#define GE_UNROLLED _Pragma("clang loop unroll(full)")
#else
#define GE_UNROLLED _Pragma("GCC unroll 16")
#endif

typedef GE_VECTOR(float, GE_LANES) ge_f32;
typedef GE_VECTOR(double, GE_LANES) ge_f64;
typedef GE_VECTOR(int32_t, GE_LANES) ge_i32;
typedef GE_VECTOR(uint32_t, GE_LANES) ge_u32;
typedef GE_VECTOR(int64_t, GE_LANES) ge_i64;
typedef GE_VECTOR(uint64_t, GE_LANES) ge_u64;
typedef ge_i32 ge_bool; /* 0 or -1 in each lane */
typedef struct { ge_f32 re, im; } ge_c64;
typedef struct { ge_f64 re, im; } ge_c128;

/* C's conversion, lane by lane. A float must lie within the range of an integer target.
 * GCC 12 splits a widening __builtin_convertvector in halves, but makes one instruction of an initialiser. */
#ifdef __CUDACC__
#define GE_CONVERT(v, REG) __builtin_convertvector(v, ge_##REG)
#else
#define GE_LANE_OF_NARROW(lane) narrow_[lane]
#define GE_CONVERT(v, REG)                                                                               \
    __builtin_choose_expr(sizeof(ge_##REG) > sizeof(v),                                                  \
                          ({ __auto_type narrow_ = (v); (ge_##REG){GE_EACH_LANE(GE_LANE_OF_NARROW)}; }), \
                          __builtin_convertvector(v, ge_##REG))
#endif

/* Bit casts. */
GE_INLINE ge_u32 ge_bits_f32(ge_f32 v) { return (ge_u32)v; }
GE_INLINE ge_u64 ge_bits_f64(ge_f64 v) { return (ge_u64)v; }
GE_INLINE ge_f32 ge_f32_from_bits(ge_u32 v) { return (ge_f32)v; }
GE_INLINE ge_f64 ge_f64_from_bits(ge_u64 v) { return (ge_f64)v; }

#define GE_SCALAR(lane) x
GE_INLINE ge_i32 ge_splat_i32(int32_t x) { return (ge_i32){GE_EACH_LANE(GE_SCALAR)}; }
GE_INLINE ge_u32 ge_splat_u32(uint32_t x) { return (ge_u32){GE_EACH_LANE(GE_SCALAR)}; }
GE_INLINE ge_i64 ge_splat_i64(int64_t x) { return (ge_i64){GE_EACH_LANE(GE_SCALAR)}; }
GE_INLINE ge_u64 ge_splat_u64(uint64_t x) { return (ge_u64){GE_EACH_LANE(GE_SCALAR)}; }
GE_INLINE ge_f32 ge_splat_f32(float x) { return (ge_f32){GE_EACH_LANE(GE_SCALAR)}; }
GE_INLINE ge_f64 ge_splat_f64(double x) { return (ge_f64){GE_EACH_LANE(GE_SCALAR)}; }
#undef GE_SCALAR
GE_INLINE ge_bool ge_splat_bool(int x) { return ge_splat_i32(x ? -1 : 0); }
GE_INLINE ge_c64 ge_splat_c64(float re, float im) { return (ge_c64){ge_splat_f32(re), ge_splat_f32(im)}; }
GE_INLINE ge_c128 ge_splat_c128(double re, double im) {
    return (ge_c128){ge_splat_f64(re), ge_splat_f64(im)};
}

#define GE_NUMBER(lane) lane
GE_INLINE ge_i32 ge_lane_numbers(void) { return (ge_i32){GE_EACH_LANE(GE_NUMBER)}; }
#undef GE_NUMBER
GE_INLINE ge_bool ge_first_lanes(int n) { return ge_lane_numbers() < n; }

#define GE_EVEN(lane) 2 * lane
#define GE_ODD(lane) 2 * lane + 1
GE_INLINE ge_u32 ge_low_half(ge_u64 v) {
#ifdef __AVX2__
    GE_VECTOR(uint32_t, 2 * GE_LANES) halves = (GE_VECTOR(uint32_t, 2 * GE_LANES))v;
    if (sizeof v <= GE_REGISTER_BYTES) return __builtin_shufflevector(halves, halves, GE_EACH_LANE(GE_EVEN));
#endif
    return __builtin_convertvector(v, ge_u32);
}

/* Comparing 8-byte lanes gives a mask of 8-byte lanes: GE_MASK64(a < b) is its ge_bool. */
#define GE_MASK64(comparison) ge_narrow_mask((ge_i64)(comparison))
GE_INLINE ge_bool ge_narrow_mask(ge_i64 mask) { return (ge_bool)ge_low_half((ge_u64)mask); }
GE_INLINE ge_i64 ge_widen_mask(ge_bool mask) { return GE_CONVERT(mask, i64); }

/* mask ? a : b. The blends take a mask of 8-byte lanes, and so spare narrowing and widening it again. */
GE_INLINE ge_i32 ge_select_i32(ge_bool mask, ge_i32 a, ge_i32 b) { return (mask & a) | (~mask & b); }
GE_INLINE ge_i64 ge_blend_i64(ge_i64 mask, ge_i64 a, ge_i64 b) { return (mask & a) | (~mask & b); }
GE_INLINE ge_u64 ge_blend_u64(ge_i64 mask, ge_u64 a, ge_u64 b) {
    return (ge_u64)ge_blend_i64(mask, (ge_i64)a, (ge_i64)b);
}
GE_INLINE ge_f64 ge_blend_f64(ge_i64 mask, ge_f64 a, ge_f64 b) {
    return (ge_f64)ge_blend_i64(mask, (ge_i64)a, (ge_i64)b);
}
GE_INLINE ge_bool ge_select_bool(ge_bool mask, ge_bool a, ge_bool b) { return ge_select_i32(mask, a, b); }
GE_INLINE ge_u32 ge_select_u32(ge_bool mask, ge_u32 a, ge_u32 b) {
    return (ge_u32)ge_select_i32(mask, (ge_i32)a, (ge_i32)b);
}
GE_INLINE ge_f32 ge_select_f32(ge_bool mask, ge_f32 a, ge_f32 b) {
    return (ge_f32)ge_select_i32(mask, (ge_i32)a, (ge_i32)b);
}
GE_INLINE ge_i64 ge_select_i64(ge_bool mask, ge_i64 a, ge_i64 b) {
    return ge_blend_i64(ge_widen_mask(mask), a, b);
}
GE_INLINE ge_u64 ge_select_u64(ge_bool mask, ge_u64 a, ge_u64 b) {
    return ge_blend_u64(ge_widen_mask(mask), a, b);
}
GE_INLINE ge_f64 ge_select_f64(ge_bool mask, ge_f64 a, ge_f64 b) {
    return ge_blend_f64(ge_widen_mask(mask), a, b);
}
GE_INLINE ge_c64 ge_select_c64(ge_bool mask, ge_c64 a, ge_c64 b) {
    return (ge_c64){ge_select_f32(mask, a.re, b.re), ge_select_f32(mask, a.im, b.im)};
}
GE_INLINE ge_c128 ge_select_c128(ge_bool mask, ge_c128 a, ge_c128 b) {
    return (ge_c128){ge_select_f64(mask, a.re, b.re), ge_select_f64(mask, a.im, b.im)};
}

/* min and max. Clang finds the instructions in a select; GCC 12 does not. */
#if !defined(__clang__) && defined(__AVX2__) && GE_LANES == 8
GE_INLINE ge_i32 ge_at_most(ge_i32 v, int32_t top) { return __builtin_ia32_pminsd256(v, ge_splat_i32(top)); }
GE_INLINE ge_i32 ge_at_least(ge_i32 v, int32_t low) { return __builtin_ia32_pmaxsd256(v, ge_splat_i32(low)); }
#else
GE_INLINE ge_i32 ge_at_most(ge_i32 v, int32_t top) { return ge_select_i32(v > top, ge_splat_i32(top), v); }
GE_INLINE ge_i32 ge_at_least(ge_i32 v, int32_t low) { return ge_select_i32(v < low, ge_splat_i32(low), v); }
#endif

GE_INLINE int ge_has_true_lane(ge_bool mask) {
#if defined(__AVX512DQ__) && GE_LANES == 16
    return __builtin_ia32_cvtd2mask512(mask) != 0;
#elif defined(__AVX__) && GE_LANES == 8
    return __builtin_ia32_movmskps256((ge_f32)mask) != 0;
#elif defined(__SSE2__) && GE_LANES == 4
    return __builtin_ia32_movmskps((ge_f32)mask) != 0;
#else
    GE_VECTOR(uint64_t, GE_LANES / 2) pairs = (GE_VECTOR(uint64_t, GE_LANES / 2))mask;
    uint64_t any = 0;
    for (int pair = 0; pair < GE_LANES / 2; pair++) any |= pairs[pair];
    return any != 0;
#endif
}

/* The test that guards a rare, slow path. The empty assembly keeps it a branch, where the compiler might compute a
 * short path for every vector. */
GE_INLINE int ge_rarely(int condition) {
    if (GE_LIKELY(!condition)) return 0;
#ifndef __CUDACC__
    __asm__ volatile("");
#endif
    return 1;
}

/* That test, of whether any lane is true: for a ge_bool, and for a mask of 8-byte lanes. */
GE_INLINE int ge_any(ge_bool mask) { return ge_rarely(ge_has_true_lane(mask)); }
GE_INLINE int ge_any_wide(ge_i64 mask) {
#if defined(__AVX__) && GE_LANES == 4
    return ge_rarely(__builtin_ia32_movmskpd256((ge_f64)mask));
#else
    return ge_any(ge_narrow_mask(mask));
#endif
}

/* a * b + c, rounded once where GE_HAS_FMA is 1 and twice where the processor has no such instruction.
 * Clang reliably joins per-lane calls into one instruction; GCC needs to be told. */
#if defined(__FMA__) || defined(__aarch64__) || defined(__CUDACC__)
#define GE_HAS_FMA 1
#else
#define GE_HAS_FMA 0
#endif

GE_INLINE ge_f32 ge_fma_f32(ge_f32 a, ge_f32 b, ge_f32 c) {
#if !GE_HAS_FMA
    return a * b + c;
#elif !defined(__clang__) && defined(__AVX512F__) && GE_LANES == 16
    return __builtin_ia32_vfmaddps512_mask(a, b, c, -1, 4);
#elif !defined(__clang__) && defined(__FMA__) && GE_LANES == 8
    return __builtin_ia32_vfmaddps256(a, b, c);
#elif !defined(__clang__) && defined(__FMA__) && GE_LANES == 4
    return __builtin_ia32_vfmaddps(a, b, c);
#elif !defined(__clang__) && defined(__aarch64__) && GE_LANES == 4
    return __builtin_aarch64_fmav4sf(a, b, c);
#else
#define GE_FMA(lane) __builtin_fmaf(a[lane], b[lane], c[lane])
    return (ge_f32){GE_EACH_LANE(GE_FMA)};
#undef GE_FMA
#endif
}

GE_INLINE ge_f64 ge_fma_f64(ge_f64 a, ge_f64 b, ge_f64 c) {
#if !GE_HAS_FMA
    return a * b + c;
#elif !defined(__clang__) && defined(__AVX512F__) && GE_LANES == 8
    return __builtin_ia32_vfmaddpd512_mask(a, b, c, -1, 4);
#elif !defined(__clang__) && defined(__FMA__) && GE_LANES == 4
    return __builtin_ia32_vfmaddpd256(a, b, c);
#elif !defined(__clang__) && defined(__FMA__) && GE_LANES == 2
    return __builtin_ia32_vfmaddpd(a, b, c);
#elif !defined(__clang__) && defined(__aarch64__) && GE_LANES == 2
    return __builtin_aarch64_fmav2df(a, b, c);
#else
#define GE_FMA(lane) __builtin_fma(a[lane], b[lane], c[lane])
    return (ge_f64){GE_EACH_LANE(GE_FMA)};
#undef GE_FMA
#endif
}

#endif
