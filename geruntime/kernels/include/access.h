/* Moves raw elements of 8, 16, 32 and 64 bits between memory and the first n lanes of a register.
 *
 * Addresses may have any alignment, memory past element n is never touched, and the other lanes read zero.
 * Nothing here calls a function, which would make the loop around it spill its registers.
 */
#ifndef GE_ACCESS_H
#define GE_ACCESS_H

#include "vector.h"

typedef GE_VECTOR(uint8_t, GE_LANES) ge_u8;
typedef GE_VECTOR(uint16_t, GE_LANES) ge_u16;

#ifdef __CUDACC__
#include <global_access.h>
#else
/* The empty asm keeps the compiler from turning the loop into a call to memcpy, or from unrolling it. */
#define GE_FOR_FIRST_LANES(lane, n) for (int lane = 0; lane < n; lane++, ({ __asm__("" : "+r"(lane)); }))
#define GE_READ_LANE(lane) elements[lane * stride]
#define GE_WRITE_LANE(lane) elements[lane * stride] = v[lane]

/* Pairs and the channels of an image: two loads of WIDTH elements cover the lanes, and a shuffle picks them.
 * The second load ends at the last lane, so it may overlap the first. */
#define GE_SECOND_LOAD(STRIDE, WIDTH) ((GE_LANES - 1) * STRIDE + 1 - (WIDTH))
#define GE_PICKED(at, STRIDE, WIDTH) (at < (WIDTH) ? at : at + (WIDTH) - GE_SECOND_LOAD(STRIDE, WIDTH))
#define GE_EVERY_SECOND(lane) GE_PICKED(lane * 2, 2, GE_LANES)
#define GE_EVERY_THIRD(lane) GE_PICKED(lane * 3, 3, 2 * GE_LANES)
#define GE_EVERY_FOURTH(lane) GE_PICKED(lane * 4, 4, 2 * GE_LANES)
#define GE_TRY_SHUFFLE(BITS, STRIDE, WIDTH, pick)                                                        \
    if (__builtin_constant_p(stride) && stride == STRIDE && BITS * (WIDTH) <= 32 * GE_LANES &&           \
        GE_LIKELY(n == GE_LANES)) {                                                                      \
        GE_VECTOR(uint##BITS##_t, WIDTH) first, second;                                                  \
        __builtin_memcpy(&first, elements, sizeof first);                                                \
        __builtin_memcpy(&second, elements + GE_SECOND_LOAD(STRIDE, WIDTH), sizeof second);              \
        return __builtin_shufflevector(first, second, GE_EACH_LANE(pick));                               \
    }

/* Wide lanes travel as floats. From integers a constant stride apart, GCC 12 builds the vector on the stack. */
#define GE_DEFINE_STRIDED_ACCESS(BITS, CARRIER)                                                          \
    typedef CARRIER ge_element##BITS __attribute__((aligned(1), may_alias));                             \
    typedef GE_VECTOR(CARRIER, GE_LANES) ge_carried##BITS;                                               \
    GE_INLINE ge_u##BITS ge_gather##BITS(const void *p, int64_t stride, int n) {                         \
        const ge_element##BITS *elements = p;                                                            \
        GE_TRY_SHUFFLE(BITS, 2, GE_LANES, GE_EVERY_SECOND)                                               \
        GE_TRY_SHUFFLE(BITS, 3, 2 * GE_LANES, GE_EVERY_THIRD)                                            \
        GE_TRY_SHUFFLE(BITS, 4, 2 * GE_LANES, GE_EVERY_FOURTH)                                           \
        if (GE_LIKELY(n == GE_LANES)) return (ge_u##BITS)(ge_carried##BITS){GE_EACH_LANE(GE_READ_LANE)}; \
        union { CARRIER lanes[GE_LANES]; ge_u##BITS v; } some = {{0}};                                   \
        GE_FOR_FIRST_LANES(lane, n) some.lanes[lane] = GE_READ_LANE(lane);                               \
        return some.v;                                                                                   \
    }                                                                                                    \
    GE_INLINE void ge_scatter##BITS(void *p, int64_t stride, ge_u##BITS bits, int n) {                   \
        ge_element##BITS *elements = p;                                                                  \
        const ge_carried##BITS v = (ge_carried##BITS)bits;                                               \
        if (GE_LIKELY(n == GE_LANES)) GE_EACH_LANE(GE_WRITE_LANE);                                       \
        else GE_FOR_FIRST_LANES(lane, n) GE_WRITE_LANE(lane);                                            \
    }

GE_DEFINE_STRIDED_ACCESS(32, float)
#if !GE_ONLY_FLOAT32
GE_DEFINE_STRIDED_ACCESS(8, uint8_t)
GE_DEFINE_STRIDED_ACCESS(16, uint16_t)
GE_DEFINE_STRIDED_ACCESS(64, double)
#endif

/* Fewer than GE_LANES neighbours are written in a piece for each bit of n. On Zen 3 that takes half as long as AVX's
 * masked store. */
#define GE_WRITE_PIECE(p, v, n, LANES)                                                    \
    if (LANES < GE_LANES && n & LANES) {                                                  \
        const int done = (n & -2 * LANES) * sizeof v[0];                                  \
        __builtin_memcpy((char *)p + done, (const char *)&v + done, LANES * sizeof v[0]); \
    }
#define GE_WRITE_PIECES(p, v, n)                                  \
    ({                                                            \
        const __auto_type all = v;                                \
        GE_WRITE_PIECE(p, all, n, 8) GE_WRITE_PIECE(p, all, n, 4) \
        GE_WRITE_PIECE(p, all, n, 2) GE_WRITE_PIECE(p, all, n, 1) \
    })

/* They are read by one masked move where the processor has it. */
#define GE_READ_SOME8(p, n) ge_gather8(p, 1, n)
#define GE_WRITE_SOME8 GE_WRITE_PIECES
#define GE_READ_SOME16(p, n) ge_gather16(p, 1, n)
#define GE_WRITE_SOME16 GE_WRITE_PIECES

#if defined(__AVX512F__) && GE_LANES == 16
#define GE_READ_SOME32(p, n) (ge_u32) __builtin_ia32_loadups512_mask(p, ge_splat_f32(0), (1 << n) - 1)
#elif defined(__AVX2__) && GE_LANES == 8
#define GE_READ_SOME32(p, n) (ge_u32) __builtin_ia32_maskloadps256(p, ge_first_lanes(n))
#elif defined(__AVX2__) && GE_LANES == 4
#define GE_READ_SOME32(p, n) (ge_u32) __builtin_ia32_maskloadps(p, ge_first_lanes(n))
#else
#define GE_READ_SOME32(p, n) ge_gather32(p, 1, n)
#endif

#if defined(__AVX512F__) && GE_LANES == 8
#define GE_READ_SOME64(p, n) (ge_u64) __builtin_ia32_loadupd512_mask(p, ge_splat_f64(0), (1 << n) - 1)
#elif defined(__AVX2__) && GE_LANES == 4
#define GE_FIRST_WIDE_LANES(n) (GE_VECTOR(long long, 4)) ge_widen_mask(ge_first_lanes(n))
#define GE_READ_SOME64(p, n) (ge_u64) __builtin_ia32_maskloadpd256(p, GE_FIRST_WIDE_LANES(n))
#else
#define GE_READ_SOME64(p, n) ge_gather64(p, 1, n)
#endif

/* AVX-512's masked stores are quick. */
#if defined(__AVX512F__) && GE_LANES == 16
#define GE_WRITE_SOME32(p, v, n) __builtin_ia32_storeups512_mask(p, (ge_f32)v, (1 << n) - 1)
#else
#define GE_WRITE_SOME32 GE_WRITE_PIECES
#endif

#if defined(__AVX512F__) && GE_LANES == 8
#define GE_WRITE_SOME64(p, v, n) __builtin_ia32_storeupd512_mask(p, (ge_f64)v, (1 << n) - 1)
#else
#define GE_WRITE_SOME64 GE_WRITE_PIECES
#endif

#define GE_DEFINE_DENSE_ACCESS(BITS)                                     \
    GE_INLINE ge_u##BITS ge_read##BITS(const void *p, int n) {           \
        ge_u##BITS v;                                                    \
        if (GE_LIKELY(n == GE_LANES)) __builtin_memcpy(&v, p, sizeof v); \
        else v = GE_READ_SOME##BITS(p, n);                               \
        return v;                                                        \
    }                                                                    \
    GE_INLINE void ge_write##BITS(void *p, ge_u##BITS v, int n) {        \
        if (GE_LIKELY(n == GE_LANES)) __builtin_memcpy(p, &v, sizeof v); \
        else GE_WRITE_SOME##BITS(p, v, n);                               \
    }

GE_DEFINE_DENSE_ACCESS(32)
#if !GE_ONLY_FLOAT32
GE_DEFINE_DENSE_ACCESS(8)
GE_DEFINE_DENSE_ACCESS(16)
GE_DEFINE_DENSE_ACCESS(64)
#endif
#endif

/* Between 4-byte lanes and narrower ones, each spelt as GCC 12 compiles it best. Narrowing keeps low bits. */
GE_INLINE ge_i32 ge_widen16(ge_u16 v) { return GE_CONVERT(v, i32); }

GE_INLINE ge_i32 ge_widen8(ge_u8 v) {
#ifdef __AVX2__
    return GE_CONVERT(v, i32);
#else
    return ge_widen16(__builtin_convertvector(v, ge_u16));
#endif
}

GE_INLINE ge_u16 ge_narrow16(ge_i32 v) {
#ifdef __AVX2__
    GE_VECTOR(uint16_t, 2 * GE_LANES) halves = (GE_VECTOR(uint16_t, 2 * GE_LANES))v;
    return __builtin_shufflevector(halves, halves, GE_EACH_LANE(GE_EVEN));
#else
    return __builtin_convertvector(v, ge_u16);
#endif
}

GE_INLINE ge_u8 ge_narrow8(ge_i32 v) {
#if defined(__AVX512VL__) && GE_LANES >= 4 /* From C, GCC 12 moves the lanes one by one. */
    union { GE_VECTOR(char, 16) all; ge_u8 first; } bytes;
    __asm__("vpmovdb %1, %0" : "=v"(bytes.all) : "v"(v));
    return bytes.first;
#elif defined(__AVX2__) && GE_LANES == 8 /* within each half, and then across: two instructions, and not five */
#define GE_FOURTH_IN_HALF(lane) lane % 4 * 4
#define GE_FOURTH_IN_UPPER_HALF(lane) lane % 4 * 4 + 16
    const GE_VECTOR(uint8_t, 32) bytes = (GE_VECTOR(uint8_t, 32))v;
    const ge_u32 words = (ge_u32)__builtin_shufflevector(bytes, bytes, GE_EACH_LANE(GE_FOURTH_IN_HALF),
        GE_EACH_LANE(GE_FOURTH_IN_HALF), GE_EACH_LANE(GE_FOURTH_IN_UPPER_HALF), GE_EACH_LANE(GE_FOURTH_IN_UPPER_HALF));
    const ge_u32 joined = __builtin_shufflevector(words, words, 0, 4, 0, 4, 0, 4, 0, 4);
    return (ge_u8)((GE_VECTOR(uint64_t, 4))joined)[0];
#elif defined(__AVX2__)
#define GE_FOURTH(lane) 4 * lane
    GE_VECTOR(uint8_t, 4 * GE_LANES) bytes = (GE_VECTOR(uint8_t, 4 * GE_LANES))v;
    return __builtin_shufflevector(bytes, bytes, GE_EACH_LANE(GE_FOURTH));
#else
    return __builtin_convertvector(ge_narrow16(v), ge_u8);
#endif
}

#endif
