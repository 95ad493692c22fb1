/* One tile of a matrix product. Before including this, a kernel defines:
 *
 *     GE_MATMUL_REG, GE_MATMUL_SCALAR     as in f32 and float; integers multiply as unsigned, which wraps
 *     GE_PANEL_VECTORS, GE_PANEL_DEPTH    the size of a panel of the right factor
 *
 * A panel is a few vectors wide and dense. Six rows of the result by one panel stay in registers.
 */
#ifndef GE_MATMUL_H
#define GE_MATMUL_H

#include "kernel.h"
#include "transpose.h"

#define GE_PASTE(a, b) GE_PASTE_EXPANDED(a, b)
#define GE_PASTE_EXPANDED(a, b) a##b
#define GE_PANEL_COLUMNS (GE_PANEL_VECTORS * GE_LANES)
#define GE_REGISTER_ROWS 6

typedef GE_MATMUL_SCALAR ge_scalar;
typedef GE_PASTE(ge_, GE_MATMUL_REG) ge_register;
#define ge_splat_scalar GE_PASTE(ge_splat_, GE_MATMUL_REG)
#define ge_multiply_add GE_PASTE(ge_fma_, GE_MATMUL_REG)
#define ge_fma_u32(a, b, c) ((a) * (b) + (c))
#define ge_fma_u64(a, b, c) ((a) * (b) + (c))

/* Strides are in elements. */
typedef struct {
    const ge_scalar *data;
    int64_t row_stride, column_stride;
} ge_matrix;

/* What a block of rows works on. It prefetches `ahead_step` more bytes from `ahead` on at each depth. */
typedef struct {
    const ge_scalar *panel;
    int64_t depth, ahead_step;
    const char *ahead;
    int accumulate;
} ge_slice;

/* ROWS rows of c; if fewer are `left`, the last row of a stands in for the rest, and c has room for them. */
GE_INLINE void ge_multiply_rows(const int ROWS, int64_t left, ge_scalar *c, int64_t pitch, ge_matrix a, ge_slice b) {
    ge_register sums[GE_REGISTER_ROWS][GE_PANEL_VECTORS];
    const ge_scalar *rows[GE_REGISTER_ROWS];
    GE_UNROLLED for (int i = 0; i < ROWS; i++) {
        rows[i] = a.data + ge_least(i, left - 1) * a.row_stride;
        GE_UNROLLED for (int j = 0; j < GE_PANEL_VECTORS; j++) sums[i][j] = ge_splat_scalar(0);
    }
    const ge_register *factors = (const ge_register *)b.panel, *end = factors + b.depth * GE_PANEL_VECTORS;
    for (int64_t k = 0; factors != end; k += a.column_stride, factors += GE_PANEL_VECTORS, b.ahead += b.ahead_step) {
        __builtin_prefetch(b.ahead, 0, 2);
        GE_UNROLLED for (int i = 0; i < ROWS; i++) {
            ge_register scale = ge_splat_scalar(rows[i][k]);
            GE_UNROLLED for (int j = 0; j < GE_PANEL_VECTORS; j++)
                sums[i][j] = ge_multiply_add(scale, factors[j], sums[i][j]);
        }
    }
    GE_UNROLLED for (int i = 0; i < ROWS; i++) {
        ge_register *result = (ge_register *)(c + i * pitch);
        GE_UNROLLED for (int j = 0; j < GE_PANEL_VECTORS; j++)
            result[j] = b.accumulate ? result[j] + sums[i][j] : sums[i][j];
    }
}

/* All the rows against one panel, fetching the `next` panel a little with each block of rows. */
static __attribute__((noinline)) void
ge_multiply_panel(ge_scalar *c, int64_t pitch, int64_t rows, const ge_matrix *left, const ge_scalar *panel,
                  const ge_scalar *next, int64_t depth, int accumulate) {
    int64_t blocks = (rows + GE_REGISTER_ROWS - 1) / GE_REGISTER_ROWS;
    int64_t step = (GE_PANEL_COLUMNS * sizeof(ge_scalar) + blocks - 1) / blocks;
    ge_slice b = {panel, depth, step, (const char *)next, accumulate};
    ge_matrix a = *left;
    for (; rows > 4; rows -= GE_REGISTER_ROWS) {
        ge_multiply_rows(GE_REGISTER_ROWS, rows, c, pitch, a, b);
        c += GE_REGISTER_ROWS * pitch, a.data += GE_REGISTER_ROWS * a.row_stride, b.ahead += step * depth;
    }
    if (rows > 2) ge_multiply_rows(4, rows, c, pitch, a, b);
    else if (rows > 0) ge_multiply_rows(2, rows, c, pitch, a, b);
}

/* c = a @ b, for a right factor packed in advance as panels of the full depth.
 * c is aligned, and has room for an even number of rows and for whole panels. */
GE_INLINE void ge_matmul_packed(ge_scalar *c, int64_t pitch, int64_t rows, int64_t columns, int64_t depth, ge_matrix a,
                                const ge_scalar *b) {
    int64_t k = 0;
    do {
        int64_t slice = ge_least(depth - k, GE_PANEL_DEPTH);
        for (int64_t j = 0; j < columns; j += GE_PANEL_COLUMNS) {
            const ge_scalar *panel = b + j * depth + k * GE_PANEL_COLUMNS, *next = panel + depth * GE_PANEL_COLUMNS;
            /* After the last panel comes the first one's next slice, or else the next tile. */
            if (j + GE_PANEL_COLUMNS >= columns)
                next = (k + slice < depth ? b + k * GE_PANEL_COLUMNS : panel) + slice * GE_PANEL_COLUMNS;
            ge_multiply_panel(c + j, pitch, rows, &a, panel, next, slice, k > 0);
        }
        a.data += slice * a.column_stride;
    } while ((k += GE_PANEL_DEPTH) < depth);
}

GE_INLINE void ge_pack_panel(ge_scalar *panel, ge_matrix b, int64_t depth, int64_t columns) {
    /* Stale bytes in the unused columns could be denormals, which are slow. */
    if (columns < GE_PANEL_COLUMNS) __builtin_memset(panel, 0, depth * GE_PANEL_COLUMNS * sizeof *panel);
    if (b.column_stride == 1 && columns == GE_PANEL_COLUMNS) {
        for (int64_t k = 0; k < depth; k++)
            __builtin_memcpy(panel + k * GE_PANEL_COLUMNS, b.data + k * b.row_stride, GE_PANEL_COLUMNS * sizeof *panel);
    } else if (__builtin_constant_p(b.row_stride) && b.row_stride == 1) {
        ge_transpose_tile(panel, GE_PANEL_COLUMNS, b.data, b.column_stride, columns, depth, sizeof *panel);
    } else {
        for (int64_t k = 0; k < depth; k++)
            for (int64_t j = 0; j < columns; j++)
                panel[k * GE_PANEL_COLUMNS + j] = b.data[k * b.row_stride + j * b.column_stride];
    }
}

/* The same for any right factor, which is packed into `panel` a slice at a time. */
GE_INLINE void ge_matmul(ge_scalar *c, int64_t pitch, int64_t rows, int64_t columns, int64_t depth, ge_matrix a,
                         ge_matrix b, ge_scalar *panel) {
    int64_t k = 0;
    do {
        int64_t slice = ge_least(depth - k, GE_PANEL_DEPTH);
        for (int64_t j = 0; j < columns; j += GE_PANEL_COLUMNS) {
            ge_matrix part = {b.data + k * b.row_stride + j * b.column_stride, b.row_stride, b.column_stride};
            ge_pack_panel(panel, part, slice, ge_least(columns - j, GE_PANEL_COLUMNS));
            ge_multiply_panel(c + j, pitch, rows, &a, panel, panel, slice, k > 0);
        }
        a.data += slice * a.column_stride;
    } while ((k += GE_PANEL_DEPTH) < depth);
}

#endif
