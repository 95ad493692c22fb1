/* Copies that bypass the caches. Other threads may read what they wrote only after a fence. */
#ifndef GE_STREAMING_H
#define GE_STREAMING_H

#include <string.h>

#ifdef __SSE2__
#include <immintrin.h>
#endif

#include "prebuilt.h"
#include "vector.h"

GE_INLINE void ge_stream_line(char *dst, const char *src) {
    GE_UNROLLED for (int i = 0; i < GE_CACHE_LINE; i += GE_REGISTER_BYTES) {
#if defined(__AVX512F__)
        _mm512_stream_si512((__m512i *)(dst + i), _mm512_loadu_si512(src + i));
#elif defined(__AVX2__)
        _mm256_stream_si256((__m256i *)(dst + i), _mm256_loadu_si256((const __m256i_u *)(src + i)));
#elif defined(__SSE2__)
        _mm_stream_si128((__m128i *)(dst + i), _mm_loadu_si128((const __m128i_u *)(src + i)));
#else /* ARM cores notice whole lines being written, and skip the read by themselves. */
        memcpy(dst + i, src + i, GE_REGISTER_BYTES);
#endif
    }
}

/* An ordinary store first reads its cache line from memory. Whole lines are spared that. */
static void ge_stream(char *dst, const char *src, int64_t size) {
    int64_t done = -(uintptr_t)dst % GE_CACHE_LINE;
    if (done > size) done = size;
    if (done) memcpy(dst, src, done);
    for (; done + GE_CACHE_LINE <= size; done += GE_CACHE_LINE) ge_stream_line(dst + done, src + done);
    if (done < size) memcpy(dst + done, src + done, size - done);
}

static void ge_fence_streams(void) {
#ifdef __SSE2__
    _mm_sfence();
#endif
}

#endif
