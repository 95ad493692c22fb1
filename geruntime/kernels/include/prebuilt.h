/* What the prebuilt copies and products share. setup.py compiles their sources once for each instruction set, with
 * VARIANT as its name. */
#ifndef GE_PREBUILT_H
#define GE_PREBUILT_H

enum { GE_CACHE_LINE = 64 };

/* From the plainest to the best. A processor that runs one runs all before it. */
#if defined(__x86_64__)
#define GE_EACH_VARIANT(X) X(baseline) X(avx2) X(avx512)
#elif defined(__aarch64__)
#define GE_EACH_VARIANT(X) X(neon)
#else
#define GE_EACH_VARIANT(X) X(baseline)
#endif

#define GE_JOIN_(a, b) a##_##b
#define GE_JOIN(a, b) GE_JOIN_(a, b)
#define GE_OF_VARIANT(name) GE_JOIN(name, VARIANT)

#endif
