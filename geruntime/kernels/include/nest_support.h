/* What the function of a nest is written with: checks, polls, scratch and hints.
 *
 * The macros expect `nest`, a ge_worker_state called `self` and the label `done` around them.
 */
#ifndef GE_NEST_SUPPORT_H
#define GE_NEST_SUPPORT_H

#include <stddef.h>

#include "nest.h"
#include "scalars.h"

/* The vector headers paste the word into names. */
#ifdef bool
#undef bool
typedef _Bool bool;
#endif

#define GE_USUALLY(condition) __builtin_expect(!!(condition), 1)
#define GE_RARELY(condition) __builtin_expect(!!(condition), 0)
#define GE_PRAGMA(text) _Pragma(#text)

/* Before a loop: its trips may run at once; or they may, and these totals may be summed in any order. */
#ifdef __clang__
#define GE_NEST_LOOP static
#define GE_INDEPENDENT GE_PRAGMA(clang loop vectorize(assume_safety))
#else
#define GE_NEST_LOOP static __attribute__((optimize("vect-cost-model=dynamic", "peel-loops", "predictive-commoning")))
#define GE_INDEPENDENT GE_PRAGMA(GCC ivdep)
#endif
#define GE_SUMMING(...) GE_REDUCING(+, __VA_ARGS__)
#define GE_REDUCING(how, ...) GE_PRAGMA(omp simd reduction(how : __VA_ARGS__))

/* OpenMP's own max and min lose a NaN. */
#pragma omp declare reduction(larger : float, double : omp_out = ge_maximum_float64(omp_out, omp_in)) \
    initializer(omp_priv = -INFINITY)
#pragma omp declare reduction(smaller : float, double : omp_out = ge_minimum_float64(omp_out, omp_in)) \
    initializer(omp_priv = INFINITY)

/* The memory of one temporary. It at least doubles when it grows, and is kept until the nest returns. */
typedef struct { void *data; size_t bytes; } ge_scratch;

/* What one thread has to itself. */
typedef struct {
    int number;
    bool may_share;
    int64_t work, last_poll; /* in statements so far */
    ge_scratch *scratch;
    int scratch_count;
} ge_worker_state;

static inline ge_worker_state ge_calling_thread(const ge_nest *nest) {
    return (ge_worker_state){.number = nest->worker, .may_share = nest->workers > 1};
}

/* Checks */

/* Keeps the first fault. */
__attribute__((cold, noinline, unused)) static void ge_report(const ge_nest *nest, int64_t number, int64_t index,
                                                              int64_t size) {
    int64_t none = 0;
    if (__atomic_compare_exchange_n(&nest->fault->instruction, &none, number, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        nest->fault->index = index, nest->fault->size = size;
}

#define GE_FORBID(condition, fault, index, size) \
    if (GE_RARELY(condition)) {                  \
        ge_report(nest, fault, index, size);     \
        goto done;                               \
    } else (void)0

/* An index counted from the front. */
#define GE_INDEX(index, size, fault)                                                     \
    ({                                                                                   \
        int64_t at_ = (index);                                                           \
        if (GE_RARELY((uint64_t)at_ >= (uint64_t)(size))) {                              \
            at_ += (size);                                                               \
            GE_FORBID((uint64_t)at_ >= (uint64_t)(size), fault, at_ - (size), size);     \
        }                                                                                \
        at_;                                                                             \
    })

/* Whether first, first + slope and so on are all from 0 to size - 1, for that many trips. */
static inline bool ge_stays_inside(int64_t first, int64_t slope, int64_t trips, int64_t size) {
    int64_t way;
    if (__builtin_mul_overflow(slope, trips - 1, &way)) return false;
    return (uint64_t)first < (uint64_t)size && (uint64_t)(first + way) < (uint64_t)size;
}

/* Whether they all fit in 32 bits. */
static inline bool ge_stays_small(int64_t first, int64_t slope, int64_t trips) {
    return ge_stays_inside(first - INT32_MIN, slope, trips, INT64_C(1) << 32);
}

/* Polls */

/* An innermost loop takes at most so many trips between polls, and a poll is due after so many statements. */
#define GE_MOST_TRIPS (1 << 15)
#define GE_WORK_BETWEEN_POLLS (1 << 18)

/* How long a loop is that takes one trip, and more while near < far as they close by `step`; or else `most`. */
static inline int64_t ge_trips(int64_t near, int64_t far, int64_t step, uint64_t most) {
    if (GE_RARELY(near >= far || step < 1 || step > INT32_MAX)) return 1;
    uint64_t more = (uint64_t)(far - near - 1) / step;
    return more < most ? more + 1 : most;
}

__attribute__((cold, noinline, unused)) static bool ge_must_stop(const ge_nest *nest, int worker) {
    return !nest->goes_on(nest, worker) || __atomic_load_n(&nest->fault->instruction, __ATOMIC_RELAXED);
}

#define GE_POLL(statements)                                                            \
    if (GE_RARELY((self.work += (statements)) > self.last_poll + GE_WORK_BETWEEN_POLLS)) { \
        self.last_poll = self.work;                                                    \
        if (ge_must_stop(nest, self.number)) goto done;                                \
    } else (void)0

/* Scratch */

__attribute__((cold, noinline, unused)) static bool ge_grow(ge_scratch *scratch, size_t bytes) {
    __builtin_free(scratch->data);
    scratch->bytes = GE_LARGER(bytes + 1, 2 * scratch->bytes);
    return (scratch->data = __builtin_malloc(scratch->bytes)) != NULL;
}

static inline bool ge_reserve(ge_scratch *scratch, const int64_t *factors, int count) {
    int64_t bytes = 1;
    for (int i = 0; i < count; i++)
        if (__builtin_mul_overflow(bytes, factors[i], &bytes)) return false;
    return (size_t)bytes < scratch->bytes || ge_grow(scratch, bytes);
}

/* Room for as many bytes as the product of the numbers. */
#define GE_RESERVE(slot, ...)                                                                  \
    ({                                                                                         \
        const int64_t factors_[] = {__VA_ARGS__}, count_ = sizeof factors_ / sizeof *factors_; \
        GE_FORBID(!ge_reserve(self.scratch + slot, factors_, count_), GE_OUT_OF_MEMORY, 0, 0); \
        self.scratch[slot].data;                                                               \
    })

static inline void ge_clear(ge_scratch *scratch, int count) { __builtin_memset(scratch, 0, count * sizeof *scratch); }

static inline void ge_release(ge_scratch *scratch, int count) {
    for (int i = 0; i < count; i++) __builtin_free(scratch[i].data);
}

/* Applies a function of vectors to a dense array of format T, in place. */
#define GE_APPLY(function, T, array, count)                                  \
    for (int64_t at_ = 0; at_ < (count); at_ += GE_LANES) {                  \
        const int lanes_ = ge_least((count) - at_, GE_LANES);                \
        ge_store_##T(array + at_, function(ge_load_##T(array + at_, lanes_)), lanes_); \
    }

#endif
