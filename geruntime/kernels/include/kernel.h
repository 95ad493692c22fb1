/* What the executor and a generated kernel agree on. */
#ifndef GE_KERNEL_H
#define GE_KERNEL_H

#include <stdint.h>

/* The first index that a run finds out of range. */
typedef struct {
    int64_t instruction; /* the number of the one that met it, plus 1; 0 while all is well */
    int64_t index, size;
} ge_fault;

typedef struct {
    void *const *operands;
    const int64_t *tiling; /* the tiling key, the phase, and then whatever the chosen case lists */
    ge_fault *fault;
    const struct ge_products *products; /* see product.h */
} ge_launch;

/* Runs one unit. Units may run in any order and at once, each with 64-byte-aligned `tiles` of its own. */
typedef void (*ge_kernel)(const ge_launch *launch, int64_t unit, char *tiles);

typedef struct { int64_t begin, end; } ge_span;

static inline int64_t ge_least(int64_t a, int64_t b) { return a < b ? a : b; }

/* Takes the lowest digit off a unit's number, and returns that tile's share of the axis. */
static inline ge_span ge_next_span(int64_t *digits, int64_t extent, int64_t tile) {
    if (tile >= extent) return (ge_span){0, extent};
    int64_t count = (extent + tile - 1) / tile, begin = *digits % count * tile;
    *digits /= count;
    return (ge_span){begin, ge_least(begin + tile, extent)};
}

/* The part of a span that begins at `begin`, and is at most `length` long. */
static inline ge_span ge_stretch(ge_span span, int64_t begin, int64_t length) {
    return (ge_span){begin, ge_least(begin + length, span.end)};
}

/* Spelt as a branch, which the loads and stores that test the count then share. */
#define GE_LANES_LEFT(i, span) \
    (__builtin_expect(i <= span.end - GE_LANES, 1) ? GE_LANES : (int)(span.end - i) % GE_LANES)

/* Runs a body for each vector of a span, four at a time. `n` of its lanes count, and `at` counts the vectors.
 * The last few have a copy of the body to themselves, so that the loop tests for nothing but its end. */
#define GE_TURN(number, i, lanes, ...) { const int turn = number, n = lanes; __VA_ARGS__ i += GE_LANES, at++; }
#define GE_VECTOR_LOOP(i, span, lanes_left, ...)                                             \
    {                                                                                        \
        int64_t i = span.begin;                                                              \
        while (i <= span.end - 4 * GE_LANES) {                                               \
            GE_TURN(0, i, GE_LANES, __VA_ARGS__) GE_TURN(1, i, GE_LANES, __VA_ARGS__)        \
            GE_TURN(2, i, GE_LANES, __VA_ARGS__) GE_TURN(3, i, GE_LANES, __VA_ARGS__)        \
        }                                                                                    \
        while (i < span.end) GE_TURN(0, i, lanes_left, __VA_ARGS__)                          \
    }
#define GE_EACH_VECTOR(i, span, ...) GE_VECTOR_LOOP(i, span, GE_LANES_LEFT(i, span), __VA_ARGS__)
#define GE_EACH_FULL_VECTOR(i, span, ...) GE_VECTOR_LOOP(i, span, GE_LANES, __VA_ARGS__)

/* Within such a loop, fetches each cache line once. */
#define GE_PREFETCH(pointer, for_writing) \
    if (turn * GE_LANES * sizeof *(pointer) % 64 == 0) __builtin_prefetch(pointer, for_writing)

/* Counts a negative index from the end. Records a fault and returns -1 if it is out of range. */
static inline int64_t ge_checked_index(const ge_launch *launch, int instruction, int64_t index, int64_t size) {
    int64_t wrapped = index < 0 ? index + size : index, none = 0;
    if (__builtin_expect((uint64_t)wrapped < (uint64_t)size, 1)) return wrapped;
    if (__atomic_compare_exchange_n(&launch->fault->instruction, &none, instruction + 1, 0, __ATOMIC_RELAXED,
                                    __ATOMIC_RELAXED))
        launch->fault->index = index, launch->fault->size = size;
    return -1;
}

#endif
