/* The thread pool, in plain C11 and pthreads. Its state is static, so only pool.pyx includes this file.
 *
 * A launch deals each worker a contiguous share of the chunks. A worker takes its own share from the front,
 * then steals from the back of the others. The caller waits for chunks, never for workers, so one that is
 * asleep or descheduled only loses its share.
 */
#ifndef GE_THREAD_POOL_H
#define GE_THREAD_POOL_H

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

enum {
    GE_MAX_THREADS = 1024,
    GE_SPIN_NANOSECONDS = 200000, /* outlasts the gap between two kernels of a model */
    GE_NAP_NANOSECONDS = 50000000,
    GE_STACK_BYTES = 8 << 20,     /* Python may run on a worker, and some systems give a thread 128 KiB */
    GE_INDEX_BITS = 26,
    GE_MAX_CHUNKS = (1 << GE_INDEX_BITS) - 1,
};

typedef void (*ge_chunk_body)(void *context, int64_t chunk, int worker);
typedef void (*ge_idle_body)(void *context);

/* A share is one word: the size of the team, the end of the range and its first chunk. A claim is therefore
 * right even when it comes from a worker that last looked during an earlier launch. */
static inline uint64_t ge_share(uint64_t team, uint64_t first, uint64_t end) {
    return team << 2 * GE_INDEX_BITS | end << GE_INDEX_BITS | first;
}
static inline int ge_share_team(uint64_t share) { return (int)(share >> 2 * GE_INDEX_BITS); }
static inline int ge_share_end(uint64_t share) { return (int)(share >> GE_INDEX_BITS & GE_MAX_CHUNKS); }
static inline int ge_share_first(uint64_t share) { return (int)(share & GE_MAX_CHUNKS); }

typedef struct {
    _Alignas(128) _Atomic uint64_t share; /* 128: x86 fetches cache lines in pairs */
    atomic_bool asleep;
    pthread_mutex_t lock;
    pthread_cond_t alarm;
} ge_worker;

static struct {
    atomic_int limit;
    atomic_bool busy;
    int started; /* workers that exist, the caller included; guarded by `busy` */

    /* The launch. A worker reads it only while it holds a chunk, which keeps the launch from ending. */
    _Alignas(128) ge_chunk_body body;
    void *context;
    int64_t base;
    atomic_int unfinished;

    ge_worker workers[GE_MAX_THREADS];
} ge_pool;

/* Where it is not 0, it stands for the pool's limit in what this thread launches. */
static _Thread_local int ge_own_limit;

static inline int ge_thread_limit(void) { return ge_own_limit ? ge_own_limit : ge_pool.limit; }

static inline int64_t ge_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static inline void ge_relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static void ge_nap(ge_worker *self) {
    struct timespec end;
    clock_gettime(CLOCK_REALTIME, &end);
    end.tv_nsec += GE_NAP_NANOSECONDS;
    if (end.tv_nsec >= 1000000000) end.tv_sec++, end.tv_nsec -= 1000000000;
    pthread_cond_timedwait(&self->alarm, &self->lock, &end);
}

/* Spins, then sleeps, or only naps. Returns once `ready` holds or on waking, which need not mean that it does. */
static inline void ge_wait(ge_worker *self, bool (*ready)(ge_worker *), bool naps) {
    int64_t deadline = 0;
    for (unsigned spins = 1; !ready(self); spins++) {
        ge_relax();
        if (spins % 64) continue;
        if (!deadline) deadline = ge_now() + GE_SPIN_NANOSECONDS;
        if (ge_now() < deadline) continue;

        pthread_mutex_lock(&self->lock);
        self->asleep = true;
        if (naps && !ready(self)) ge_nap(self);
        while (!naps && self->asleep && !ready(self)) pthread_cond_wait(&self->alarm, &self->lock);
        self->asleep = false;
        pthread_mutex_unlock(&self->lock);
        return;
    }
}

static void ge_wake(ge_worker *worker) {
    if (!worker->asleep) return;
    pthread_mutex_lock(&worker->lock);
    worker->asleep = false;
    pthread_mutex_unlock(&worker->lock);
    pthread_cond_signal(&worker->alarm);
}

static bool ge_has_work(ge_worker *self) {
    uint64_t share = self->share;
    return ge_share_first(share) < ge_share_end(share);
}

static bool ge_launch_is_over(ge_worker *self) {
    (void)self;
    return ge_pool.unfinished == 0;
}

/* Runs chunks of `owner`'s share until none is left, and returns how many. */
static int ge_drain(int owner, int worker) {
    _Atomic uint64_t *word = &ge_pool.workers[owner].share;
    int done = 0;
    for (uint64_t share = *word;; share = *word) {
        int team = ge_share_team(share), first = ge_share_first(share), end = ge_share_end(share);
        if (first == end || worker >= team) return done;
        int chunk = owner == worker ? first++ : --end;
        if (atomic_compare_exchange_weak(word, &share, ge_share(team, first, end))) {
            ge_pool.body(ge_pool.context, ge_pool.base + chunk, worker);
            done++;
        }
    }
}

static void ge_work(int worker) {
    int team = ge_share_team(ge_pool.workers[worker].share), done = 0;
    for (int step = 0; step < team; step++) done += ge_drain((worker + step) % team, worker);
    if (done && atomic_fetch_sub(&ge_pool.unfinished, done) == done) ge_wake(&ge_pool.workers[0]);
}

static void *ge_worker_main(void *argument) {
    ge_worker *self = argument;
    for (;;) {
        ge_wait(self, ge_has_work, false);
        ge_work((int)(self - ge_pool.workers));
    }
    return NULL;
}

static void ge_reset_worker(ge_worker *worker) {
    worker->share = 0;
    worker->asleep = false;
    pthread_mutex_init(&worker->lock, NULL);
    pthread_cond_init(&worker->alarm, NULL);
}

/* Starts threads until there are `team` workers or the system refuses, and returns how many can be used. */
static int ge_start_workers(int team) {
    if (ge_pool.started >= team) return team;

    /* Signals are left to the program's own threads, except for faults, which a debugger should see. */
    sigset_t blocked, previous;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGILL);
    sigdelset(&blocked, SIGFPE);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);

    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, GE_STACK_BYTES);
    for (; ge_pool.started < team; ge_pool.started++) {
        pthread_t thread;
        ge_worker *worker = &ge_pool.workers[ge_pool.started];
        ge_reset_worker(worker);
        if (pthread_create(&thread, &attributes, ge_worker_main, worker)) break;
    }
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return ge_pool.started;
}

static void ge_launch(int chunks, int team, ge_idle_body idle) {
    ge_pool.unfinished = chunks;
    for (int worker = 0; worker < team; worker++) {
        uint64_t first = (uint64_t)chunks * worker / team, end = (uint64_t)chunks * (worker + 1) / team;
        ge_pool.workers[worker].share = ge_share(team, first, end);
    }
    for (int worker = 1; worker < team; worker++) ge_wake(&ge_pool.workers[worker]);
    ge_work(0);
    while (ge_pool.unfinished) {
        ge_wait(&ge_pool.workers[0], ge_launch_is_over, idle != NULL);
        if (idle && ge_pool.unfinished) idle(ge_pool.context);
    }
}

static void ge_parallel_for_or_idle(int64_t chunks, int max_workers, ge_chunk_body body, ge_idle_body idle,
                                    void *context) {
    int team = ge_thread_limit();
    if (team > max_workers) team = max_workers;
    if (team > chunks) team = (int)chunks;
    if (chunks <= 1 || team <= 1 || atomic_exchange(&ge_pool.busy, true)) {
        for (int64_t chunk = 0; chunk < chunks; chunk++) body(context, chunk, 0);
        return;
    }
    team = ge_start_workers(team);
    ge_pool.body = body;
    ge_pool.context = context;
    for (ge_pool.base = 0; ge_pool.base < chunks; ge_pool.base += GE_MAX_CHUNKS) {
        int64_t left = chunks - ge_pool.base;
        ge_launch(left < GE_MAX_CHUNKS ? (int)left : GE_MAX_CHUNKS, team, idle);
    }
    atomic_store_explicit(&ge_pool.busy, false, memory_order_release);
}

static inline void ge_parallel_for(int64_t chunks, int max_workers, ge_chunk_body body, void *context) {
    ge_parallel_for_or_idle(chunks, max_workers, body, NULL, context);
}

/* The child of a fork has only the thread that forked, and starts workers anew when it needs them. */
static void ge_forget_workers(void) {
    ge_pool.busy = false;
    ge_pool.started = 1;
    ge_reset_worker(&ge_pool.workers[0]);
}

static void ge_pool_init(void) {
    ge_forget_workers();
    pthread_atfork(NULL, NULL, ge_forget_workers);
}

static inline void ge_set_thread_limit(int limit) { ge_pool.limit = limit; }

#endif
