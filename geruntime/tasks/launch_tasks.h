/* Writes the tasks of launches. Each launch has rows of its own, so any thread may write any, without the GIL. */
#ifndef GE_LAUNCH_TASKS_H
#define GE_LAUNCH_TASKS_H

#include "task_table.h"

#define GE_LAUNCHES_PER_CHUNK 256

/* An instruction and an operand of a program, whatever the shapes. A `dim` is a position in ge_generation.dims. */
typedef struct {
    ge_task_type type;
    bool is_commit;
    size_t kernel;
    int nbytes_dim;
    int first_operand, operand_count; /* one more row is spare, for a workspace */
} ge_instruction_spec;

typedef struct { int buffer, offset_dim; } ge_operand_spec;

/* A tiling and a launch, for one set of shapes. */
typedef struct {
    int64_t units;
    bool is_parallel;
    int phases, first_tiling, tiling_length; /* each phase has its own data */
} ge_tiling_spec;

typedef struct {
    int first_instruction, instruction_count;
    int64_t slices;
    int64_t workspace; /* in the arena, or -1 */
    int stream;
    int first_wait, wait_count;
    int record;                    /* an event, or -1 */
    int point_before, point_after; /* a profiling point, or 0 */
    int first_task, next_task;     /* the latter is the first of the stream's next launch, or -1 */
} ge_launch_spec;

typedef struct {
    const ge_instruction_spec *instructions;
    const ge_operand_spec *operand_specs;
    int64_t *dims;
    ge_operand *buffers;     /* where each begins */
    ge_tiling_spec *tilings; /* of each instruction */
    ge_launch_spec *launches;
    int *waits;
    int launch_count;
    ge_task *tasks;
    ge_operand *operands;
} ge_generation;

static inline int ge_task_count(const ge_generation *g, const ge_launch_spec *launch) {
    int count = launch->wait_count + (launch->record >= 0) + !!launch->point_before + !!launch->point_after;
    if (launch->instruction_count > 1) return count + 1 + launch->instruction_count;
    return count + (launch->instruction_count ? g->tilings[launch->first_instruction].phases : 0);
}

static ge_task ge_instruction_task(const ge_generation *g, const ge_launch_spec *launch, int number, int phase) {
    const ge_instruction_spec *own = g->instructions + number;
    const ge_tiling_spec *tiling = g->tilings + number;
    ge_operand *operand = g->operands + own->first_operand;
    for (int i = 0; i < own->operand_count; i++, operand++) {
        const ge_operand_spec *spec = g->operand_specs + own->first_operand + i;
        *operand = g->buffers[spec->buffer];
        operand->offset += g->dims[spec->offset_dim];
    }
    *operand = (ge_operand){.region = GE_ARENA, .offset = launch->workspace};
    const bool is_kernel = own->type == GE_KERNEL;
    return (ge_task){
        .type = own->type, .instruction = number, .kernel = own->kernel, .is_commit = own->is_commit,
        .count = is_kernel ? tiling->units : g->dims[own->nbytes_dim], .is_parallel = !is_kernel || tiling->is_parallel,
        .first_operand = own->first_operand, .operand_count = own->operand_count + (launch->workspace >= 0),
        .first_tiling = tiling->first_tiling + phase * tiling->tiling_length,
    };
}

static void ge_write_launch(const ge_generation *g, const ge_launch_spec *launch) {
    const int first = launch->first_instruction, count = launch->instruction_count;
    const int last = count ? first + count - 1 : -1; /* which names the tasks that have no instruction */
    ge_task *const begin = g->tasks + launch->first_task, *end = begin;
#define GE_APPEND(kind, ...) (*end++ = (ge_task){.type = kind, .instruction = last, __VA_ARGS__})
    for (int i = 0; i < launch->wait_count; i++) GE_APPEND(GE_WAIT, .count = g->waits[launch->first_wait + i]);
    if (launch->point_before) GE_APPEND(GE_TRACE, .count = launch->point_before);
    if (count > 1) GE_APPEND(GE_SUBGRAPH, .count = launch->slices, .members = count, .is_parallel = true);
    for (int number = first; number < first + count; number++)
        for (int phase = 0; phase < g->tilings[number].phases; phase++)
            *end++ = ge_instruction_task(g, launch, number, phase);
    if (launch->point_after) GE_APPEND(GE_TRACE, .count = launch->point_after);
    if (launch->record >= 0) GE_APPEND(GE_RECORD, .count = launch->record);
#undef GE_APPEND
    for (ge_task *task = begin; task != end; task++) {
        const ge_task *next = task + 1 + task->members;
        task->stream = launch->stream, task->next = next == end ? launch->next_task : next - g->tasks;
    }
}

static void ge_write_chunk(void *context, int64_t chunk, int worker) {
    const ge_generation *g = context;
    for (int i = chunk * GE_LAUNCHES_PER_CHUNK; i < g->launch_count && i < (chunk + 1) * GE_LAUNCHES_PER_CHUNK; i++)
        ge_write_launch(g, g->launches + i);
}

#endif
