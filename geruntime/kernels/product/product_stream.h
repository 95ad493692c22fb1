/* A few rows times a matrix that is not packed. Each element of that is used too seldom to repay a copy, so its rows
 * are read where they lie, a run of them side by side. */

static int is_streamed(const ge_product *p) {
    return p->right_copy && !p->widen && p->column_stride == 1 && p->row_count <= GE_FEW_ROWS;
}

/* Adds COUNT terms to `lanes` columns of sums. */
GE_INLINE void stream_vector(const int COUNT, int64_t rows, const Scalar left[][RUN], const Scalar *right, int64_t down,
                             int64_t lanes, Scalar *sums) {
    Vector rights[RUN];
    GE_UNROLLED for (int k = 0; k < COUNT; k++) {
        if (lanes == GE_LANES) rights[k] = *(const LooseVector *)(right + k * down);
        else rights[k] = splat(0), __builtin_memcpy(rights + k, right + k * down, lanes * sizeof *right);
    }
    for (int64_t i = 0; i < rows; i++, sums += GE_PANEL_COLUMNS) {
        Vector sum = *(Vector *)sums;
        GE_UNROLLED for (int k = 0; k < COUNT; k++) add_product(sum, left[i][k], rights[k]);
        *(Vector *)sums = sum;
    }
}

GE_INLINE void stream_terms(const int COUNT, const ge_product *p, int64_t first, Scalar *sums) {
    const int64_t rows = p->row_count, down = p->k_stride, columns = length(p->columns);
    const Scalar *right = (const Scalar *)p->right + first * down + p->columns.begin;
    Scalar left[GE_FEW_ROWS][RUN];
    for (int64_t i = 0; i < rows; i++)
        for (int k = 0; k < COUNT; k++)
            left[i][k] = ((const Scalar *)p->left)[p->row_offsets[i] + (first + k) * p->terms.loops->stride];
    int64_t j = 0;
    for (; j + GE_PANEL_COLUMNS <= columns; j += GE_PANEL_COLUMNS, sums += rows * GE_PANEL_COLUMNS) {
        GE_UNROLLED for (int k = 0; k < COUNT; k++)
            for (unsigned line = 0; line < GE_PANEL_COLUMNS * sizeof *right; line += GE_CACHE_LINE)
                __builtin_prefetch((const char *)(right + (COUNT + k) * down + j) + line, 0, 2);
        for (int at = 0; at < GE_PANEL_COLUMNS; at += GE_LANES)
            stream_vector(COUNT, rows, left, right + j + at, down, GE_LANES, sums + at);
    }
    for (; j < columns; j += GE_LANES, sums += GE_LANES)
        stream_vector(COUNT, rows, left, right + j, down, ge_least(columns - j, GE_LANES), sums);
}

/* Sums all the panels. Later slices are summed in `right_copy`, which has no other use here. */
NOINLINE void stream(ge_product *p) {
    const int64_t count = p->row_count * round_up(length(p->columns), GE_PANEL_COLUMNS);
    list_offsets(p->row_offsets, p->rows, 0, p->row_count, 1);
    Scalar *const totals = p->sums, *sums = totals;
    int64_t k = 0;
    do {
        const int64_t end = k + slice_length(p->K - k, RUN);
        __builtin_memset(sums, 0, count * sizeof *sums);
        for (; k + RUN <= end; k += RUN) stream_terms(RUN, p, k, sums);
        for (; k < end; k++) stream_terms(1, p, k, sums);
        for (int64_t at = 0; sums != totals && at < count; at += GE_LANES) *(Vector *)(totals + at) += *(Vector *)(sums + at);
        sums = p->right_copy;
    } while (k < p->K);
}
