/* The rows of a flat task list, as the generator writes them. */
#ifndef GE_TASK_TABLE_H
#define GE_TASK_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The Graph Engine's ModelTaskType, as far as we use it, and from 100 on our own. */
typedef enum {
    GE_KERNEL = 0, GE_RECORD = 1, GE_WAIT = 2, GE_REFERENCE = 5, GE_TRACE = 12, GE_COPY = 13, GE_SUBGRAPH = 29,
    GE_JUMP = 100, GE_SWAP, GE_NEST
} ge_task_type;

/* What an address is relative to, in the order of definitions.Region. */
typedef enum { GE_CONSTANT, GE_ARENA, GE_PRIVATE, GE_ZERO_COPY, GE_VARIABLE, GE_REGIONS } ge_region;

/* `offset` bytes into entry `slot` of a region, and `slice_step` more for each slice of a subgraph.
 * Each of the arena's slots starts out at its first byte. A buffer that is swapped has one to itself, which moves. */
typedef struct {
    int64_t offset, slice_step;
    int slot;
    ge_region region;
} ge_operand;

typedef struct {
    ge_task_type type;
    int stream;
    int next;        /* the next task on the same stream, or -1 */
    int instruction; /* of the program, or -1 for the tasks that start and end a run */
    int members;     /* how many of the tasks that follow belong to this subgraph */
    int first_operand, operand_count, first_tiling;
    int64_t count;   /* a kernel's units, a copy's bytes, a subgraph's slices, an event, a point or a jump's target */
    size_t kernel;   /* what launches it */
    bool is_parallel, is_commit;
} ge_task;

#endif
