/* The variants that were built for this architecture, and which of them the processor can run. */
#ifndef GE_DISPATCH_H
#define GE_DISPATCH_H

#include "kernels.h"

#define GE_NAME_OF(T, ...) #T,
static const char *const ge_dtype_names[GE_DTYPE_COUNT] = {GE_EACH_DTYPE(GE_NAME_OF, )};

#define GE_DECLARE(V) extern const Kernels ge_kernels_##V;
#define GE_TABLE(V) &ge_kernels_##V,
GE_EACH_VARIANT(GE_DECLARE)
static const Kernels *const ge_variants[] = {GE_EACH_VARIANT(GE_TABLE)};

enum { GE_VARIANT_COUNT = sizeof ge_variants / sizeof ge_variants[0] };

static inline int ge_supported_variant_count(void) {
#if defined(__x86_64__)
#define GE_HAS __builtin_cpu_supports /* which also asks whether the system saves the registers */
    /* Older Clang cannot ask for F16C, which came before AVX2 in every processor. */
    if (!GE_HAS("avx2") || !GE_HAS("fma")) return 1;
    if (!GE_HAS("avx512f") || !GE_HAS("avx512bw") || !GE_HAS("avx512dq") || !GE_HAS("avx512vl")) return 2;
#endif
    return GE_VARIANT_COUNT;
}

#endif
