/* Matrix products in a nest, whose sizes change too often for tiles and tables to be planned. */
#ifndef GE_NEST_PRODUCT_H
#define GE_NEST_PRODUCT_H

#include "nest_support.h"

/* A block of sums is this many rows of two registers, and a panel of the right operand this many rows deep. */
enum { GE_SUM_ROWS = 4, GE_PANEL_DEPTH = 128 };

/* Strides count elements. */
typedef struct { const void *first; int64_t row_stride, column_stride; } ge_matrix;

/* Within one product, a term need not be rounded. */
#ifdef __clang__
#define GE_FUSING
#define GE_FUSE _Pragma("clang fp contract(fast)")
#else
#define GE_FUSING __attribute__((optimize("fp-contract=fast")))
#define GE_FUSE
#endif

/* Defines ge_product_T, which adds a @ b to the dense `result`. Where fewer rows are left, a block repeats one. */
#define GE_DEFINE_PRODUCT(T, REAL, REGISTER_BYTES)                                                           \
    GE_FUSING __attribute__((noinline)) static void ge_product_##T(REAL *restrict result, ge_matrix a,       \
            ge_matrix b, int64_t rows, int64_t depth, int64_t columns) {                                     \
        GE_FUSE                                                                                              \
        enum { WIDTH = 2 * REGISTER_BYTES / sizeof(REAL) };                                                  \
        typedef REAL vector __attribute__((vector_size(REGISTER_BYTES)));                                    \
        union { vector halves[2]; REAL lanes[WIDTH]; } panel[GE_PANEL_DEPTH], block[GE_SUM_ROWS];            \
        for (int64_t j = 0; j < columns; j += WIDTH)                                                         \
            for (int64_t k = 0; k < depth; k += GE_PANEL_DEPTH) {                                            \
                const int64_t width = ge_least(WIDTH, columns - j), terms = ge_least(GE_PANEL_DEPTH, depth - k); \
                for (int64_t t = 0; t < terms; t++) {                                                        \
                    const REAL *row = (const REAL *)b.first + (k + t) * b.row_stride + j * b.column_stride;  \
                    panel[t].halves[0] = panel[t].halves[1] = (vector){0};                                   \
                    if (width == WIDTH && b.column_stride == 1) __builtin_memcpy(panel + t, row, sizeof *panel); \
                    else for (int c = 0; c < width; c++) panel[t].lanes[c] = row[c * b.column_stride];       \
                }                                                                                            \
                for (int64_t i = 0; i < rows; i += GE_SUM_ROWS) {                                            \
                    const int64_t height = ge_least(GE_SUM_ROWS, rows - i);                                  \
                    const REAL *left = (const REAL *)a.first + i * a.row_stride + k * a.column_stride;       \
                    vector sums[GE_SUM_ROWS][2] = {0};                                                       \
                    for (int64_t t = 0; t < terms; t++)                                                      \
                        GE_PRAGMA(GCC unroll 4) for (int r = 0; r < GE_SUM_ROWS; r++) {                      \
                            const REAL x = left[(r < height) * r * a.row_stride + t * a.column_stride];      \
                            sums[r][0] += x * panel[t].halves[0], sums[r][1] += x * panel[t].halves[1];      \
                        }                                                                                    \
                    GE_PRAGMA(GCC unroll 4) for (int r = 0; r < GE_SUM_ROWS; r++)                            \
                        block[r].halves[0] = sums[r][0], block[r].halves[1] = sums[r][1];                    \
                    for (int r = 0; r < height; r++) {                                                       \
                        REAL *row = result + (i + r) * columns + j;                                          \
                        if (width == WIDTH) for (int c = 0; c < WIDTH; c++) row[c] += block[r].lanes[c];     \
                        else for (int c = 0; c < width; c++) row[c] += block[r].lanes[c];                    \
                    }                                                                                        \
                }                                                                                            \
            }                                                                                                \
    }

#endif
