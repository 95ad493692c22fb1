/* Attention with an online softmax, so that no more than a tile of scores ever exists. setup.py compiles this file as
 * it does product.c: for each instruction set, named by VARIANT, and each type, named by REGISTER. */
#include "group.h"

#include "few_rows.h"
#include "many_rows.h"

void GE_OF_VARIANT(GE_JOIN(ge_attend, REGISTER))(const ge_launch *launch, int64_t unit, char *tiles) {
    const ge_attention *a = (const ge_attention *)launch->tiling;
    if (a->has_few_rows) attend_span(launch, unit);
    else attend_many_rows(launch, unit, tiles);
    if (a->keeps_cache) ge_fence_streams();
}

void GE_OF_VARIANT(GE_JOIN(ge_join_spans, REGISTER))(const ge_launch *launch, int64_t unit, char *tiles) {
    join_spans(launch, unit);
}
