/* What a generated kernel asks of the prebuilt matrix product: one tile of left @ right, a panel of columns at a
 * time. The kernel runs the ops that follow the product on each panel while that is still in the nearest cache.
 *
 * Element (i, k) of the left operand lies at the i-th offset of one nest of loops plus the k-th of another, so a
 * matrix with any strides and the windows of a convolution are the same thing here.
 */
#ifndef GE_PRODUCT_H
#define GE_PRODUCT_H

#include "kernel.h"

/* The compiler reads these too, through geometry.pyx. */
enum {
    GE_PANEL_COLUMNS = 16, /* a packed right operand is a row of dense panels, each this wide */
    GE_BLOCK_ROWS = 6,     /* of sums that stay in registers */
    GE_SLICE_K = 384,      /* a longer K is summed in slices, so that a panel's slice stays in cache */
    GE_LEFT_PITCH = 400,   /* of a copied slice: an odd number of cache lines, so that its rows spread over the cache */
};

/* Strides count elements. */
typedef struct { ge_span span; int64_t stride; } ge_loop;
typedef struct { int rank; const ge_loop *loops; } ge_loops; /* outermost first */

typedef struct ge_product {
    const void *left;
    ge_loops rows, terms;

    /* Packed in advance, unless there is a `right_copy`. The columns begin on a panel. */
    const void *right;
    ge_span columns;
    int64_t k_stride, column_stride;

    /* Tile memory: an offset for each row, GE_SLICE_K offsets, and whole panels of sums for each row. */
    int64_t *row_offsets, *k_offsets;
    void *sums;
    /* NULL, or room for a slice of that operand. Only a left operand whose nests are single loops can be copied. */
    void *left_copy, *right_copy;

    /* The latest panel: its first column, and GE_PANEL_COLUMNS sums for each row. */
    int64_t column;
    const void *panel;

    /* The product's own notes, zero at first. */
    int64_t row_count, K, ahead_step;
    struct ge_slice { int64_t begin, end, runs, singles; } slice;
} ge_product;

/* Each computes the next panel, or returns 0 if there is none. Integers multiply as unsigned, which wraps. */
typedef struct ge_products {
    int (*next_f32)(ge_product *), (*next_f64)(ge_product *), (*next_u32)(ge_product *), (*next_u64)(ge_product *);
} ge_products;

#endif
