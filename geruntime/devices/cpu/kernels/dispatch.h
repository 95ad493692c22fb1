/* The matrix products that were built for this architecture, in the order of the copy kernels' variants. */
#include "product.h"

#if defined(__x86_64__)
#define GE_EACH_VARIANT(X) X(baseline) X(avx2) X(avx512)
#elif defined(__aarch64__)
#define GE_EACH_VARIANT(X) X(neon)
#else
#define GE_EACH_VARIANT(X) X(baseline)
#endif

typedef int ge_next_panel(ge_product *);
#define GE_NAMES(V) ge_next_f32_##V, ge_next_f64_##V, ge_next_u32_##V, ge_next_u64_##V
#define GE_DECLARE(V) ge_next_panel GE_NAMES(V);
#define GE_TABLE(V) {GE_NAMES(V)},

GE_EACH_VARIANT(GE_DECLARE)
static const ge_products ge_product_variants[] = {GE_EACH_VARIANT(GE_TABLE)};
