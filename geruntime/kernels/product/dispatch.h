/* The matrix products of each variant. */
#include "prebuilt.h"
#include "product.h"

typedef int ge_next_panel(ge_product *);
#define GE_NAMES(V) ge_next_f32_##V, ge_next_f64_##V, ge_next_u32_##V, ge_next_u64_##V
#define GE_DECLARE(V) ge_next_panel GE_NAMES(V);
#define GE_TABLE(V) {GE_NAMES(V)},

GE_EACH_VARIANT(GE_DECLARE)
static const ge_products ge_product_variants[] = {GE_EACH_VARIANT(GE_TABLE)};
