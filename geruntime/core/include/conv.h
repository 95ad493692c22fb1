/* One tile of a convolution, as a matrix product whose left factor is never built: its element (i, k) is
 * image[rows[i] + depths[k]], so windows, strides, dilations and channel blocks are all in two tables of offsets.
 *
 * The settings are those of matmul.h, and GE_C0: the output channels in a block.
 */
#ifndef GE_CONV_H
#define GE_CONV_H

#include "matmul.h"

#define GE_BLOCK_VECTORS (GE_C0 / GE_LANES)
/* As many sums as a matrix product keeps in registers, but no more rows than there are registers to point at them. */
#define GE_FITTING_ROWS (GE_REGISTER_ROWS * GE_PANEL_VECTORS / GE_BLOCK_VECTORS)
#define GE_CONV_ROWS (GE_FITTING_ROWS > 10 ? 10 : GE_FITTING_ROWS)
#define GE_ALL_UNROLLED _Pragma("GCC unroll 16")

typedef GE_VECTOR(ge_scalar, GE_LANES) ge_loose_register __attribute__((aligned(sizeof(ge_scalar))));
typedef struct { int64_t begin, end, stride; } ge_walk;

/* Lists the offset of each turn of nested loops, outermost first, and returns how many there are. */
GE_INLINE int64_t ge_list_offsets(int64_t *offsets, int rank, const ge_walk *walks) {
    int64_t count = 1;
    offsets[0] = 0;
    for (const ge_walk *walk = walks + rank; walk-- != walks; count *= walk->end - walk->begin)
        for (int64_t turn = walk->end - walk->begin - 1; turn >= 0; turn--)
            for (int64_t i = 0; i < count; i++)
                offsets[turn * count + i] = offsets[i] + (walk->begin + turn) * walk->stride;
    return count;
}

/* ROWS rows of c, against a slice of the filters. If fewer are `left`, the last stands in for the rest. */
GE_INLINE void ge_convolve_rows(const int ROWS, int64_t left, ge_register *c, const ge_scalar *image,
                                const int64_t *rows, const int64_t *depths, ge_slice b) {
    ge_register sums[GE_CONV_ROWS][GE_BLOCK_VECTORS];
    const ge_scalar *patches[GE_CONV_ROWS];
    GE_ALL_UNROLLED for (int i = 0; i < ROWS; i++) {
        patches[i] = image + rows[ge_least(i, left - 1)];
        __asm__("" : "+r"(patches[i])); /* or GCC adds the three parts of each address anew at every depth */
        GE_ALL_UNROLLED for (int j = 0; j < GE_BLOCK_VECTORS; j++) sums[i][j] = ge_splat_scalar(0);
    }
    const ge_loose_register *factors = (const ge_loose_register *)b.panel;
    for (const int64_t *end = depths + b.depth; depths != end; depths++, factors += GE_BLOCK_VECTORS) {
        __builtin_prefetch(b.ahead, 0, 2);
        b.ahead += b.ahead_step;
        const int64_t k = *depths;
        GE_ALL_UNROLLED for (int i = 0; i < ROWS; i++) {
            ge_register scale = ge_splat_scalar(patches[i][k]);
            GE_ALL_UNROLLED for (int j = 0; j < GE_BLOCK_VECTORS; j++)
                sums[i][j] = ge_multiply_add(scale, factors[j], sums[i][j]);
        }
    }
    GE_ALL_UNROLLED for (int i = 0; i < ROWS; i++, c += GE_BLOCK_VECTORS) {
        if (i >= left) return;
        GE_ALL_UNROLLED for (int j = 0; j < GE_BLOCK_VECTORS; j++) c[j] = b.accumulate ? c[j] + sums[i][j] : sums[i][j];
    }
}

/* Fills c, which is aligned, with `count` rows of one block of output channels. Each slice of the filters stays in
 * the nearest cache while the rows go past, and the next is fetched meanwhile. */
static __attribute__((noinline)) void ge_convolve(ge_register *c, const ge_scalar *image, const int64_t *rows,
                                                  int64_t count, const int64_t *depths, int64_t depth,
                                                  const ge_scalar *filters) {
    const int64_t blocks = (count + GE_CONV_ROWS - 1) / GE_CONV_ROWS;
    const int64_t slices = (depth + GE_PANEL_DEPTH - 1) / GE_PANEL_DEPTH;
    const int64_t step = (GE_C0 * sizeof(ge_scalar) + blocks - 1) / blocks, slice = (depth + slices - 1) / slices;
    for (int64_t k = 0; k < depth; k += slice) {
        ge_slice b = {filters + k * GE_C0, ge_least(depth - k, slice), step, 0, k > 0};
        b.ahead = (const char *)(b.panel + b.depth * GE_C0);
        for (int64_t i = 0; i < count; i += GE_CONV_ROWS, b.ahead += step * b.depth) {
            ge_register *sums = c + i * GE_BLOCK_VECTORS;
            if (count - i > GE_CONV_ROWS * 2 / 3)
                ge_convolve_rows(GE_CONV_ROWS, count - i, sums, image, rows + i, depths + k, b);
            else
                ge_convolve_rows(GE_CONV_ROWS * 2 / 3, count - i, sums, image, rows + i, depths + k, b);
        }
    }
}

#endif
