/* Running sums by a team that lies within one warp. */
#ifndef GE_CUDA_SCAN_H
#define GE_CUDA_SCAN_H

#include "block.h"

/* Returns `*total` plus the team's terms up to each of this thread's first n, and adds all of them to `*total`.
 * The lanes of a ROW follow each other, and otherwise each has a sum of its own. */
template <bool ROW, class V> GE_INLINE V ge_scan_team(V *total, V terms, int n, ge_team team, V zero) {
    V sums = zero;
    GE_FOR_FIRST_LANES(lane, n) sums[lane] = terms[lane];
    V group = sums, before = *total;
    if constexpr (ROW) {
        GE_FOR_FIRST_LANES(lane, GE_LANES - 1) sums[lane + 1] += sums[lane];
        GE_FOR_FIRST_LANES(lane, GE_LANES) group[lane] = sums[GE_LANES - 1];
    }
    /* Groups of threads double, and those in the later half take on the total of the earlier one. */
    GE_ROLLED for (int distance = team.stride; distance < team.stride * team.size; distance *= 2) {
        const V other = ge_shuffle_xor<ROW>(group, distance);
        if (threadIdx.x & distance) before += other;
        group += other;
    }
    *total += group;
    return before + sums;
}

/* Returns the sum of the totals that the parts before this one have left. */
template <class V> GE_INLINE V ge_earlier_parts(const V *totals, ge_index part, ge_team team, V zero) {
    V sum = zero;
    for (ge_index other = team.rank(); other < part; other += team.size)
        sum += totals[team.part_of(blockIdx.x - part + other)];
    return ge_reduce_team<false>(sum, [](V a, V b) { return a + b; }, team, nullptr);
}

#endif
