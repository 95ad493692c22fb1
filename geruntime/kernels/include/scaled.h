/* Floats whose exponent has no limit, in which products are taken. The lanes, threads and parts of a product each see
 * some of its factors, and could overflow or vanish where the whole does not.
 *
 * They travel in the registers of complex128: the value is re * GE_SCALE ** im.
 */
#ifndef GE_SCALED_H
#define GE_SCALED_H

#include "arithmetic.h"

#define GE_SCALE 0x1p700
#define GE_SCALED_ONE 1, 0

/* The same value, with re near enough to 1 that the product of two is a normal float. Nothing is rounded. */
GE_INLINE ge_c128 ge_rescaled(ge_c128 x) {
    const ge_f64 size = ge_absolute_f64(x.re), one = ge_splat_f64(1);
    const ge_bool is_large = ge_less_f64(ge_splat_f64(0x1p350), size);
    const ge_bool is_small = ge_less_f64(size, ge_splat_f64(0x1p-350));
    const ge_f64 up = ge_select_f64(is_small, ge_splat_f64(GE_SCALE), one);
    return (ge_c128){x.re * ge_select_f64(is_large, ge_splat_f64(1 / GE_SCALE), up),
                     ge_select_f64(is_large, x.im + one, ge_select_f64(is_small, x.im - one, x.im))};
}

/* Beyond about 2 ** 512, or as far below 1, the top two bits of the exponent are equal. */
GE_INLINE int ge_any_far_from_one(ge_f64 x) {
    const ge_u64 carried = (ge_u64)x + (1ull << 61);
#if defined(__AVX512F__) && !defined(__clang__) && GE_LANES == 8
    typedef GE_VECTOR(long long, 8) words;
    return !GE_LIKELY(!__builtin_ia32_ptestnmq512((words)carried, (words)ge_splat_u64(1ull << 62), -1));
#else
    return ge_any_wide((ge_i64)(~carried << 1) < 0);
#endif
}

GE_INLINE ge_c128 ge_multiply_scaled_c128(ge_c128 a, ge_c128 b) {
    if (ge_any_far_from_one(a.re * b.re)) a = ge_rescaled(a), b = ge_rescaled(b);
    return (ge_c128){a.re * b.re, a.im + b.im};
}

/* For unscaled factors that are known to stay in range. */
GE_INLINE ge_c128 ge_multiply_plain(ge_c128 a, ge_c128 b) { return (ge_c128){a.re * b.re, a.im}; }

/* The value itself in re. Three steps take any re past the range of floats. */
GE_INLINE ge_c128 ge_unscaled_c128(ge_c128 x) {
    if (!ge_any_wide(x.im != 0)) return x;
    for (int step = 0; step < 3; step++) {
        const ge_f64 up = ge_select_f64(ge_less_f64(ge_splat_f64(step), x.im), ge_splat_f64(GE_SCALE), ge_splat_f64(1));
        x.re = x.re * ge_select_f64(ge_less_f64(x.im, ge_splat_f64(-step)), ge_splat_f64(1 / GE_SCALE), up);
    }
    return x;
}

/* What moves values between lanes and threads moves both halves. */
#ifdef __CUDACC__
GE_INLINE ge_c128 ge_from_lane(ge_c128 v, int lane) { return {ge_from_lane(v.re, lane), ge_from_lane(v.im, lane)}; }
GE_INLINE ge_c128 ge_first_lane(ge_c128 v) { return {ge_first_lane(v.re), ge_first_lane(v.im)}; }
template <bool ROW> GE_INLINE ge_c128 ge_shuffle_xor(ge_c128 v, int distance) {
    return {ge_shuffle_xor<ROW>(v.re, distance), ge_shuffle_xor<ROW>(v.im, distance)};
}
#else
#define GE_BOTH_SWAPPED(v, distance) ((ge_c128){GE_SWAPPED(v.re, distance), GE_SWAPPED(v.im, distance)})
#endif

#endif
