/* What the compiler tells the prebuilt attention. compiler/attention_kernel.py writes these lists in the same order. */
#ifndef GE_ATTENTION_H
#define GE_ATTENTION_H

#include "kernel.h"

/* The compiler reads these too, through geometry.pyx. */
enum {
    GE_MAX_HEAD_SIZE = 512, /* at which a block's queries and sums still fit in the second cache */
    GE_UNIT_QUERIES = 64, /* the rows of one unit, and the most that a block of any instruction set has */
    GE_TILE_KEYS = 96,    /* whose scores are in the nearest cache at once */
    GE_FEW_QUERIES = 8,   /* up to here rows would leave a vector's lanes empty, and keys go in the lanes instead */
    GE_SPAN_KEYS = 64,    /* the keys of one unit then */
    GE_HEAD_MULTIPLE = 16 /* which the sizes of dense heads have to be for that */
};

enum { GE_NO_MASK, GE_ADDED_MASK, GE_BOOLEAN_MASK };

/* In elements. For a mask, a token is a query and an element is a key. */
typedef struct { int64_t batch, head, token, element; } ge_head_strides;

/* The tiling data. A group is one head of keys and values. Its rows are the queries of all the heads that share it,
 * token by token. */
typedef struct {
    int64_t groups, heads_in_group, queries, keys, key_size, value_size;
    /* The keys are those of the past up to a start, which is `past` unless each row of the batch has its own, then
     * the `fresh` ones, and then zeros. With `keeps_cache` they are also stored. The values go alike. */
    int64_t past, fresh, has_starts, keeps_cache;
    int64_t has_few_rows, mask_kind, is_causal, is_literal, clears_nan;
    ge_head_strides q, k, v, past_k, past_v, mask, starts;
} ge_attention;

/* The operands, of which the launch that joins spans has only the first two. The result is dense (batch, queries,
 * heads, value_size), and a kept cache is dense (batch, groups, keys, size). */
enum {
    GE_SPANS, GE_RESULT, GE_Q, GE_K, GE_V, GE_PAST_K, GE_PAST_V, GE_MASK_VALUES, GE_STARTS, GE_SCALE, GE_FILL,
    GE_KEPT_K, GE_KEPT_V
};

#endif
