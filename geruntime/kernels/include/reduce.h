/* Running reductions. A kernel defines those that it needs, each a type NAME with three functions:
 *
 *     NAME NAME_start(void);    void NAME_add(NAME *, REG v);    REG NAME_value(const NAME *);
 */
#ifndef GE_REDUCE_H
#define GE_REDUCE_H

#include "arithmetic.h"

/* One reduction in each lane. */
#define GE_DEFINE_TOTAL(NAME, REG, combine, identity)                                    \
    typedef struct { ge_##REG value; } NAME;                                             \
    GE_INLINE NAME NAME##_start(void) { return (NAME){ge_splat_##REG(identity)}; }       \
    GE_INLINE void NAME##_add(NAME *t, ge_##REG v) { t->value = combine(t->value, v); }  \
    GE_INLINE ge_##REG NAME##_value(const NAME *t) { return t->value; }

/* Kahan's sum, whose error does not grow with the count. An infinite total has no excess to carry. */
#define GE_DEFINE_COMPENSATED_TOTAL(NAME, REG)                                                  \
    typedef struct { ge_##REG value, excess; } NAME;                                            \
    GE_INLINE NAME NAME##_start(void) { return (NAME){ge_splat_##REG(0), ge_splat_##REG(0)}; }  \
    GE_INLINE void NAME##_add(NAME *t, ge_##REG v) {                                            \
        ge_##REG term = v - t->excess, sum = t->value + term, excess = (sum - t->value) - term; \
        *t = (NAME){sum, ge_select_##REG(ge_isfinite_##REG(excess), excess, ge_splat_##REG(0))}; \
    }                                                                                           \
    GE_INLINE ge_##REG NAME##_value(const NAME *t) { return t->value; }

#define GE_SWAP1(lane) (lane ^ 1)
#define GE_SWAP2(lane) ((lane ^ 2) % GE_LANES)
#define GE_SWAP4(lane) ((lane ^ 4) % GE_LANES)
#define GE_SWAP8(lane) ((lane ^ 8) % GE_LANES)
#define GE_SWAPPED(v, distance) __builtin_shufflevector(v, v, GE_EACH_LANE(GE_SWAP##distance))
#define GE_BUTTERFLY(v, combine, swapped, distance) if (distance < GE_LANES) v = combine(v, swapped(v, distance))

/* One reduction over all lanes. NAME_add also takes how many of them count. Four accumulators take turns, so that
 * none waits for its own last result; NAME_lanes joins them, and NAME_across then fills every lane with the value. */
#define GE_DEFINE_ROW_TOTAL(NAME, REG, combine, identity, swapped)                                    \
    typedef struct { ge_##REG a, b, c, d; } NAME;                                                     \
    GE_INLINE NAME NAME##_start(void) {                                                               \
        ge_##REG none = ge_splat_##REG(identity);                                                     \
        return (NAME){none, none, none, none};                                                        \
    }                                                                                                 \
    GE_INLINE void NAME##_add(NAME *t, ge_##REG v, int n) {                                           \
        if (!GE_LIKELY(n == GE_LANES)) v = ge_select_##REG(ge_first_lanes(n), v, ge_splat_##REG(identity)); \
        *t = (NAME){t->b, t->c, t->d, combine(t->a, v)};                                              \
    }                                                                                                 \
    GE_INLINE ge_##REG NAME##_lanes(const NAME *t) { return combine(combine(t->a, t->b), combine(t->c, t->d)); } \
    GE_INLINE ge_##REG NAME##_across(ge_##REG v) {                                                    \
        GE_BUTTERFLY(v, combine, swapped, 8);                                                         \
        GE_BUTTERFLY(v, combine, swapped, 4);                                                         \
        GE_BUTTERFLY(v, combine, swapped, 2);                                                         \
        GE_BUTTERFLY(v, combine, swapped, 1);                                                         \
        return v;                                                                                     \
    }

#endif
