/* The attention kernels of each variant. */
#include "kernel.h"
#include "prebuilt.h"

typedef void ge_routine(const ge_launch *, int64_t, char *);
#define GE_ROUTINES(V) ge_attend_f32_##V, ge_join_spans_f32_##V, ge_attend_f64_##V, ge_join_spans_f64_##V
#define GE_DECLARE(V) ge_routine GE_ROUTINES(V);
#define GE_TABLE(V) {GE_ROUTINES(V)},

GE_EACH_VARIANT(GE_DECLARE)
static const ge_kernel ge_attention_variants[][4] = {GE_EACH_VARIANT(GE_TABLE)};
