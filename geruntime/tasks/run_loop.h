/* Runs a flat task list. It allocates nothing and knows nothing of Python. */
#ifndef GE_RUN_LOOP_H
#define GE_RUN_LOOP_H

#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <time.h>

#include "nest.h"
#include "poison.h"
#include "task_table.h"

/* A full kernel has at most three operands and one output for each node. */
#define GE_MAX_OPERANDS 272
#define GE_COPY_CHUNK (1 << 18)
/* A stopped run still has to pass over the chunks that are left in its launch. This many take a few milliseconds. */
#define GE_LAUNCH_CHUNKS (1 << 16)
/* A poll may have to wait 5 ms for the GIL. */
#define GE_POLL_NANOSECONDS 100000000

#ifdef CLOCK_MONOTONIC_COARSE
#define GE_QUICK_CLOCK CLOCK_MONOTONIC_COARSE
#else
#define GE_QUICK_CLOCK CLOCK_MONOTONIC
#endif

/* A run's status. Above 0 it is 1 + the task that failed, or else GE_INTERRUPTED, and the run stops. */
#define GE_RUNNING 0
#define GE_COMMITTING (-1) /* variables have begun to change, so nothing stops it any more */
#define GE_INTERRUPTED INT64_MAX

/* When a task first began, that plus all the time that it took, and how often it ran or, for a nest, went round. */
typedef struct { _Atomic int64_t start, end, runs; } ge_timing;

/* What one run may change. The caller zeroes it, and then fills in all that comes before `fault`. */
typedef struct ge_run {
    const ge_task *tasks;
    const ge_operand *operands;
    const int64_t *tilings;
    const struct ge_products *products;
    const int64_t *ranges; /* under AddressSanitizer, the table of fences.py */
    char **bases[GE_REGIONS]; /* of each slot; GE_PRIVATE has none */
    char *arena;
    /* Each worker has `worker_bytes` of this: its tile memory, and from `tile_bytes` on its private values. */
    char *scratch;
    int64_t worker_bytes, tile_bytes;
    int workers, streams;
    /* For each stream its next task, and whether a worker has it; for each event, whether it is recorded. */
    _Atomic int64_t *cursors, *claims, *events;
    /* NULL, or one for each task. A subgraph's members get only the time that all threads spent. */
    ge_timing *times;
    void (*parallel_for)(int64_t chunks, int max_workers, ge_chunk_body body, void (*idle)(void *), void *context);
    bool (*run_reference)(struct ge_run *run, int64_t task);
    /* NULL, or what the calling thread asks now and then during a long run. */
    bool (*is_interrupted)(struct ge_run *run);
    void *owner;
    ge_fault fault;
    int64_t next_poll;
    _Atomic int64_t status;
} ge_run;

typedef struct {
    ge_run *run;
    const ge_task *task;
    ge_launch launch;
    int64_t first_chunk; /* of the pool's present launch */
} ge_call;

static inline int64_t ge_read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static inline int64_t ge_now(void) { return ge_read_clock(CLOCK_MONOTONIC); }

static inline bool ge_has_stopped(ge_run *run) {
    return atomic_load_explicit(&run->status, memory_order_relaxed) > GE_RUNNING;
}

/* Only the first change of a run's status counts. */
static inline bool ge_set_status(ge_run *run, int64_t status) {
    int64_t running = GE_RUNNING;
    return atomic_compare_exchange_strong(&run->status, &running, status);
}

/* Whether the run may go on. Worker 0 is the calling thread, and polls when that is due. */
static inline bool ge_goes_on(ge_run *run, int worker) {
    if (worker == 0 && run->is_interrupted) {
        int64_t now = ge_read_clock(GE_QUICK_CLOCK);
        if (now >= run->next_poll) {
            if (run->next_poll && run->is_interrupted(run)) ge_set_status(run, GE_INTERRUPTED);
            run->next_poll = ge_read_clock(GE_QUICK_CLOCK) + GE_POLL_NANOSECONDS;
        }
    }
    return !ge_has_stopped(run);
}

static inline char *ge_address(const ge_run *run, const ge_operand *operand, int64_t slice, int worker) {
    char *base = operand->region == GE_PRIVATE ? run->scratch + worker * run->worker_bytes + run->tile_bytes
                                               : run->bases[operand->region][operand->slot];
    return (char *)((uintptr_t)base + operand->offset + slice * operand->slice_step);
}

static inline ge_call ge_bind(ge_run *run, const ge_task *task, void **operands, int64_t slice, int worker,
                              ge_fault *fault) {
    for (int64_t i = 0; i < task->operand_count; i++)
        operands[i] = ge_address(run, run->operands + task->first_operand + i, slice, worker);
    return (ge_call){run, task, {operands, run->tilings + task->first_tiling, fault, run->products}, 0};
}

/* Whether the run may go on. It keeps the first fault. */
static inline bool ge_check(ge_run *run, const ge_task *task, const ge_fault *fault) {
    if (fault->instruction && ge_set_status(run, task - run->tasks + 1)) run->fault = *fault;
    return !ge_has_stopped(run);
}

static inline void ge_kernel_unit(const ge_call *call, int64_t unit, int worker) {
    ((ge_kernel)call->task->kernel)(&call->launch, unit, call->run->scratch + worker * call->run->worker_bytes);
}

static void ge_copy_chunk(const ge_call *call, int64_t chunk) {
    int64_t start = chunk * GE_COPY_CHUNK;
    char *const *ends = (char *const *)call->launch.operands;
    memcpy(ends[1] + start, ends[0] + start, ge_least(GE_COPY_CHUNK, call->task->count - start));
}

static void ge_subgraph_slice(const ge_call *whole, int64_t slice, int worker) {
    ge_run *run = whole->run;
    void *operands[GE_MAX_OPERANDS];
    for (const ge_task *member = whole->task + 1; member <= whole->task + whole->task->members; member++) {
        ge_fault fault = {0};
        ge_call call = ge_bind(run, member, operands, slice, worker, &fault);
        int64_t units = member->count / whole->task->count, start = run->times ? ge_now() : 0;
        for (int64_t unit = slice * units; unit < (slice + 1) * units && ge_goes_on(run, worker); unit++)
            ge_kernel_unit(&call, unit, worker);
        if (run->times) run->times[member - run->tasks].end += ge_now() - start;
        if (!ge_check(run, member, &fault)) return;
    }
}

static void ge_run_chunk(void *context, int64_t chunk, int worker) {
    const ge_call *call = context;
    if (!ge_goes_on(call->run, worker)) return;
    chunk += call->first_chunk;
    if (call->task->type == GE_KERNEL) ge_kernel_unit(call, chunk, worker);
    else if (call->task->type == GE_COPY) ge_copy_chunk(call, chunk);
    else ge_subgraph_slice(call, chunk, worker);
}

static void ge_poll_while_idle(void *context) { ge_goes_on(((const ge_call *)context)->run, 0); }

static void ge_run_chunks(ge_call *call, int worker, bool is_shared) {
    ge_run *run = call->run;
    int64_t chunks = call->task->count;
    if (call->task->type == GE_COPY) chunks = (chunks + GE_COPY_CHUNK - 1) / GE_COPY_CHUNK;
    for (; call->first_chunk < chunks && !ge_has_stopped(run); call->first_chunk += GE_LAUNCH_CHUNKS) {
        int64_t count = ge_least(chunks - call->first_chunk, GE_LAUNCH_CHUNKS);
        if (is_shared && count > 1) run->parallel_for(count, run->workers, ge_run_chunk, ge_poll_while_idle, call);
        else for (int64_t chunk = 0; chunk < count; chunk++) ge_run_chunk(call, chunk, worker);
    }
}

static bool ge_nest_goes_on(const ge_nest *nest, int worker) { return ge_goes_on(nest->run, worker); }

typedef struct {
    ge_call call; /* first, for ge_poll_while_idle */
    ge_chunk_body body;
    void *context;
} ge_nest_work;

static void ge_run_nest_chunk(void *context, int64_t chunk, int worker) {
    const ge_nest_work *work = context;
    if (ge_goes_on(work->call.run, worker)) work->body(work->context, chunk, worker);
}

static void ge_share_nest(const ge_nest *nest, int64_t chunks, ge_chunk_body body, void *context) {
    ge_nest_work work = {{nest->run}, body, context};
    if (nest->workers > 1) nest->run->parallel_for(chunks, nest->workers, ge_run_nest_chunk, ge_poll_while_idle, &work);
    else for (int64_t chunk = 0; chunk < chunks; chunk++) ge_run_nest_chunk(&work, chunk, nest->worker);
}

/* Returns the number of trips. */
static int64_t ge_call_nest(ge_run *run, size_t function, void *const *operands, const int64_t *sizes, int worker,
                            int workers, ge_fault *fault) {
    int64_t trips = 0;
    ge_nest nest = {operands, sizes, fault, &trips, worker, workers, ge_nest_goes_on, ge_share_nest, run};
    ((ge_nest_function)function)(&nest);
    return trips;
}

static int64_t ge_run_nest(ge_run *run, const ge_task *task, int worker, bool may_share, ge_fault *fault) {
    void *operands[task->operand_count];
    const int64_t *sizes = ge_bind(run, task, operands, 0, worker, fault).launch.tiling;
    return ge_call_nest(run, task->kernel, operands, sizes, worker, may_share ? run->workers : 1, fault);
}

static inline void ge_swap(ge_run *run, const ge_task *task) {
    const ge_operand *a = run->operands + task->first_operand, *b = a + 1;
    intptr_t gap = ge_address(run, b, 0, 0) - ge_address(run, a, 0, 0);
    char **bases = run->bases[GE_ARENA];
    bases[a->slot] = (char *)((uintptr_t)bases[a->slot] + gap);
    bases[b->slot] = (char *)((uintptr_t)bases[b->slot] - gap);
}

/* Returns the task to go on after. Only a back edge is taken on true, and it polls, for a loop may have no kernel. */
static inline const ge_task *ge_jump(ge_run *run, const ge_task *task, int worker) {
    const ge_task *target = run->tasks + task->count;
    if (!task->operand_count) return target;
    bool is_true = *ge_address(run, run->operands + task->first_operand, 0, 0), is_back_edge = target < task;
    if (is_back_edge) ge_goes_on(run, worker);
    return is_true == is_back_edge ? target : task;
}

static inline void ge_note_time(ge_timing *timing, int64_t start, int64_t runs) {
    if (!timing->start) timing->start = timing->end = start;
    timing->end += ge_now() - start;
    timing->runs += runs;
}

/* Poisons or unpoisons the parts of the workspace that a task may touch. */
static inline void ge_mark_ranges(const ge_run *run, int64_t number, void (*mark)(const void *, size_t)) {
    for (int64_t i = run->ranges[number]; i < run->ranges[number + 1]; i += 2)
        mark(run->arena + run->ranges[i], run->ranges[i + 1]);
}

/* Runs a task on the whole pool, or else on `worker` alone, and returns the one to go on after, or NULL to stop. */
static const ge_task *ge_run_task(ge_run *run, int64_t number, int worker, bool may_share) {
    const ge_task *task = run->tasks + number, *last = task;
    ge_fault fault = {0};
    int64_t start = run->times ? ge_now() : 0, runs = 1;
    if (task->is_commit) ge_set_status(run, GE_COMMITTING);
    if (GE_POISONS) ge_mark_ranges(run, number, ge_unpoison);
    if (task->type == GE_RECORD) {
        atomic_store_explicit(run->events + task->count, 1, memory_order_release);
    } else if (task->type == GE_JUMP) {
        last = ge_jump(run, task, worker);
    } else if (task->type == GE_SWAP) {
        ge_swap(run, task);
    } else if (task->type == GE_NEST) {
        runs = ge_run_nest(run, task, worker, may_share, &fault);
    } else if (task->type == GE_REFERENCE) {
        fault.instruction = !run->run_reference(run, number);
    } else if (task->type == GE_KERNEL || task->type == GE_COPY || task->type == GE_SUBGRAPH) {
        void *operands[GE_MAX_OPERANDS];
        ge_call call = ge_bind(run, task, operands, 0, worker, &fault);
        ge_run_chunks(&call, worker, may_share && task->is_parallel);
    }
    if (GE_POISONS && run->streams == 1) ge_mark_ranges(run, number, ge_poison); /* or another may be at them */
    if (run->times) ge_note_time(run->times + number, start, runs);
    return ge_check(run, task, &fault) ? last : NULL;
}

/* Runs a stream until it ends or has to wait, and returns whether it ran anything. */
static bool ge_advance(ge_run *run, int stream, int worker) {
    int64_t first = run->cursors[stream], number = first;
    while (number >= 0) {
        const ge_task *task = run->tasks + number;
        if (task->type == GE_WAIT && !atomic_load_explicit(run->events + task->count, memory_order_acquire)) break;
        if (!(task = ge_run_task(run, number, worker, run->streams == 1))) break;
        number = task->next;
    }
    run->cursors[stream] = number;
    return number != first;
}

/* Any worker takes any stream that can go on, so a run finishes however few threads turn up. */
static void ge_serve_streams(void *context, int64_t chunk, int worker) {
    ge_run *run = context;
    while (run->cursors[0] >= 0 && ge_goes_on(run, worker)) {
        bool has_run = false;
        for (int turn = 0; turn < run->streams; turn++) {
            int stream = (chunk + turn) % run->streams;
            if (atomic_exchange(run->claims + stream, 1)) continue;
            has_run |= ge_advance(run, stream, worker);
            run->claims[stream] = 0;
        }
        if (!has_run) sched_yield();
    }
}

static void ge_run_tasks(ge_run *run) {
    size_t bytes = run->scratch + run->workers * run->worker_bytes - run->arena;
    ge_poison(run->arena, bytes);
    if (run->streams == 1) ge_advance(run, 0, 0);
    else run->parallel_for(ge_least(run->streams, run->workers), run->workers, ge_serve_streams, NULL, run);
    ge_unpoison(run->arena, bytes);
}

#endif
