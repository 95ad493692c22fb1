/* The variants that were built for this architecture, and which of them the processor can run. */
#ifndef GE_DISPATCH_H
#define GE_DISPATCH_H

#include "kernels.h"

#define GE_NAME_OF(T, ...) #T,
static const char *const ge_dtype_names[GE_DTYPE_COUNT] = {GE_EACH_DTYPE(GE_NAME_OF, )};

/* From the plainest to the best. A processor that runs one runs all before it. */
#if defined(__x86_64__)
extern const Kernels ge_kernels_baseline, ge_kernels_avx2, ge_kernels_avx512;
static const Kernels *const ge_variants[] = {&ge_kernels_baseline, &ge_kernels_avx2, &ge_kernels_avx512};
#elif defined(__aarch64__)
extern const Kernels ge_kernels_neon;
static const Kernels *const ge_variants[] = {&ge_kernels_neon};
#else
extern const Kernels ge_kernels_baseline;
static const Kernels *const ge_variants[] = {&ge_kernels_baseline};
#endif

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
