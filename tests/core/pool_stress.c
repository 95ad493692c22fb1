/* Drives the thread pool without Python, so that ThreadSanitizer can watch it. Any failure aborts. */
#undef NDEBUG
#include <assert.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

#include "thread_pool.h"

enum { THREADS = 5, MOST_CHUNKS = 40, LAUNCHES = 3000 };

/* Plain counters: a chunk that runs twice, or a worker number in use twice at once, is a data race. */
typedef struct {
    int max_workers, visits[MOST_CHUNKS], by_worker[THREADS];
    bool nest;
} tally;

static void launch(int chunks, int max_workers, bool nest);

static void visit(void *context, int64_t chunk, int worker) {
    tally *counts = context;
    assert(worker < counts->max_workers);
    counts->visits[chunk]++;
    counts->by_worker[worker]++;
    if (counts->nest) launch(3, THREADS, false);
}

static void launch(int chunks, int max_workers, bool nest) {
    tally counts = {.max_workers = max_workers, .nest = nest};
    ge_parallel_for(chunks, max_workers, visit, &counts);
    int total = 0;
    for (int chunk = 0; chunk < MOST_CHUNKS; chunk++) assert(counts.visits[chunk] == (chunk < chunks));
    for (int worker = 0; worker < THREADS; worker++) total += counts.by_worker[worker];
    assert(total == chunks);
}

static void *launch_many(void *unused) {
    for (int i = 0; i < LAUNCHES; i++) {
        launch(i * 7 % MOST_CHUNKS, 1 + i % THREADS, i % 11 == 0);
        if (i % 100 == 0) usleep(i % 3 * 200); /* lets workers reach, or just miss, their sleep */
    }
    return unused;
}

/* No chunk ends until all have begun, so the launch ends only if every worker takes part. */
static void meet(void *context, int64_t chunk, int worker) {
    atomic_int *arrived = context;
    ++*arrived;
    while (*arrived < THREADS) sched_yield();
    if (worker && chunk) usleep(2000); /* the caller falls asleep, and must be woken */
}

/* The second worker is stuck in its first chunk until the rest of its share has been stolen. */
static void stall(void *context, int64_t chunk, int worker) {
    atomic_int *finished = context;
    (void)chunk;
    while (worker == 1 && *finished < MOST_CHUNKS - 1) sched_yield();
    ++*finished;
}

/* The second worker is stuck until the caller, with nothing left to do, has been called as idle. */
typedef struct { atomic_bool has_begun, has_idled; } vigil;

static void outlast(void *context, int64_t chunk, int worker) {
    vigil *state = context;
    (void)chunk;
    if (worker) state->has_begun = true;
    while (worker ? !state->has_idled : !state->has_begun) usleep(100);
}

static void note_idle(void *context) { ((vigil *)context)->has_idled = true; }

int main(void) {
    ge_pool_init();
    ge_set_thread_limit(THREADS);

    pthread_t rival;
    pthread_create(&rival, NULL, launch_many, NULL);
    launch_many(NULL);
    pthread_join(rival, NULL);

    for (int round = 0; round < 10; round++) {
        atomic_int arrived = 0, finished = 0;
        usleep(1000);
        ge_parallel_for(THREADS, THREADS, meet, &arrived);
        ge_parallel_for(MOST_CHUNKS, 2, stall, &finished);
        assert(finished == MOST_CHUNKS);
    }
    ge_parallel_for_or_idle(2, 2, outlast, note_idle, &(vigil){0});
    puts("done");
}
