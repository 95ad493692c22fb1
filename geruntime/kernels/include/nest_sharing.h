/* Runs the independent trips of a loop in a nest, on the thread pool where that pays. */
#ifndef GE_NEST_SHARING_H
#define GE_NEST_SHARING_H

#include "nest_support.h"

/* So many statements take some 50 us, which repays waking a thread several times over. */
#define GE_SHARED_WORK 250000
/* Trips may differ in length, as the rows of a triangle do. */
#define GE_CHUNKS_FOR_EACH_WORKER 16
#define GE_MOST_SHARED_TRIPS INT32_MAX

/* Runs `count` trips from number `first` on. Returns the statements that it took, or -1 if the nest must stop. */
typedef int64_t (*ge_part)(const ge_nest *nest, ge_worker_state self, void *variables, int64_t first, int64_t count);

typedef struct {
    const ge_nest *nest;
    ge_worker_state caller;
    ge_part part;
    void *variables;
    int64_t first, count, chunks, work;
} ge_shared_loop;

static void ge_run_shared_chunk(void *context, int64_t chunk, int worker) {
    ge_shared_loop *loop = context;
    ge_worker_state self = {.number = worker, .scratch_count = loop->caller.scratch_count};
    if (self.scratch_count) self.scratch = loop->caller.scratch + worker * self.scratch_count;
    int64_t begin = loop->count * chunk / loop->chunks, end = loop->count * (chunk + 1) / loop->chunks;
    int64_t work = loop->part(loop->nest, self, loop->variables, loop->first + begin, end - begin);
    __atomic_fetch_add(&loop->work, GE_LARGER(work, 0), __ATOMIC_RELAXED);
}

/* Does what one call of `part` would. The calling thread goes on alone until the trips that are left seem worth
 * sharing, by `*estimate`: the statements that a trip took when last seen, or 0. */
__attribute__((noinline)) static int64_t ge_share(const ge_nest *nest, ge_worker_state self, ge_part part,
                                                  void *variables, int64_t count, int64_t *estimate) {
    self.work = self.last_poll = 0;
    if (!self.may_share || count < 1) return part(nest, self, variables, 0, count);
    int64_t work = 0, each = __atomic_load_n(estimate, __ATOMIC_RELAXED);
    for (int64_t first = 0, taken, more; first < count; first += taken, work += more) {
        const int64_t left = count - first;
        const bool is_long = (double)each * left >= GE_SHARED_WORK;
        if (is_long && left >= nest->workers) {
            taken = left;
            int64_t chunks = ge_least(left, GE_CHUNKS_FOR_EACH_WORKER * nest->workers);
            ge_shared_loop loop = {nest, self, part, variables, first, left, chunks};
            nest->parallel_for(nest, chunks, ge_run_shared_chunk, &loop);
            more = ge_must_stop(nest, self.number) ? -1 : loop.work;
        } else {
            /* The first trips of a triangle are short, so a long loop is looked at again on the way. */
            taken = ge_least(left, each ? GE_LARGER(3 * first, 64) : 1);
            more = part(nest, self, variables, first, taken);
        }
        if (more < 0) return -1;
        each = more / taken + 1;
    }
    __atomic_store_n(estimate, work / count + 1, __ATOMIC_RELAXED);
    return work;
}

#define GE_SHARE(part, variables, count, is_independent)                                 \
    {                                                                                    \
        static int64_t estimate_;                                                        \
        ge_worker_state self_ = self;                                                    \
        self_.may_share &= (is_independent);                                             \
        const int64_t work_ = ge_share(nest, self_, (ge_part)part, variables, count, &estimate_); \
        if (work_ < 0) goto done;                                                        \
        GE_POLL(work_);                                                                  \
    }

/* Whether `other` is an index from the front that first, first + slope and so on miss, for that many trips. */
static inline bool ge_stays_apart(int64_t first, int64_t slope, int64_t trips, int64_t other) {
    int64_t last = first + slope * (trips - 1);
    return other >= 0 && (other < GE_SMALLER(first, last) || other > GE_LARGER(first, last));
}

/* A variable that trips assign and none reads. It ends with the value from the latest part that has assigned it. */
#define GE_LAST(type) struct { type value; int64_t part; bool is_locked; }
#define GE_OFFER(last, offered, is_new)                                          \
    if (is_new) {                                                                \
        while (__atomic_test_and_set(&(last).is_locked, __ATOMIC_ACQUIRE)) {}    \
        if ((last).part <= first) (last).part = first + 1, (last).value = offered; \
        __atomic_clear(&(last).is_locked, __ATOMIC_RELEASE);                     \
    } else (void)0

#endif
