/* What both forms of attention share: one group's operands, its mask, and the steps of an online softmax. */
#include "add_product.h"
#include "attention.h"
#include "exponential.h"
#include "prebuilt.h"
#include "streaming.h"
#include "transpose.h"

typedef GE_JOIN(ge, REGISTER) Vector;
typedef __typeof__(((Vector){0})[0]) Scalar;
typedef Vector LooseVector __attribute__((aligned(sizeof(Scalar))));

#define fused GE_JOIN(ge_fma, REGISTER)
#define where GE_JOIN(ge_where, REGISTER)
#define larger GE_JOIN(ge_larger, REGISTER)
#define exp_of_nonpositive GE_JOIN(ge_exp_of_nonpositive, REGISTER)
#define HIDDEN ((Scalar)-GE_INFINITY)

static int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

/* Rows of keys or values that lie in one array. */
typedef struct { const Scalar *first; int64_t token, element; } Rows;

/* A group's keys or values. */
typedef struct {
    Rows past, fresh;
    Scalar *kept;
    int64_t size;
} Cache;

typedef struct {
    const ge_attention *a;
    void *const *operands;
    int64_t batch, first_head, rows, start;
    Cache keys, values;
    Scalar scale, fill;
    /* A power of two that weights are multiplied by. They then sum to at most 1, and no sum of values overflows. */
    Scalar shrink;
    /* How far below the largest a score can lie before its weight is a denormal. */
    Scalar lowest;
} Group;

/* Leaves out all that a launch with no inputs cannot know. */
static Group place_group(const ge_launch *launch, int64_t number) {
    const ge_attention *a = (const ge_attention *)launch->tiling;
    const int64_t heads = a->heads_in_group;
    return (Group){a, launch->operands, number / a->groups, number % a->groups * heads, a->queries * heads};
}

static Group find_group(const ge_launch *launch, int64_t number) {
    Group g = place_group(launch, number);
    const ge_attention *a = g.a;
    void *const *x = g.operands;
#define ROWS(operand, s) \
    {(Scalar *)x[operand] + g.batch * a->s.batch + number % a->groups * a->s.head, a->s.token, a->s.element}
#define KEPT(operand, size) a->keeps_cache ? (Scalar *)x[operand] + number * a->keys * a->size : 0, a->size
    g.keys = (Cache){ROWS(GE_PAST_K, past_k), ROWS(GE_K, k), KEPT(GE_KEPT_K, key_size)};
    g.values = (Cache){ROWS(GE_PAST_V, past_v), ROWS(GE_V, v), KEPT(GE_KEPT_V, value_size)};
    const int64_t start = a->has_starts ? ((const int64_t *)x[GE_STARTS])[g.batch * a->starts.batch] : a->past;
    g.start = start < 0 ? 0 : ge_least(start, a->past);
    g.scale = *(const Scalar *)x[GE_SCALE], g.fill = *(const Scalar *)x[GE_FILL];
    const int halvings = 64 - __builtin_clzll(a->keys | 1);
    g.shrink = 1 / (Scalar)(UINT64_C(1) << halvings);
    g.lowest = (halvings - (sizeof(Scalar) == 4 ? 125 : 1021)) * GE_LN2;
    return g;
}

/* The first of some keys, as many as lie in one array. */
static ge_span in_one_array(const Group *g, ge_span keys) {
    const int64_t zeros = g->start + g->a->fresh, end = keys.begin < g->start ? g->start : zeros;
    return (ge_span){keys.begin, keys.begin < zeros ? ge_least(end, keys.end) : keys.end};
}

static Rows rows_from(const Group *g, const Cache *cache, int64_t key) {
    static const Scalar zeros[GE_MAX_HEAD_SIZE];
    if (key >= g->start + g->a->fresh) return (Rows){zeros, 0, 1};
    Rows rows = key < g->start ? cache->past : cache->fresh;
    rows.first += (key < g->start ? key : key - g->start) * rows.token;
    return rows;
}

static int64_t token_of(const Group *g, int64_t row) { return row / g->a->heads_in_group; }

static int64_t row_offset(const Group *g, const ge_head_strides *strides, int64_t row) {
    const int64_t head = g->first_head + row % g->a->heads_in_group;
    return g->batch * strides->batch + head * strides->head + token_of(g, row) * strides->token;
}

static Scalar *result_row(const Group *g, int64_t row) {
    const int64_t size = g->a->value_size, token = g->a->groups * g->a->heads_in_group * size;
    const ge_head_strides strides = {g->a->queries * token, size, token, 1};
    return (Scalar *)g->operands[GE_RESULT] + row_offset(g, &strides, row);
}

/* How many of the first keys a row may see. */
static int64_t keys_seen(const Group *g, int64_t row) {
    return g->a->is_causal ? token_of(g, row) + 1 + g->a->keys - g->a->queries : g->a->keys;
}

GE_INLINE void copy_row(Scalar *restrict copy, const Scalar *restrict row, int64_t count, int64_t stride) {
    int64_t i = 0;
    for (; stride == 1 && i + GE_LANES <= count; i += GE_LANES) {
        Vector v = *(const LooseVector *)(row + i);
        __asm__("" ::: "memory"); /* or the loop becomes a call of memcpy, which is slow for so few bytes */
        *(LooseVector *)(copy + i) = v;
    }
    for (; i < count; i++) copy[i] = row[i * stride];
}

/* Copies some of a cache's rows to dense memory. */
static void gather(const Group *g, const Cache *cache, ge_span keys, Scalar *copy, int may_stream) {
    const int64_t size = cache->size;
    for (ge_span part; keys.begin < keys.end; keys.begin = part.end) {
        part = in_one_array(g, keys);
        const Rows rows = rows_from(g, cache, part.begin);
        const int64_t count = part.end - part.begin;
        if (may_stream && rows.element == 1 && rows.token == size)
            ge_stream((char *)copy, (const char *)rows.first, count * size * sizeof *copy);
        else
            for (int64_t i = 0; i < count; i++)
                copy_row(copy + i * size, rows.first + i * rows.token, size, rows.element);
        copy += count * size;
    }
}

/* Nobody reads a kept cache before the next token, so it bypasses the processor's caches. */
static void keep(const Group *g, const Cache *cache, ge_span keys) {
    if (cache->kept && keys.begin < keys.end) gather(g, cache, keys, cache->kept + keys.begin * cache->size, 1);
}

/* Writes a row's mask for some keys as numbers, in which a truth value is 0 or 1. */
static void stage_mask(const Group *g, Scalar *restrict staged, int64_t row, ge_span keys) {
    const int64_t stride = g->a->mask.element, count = keys.end - keys.begin;
    const int64_t first = row_offset(g, &g->a->mask, row) + keys.begin * stride;
    if (g->a->mask_kind == GE_ADDED_MASK) {
        copy_row(staged, (const Scalar *)g->operands[GE_MASK_VALUES] + first, count, stride);
        return;
    }
    const uint8_t *restrict truths = (const uint8_t *)g->operands[GE_MASK_VALUES] + first;
    if (stride == 1) for (int64_t i = 0; i < count; i++) staged[i] = truths[i];
    else for (int64_t i = 0; i < count; i++) staged[i] = truths[i * stride];
}

GE_INLINE Vector masked(int kind, Vector scores, Vector mask, Vector fill) {
    return kind == GE_ADDED_MASK ? scores + mask : where(mask == 0, fill, scores);
}

/* What scores are shifted by, given the largest. While all are hidden, their weights are to be 0 and not NaN. */
GE_INLINE Vector shift_for(Vector largest) { return where(largest == HIDDEN, splat(0), largest); }

/* exp(gap), or 0 below `lowest`. With denormal weights, a sharp attention took 60 times as long on a Xeon. */
GE_INLINE Vector weight_of(Vector gap, Vector lowest) {
    return exp_of_nonpositive(where(gap < lowest, splat(HIDDEN), gap));
}

/* Divides a sum of values by that of the weights, which is 0 only if no key was seen. */
GE_INLINE Vector normalized(const Group *g, Vector sum, Vector total) {
    if (g->a->clears_nan) return where(total > 0, sum / total, splat(0));
    const Scalar empty = g->a->is_literal && g->a->keys ? GE_NAN : 0;
    return where(total == 0, splat(empty), sum / total);
}
