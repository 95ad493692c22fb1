/* Reads left (rows x K, transposed) and right (K x columns), and writes the product's panels. */
#include <stdio.h>
#include <stdlib.h>

#include "product.c"

static void *scalars(int64_t count) { return aligned_alloc(64, round_up(count * sizeof(Scalar), 64)); }

int main(int argc, char **argv) {
    const int64_t rows = atoi(argv[1]), K = atoi(argv[2]), columns = atoi(argv[3]);
    const int64_t width = round_up(columns, GE_PANEL_COLUMNS), count = (rows + columns) * K;
    Scalar *operands = scalars(count);
    if (fread(operands, sizeof *operands, count, stdin) != (size_t)count) return 1;
    int64_t row_offsets[rows], k_offsets[GE_SLICE_K];
    ge_product product = {
        .left = operands, .rows = {1, &(ge_loop){{0, rows}, 1}}, .terms = {1, &(ge_loop){{0, K}, rows}},
        .right = operands + rows * K, .columns = {0, columns}, .k_stride = columns, .column_stride = 1,
        .row_offsets = row_offsets, .k_offsets = k_offsets, .sums = scalars(rows * width),
        .left_copy = scalars(rows * GE_LEFT_PITCH), .right_copy = scalars(GE_SLICE_K * width),
    };
    while (GE_OF_VARIANT(GE_JOIN(ge_next, REGISTER))(&product))
        fwrite(product.panel, sizeof(Scalar), rows * GE_PANEL_COLUMNS, stdout);
}
