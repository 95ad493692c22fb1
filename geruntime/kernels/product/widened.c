/* float32 times narrow weights, which stay narrow in memory. For a few rows they widen in registers. For more, a slice
 * widens into the nearest cache, where the product of floats reads it. Both give that product's very bits. */
#include "weights.h"

ge_next_panel GE_OF_VARIANT(ge_next_f32);

enum {
    VECTORS = 4, /* side by side, so that one row's sums hide each other's latency */
    GROUP_COLUMNS = VECTORS * GE_LANES,
    PANEL_VECTORS = GE_PANEL_COLUMNS / GE_LANES,
    MOST_ROWS = 3,
    RUN = 8, /* as in the product of floats */
};

typedef struct { ge_f32 scales; ge_i32 zeros; } Block;

GE_INLINE Block block_at(const int FORMAT, Panel panel, int64_t block, int lane) {
    if (!has_scales(FORMAT)) return (Block){0};
    return (Block){scales_at(panel, block, lane), zeros_at(panel, FORMAT, block, lane)};
}

/* A line of a panel has one term of each column, or two if they are nibbles. */
GE_INLINE int line_terms(int format) { return format == GE_CODES4 ? 2 : 1; }
GE_INLINE int line_bytes(int format) { return GE_PANEL_COLUMNS * (has_scales(format) ? 1 : 2); }

GE_INLINE ge_f32 widened(const int FORMAT, const uint8_t *line, int lane, const int TERM, Block block) {
    if (FORMAT == GE_FLOAT16) return ge_load_float16((const uint16_t *)line + lane, GE_LANES);
    if (FORMAT == GE_BFLOAT16) return ge_load_bfloat16((const uint16_t *)line + lane, GE_LANES);
    ge_i32 codes = (ge_i32)ge_load_uint8(line + lane, GE_LANES);
    if (FORMAT == GE_CODES4) codes = TERM ? codes >> 4 : codes & 15;
    return GE_CONVERT(codes - block.zeros, f32) * block.scales;
}

/* The terms from `k` on that share a scale, up to `end`. */
GE_INLINE int64_t end_of_block(const int FORMAT, const ge_product *p, int64_t k, int64_t end, int64_t *block) {
    if (!has_scales(FORMAT)) return end;
    *block = k / p->weights.block;
    return ge_least((*block + 1) * p->weights.block, end);
}

GE_INLINE void widen_panel(const int FORMAT, const ge_product *p, int64_t column, int64_t ahead, ge_f32 *out) {
    const Panel panel = panel_at(p, FORMAT, column);
    const uint8_t *line = panel.codes + p->slice.begin / line_terms(FORMAT) * line_bytes(FORMAT);
    for (int64_t k = p->slice.begin, block = 0; k < p->slice.end;) {
        const int64_t end = end_of_block(FORMAT, p, k, p->slice.end, &block);
        Block blocks[PANEL_VECTORS];
        GE_UNROLLED for (int j = 0; j < PANEL_VECTORS; j++) blocks[j] = block_at(FORMAT, panel, block, j * GE_LANES);
        for (; k < end; line += line_bytes(FORMAT)) {
            __builtin_prefetch(line + ahead, 0, 2);
            GE_UNROLLED for (int term = 0; term < line_terms(FORMAT); term++, k++) {
                if (k == end) break;
                GE_UNROLLED for (int j = 0; j < PANEL_VECTORS; j++)
                    *out++ = widened(FORMAT, line, j * GE_LANES, term, blocks[j]);
            }
        }
    }
}

#define EACH_FORMAT(p, function, ...)                                  \
    switch (p->weights.format) {                                       \
        case GE_FLOAT16: function(GE_FLOAT16, __VA_ARGS__); break;     \
        case GE_BFLOAT16: function(GE_BFLOAT16, __VA_ARGS__); break;   \
        case GE_CODES8: function(GE_CODES8, __VA_ARGS__); break;       \
        case GE_CODES4: function(GE_CODES4, __VA_ARGS__); break;       \
    }

static void widen_group(const ge_product *p, ge_span group) {
    const int64_t K = p->slice.end - p->slice.begin, ahead = length(group) * column_bytes(p, p->weights.format);
    for (int64_t column = group.begin; column < group.end; column += GE_PANEL_COLUMNS)
        EACH_FORMAT(p, widen_panel, p, column, ahead, (ge_f32 *)((float *)p->right_copy + (column - group.begin) * K))
}

/* Sums ROWS rows of a group of panels. The last row and the first panel stand in for any that are missing. */
GE_INLINE void multiply_group(const int FORMAT, const int ROWS, const ge_product *p) {
    const int64_t step = p->terms.loops->stride, ahead = GROUP_COLUMNS * column_bytes(p, FORMAT);
    const int64_t count = ceil_div(ge_least(p->columns.end - p->column, GROUP_COLUMNS), GE_PANEL_COLUMNS);
    const float *rows[MOST_ROWS];
    Panel panels[VECTORS / PANEL_VECTORS];
    GE_UNROLLED for (int i = 0; i < ROWS; i++)
        rows[i] = (const float *)p->left + p->row_offsets[ge_least(i, p->row_count - 1)];
    GE_UNROLLED for (int n = 0; n < VECTORS / PANEL_VECTORS; n++)
        panels[n] = panel_at(p, FORMAT, p->column + (n < count ? n : 0) * GE_PANEL_COLUMNS);

    for (int64_t k = 0, at = 0, block = 0; k < p->K;) {
        const int64_t begin = k, slice_end = k + slice_length(p->K - k, RUN);
        ge_f32 sums[MOST_ROWS][VECTORS] = {0};
        while (k < slice_end) {
            const int64_t end = end_of_block(FORMAT, p, k, slice_end, &block);
            Block blocks[VECTORS];
            GE_UNROLLED for (int j = 0; j < VECTORS; j++)
                blocks[j] = block_at(FORMAT, panels[j / PANEL_VECTORS], block, j % PANEL_VECTORS * GE_LANES);
            for (; k < end; at += line_bytes(FORMAT)) {
                GE_UNROLLED for (int n = 0; n < VECTORS / PANEL_VECTORS; n++)
                    __builtin_prefetch(panels[n].codes + at + ahead, 0, 2);
                GE_UNROLLED for (int term = 0; term < line_terms(FORMAT); term++, k++) {
                    if (term && k == end) break;
                    GE_UNROLLED for (int j = 0; j < VECTORS; j++) {
                        const uint8_t *line = panels[j / PANEL_VECTORS].codes + at;
                        const ge_f32 weights = widened(FORMAT, line, j % PANEL_VECTORS * GE_LANES, term, blocks[j]);
                        GE_UNROLLED for (int i = 0; i < ROWS; i++)
                            sums[i][j] = ge_fma_f32(ge_splat_f32(rows[i][k * step]), weights, sums[i][j]);
                    }
                }
            }
        }
        GE_UNROLLED for (int i = 0; i < ROWS; i++) {
            GE_UNROLLED for (int j = 0; j < VECTORS; j++) {
                if (i >= p->row_count || j / PANEL_VECTORS >= count) break;
                const int64_t row = j / PANEL_VECTORS * p->row_count + i;
                ge_f32 *total = (ge_f32 *)p->sums + row * PANEL_VECTORS + j % PANEL_VECTORS;
                *total = begin ? *total + sums[i][j] : sums[i][j];
            }
        }
    }
}

int GE_OF_VARIANT(ge_next_widened)(ge_product *p) {
    if (!p->panel) {
        p->row_count = turns(p->rows), p->K = turns(p->terms);
        if (p->row_count > MOST_ROWS) p->widen = widen_group;
        else list_offsets(p->row_offsets, p->rows, 0, p->row_count, 1);
    }
    if (p->widen) return GE_OF_VARIANT(ge_next_f32)(p);
    if (!advance(p)) return 0;
    if (follows_in_group(p, GROUP_COLUMNS, sizeof(float))) return 1;
    if (p->row_count == 1) EACH_FORMAT(p, multiply_group, 1, p)
    else EACH_FORMAT(p, multiply_group, MOST_ROWS, p)
    p->panel = p->sums;
    return 1;
}
