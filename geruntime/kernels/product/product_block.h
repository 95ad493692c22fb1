/* The inner loops of a matrix product: blocks of the result, each summed in registers. */
#include "add_product.h"
#include "transpose.h"
#include "walk.h"

typedef GE_JOIN(ge, REGISTER) Vector;
typedef __typeof__(((Vector){0})[0]) Scalar;
typedef Vector LooseVector __attribute__((aligned(sizeof(Scalar))));

/* The same for a vector a, with the same rounding. */
#define multiply_add GE_JOIN(MULTIPLY_ADD, REGISTER)
#define MULTIPLY_ADD_f32 ge_fma_f32
#define MULTIPLY_ADD_f64 ge_fma_f64
#define MULTIPLY_ADD_u32(a, b, sum) (sum + a * b)
#define MULTIPLY_ADD_u64(a, b, sum) (sum + a * b)

enum {
    LOW_ROWS = 4, /* the fewest that keep the multipliers busy */
    BLOCK_COLUMNS = BLOCK_VECTORS * GE_LANES,
    BLOCK_PANELS = (BLOCK_COLUMNS + GE_PANEL_COLUMNS - 1) / GE_PANEL_COLUMNS,
    /* Neighbouring terms that share one offset and one turn of the loop. Beside a busy hyperthread on Zen 3,
     * 8 ran 15% faster than 1, and 16 no faster than 8. Integers multiply too slowly to notice. */
    RUN = (Scalar)-1 < 0 ? 8 : 1,
};

/* A column of blocks, all the way down the tile. */
typedef struct {
    const Scalar *left, *right;
    const int64_t *row_offsets, *k_offsets; /* of each run, and then of each single term */
    int64_t rows, runs, singles;
    int64_t panels, panel_stride;
    Scalar *sums; /* panel after panel, each with all the rows */
    int accumulates;
    /* The panels that come next are fetched meanwhile, `ahead_step` bytes of each for every run. */
    const char *ahead;
    int64_t ahead_step;
} Column;

typedef struct {
    Vector sums[GE_BLOCK_ROWS][BLOCK_VECTORS];
    const Scalar *rows[GE_BLOCK_ROWS], *panels[BLOCK_PANELS];
} Registers;

GE_INLINE void add_terms(const int ROWS, const int VECTORS, const int COUNT, Registers *r, int64_t offset) {
    GE_UNROLLED for (int k = 0; k < COUNT; k++) {
        Vector rights[BLOCK_VECTORS];
        GE_UNROLLED for (int j = 0; j < VECTORS; j++) {
            const Scalar *panel = r->panels[j * GE_LANES / GE_PANEL_COLUMNS];
            rights[j] = *(const LooseVector *)(panel + k * GE_PANEL_COLUMNS + j * GE_LANES % GE_PANEL_COLUMNS);
        }
        GE_UNROLLED for (int i = 0; i < ROWS; i++) {
            const Scalar scale = r->rows[i][offset + k];
            GE_UNROLLED for (int j = 0; j < VECTORS; j++) add_product(r->sums[i][j], scale, rights[j]);
        }
    }
    GE_UNROLLED for (int p = 0; p < BLOCK_PANELS; p++) r->panels[p] += COUNT * GE_PANEL_COLUMNS;
}

GE_INLINE void fetch_ahead(const Column *column, const char *ahead) {
    GE_UNROLLED for (int p = 0; p < BLOCK_PANELS; p++)
        __builtin_prefetch(ahead + p * column->panel_stride * sizeof(Scalar), 0, 2);
}

GE_INLINE void store_sums(const int ROWS, const int VECTORS, const int ACCUMULATES, const Column *column, int64_t row,
                          int64_t count, const Registers *r) {
    Scalar *const corner = column->sums + row * GE_PANEL_COLUMNS;
    const int64_t panels = BLOCK_PANELS > 1 ? column->panels : 1, panel_size = column->rows * GE_PANEL_COLUMNS;
    GE_UNROLLED for (int i = 0; i < ROWS; i++) {
        GE_UNROLLED for (int j = 0; j < VECTORS; j++) {
            const int panel = j * GE_LANES / GE_PANEL_COLUMNS, within = j * GE_LANES % GE_PANEL_COLUMNS;
            if (i >= count || panel >= panels) break;
            Vector *sum = (Vector *)(corner + panel * panel_size + i * GE_PANEL_COLUMNS + within);
            *sum = ACCUMULATES ? *sum + r->sums[i][j] : r->sums[i][j];
        }
    }
}

/* Sums ROWS rows from `row` on, and moves `ahead` along. If only `count` are wanted, the last stands in for the rest,
 * and likewise the first panel for any that are missing. */
GE_INLINE void multiply_block(const int ROWS, const int VECTORS, const Column *column, int64_t row, int64_t count,
                              const char **ahead) {
    Registers r;
    GE_UNROLLED for (int i = 0; i < ROWS; i++) {
        r.rows[i] = column->left + column->row_offsets[row + ge_least(i, count - 1)];
        __asm__("" : "+r"(r.rows[i])); /* or GCC adds up each address anew at every term */
        GE_UNROLLED for (int j = 0; j < VECTORS; j++) r.sums[i][j] = splat(0);
    }
    GE_UNROLLED for (int p = 0; p < BLOCK_PANELS; p++)
        r.panels[p] = column->right + (p && p < column->panels ? p : 0) * column->panel_stride;

    const int64_t *offset = column->k_offsets, *end = offset + column->runs, step = column->ahead_step;
    for (; offset != end; offset++, *ahead += step) {
        fetch_ahead(column, *ahead);
        if (!GE_LIKELY(step <= GE_CACHE_LINE))
            for (int64_t line = GE_CACHE_LINE; line < step; line += GE_CACHE_LINE) fetch_ahead(column, *ahead + line);
        add_terms(ROWS, VECTORS, RUN, &r, *offset);
    }
    for (end += column->singles; offset != end; offset++) add_terms(ROWS, VECTORS, 1, &r, *offset);

    if (column->accumulates) store_sums(ROWS, VECTORS, 1, column, row, count, &r);
    else store_sums(ROWS, VECTORS, 0, column, row, count, &r);
}

GE_INLINE void multiply_column(const int VECTORS, const Column *column) {
    const char *ahead = column->ahead;
    int64_t row = 0, rest = column->rows;
    /* Seven or eight rows are better as two low blocks than as a full one and a stump. */
    for (; rest == GE_BLOCK_ROWS || rest > 2 * LOW_ROWS; row += GE_BLOCK_ROWS, rest -= GE_BLOCK_ROWS)
        multiply_block(GE_BLOCK_ROWS, VECTORS, column, row, GE_BLOCK_ROWS, &ahead);
    if (rest == GE_BLOCK_ROWS - 1) multiply_block(GE_BLOCK_ROWS - 1, VECTORS, column, row, rest, &ahead);
    else
        for (; rest > 0; row += LOW_ROWS, rest -= LOW_ROWS)
            multiply_block(LOW_ROWS, VECTORS, column, row, rest, &ahead);
}
