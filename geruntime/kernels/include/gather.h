/* Checks a vector of indices at once. */
#ifndef GE_GATHER_H
#define GE_GATHER_H

#include "kernel.h"
#include "vector.h"

/* As ge_checked_index, for the first n lanes. The others become 0, which is in range if any index is. */
GE_INLINE int ge_check_indices(const ge_launch *launch, int instruction, ge_i64 *indices, int64_t size, int n) {
    ge_i64 given = *indices;
    if (!GE_LIKELY(n == GE_LANES)) given &= ge_widen_mask(ge_first_lanes(n));
    const ge_i64 wrapped = given + (size & (given >> 63));
    *indices = wrapped;
    if (!ge_any_wide((wrapped | (size - 1 - wrapped)) >> 63)) return 1;
    for (int lane = 0; ge_checked_index(launch, instruction, given[lane], size) >= 0; lane++) {}
    return 0;
}

#endif
