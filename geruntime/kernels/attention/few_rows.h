/* Attention for a new token or two, which goes at the speed that the cache is read. A unit takes one span of a group's
 * keys through all of its rows, so that threads share even one head, and a second launch joins the spans.
 *
 * For each row a span leaves its sums of values, and after them its largest score and the total of its weights.
 */
enum { SPAN_VECTORS = GE_SPAN_KEYS / GE_LANES };

static int64_t span_count(const ge_attention *a) { return ceil_div(a->keys, GE_SPAN_KEYS); }

static Scalar *span_row(const Group *g, int64_t span, int64_t row) {
    return (Scalar *)g->operands[GE_SPANS] + (span * g->rows + row) * (g->a->value_size + GE_HEAD_MULTIPLE);
}

/* Returns in each lane the sum across one of GE_LANES vectors, which have room for as many more after them. */
GE_INLINE Vector sums_across(Vector *v) {
#define GE_LEFT(lane) 2 * lane
#define GE_RIGHT(lane) 2 * lane + 1
    GE_UNROLLED for (int i = 0; i < GE_LANES - 1; i++)
        v[GE_LANES + i] = __builtin_shufflevector(v[2 * i], v[2 * i + 1], GE_EACH_LANE(GE_LEFT)) +
                          __builtin_shufflevector(v[2 * i], v[2 * i + 1], GE_EACH_LANE(GE_RIGHT));
    return v[2 * GE_LANES - 2];
}

/* Returns the products of a query with GE_LANES keys. */
GE_INLINE Vector dot_products(const Scalar *query, const Scalar *const *keys, int64_t size) {
    Vector sums[2 * GE_LANES];
    GE_UNROLLED for (int j = 0; j < GE_LANES; j++) sums[j] = splat(0);
    for (int64_t i = 0; i < size; i += GE_LANES) {
        const Vector part = *(const LooseVector *)(query + i);
        GE_UNROLLED for (int j = 0; j < GE_LANES; j++)
            sums[j] = fused(part, *(const LooseVector *)(keys[j] + i), sums[j]);
    }
    return sums_across(sums);
}

/* Sums VECTORS vectors of each value at a time, from element `first` on, and returns where that stopped. */
GE_INLINE int64_t add_values(const int VECTORS, Scalar *result, const Scalar *weights, const Scalar *const *values,
                             int64_t count, int64_t first, int64_t size) {
    for (; first + VECTORS * GE_LANES <= size; first += VECTORS * GE_LANES) {
        Vector sums[8];
        GE_UNROLLED for (int j = 0; j < VECTORS; j++) sums[j] = splat(0);
        for (int64_t key = 0; key < count; key++)
            GE_UNROLLED for (int j = 0; j < VECTORS; j++)
                sums[j] = fused(splat(weights[key]), ((const LooseVector *)(values[key] + first))[j], sums[j]);
        GE_UNROLLED for (int j = 0; j < VECTORS; j++) ((LooseVector *)(result + first))[j] = sums[j];
    }
    return first;
}

/* Scales and masks a row's scores, and returns the largest. Lanes from key `seen` on are hidden. */
static Scalar finish_scores(const Group *g, Vector *scores, int64_t row, ge_span keys, int64_t seen) {
    Vector mask[SPAN_VECTORS] = {0}, largest = splat(HIDDEN);
    if (g->a->mask_kind) stage_mask(g, (Scalar *)mask, row, keys);
    for (int j = 0; j * GE_LANES < keys.end - keys.begin; j++) {
        Vector score = scores[j] * g->scale;
        if (g->a->mask_kind) score = masked(g->a->mask_kind, score, mask[j], splat(g->fill));
        const Vector numbers = __builtin_convertvector(ge_lane_numbers() + j * GE_LANES, Vector);
        scores[j] = where(numbers < (Scalar)(seen - keys.begin), score, splat(HIDDEN));
        largest = larger(largest, scores[j]);
    }
    Scalar found = HIDDEN;
    for (int lane = 0; lane < GE_LANES; lane++) found = largest[lane] > found ? largest[lane] : found;
    return found;
}

static void attend_span(const ge_launch *launch, int64_t unit) {
    const ge_attention *a = (const ge_attention *)launch->tiling;
    const Group g = find_group(launch, unit / span_count(a));
    const ge_span span = ge_stretch((ge_span){0, a->keys}, unit % span_count(a) * GE_SPAN_KEYS, GE_SPAN_KEYS);
    const int64_t count = span.end - span.begin, vectors = ceil_div(count, GE_LANES);
    const Scalar *keys[GE_SPAN_KEYS], *values[GE_SPAN_KEYS];
    for (int i = 0; i < vectors * GE_LANES; i++) { /* the last key stands in for any that are missing */
        const int64_t key = span.begin + ge_least(i, count - 1);
        keys[i] = rows_from(&g, &g.keys, key).first, values[i] = rows_from(&g, &g.values, key).first;
    }

    Vector weights[GE_FEW_QUERIES][SPAN_VECTORS];
    keep(&g, &g.keys, span);
    for (int row = 0; row < g.rows; row++) {
        const Scalar *query = (const Scalar *)g.operands[GE_Q] + row_offset(&g, &a->q, row);
        for (int j = 0; j < vectors; j++) weights[row][j] = dot_products(query, keys + j * GE_LANES, a->key_size);
    }
    keep(&g, &g.values, span);
    for (int row = 0; row < g.rows; row++) {
        const Scalar largest = finish_scores(&g, weights[row], row, span, ge_least(keys_seen(&g, row), span.end));
        const Vector shift = shift_for(splat(largest));
        Vector totals = splat(0);
        for (int j = 0; j < vectors; j++)
            totals += weights[row][j] = weight_of(weights[row][j] - shift, splat(g.lowest)) * g.shrink;
        Scalar *const sums = span_row(&g, unit, row), total = 0;
        for (int lane = 0; lane < GE_LANES; lane++) total += totals[lane];
        sums[a->value_size] = largest, sums[a->value_size + 1] = total;

        const Scalar *const each = (const Scalar *)weights[row];
        int64_t done = add_values(8, sums, each, values, count, 0, a->value_size);
        done = add_values(4, sums, each, values, count, done, a->value_size);
        add_values(1, sums, each, values, count, done, a->value_size);
    }
}

static void join_spans(const ge_launch *launch, int64_t group) {
    const Group g = place_group(launch, group);
    const int64_t count = span_count(g.a), first = group * count, size = g.a->value_size;
    for (int row = 0; row < g.rows; row++) {
        Vector largest = splat(HIDDEN), total = splat(0);
        for (int64_t span = first; span < first + count; span++)
            largest = larger(largest, splat(span_row(&g, span, row)[size]));
        LooseVector *const result = (LooseVector *)result_row(&g, row);
        for (int64_t j = 0; j < size / GE_LANES; j++) result[j] = splat(0);
        for (int64_t span = first; span < first + count; span++) {
            const Scalar *const sums = span_row(&g, span, row);
            const Vector decay = exp_of_nonpositive(sums[size] - shift_for(largest));
            total = fused(decay, splat(sums[size + 1]), total);
            for (int64_t j = 0; j < size / GE_LANES; j++)
                result[j] = fused(decay, ((const LooseVector *)sums)[j], result[j]);
        }
        for (int64_t j = 0; j < size / GE_LANES; j++) result[j] = normalized(&g, result[j], total);
    }
}
