/* Reads left (rows x depth, transposed) and right (depth x columns), and writes the product's panels. */
#include <stdio.h>
#include <stdlib.h>

#include "product.c"

static void *scalars(int64_t count) { return aligned_alloc(64, round_up(count * sizeof(Scalar), 64)); }

int main(int argc, char **argv) {
    const int64_t rows = atoi(argv[1]), depth = atoi(argv[2]), columns = atoi(argv[3]);
    const int64_t width = round_up(columns, GE_PANEL_COLUMNS), count = (rows + columns) * depth;
    Scalar *factors = scalars(count);
    if (fread(factors, sizeof *factors, count, stdin) != (size_t)count) return 1;
    int64_t row_offsets[rows], depth_offsets[GE_SLICE_DEPTH];
    ge_product product = {
        .left = factors, .rows = {1, &(ge_loop){{0, rows}, 1}}, .depths = {1, &(ge_loop){{0, depth}, rows}},
        .right = factors + rows * depth, .columns = {0, columns}, .depth_stride = columns, .column_stride = 1,
        .row_offsets = row_offsets, .depth_offsets = depth_offsets, .sums = scalars(rows * width),
        .left_copy = scalars(rows * GE_LEFT_PITCH), .right_copy = scalars(GE_SLICE_DEPTH * width),
    };
    while (GE_OF_VARIANT(GE_JOIN(ge_next, REGISTER))(&product))
        fwrite(product.panel, sizeof(Scalar), rows * GE_PANEL_COLUMNS, stdout);
}
