/* What the executor and a nest agree on. A nest is a whole loop, with all the loops in it, as one function. */
#ifndef GE_NEST_H
#define GE_NEST_H

#include <stdbool.h>

#include "kernel.h"

/* As a fault's instruction. */
#define GE_OUT_OF_MEMORY (-1)

typedef void (*ge_chunk_body)(void *context, int64_t chunk, int worker);

typedef struct ge_nest {
    /* The loop's operands and then its constants that have axes, all dense. It updates the carried ones in place. */
    void *const *operands;
    const int64_t *sizes;
    ge_fault *fault;
    int64_t *trips; /* to add those of the outermost loop to */
    /* The calling thread's number, and how many may share the work. */
    int worker, workers;
    /* Each worker asks this now and then. Once it says no, the operands may be left in any state. */
    bool (*goes_on)(const struct ge_nest *nest, int worker);
    void (*parallel_for)(const struct ge_nest *nest, int64_t chunks, ge_chunk_body body, void *context);
    struct ge_run *run;
} ge_nest;

typedef void (*ge_nest_function)(const ge_nest *nest);

#endif
