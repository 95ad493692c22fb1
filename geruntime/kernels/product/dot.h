/* Sums of products of bytes: in each 32-bit lane, four unsigned ones times four signed ones.
 *
 * With DOT_PRODUCT, one instruction adds all four to a 32-bit sum. Without, a partial sum is two halves of 16 bits,
 * each with two of the four, and the caller must know that neither overflows before it has them `totalled`.
 * SIGNED_DOT says that the instruction takes both operands as signed. PLAIN_DOT writes it out in C, so that tests can
 * run these kernels on processors that lack it.
 */
#ifndef GE_DOT_H
#define GE_DOT_H

#include "vector.h"

typedef GE_VECTOR(int8_t, 4 * GE_LANES) Bytes;
typedef GE_VECTOR(int16_t, 2 * GE_LANES) Halves;
typedef GE_VECTOR(uint16_t, 2 * GE_LANES) UnsignedHalves;
typedef int32_t LooseWord __attribute__((aligned(1), may_alias));

#if defined(__AVX2__) && !defined(PLAIN_DOT)
#include <immintrin.h>
#if GE_LANES == 16
#define X86(name, a, b) (ge_i32) _mm512_##name((__m512i)(a), (__m512i)(b))
#else
#define X86(name, a, b) (ge_i32) _mm256_##name((__m256i)(a), (__m256i)(b))
#endif
#endif

/* On Zen 3 the broadcast for floats is only a load, while that for integers also takes a vector unit. */
GE_INLINE ge_i32 splat_word(const void *word) {
#ifdef X86
    ge_i32 v;
    __asm__("vbroadcastss %1, %0" : "=v"(v) : "m"(*(const LooseWord *)word));
    return v;
#else
    return ge_splat_i32(*(const LooseWord *)word);
#endif
}

#if DOT_PRODUCT

GE_INLINE ge_i32 add_products(ge_i32 partial, ge_i32 u, ge_i32 s) {
#if defined(PLAIN_DOT)
    for (int at = 0; at < 4 * GE_LANES; at++) {
        const int8_t left = ((Bytes)u)[at];
        partial[at / 4] += (uint32_t)((SIGNED_DOT ? left : (uint8_t)left) * ((Bytes)s)[at]);
    }
#elif defined(__aarch64__)
    __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(partial) : "w"(u), "w"(s));
#elif GE_LANES == 16 /* From the intrinsics, GCC 12 copies each sum to another register and back. */
    __asm__("vpdpbusd %2, %1, %0" : "+v"(partial) : "v"(u), "v"(s));
#else
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(partial) : "x"(u), "x"(s));
#endif
    return partial;
}

GE_INLINE ge_i32 totalled(ge_i32 partial) { return partial; }

#else

GE_INLINE ge_i32 add_products(ge_i32 partial, ge_i32 u, ge_i32 s) {
#ifdef X86
    const UnsignedHalves pairs = (UnsignedHalves)X86(maddubs_epi16, u, s);
#else
    const UnsignedHalves left = (UnsignedHalves)u, right = (UnsignedHalves)s;
    const UnsignedHalves even = (UnsignedHalves)((Halves)(right << 8) >> 8), odd = (UnsignedHalves)((Halves)right >> 8);
    const UnsignedHalves pairs = (left & 0xFF) * even + (left >> 8) * odd;
#endif
    return (ge_i32)((UnsignedHalves)partial + pairs);
}

GE_INLINE ge_i32 totalled(ge_i32 partial) {
#ifdef X86
    return X86(madd_epi16, partial, ge_splat_i32(0x00010001));
#else
    return ((ge_i32)((ge_u32)partial << 16) >> 16) + (partial >> 16);
#endif
}

#endif

/* Left to themselves, compilers regroup integer sums, and run out of registers. */
GE_INLINE ge_i32 pinned(ge_i32 sum) {
#if defined(X86) || (defined(__SSE2__) && GE_LANES == 4)
    __asm__ volatile("" : "+v"(sum));
#elif defined(__aarch64__)
    __asm__ volatile("" : "+w"(sum));
#endif
    return sum;
}

#endif
