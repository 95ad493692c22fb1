/* Products of a few rows. They use each element of the right operand too seldom to repay a copy, and wait for memory.
 * So they read it once, where it lies, in a few long streams. */

enum {
    PANEL_VECTORS = GE_PANEL_COLUMNS / GE_LANES,
    /* A lone row keeps the multipliers busy with eight vectors of sums side by side. */
    ROW_PANELS = GE_LANES < 4 ? 1 : GE_LANES < 8 ? 2 : GE_GROUP_PANELS,
    STREAMED_COLUMNS = 4,
};

GE_INLINE Vector first_lanes(const Scalar *values, int64_t lanes) {
    if (lanes == GE_LANES) return *(const LooseVector *)values;
    Vector some = splat(0);
    for (int lane = 0; lane < lanes; lane++) some[lane] = values[lane];
    return some;
}

/* Dense rows: adds COUNT of them to `lanes` columns of sums. */
GE_INLINE void add_rows_to_vector(const int COUNT, int64_t rows, const Vector left[][RUN], const Scalar *right,
                                  int64_t down, int64_t lanes, Scalar *sums) {
    Vector rights[RUN];
    GE_UNROLLED for (int k = 0; k < COUNT; k++) rights[k] = first_lanes(right + k * down, lanes);
    for (int64_t i = 0; i < rows; i++, sums += GE_PANEL_COLUMNS) {
        Vector sum = *(Vector *)sums;
        GE_UNROLLED for (int k = 0; k < COUNT; k++) sum = multiply_add(left[i][k], rights[k], sum);
        *(Vector *)sums = sum;
    }
}

GE_INLINE void add_rows(const int COUNT, const ge_product *p, int64_t rows, int64_t first, Scalar *sums) {
    const int64_t down = p->k_stride, columns = length(p->columns);
    const Scalar *right = (const Scalar *)p->right + first * down + p->columns.begin;
    Vector left[GE_FEW_ROWS][RUN];
    for (int64_t i = 0; i < rows; i++)
        GE_UNROLLED for (int k = 0; k < COUNT; k++)
            left[i][k] = splat(((const Scalar *)p->left)[p->row_offsets[i] + (first + k) * p->terms.loops->stride]);
    int64_t j = 0;
    for (; j + GE_PANEL_COLUMNS <= columns; j += GE_PANEL_COLUMNS, sums += rows * GE_PANEL_COLUMNS) {
        GE_UNROLLED for (int k = 0; k < COUNT; k++) __builtin_prefetch(right + k * down + j + 4 * GE_PANEL_COLUMNS);
        for (int at = 0; at < GE_PANEL_COLUMNS; at += GE_LANES)
            add_rows_to_vector(COUNT, rows, left, right + j + at, down, GE_LANES, sums + at);
    }
    for (; j < columns; j += GE_LANES, sums += GE_LANES)
        add_rows_to_vector(COUNT, rows, left, right + j, down, ge_least(columns - j, GE_LANES), sums);
}

/* Later slices are summed in `right_copy`, which has no other use here. */
NOINLINE void stream_rows(const ge_product *p) {
    const int64_t rows = p->row_count, count = rows * round_up(length(p->columns), GE_PANEL_COLUMNS);
    Scalar *const totals = p->sums, *sums = totals;
    int64_t k = 0;
    do {
        const int64_t end = k + slice_length(p->K - k, RUN);
        __builtin_memset(sums, 0, count * sizeof *sums);
        for (; k + RUN <= end; k += RUN) rows == 1 ? add_rows(RUN, p, 1, k, sums) : add_rows(RUN, p, rows, k, sums);
        for (; k < end; k++) add_rows(1, p, rows, k, sums);
        for (int64_t at = 0; sums != totals && at < count; at += GE_LANES)
            *(Vector *)(totals + at) += *(Vector *)(sums + at);
        sums = p->right_copy;
    } while (k < p->K);
}

/* Dense columns, and one dense row. The last column stands in for any that are missing. */
NOINLINE void stream_columns(const ge_product *p) {
    const Scalar *const left = (const Scalar *)p->left + p->row_offsets[0];
    const Scalar *const right = (const Scalar *)p->right + p->columns.begin * p->column_stride;
    const int64_t count = length(p->columns), K = p->K;
    Scalar *const totals = p->sums;
    for (int64_t first = 0; first < round_up(count, GE_PANEL_COLUMNS); first += STREAMED_COLUMNS) {
        const Scalar *columns[STREAMED_COLUMNS];
        Vector sums[STREAMED_COLUMNS][2] = {0};
        GE_UNROLLED for (int j = 0; j < STREAMED_COLUMNS; j++)
            columns[j] = right + ge_least(first + j, count - 1) * p->column_stride;
        int64_t k = 0;
        for (; first < count && k + 2 * GE_LANES <= K; k += 2 * GE_LANES)
            GE_UNROLLED for (int n = 0; n < 2; n++) {
                const Vector terms = first_lanes(left + k + n * GE_LANES, GE_LANES);
                GE_UNROLLED for (int j = 0; j < STREAMED_COLUMNS; j++)
                    sums[j][n] = multiply_add(terms, first_lanes(columns[j] + k + n * GE_LANES, GE_LANES), sums[j][n]);
            }
        GE_UNROLLED for (int j = 0; j < STREAMED_COLUMNS; j++) {
            const Vector both = sums[j][0] + sums[j][1];
            Scalar total = 0;
            GE_UNROLLED for (int lane = 0; lane < GE_LANES; lane++) total += both[lane];
            for (int64_t rest = k; first < count && rest < K; rest++) total += left[rest] * columns[j][rest];
            /* Terms that cancel in order may overflow in lanes. */
            if (total - total != 0) {
                Vector sum = splat(0);
                for (int64_t at = 0; at < K; at++) add_product(sum, left[at], splat(columns[j][at]));
                total = sum[0];
            }
            totals[first + j] = total;
        }
    }
}

/* Panels: sums ROWS rows of a group of them. The first stands in for any that are missing.
 * Fetching ahead made this 10% slower on Zen 3. */
GE_INLINE void stream_group(const int ROWS, const int PANELS, const ge_product *p, int64_t first) {
    const int64_t K = p->K, step = p->terms.loops->stride;
    const int64_t count = ge_least(ceil_div(p->columns.end - first, GE_PANEL_COLUMNS), PANELS);
    Vector *const totals = (Vector *)((Scalar *)p->sums + (first - p->columns.begin) * ROWS);
    const Scalar *const left = p->left, *const rows[2] = {left + p->row_offsets[0], left + p->row_offsets[ROWS - 1]};
    const Scalar *panels[ROW_PANELS];
    GE_UNROLLED for (int n = 0; n < PANELS; n++)
        panels[n] = (const Scalar *)p->right + (first + (n < count ? n : 0) * GE_PANEL_COLUMNS) * K;
    int64_t k = 0;
    do {
        const int64_t begin = k, end = k + slice_length(K - k, RUN);
        Vector sums[2][ROW_PANELS][PANEL_VECTORS] = {0};
        for (; k < end; k++) {
            const Scalar terms[2] = {rows[0][k * step], rows[1][k * step]};
            GE_UNROLLED for (int n = 0; n < PANELS; n++) {
                const Scalar *line = panels[n] + k * GE_PANEL_COLUMNS;
                GE_UNROLLED for (int i = 0; i < ROWS; i++)
                    GE_UNROLLED for (int j = 0; j < PANEL_VECTORS; j++)
                        add_product(sums[i][n][j], terms[i], first_lanes(line + j * GE_LANES, GE_LANES));
            }
        }
        GE_UNROLLED for (int n = 0; n < PANELS; n++)
            GE_UNROLLED for (int i = 0; i < ROWS; i++)
                GE_UNROLLED for (int j = 0; j < PANEL_VECTORS; j++) {
                    Vector *total = totals + (n * ROWS + i) * PANEL_VECTORS + j;
                    if (n < count) *total = begin ? *total + sums[i][n][j] : sums[i][n][j];
                }
    } while (k < K);
}

NOINLINE void stream_panels(const ge_product *p) {
    enum { PAIR_PANELS = (ROW_PANELS + 1) / 2 };
    const int64_t step = (p->row_count == 1 ? ROW_PANELS : PAIR_PANELS) * GE_PANEL_COLUMNS;
    for (int64_t first = p->columns.begin; first < p->columns.end; first += step)
        p->row_count == 1 ? stream_group(1, ROW_PANELS, p, first) : stream_group(2, PAIR_PANELS, p, first);
}

/* Returns what sums all the panels at once, or NULL if the tile needs blocks. Only the sums of columns have an order of
 * their own, so those are for a product that has one row in all. */
static void (*stream_for(const ge_product *p))(const ge_product *) {
    if (p->widen || p->terms.rank > 1 || p->row_count > GE_FEW_ROWS) return 0;
    if (!p->right_copy) return p->row_count <= 2 ? stream_panels : 0;
    if (p->column_stride == 1) return stream_rows;
    return p->k_stride == 1 && p->terms.loops->stride == 1 && p->rows.loops->span.end == 1 ? stream_columns : 0;
}
