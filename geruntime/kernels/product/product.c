/* The matrix product of product.h. setup.py compiles this file for each instruction set, named by VARIANT, and each
 * type, named by REGISTER. instruction_sets.py gives it GE_LANES and BLOCK_VECTORS.
 *
 *     for each slice of K                  whose rows of the left operand stay in the second cache
 *         for each group of panels         as wide as a block, which stays in the first
 *             for each block of rows       in registers
 */
#include "product_block.h"
#include "product_stream.h"

enum { GROUP_COLUMNS = BLOCK_PANELS * GE_PANEL_COLUMNS };

/* Copies a matrix with any strides into rows that are `pitch` apart. */
GE_INLINE void copy_matrix(Scalar *copy, int64_t pitch, const Scalar *source, int64_t rows, int64_t columns,
                           int64_t down, int64_t across) {
    if (down == 1 && across != 1) {
        ge_transpose_tile(copy, pitch, source, across, columns, rows, sizeof *copy);
        return;
    }
    for (int64_t i = 0; i < rows; i++, copy += pitch, source += down) {
        int64_t j = 0;
        for (; across == 1 && j + GE_LANES <= columns; j += GE_LANES) {
            Vector v = *(const LooseVector *)(source + j);
            __asm__("" ::: "memory"); /* or the loop becomes a call of memcpy, which is slow for so few bytes */
            *(Vector *)(copy + j) = v;
        }
        for (; j < columns; j++) copy[j] = source[j * across];
    }
}

static void copy_left(const ge_product *p, int64_t begin, int64_t K) {
    const ge_loop *rows = p->rows.loops, *terms = p->terms.loops;
    const Scalar *corner = (const Scalar *)p->left + rows->span.begin * rows->stride + begin * terms->stride;
    copy_matrix(p->left_copy, GE_LEFT_PITCH, corner, p->row_count, K, rows->stride, terms->stride);
}

/* Unless columns are dense, rows are read a few at a time, right across the panels. */
static void copy_right(const ge_product *p, int64_t begin, int64_t K) {
    const int64_t down = p->k_stride, across = p->column_stride, columns = length(p->columns);
    const int64_t whole = columns - columns % GE_PANEL_COLUMNS, height = down == 1 && across != 1 ? K : 8;
    const Scalar *corner = (const Scalar *)p->right + begin * down + p->columns.begin * across;
    Scalar *panels = p->right_copy;
    for (int64_t k = 0; k < K; k += height)
        for (int64_t j = 0; j < whole; j += GE_PANEL_COLUMNS)
            copy_matrix(panels + j * K + k * GE_PANEL_COLUMNS, GE_PANEL_COLUMNS, corner + k * down + j * across,
                        ge_least(K - k, height), GE_PANEL_COLUMNS, down, across);
    if (whole == columns) return;
    /* Stale bytes in the unused columns could be denormals, which are slow. */
    Scalar *last = __builtin_memset(panels + whole * K, 0, K * GE_PANEL_COLUMNS * sizeof *panels);
    copy_matrix(last, GE_PANEL_COLUMNS, corner + whole * across, K, columns - whole, down, across);
}

static void next_slice(ge_product *p) {
    const int64_t begin = p->slice.end, K = slice_length(p->K - begin, RUN);
    if (p->left_copy) copy_left(p, begin, K);
    if (p->right_copy && !p->widen) copy_right(p, begin, K);

    const ge_loop in_copy = {{-begin, K}, 1}; /* whose turn `begin` is at offset 0 */
    const ge_loops terms = p->left_copy ? (ge_loops){1, &in_copy} : p->terms;
    const ge_loop *last = terms.loops + terms.rank - 1;
    const int has_runs = last->stride == 1 && (terms.rank == 1 || length(last->span) % RUN == 0);
    const int64_t runs = has_runs ? K / RUN : 0, singles = K - runs * RUN;
    list_offsets(p->k_offsets, terms, begin, runs, RUN);
    list_offsets(p->k_offsets + runs, terms, begin + runs * RUN, singles, 1);
    p->slice = (struct ge_slice){begin, begin + K, runs, singles};
}

NOINLINE void multiply_full(const Column *column) { multiply_column(BLOCK_VECTORS, column); }
NOINLINE void multiply_half(const Column *column) { multiply_column(BLOCK_VECTORS / 2, column); }

/* Adds the current slice to the group of panels that begins at column `first`, and returns where their sums are. */
static const Scalar *multiply_group(const ge_product *p, int64_t first) {
    const ge_span group = {first, ge_least(first + GROUP_COLUMNS, p->columns.end)};
    const int64_t K = p->slice.end - p->slice.begin, before = first - p->columns.begin;
    /* With one slice no sum waits for another, and every group reuses the same bytes. */
    Scalar *const sums = (Scalar *)p->sums + (K == p->K ? 0 : before * p->row_count);
    Column column = {
        .left = p->left_copy ? p->left_copy : p->left, .row_offsets = p->row_offsets, .k_offsets = p->k_offsets,
        .rows = p->row_count, .runs = p->slice.runs, .singles = p->slice.singles,
        .panels = ceil_div(length(group), GE_PANEL_COLUMNS), .sums = sums, .accumulates = p->slice.begin > 0,
    };
    if (p->right_copy) {
        if (p->widen) p->widen(p, group);
        column.right = (const Scalar *)p->right_copy + (p->widen ? 0 : before * K);
        column.panel_stride = K * GE_PANEL_COLUMNS;
        column.ahead = (const char *)column.right;
    } else {
        column.right = (const Scalar *)p->right + first * p->K + p->slice.begin * GE_PANEL_COLUMNS;
        column.panel_stride = p->K * GE_PANEL_COLUMNS;
        column.ahead = (const char *)(column.right + distance_to_next(p, group, p->K));
        column.ahead_step = p->ahead_step;
    }
    const int is_half = BLOCK_PANELS > 1 && column.panels <= BLOCK_PANELS / 2;
    /* More than one turn only where a block is narrower than a panel. */
    for (int j = 0; j < length(group); j += BLOCK_COLUMNS, column.right += BLOCK_COLUMNS, column.sums += BLOCK_COLUMNS)
        is_half ? multiply_half(&column) : multiply_full(&column);
    return sums;
}

/* Lists the rows, and sums every slice but the last. */
static void begin(ge_product *p) {
    p->ahead_step = ceil_div(RUN * GE_PANEL_COLUMNS * sizeof(Scalar), ceil_div(p->row_count, GE_BLOCK_ROWS));
    const ge_loop in_copy = {{0, p->row_count}, GE_LEFT_PITCH};
    list_offsets(p->row_offsets, p->left_copy ? (ge_loops){1, &in_copy} : p->rows, 0, p->row_count, 1);
    for (next_slice(p); p->slice.end < p->K; next_slice(p))
        for (int64_t first = p->columns.begin; first < p->columns.end; first += GROUP_COLUMNS) multiply_group(p, first);
}

int GE_OF_VARIANT(GE_JOIN(ge_next, REGISTER))(ge_product *p) {
    if (!p->panel) {
        p->row_count = turns(p->rows), p->K = turns(p->terms);
        if (stream_for(p)) list_offsets(p->row_offsets, p->rows, 0, p->row_count, 1), stream_for(p)(p);
        else begin(p);
    }
    if (!advance(p)) return 0;
    if (!follows_in_group(p, stream_for(p) ? INT64_MAX : GROUP_COLUMNS, sizeof(Scalar)))
        p->panel = stream_for(p) ? p->sums : multiply_group(p, p->column);
    return 1;
}
