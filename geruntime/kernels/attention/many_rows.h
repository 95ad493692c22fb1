/* Attention with a query in each lane. Keys and values are then only ever broadcast, so they need no transposing, and
 * the softmax needs no step across lanes.
 *
 *     for each tile of keys            copied, since rows that are far apart would share few sets of the nearest cache
 *         for each block of rows       scores = keys @ queries, their softmax so far, sums += values.T @ weights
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

/* Its queries and its sums of values are transposed, so that a row of either is the block's lanes. */
typedef struct {
    ge_span rows;
    int vectors; /* that hold rows: all of a block's, or half */
    Vector *queries, *sums;
    Vector largest[BLOCK_VECTORS], total[BLOCK_VECTORS], decay[BLOCK_VECTORS];
    /* Every row sees this many keys, and each the `seen` that follow. */
    int64_t seen_by_all;
    Vector seen[BLOCK_VECTORS];
} Block;

typedef struct {
    ge_span keys;
    Scalar *key_rows, *value_rows;
    Vector *scores, *mask; /* transposed, for one block */
    Scalar *staged;        /* a block's rows as they lie in memory, before or after they are transposed */
} Tile;

static void multiply(const Block *b, const Product *p) {
    b->vectors == BLOCK_VECTORS ? multiply_full(p) : multiply_half(p);
}

/* The row that a lane works on. The last stands in for any that are missing. */
static int64_t row_in(const Block *b, int lane) { return ge_least(b->rows.begin + lane, b->rows.end - 1); }

static void transpose(void *dst, int64_t dst_pitch, const void *src, int64_t src_pitch, int64_t rows, int64_t columns) {
    ge_transpose_tile(dst, dst_pitch, src, src_pitch, rows, columns, sizeof(Scalar));
}

/* Transposes the mask of a tile, and tells whether any of its scores can count. */
static int load_mask(const Group *g, Block *b, const Tile *t) {
    const ge_attention *a = g->a;
    const int64_t count = t->keys.end - t->keys.begin;
    const int is_shared = !a->mask.token && (!a->mask.head || a->heads_in_group == 1);
    const int lanes = is_shared ? 1 : b->vectors * GE_LANES;
    for (int lane = 0; lane < lanes; lane++) stage_mask(g, t->staged + lane * count, row_in(b, lane), t->keys);
    if (!a->is_literal && (a->mask_kind == GE_ADDED_MASK || g->fill == HIDDEN)) {
        const Scalar hidden = a->mask_kind == GE_ADDED_MASK ? HIDDEN : 0;
        int64_t i = 0;
        while (i < lanes * count && t->staged[i] == hidden) i++;
        if (i == lanes * count) return 0;
    }
    if (!is_shared) transpose(t->mask, BLOCK_ROWS, t->staged, count, lanes, count);
    for (int64_t key = 0; is_shared && key < count; key++)
        GE_UNROLLED for (int j = 0; j < BLOCK_VECTORS; j++) t->mask[key * BLOCK_VECTORS + j] = splat(t->staged[key]);
    return 1;
}

/* Turns a tile's scores into weights, and finds how much the earlier ones decay under a new largest score. */
GE_INLINE void weigh(const int MASK, const int VECTORS, const Group *g, Block *b, const Tile *t) {
    const int64_t count = t->keys.end - t->keys.begin, unseen_from = b->seen_by_all - t->keys.begin;
    const Vector scale = splat(g->scale), fill = splat(g->fill), shrink = splat(g->shrink), lowest = splat(g->lowest);
    Vector *restrict const scores = t->scores;
    const Vector *restrict const mask = t->mask;
    Vector largest[BLOCK_VECTORS], shift[BLOCK_VECTORS], total[BLOCK_VECTORS];
    GE_UNROLLED for (int j = 0; j < VECTORS; j++) largest[j] = b->largest[j], total[j] = splat(0);
    for (int64_t key = 0; key < count; key++) {
        GE_UNROLLED for (int j = 0; j < VECTORS; j++) {
            Vector score = scores[key * BLOCK_VECTORS + j] * scale;
            if (MASK) score = masked(MASK, score, mask[key * BLOCK_VECTORS + j], fill);
            if (!GE_LIKELY(key < unseen_from))
                score = where(b->seen[j] > (Scalar)(key - unseen_from), score, splat(HIDDEN));
            scores[key * BLOCK_VECTORS + j] = score, largest[j] = larger(largest[j], score);
        }
    }
    GE_UNROLLED for (int j = 0; j < VECTORS; j++) shift[j] = shift_for(largest[j]);
    for (int64_t key = 0; key < count; key++) {
        GE_UNROLLED for (int j = 0; j < VECTORS; j++) {
            Vector *score = scores + key * BLOCK_VECTORS + j;
            total[j] += *score = weight_of(*score - shift[j], lowest) * shrink;
        }
    }
    GE_UNROLLED for (int j = 0; j < VECTORS; j++) {
        b->decay[j] = weight_of(b->largest[j] - shift[j], lowest);
        b->total[j] = fused(b->total[j], b->decay[j], total[j]), b->largest[j] = largest[j];
    }
}

GE_INLINE void weigh_with(const int MASK, const Group *g, Block *b, const Tile *t) {
    b->vectors == BLOCK_VECTORS ? weigh(MASK, BLOCK_VECTORS, g, b, t) : weigh(MASK, BLOCK_VECTORS / 2, g, b, t);
}

static void add_tile(const Group *g, Block *b, const Tile *t) {
    const ge_attention *a = g->a;
    const int64_t count = t->keys.end - t->keys.begin;
    multiply(b, &(Product){t->scores, b->queries, 0, t->key_rows, count, a->key_size, a->key_size, 1});
    if (a->mask_kind == GE_ADDED_MASK) weigh_with(GE_ADDED_MASK, g, b, t);
    else if (a->mask_kind == GE_BOOLEAN_MASK) weigh_with(GE_BOOLEAN_MASK, g, b, t);
    else weigh_with(GE_NO_MASK, g, b, t);
    multiply(b, &(Product){b->sums, t->scores, b->decay, t->value_rows, a->value_size, count, 1, a->value_size});
}

static void begin_block(const Group *g, Block *b, const Tile *t) {
    const ge_attention *a = g->a;
    b->vectors = b->rows.end - b->rows.begin > BLOCK_ROWS / 2 ? BLOCK_VECTORS : BLOCK_VECTORS / 2;
    b->seen_by_all = keys_seen(g, b->rows.begin);
    for (int lane = 0; lane < b->vectors * GE_LANES; lane++) {
        const Scalar *query = (const Scalar *)g->operands[GE_Q] + row_offset(g, &a->q, row_in(b, lane));
        copy_row(t->staged + lane * a->key_size, query, a->key_size, a->q.element);
        b->seen[lane / GE_LANES][lane % GE_LANES] = keys_seen(g, row_in(b, lane)) - b->seen_by_all;
    }
    transpose(b->queries, BLOCK_ROWS, t->staged, a->key_size, b->vectors * GE_LANES, a->key_size);
    __builtin_memset(b->sums, 0, a->value_size * BLOCK_VECTORS * sizeof(Vector));
    for (int j = 0; j < BLOCK_VECTORS; j++) b->largest[j] = splat(HIDDEN), b->total[j] = splat(0);
}

static void finish_block(const Group *g, Block *b, const Tile *t) {
    const int64_t size = g->a->value_size;
    for (int j = 0; j < b->vectors; j++)
        for (Vector *sum = b->sums + j; sum < b->sums + size * BLOCK_VECTORS; sum += BLOCK_VECTORS)
            *sum = normalized(g, *sum, b->total[j]);
    transpose(t->staged, size, b->sums, BLOCK_ROWS, size, b->vectors * GE_LANES);
    for (int64_t row = b->rows.begin; row < b->rows.end; row++)
        copy_row(result_row(g, row), t->staged + (row - b->rows.begin) * size, size, 1);
}

static int64_t keys_read(const Group *g, ge_span rows) {
    return g->a->is_literal ? g->a->keys : keys_seen(g, rows.end - 1);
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

    const int64_t block_size = (a->key_size + a->value_size) * BLOCK_VECTORS;
    Tile t = {.scores = (Vector *)tiles + GE_UNIT_QUERIES / BLOCK_ROWS * block_size};
    t.mask = t.scores + GE_TILE_KEYS * BLOCK_VECTORS, t.key_rows = (Scalar *)(t.mask + GE_TILE_KEYS * BLOCK_VECTORS);
    t.value_rows = t.key_rows + GE_TILE_KEYS * a->key_size, t.staged = t.value_rows + GE_TILE_KEYS * a->value_size;
    Block blocks[GE_UNIT_QUERIES / BLOCK_ROWS], *end = blocks;
    for (int64_t first = rows.begin; first < rows.end; first += BLOCK_ROWS, end++) {
        end->rows = ge_stretch(rows, first, BLOCK_ROWS), end->queries = (Vector *)tiles + (end - blocks) * block_size;
        end->sums = end->queries + a->key_size * BLOCK_VECTORS;
        begin_block(&g, end, &t);
    }
    const ge_span needed = {0, all ? keys_read(&g, rows) : 0};
    for (int64_t first = 0; first < needed.end; first += GE_TILE_KEYS) {
        const ge_span keys = ge_stretch(needed, first, GE_TILE_KEYS);
        gather(&g, &g.keys, keys, t.key_rows, 0), gather(&g, &g.values, keys, t.value_rows, 0);
        for (Block *b = blocks; b != end; b++) {
            t.keys = (ge_span){first, ge_least(keys.end, keys_read(&g, b->rows))};
            if (first < t.keys.end && (!a->mask_kind || load_mask(&g, b, &t))) add_tile(&g, b, &t);
        }
    }
    for (Block *b = blocks; b != end; b++) finish_block(&g, b, &t);
}
