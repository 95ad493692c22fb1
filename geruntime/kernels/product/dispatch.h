/* The matrix products of each variant, with and without the instruction that its processors may have for bytes. */
#include "prebuilt.h"
#include "product.h"

/* For each variant, the one whose integer kernels use that instruction. instruction_sets.py has their records. */
#if defined(__x86_64__)
#include <cpuid.h>
#define GE_EACH_DOT_PRODUCT(X) X(baseline, baseline) X(avx2, avx_vnni) X(avx512, avx512_vnni)

static int ge_has_dot_product(int variant) {
    unsigned eax = 0, ebx, ecx = 0, edx;
    __get_cpuid_count(7, variant == 1, &eax, &ebx, &ecx, &edx);
    return variant == 1 ? eax >> 4 & 1 : variant == 2 && ecx >> 11 & 1;
}
#elif defined(__aarch64__)
#define GE_EACH_DOT_PRODUCT(X) X(neon, neon_dot)
#if defined(__linux__)
#include <sys/auxv.h>
static int ge_has_dot_product(int variant) { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }
#else
static int ge_has_dot_product(int variant) { return 0; }
#endif
#else
#define GE_EACH_DOT_PRODUCT(X) X(baseline, baseline)
static int ge_has_dot_product(int variant) { return 0; }
#endif

#define GE_NAMES(V, DOT)                                                                       \
    ge_next_f32_##V, ge_next_f64_##V, ge_next_u32_##V, ge_next_u64_##V, ge_next_widened_##V,     \
        ge_next_bytes_##DOT, ge_next_rounded_##DOT
#define GE_DECLARE(V, DOT) ge_next_panel GE_NAMES(V, V), GE_NAMES(V, DOT);
#define GE_TABLES(V, DOT) {{GE_NAMES(V, V)}, {GE_NAMES(V, DOT)}},

GE_EACH_DOT_PRODUCT(GE_DECLARE)
static const ge_products ge_product_variants[][2] = {GE_EACH_DOT_PRODUCT(GE_TABLES)};
