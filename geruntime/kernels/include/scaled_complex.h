/* Complex numbers whose exponent has no limit, for the reason that scaled.h gives. */
#ifndef GE_SCALED_COMPLEX_H
#define GE_SCALED_COMPLEX_H

#include "scaled.h"

/* The value is z * GE_SCALE ** power. */
typedef struct { ge_c128 z; ge_f64 power; } ge_scaled;

#define GE_SCALED_SWAPPED(v, distance) ((ge_scaled){GE_BOTH_SWAPPED(v.z, distance), GE_SWAPPED(v.power, distance)})

GE_INLINE ge_scaled ge_scaled_of(ge_c128 z) { return (ge_scaled){z, ge_splat_f64(0)}; }
GE_INLINE ge_scaled ge_splat_scaled(double re) { return ge_scaled_of(ge_splat_c128(re, 0)); }

GE_INLINE ge_scaled ge_select_scaled(ge_bool mask, ge_scaled a, ge_scaled b) {
    return (ge_scaled){ge_select_c128(mask, a.z, b.z), ge_select_f64(mask, a.power, b.power)};
}

GE_INLINE ge_f64 ge_rough_size(ge_c128 z) { return ge_absolute_f64(z.re) + ge_absolute_f64(z.im); }

/* The same value, with z near enough to 1 that the product of two is in range. */
GE_INLINE ge_scaled ge_nearer_one(ge_scaled x) {
    const ge_f64 size = ge_rough_size(x.z), one = ge_splat_f64(1), zero = ge_splat_f64(0);
    const ge_i64 is_large = size > 0x1p350, is_small = size < 0x1p-350;
    const ge_f64 up = ge_blend_f64(is_small, ge_splat_f64(GE_SCALE), one);
    const ge_f64 factor = ge_blend_f64(is_large, ge_splat_f64(1 / GE_SCALE), up);
    return (ge_scaled){{x.z.re * factor, x.z.im * factor},
                       x.power + ge_blend_f64(is_large, one, ge_blend_f64(is_small, -one, zero))};
}

GE_INLINE ge_scaled ge_multiply_scaled(ge_scaled a, ge_scaled b) {
    if (ge_any_far_from_one(ge_rough_size(ge_multiply_c128(a.z, b.z)))) a = ge_nearer_one(a), b = ge_nearer_one(b);
    return (ge_scaled){ge_multiply_c128(a.z, b.z), a.power + b.power};
}

GE_INLINE ge_c128 ge_value_of_scaled(ge_scaled x) {
    return (ge_c128){ge_unscaled_c128((ge_c128){x.z.re, x.power}).re, ge_unscaled_c128((ge_c128){x.z.im, x.power}).re};
}

#endif
