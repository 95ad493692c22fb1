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
    GE_FEW_ROWS = 4,       /* so few read a right operand with dense rows where it lies, in tiles of any width */
    GE_GROUP_PANELS = 4,   /* the most that are summed at once */
    GE_RATED_WORDS = 256,  /* of a panel of int8, for each line of ratings behind it */
    GE_CHUNK = 32,         /* terms that a product of rounded values sums as integers */
    GE_CHUNK_BYTES = 40,   /* of those, in its copy of the left operand */
    GE_LEFT_PITCH = 400,   /* of a copied slice: an odd number of cache lines, so that its rows spread over the cache */
};

/* Strides count elements. */
typedef struct { ge_span span; int64_t stride; } ge_loop;
typedef struct { int rank; const ge_loop *loops; } ge_loops; /* outermost first */

/* Weights that are narrower than float32. Codes are unsigned, and a byte's low nibble comes first. */
typedef struct {
    enum { GE_FLOAT16, GE_BFLOAT16, GE_CODES8, GE_CODES4 } format;
    /* A weight is (code - zero) * scale. These are panels too, with a row for each `block` of terms. */
    int64_t block;
    const float *scales;
    const uint8_t *zeros; /* or NULL, for the middle code */
} ge_weights;

typedef struct ge_product {
    const void *left;
    ge_loops rows, terms;

    /* Packed in advance, unless there is a `right_copy`. The columns begin on a panel. */
    const void *right;
    ge_span columns;
    int64_t k_stride, column_stride;
    ge_weights weights;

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
    void (*widen)(const struct ge_product *, ge_span columns); /* the slice of narrow weights, into `right_copy` */
} ge_product;

/* Each computes the next panel, or returns 0 if there is none. Integers multiply as unsigned, which wraps. */
typedef int ge_next_panel(ge_product *);
typedef struct ge_products {
    ge_next_panel *next_f32, *next_f64, *next_u32, *next_u64;
    ge_next_panel *next_widened; /* float32 times `weights` */
    /* In the panels of these two, each column has four bytes in a row. */
    ge_next_panel *next_bytes;   /* uint8 times int8, exactly in int32 */
    ge_next_panel *next_rounded; /* float32, rounded to 8 bits block by block, times codes */
} ge_products;

#endif
