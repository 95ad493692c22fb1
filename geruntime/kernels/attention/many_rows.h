/* Attention with a query in each lane. Keys and values are then only ever broadcast, so they are read where they lie,
 * whatever their strides, and the softmax needs no step across lanes.
 *
 *     for each block of rows           transposed, as are its scores and its sums of values
 *         for each tile of keys        scores = keys @ queries, their softmax so far, sums += values.T @ weights
 */
enum { BLOCK_ROWS = BLOCK_VECTORS * GE_LANES, HIGH = 6, LOW = 4 };

/* sums[i] = sums[i] * decay + the sum over t of left[i, t] * right[t]. A row of `sums` or `right` is a block's. */
typedef struct {
    Vector *sums;
    const Vector *right, *decay; /* with no decay, the old sums are not read */
    const Scalar *left;
    int64_t count, terms, down, across;
} Product;

/* If only `count` of the ROWS are wanted, the last stands in for the rest. */
GE_INLINE void multiply_rows(const int ROWS, const int VECTORS, const Product *p, int64_t first, int64_t count) {
    Vector sums[HIGH][BLOCK_VECTORS];
    const Scalar *rows[HIGH];
    GE_UNROLLED for (int i = 0; i < ROWS; i++) {
        rows[i] = p->left + (first + ge_least(i, count - 1)) * p->down;
        __asm__("" : "+r"(rows[i])); /* or GCC adds up each address anew at every term */
        GE_UNROLLED for (int j = 0; j < VECTORS; j++) sums[i][j] = splat(0);
    }
    const Vector *right = p->right, *const end = right + p->terms * BLOCK_VECTORS;
    const int64_t across = p->across;
#pragma GCC unroll 4
    for (int64_t offset = 0; right != end; right += BLOCK_VECTORS, offset += across) {
        Vector rights[BLOCK_VECTORS];
        GE_UNROLLED for (int j = 0; j < VECTORS; j++) rights[j] = right[j];
        GE_UNROLLED for (int i = 0; i < ROWS; i++) {
            const Scalar scale = rows[i][offset];
            GE_UNROLLED for (int j = 0; j < VECTORS; j++) add_product(sums[i][j], scale, rights[j]);
        }
    }
    Vector *const corner = p->sums + first * BLOCK_VECTORS;
    const Vector *const decay = p->decay;
    GE_UNROLLED for (int i = 0; i < ROWS; i++) {
        GE_UNROLLED for (int j = 0; j < VECTORS; j++) {
            Vector *sum = corner + i * BLOCK_VECTORS + j;
            if (i < count) *sum = decay ? fused(*sum, decay[j], sums[i][j]) : sums[i][j];
        }
    }
}

GE_INLINE void multiply_all(const int VECTORS, const Product *p) {
    int64_t row = 0, rest = p->count;
    for (; rest >= HIGH && rest != 2 * LOW; row += HIGH, rest -= HIGH) multiply_rows(HIGH, VECTORS, p, row, HIGH);
    for (; rest > 0; row += LOW, rest -= LOW) multiply_rows(LOW, VECTORS, p, row, rest);
}

/* Functions of their own have every register to themselves. */
static __attribute__((noinline)) void multiply_full(const Product *p) { multiply_all(BLOCK_VECTORS, p); }
static __attribute__((noinline)) void multiply_half(const Product *p) { multiply_all(BLOCK_VECTORS / 2, p); }

typedef struct {
    ge_span rows;
    int vectors; /* that hold rows: all of a block's, or half */
    Vector *queries, *sums, *scores, *mask;
    Scalar *staged; /* rows as they lie in memory, before or after they are transposed */
    Vector largest[BLOCK_VECTORS], total[BLOCK_VECTORS], decay[BLOCK_VECTORS], seen[BLOCK_VECTORS];
    int64_t seen_by_all;
} Block;

static void multiply(const Block *b, const Product *p) { b->vectors == BLOCK_VECTORS ? multiply_full(p) : multiply_half(p); }

/* The row that a lane works on. The last stands in for any that are missing. */
static int64_t row_in(const Block *b, int lane) { return ge_least(b->rows.begin + lane, b->rows.end - 1); }

static void transpose(void *dst, int64_t dst_stride, const void *src, int64_t src_stride, int64_t rows, int64_t columns) {
    ge_transpose_tile(dst, dst_stride, src, src_stride, rows, columns, sizeof(Scalar));
}

/* Transposes the mask of a tile, and tells whether any of its scores can count. */
static int load_mask(const Group *g, Block *b, ge_span keys) {
    const ge_attention *a = g->a;
    const int64_t count = keys.end - keys.begin;
    const int is_shared = !a->mask.token && (!a->mask.head || a->heads_in_group == 1);
    const int lanes = is_shared ? 1 : b->vectors * GE_LANES;
    for (int lane = 0; lane < lanes; lane++) stage_mask(g, b->staged + lane * count, row_in(b, lane), keys);
    if (!a->is_literal && (a->mask_kind == GE_ADDED_MASK || g->fill == HIDDEN)) {
        const Scalar hidden = a->mask_kind == GE_ADDED_MASK ? HIDDEN : 0;
        int64_t i = 0;
        while (i < lanes * count && b->staged[i] == hidden) i++;
        if (i == lanes * count) return 0;
    }
    if (!is_shared) transpose(b->mask, BLOCK_ROWS, b->staged, count, lanes, count);
    for (int64_t key = 0; is_shared && key < count; key++)
        GE_UNROLLED for (int j = 0; j < BLOCK_VECTORS; j++) b->mask[key * BLOCK_VECTORS + j] = splat(b->staged[key]);
    return 1;
}

/* Turns a tile's scores into weights, and finds how much the earlier ones decay under a new largest score. */
GE_INLINE void weigh(const int MASK, const int VECTORS, const Group *g, Block *b, ge_span keys) {
    const int64_t count = keys.end - keys.begin, unseen_from = b->seen_by_all - keys.begin;
    const Vector scale = splat(g->scale), fill = splat(g->fill), shrink = splat(g->shrink);
    Vector *restrict const scores = b->scores;
    const Vector *restrict const mask = b->mask;
    Vector largest[BLOCK_VECTORS], shift[BLOCK_VECTORS], total[BLOCK_VECTORS];
    GE_UNROLLED for (int j = 0; j < VECTORS; j++) largest[j] = b->largest[j], total[j] = splat(0);
    for (int64_t key = 0; key < count; key++) {
        GE_UNROLLED for (int j = 0; j < VECTORS; j++) {
            Vector score = scores[key * BLOCK_VECTORS + j] * scale;
            if (MASK) score = masked(MASK, score, mask[key * BLOCK_VECTORS + j], fill);
            if (!GE_LIKELY(key < unseen_from)) score = where(b->seen[j] > (Scalar)(key - unseen_from), score, splat(HIDDEN));
            scores[key * BLOCK_VECTORS + j] = score, largest[j] = larger(largest[j], score);
        }
    }
    GE_UNROLLED for (int j = 0; j < VECTORS; j++) shift[j] = shift_for(largest[j]);
    for (int64_t key = 0; key < count; key++) {
        GE_UNROLLED for (int j = 0; j < VECTORS; j++) {
            Vector *score = scores + key * BLOCK_VECTORS + j;
            total[j] += *score = exp_of_nonpositive(*score - shift[j]) * shrink;
        }
    }
    GE_UNROLLED for (int j = 0; j < VECTORS; j++) {
        b->decay[j] = exp_of_nonpositive(b->largest[j] - shift[j]);
        b->total[j] = fused(b->total[j], b->decay[j], total[j]), b->largest[j] = largest[j];
    }
}

GE_INLINE void weigh_with(const int MASK, const Group *g, Block *b, ge_span keys) {
    b->vectors == BLOCK_VECTORS ? weigh(MASK, BLOCK_VECTORS, g, b, keys) : weigh(MASK, BLOCK_VECTORS / 2, g, b, keys);
}

static void add_tile(const Group *g, Block *b, ge_span keys) {
    const ge_attention *a = g->a;
    const Rows k = rows_from(g, &g->keys, keys.begin), v = rows_from(g, &g->values, keys.begin);
    const int64_t count = keys.end - keys.begin;
    multiply(b, &(Product){b->scores, b->queries, 0, k.first, count, a->key_size, k.token, k.element});
    if (a->mask_kind == GE_ADDED_MASK) weigh_with(GE_ADDED_MASK, g, b, keys);
    else if (a->mask_kind == GE_BOOLEAN_MASK) weigh_with(GE_BOOLEAN_MASK, g, b, keys);
    else weigh_with(GE_NO_MASK, g, b, keys);
    multiply(b, &(Product){b->sums, b->scores, b->decay, v.first, a->value_size, count, v.element, v.token});
}

static void begin_block(const Group *g, Block *b) {
    const ge_attention *a = g->a;
    b->vectors = b->rows.end - b->rows.begin > BLOCK_ROWS / 2 ? BLOCK_VECTORS : BLOCK_VECTORS / 2;
    b->seen_by_all = keys_seen(g, b->rows.begin);
    for (int lane = 0; lane < b->vectors * GE_LANES; lane++) {
        const Scalar *query = (const Scalar *)g->operands[GE_Q] + row_offset(g, &a->q, row_in(b, lane));
        copy_row(b->staged + lane * a->key_size, query, a->key_size, a->q.element);
        b->seen[lane / GE_LANES][lane % GE_LANES] = keys_seen(g, row_in(b, lane)) - b->seen_by_all;
    }
    transpose(b->queries, BLOCK_ROWS, b->staged, a->key_size, b->vectors * GE_LANES, a->key_size);
    __builtin_memset(b->sums, 0, a->value_size * BLOCK_VECTORS * sizeof(Vector));
    for (int j = 0; j < BLOCK_VECTORS; j++) b->largest[j] = splat(HIDDEN), b->total[j] = splat(0);
}

static void finish_block(const Group *g, Block *b) {
    const int64_t size = g->a->value_size;
    for (int j = 0; j < b->vectors; j++)
        for (Vector *sum = b->sums + j; sum < b->sums + size * BLOCK_VECTORS; sum += BLOCK_VECTORS)
            *sum = normalized(g, *sum, b->total[j]);
    transpose(b->staged, size, b->sums, BLOCK_ROWS, size, b->vectors * GE_LANES);
    for (int64_t row = b->rows.begin; row < b->rows.end; row++)
        copy_row(result_row(g, row), b->staged + (row - b->rows.begin) * size, size, 1);
}

static void attend_many_rows(const ge_launch *launch, int64_t unit, char *tiles) {
    const ge_attention *a = (const ge_attention *)launch->tiling;
    /* Later rows see more keys, so they go first. Each unit copies its share of the cache. */
    const int64_t all = a->queries * a->heads_in_group, units = all ? ceil_div(all, GE_UNIT_QUERIES) : 1;
    const int64_t part = units - 1 - unit % units;
    const Group g = find_group(launch, unit / units);
    const ge_span rows = ge_stretch((ge_span){0, g.rows}, part * GE_UNIT_QUERIES, GE_UNIT_QUERIES);
    const ge_span share = ge_stretch((ge_span){0, a->keys}, part * ceil_div(a->keys, units), ceil_div(a->keys, units));
    keep(&g, &g.keys, share), keep(&g, &g.values, share);

    Block b = {.queries = (Vector *)tiles};
    b.sums = b.queries + a->key_size * BLOCK_VECTORS, b.scores = b.sums + a->value_size * BLOCK_VECTORS;
    b.mask = b.scores + GE_TILE_KEYS * BLOCK_VECTORS, b.staged = (Scalar *)(b.mask + GE_TILE_KEYS * BLOCK_VECTORS);
    for (int64_t first = rows.begin; first < rows.end; first += BLOCK_ROWS) {
        b.rows = ge_stretch(rows, first, BLOCK_ROWS);
        begin_block(&g, &b);
        const int64_t end = a->is_literal ? a->keys : keys_seen(&g, b.rows.end - 1);
        for (ge_span keys = {0, 0}; keys.end < end;) {
            keys = in_one_array(&g, ge_stretch((ge_span){0, end}, keys.end, GE_TILE_KEYS));
            if (!a->mask_kind || load_mask(&g, &b, keys)) add_tile(&g, &b, keys);
        }
        finish_block(&g, &b);
    }
}
