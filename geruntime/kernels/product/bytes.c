/* uint8 times int8, exactly. It walks a tile as product.c does, with a word of four bytes for each term.
 * instruction_sets.py gives it DOT_ROWS and DOT_VECTORS, the size of a block of sums.
 *
 * Without a dot product, neighbouring products first meet in 16 bits, where 255 * (127 + 127) does not fit. But few
 * weights are near their limits. So a packed panel is rated (compiler/headroom.py) for the runs of 8, 4, 2 or 1 words
 * that fit in 16 bits whatever the left operand is, and a run is totalled once. A word that does not fit even alone is
 * split: its even and its odd bytes are multiplied apart. So are all the words of a panel that is not packed.
 */
#include "dot.h"
#include "walk.h"

enum {
    PANEL_VECTORS = GE_PANEL_COLUMNS / GE_LANES,
    GROUP_COLUMNS = DOT_VECTORS * GE_LANES,
    PANELS = GROUP_COLUMNS / GE_PANEL_COLUMNS,
    LEVELS = 4,
    LONGEST_RUN = 1 << (LEVELS - 1),
    SLICE_WORDS = GE_SLICE_K / 2, /* for many rows: 3% faster than twice as many, with a first cache of 32 KiB */
    /* Sorting costs as much as it saves this many rows. */
    MOST_UNSORTED_ROWS = 2,
    /* Words by which the weights are fetched ahead of a few rows. */
    AHEAD = 32,
};

typedef struct { int count; uint16_t words[GE_SLICE_K + 1]; } List;

/* The current slice of a group of panels. */
typedef struct {
    const uint8_t *left;
    const int64_t *row_offsets, *k_offsets;
    int64_t rows, words, panel_count;
    const ge_i32 *panels[PANELS];
    ge_u32 *sums;
    int accumulates, is_sorted;
    ge_i32 start[DOT_VECTORS];
    List runs[LEVELS], split; /* the first word of each run of 1, 2, 4 and 8 */
} Group;

typedef struct {
    ge_i32 sums[DOT_ROWS][DOT_VECTORS];
    const uint8_t *rows[DOT_ROWS];
} Registers;

/* Vector `j` of the `n`th word from `word` on. Kept apart, the constants become part of the instruction. */
GE_INLINE ge_i32 weights_at(const Group *g, int64_t word, const int n, const int j) {
    const ge_i32 *first = g->panels[j / PANEL_VECTORS] + word * PANEL_VECTORS;
    __asm__("" : "+r"(first));
    return first[n * PANEL_VECTORS + j % PANEL_VECTORS];
}

/* A signed dot product gets each byte less 128, and its sums start from what that leaves out. */
GE_INLINE ge_i32 left_at(const uint8_t *row, int64_t offset) {
    return splat_word(row + offset) ^ (SIGNED_DOT ? (int32_t)0x80808080 : 0);
}

static void find_start(Group *g) {
    for (int j = 0; j < DOT_VECTORS; j++) {
        ge_i32 missing = {0};
        for (int64_t word = 0; word < g->words; word++)
            missing = add_products(missing, ge_splat_i32(0x80808080), weights_at(g, word, 0, j));
        g->start[j] = -missing;
    }
}

/* Lists the longest runs that the ratings of all the panels allow. It takes no branch on them, which none could
 * predict. Of a last rating with fewer than eight words, only the words' own bits count. */
static void sort_words(Group *g, const uint16_t *const ratings[PANELS]) {
    int counts[LEVELS] = {0}, splits = 0;
    for (int word = 0; word < g->words; word += LONGEST_RUN) {
        const int rest = g->words - word;
        unsigned fits = rest < LONGEST_RUN ? -1u << (LONGEST_RUN - 1) : -1u;
        for (int n = 0; n < PANELS; n++) fits &= ratings[n][word / LONGEST_RUN];
        GE_UNROLLED for (int level = 0; level < LEVELS; level++) {
            const int runs = LONGEST_RUN >> level;
            GE_UNROLLED for (int run = 0; run < runs; run++) {
                const int bit = runs - 1 + run, is_there = run < rest, does_fit = fits >> bit & 1;
                const int is_in_longer = bit && fits >> (bit - 1) / 2 & 1;
                g->runs[level].words[counts[level]] = word + (run << level);
                counts[level] += is_there & does_fit & (is_in_longer == 0);
                if (level == 0) g->split.words[splits] = word + run, splits += is_there & (does_fit == 0);
            }
        }
    }
    for (int level = 0; level < LEVELS; level++) g->runs[level].count = counts[level];
    g->split.count = splits;
}

/* Adds one word or two to the sums, with only the weights' bytes that `mask` has. */
GE_INLINE void add_words(const int ROWS, const int COUNT, const Group *g, Registers *r, int64_t word, int32_t mask) {
    ge_i32 weights[2][DOT_VECTORS];
    GE_UNROLLED for (int n = 0; n < COUNT; n++)
        GE_UNROLLED for (int j = 0; j < DOT_VECTORS; j++) weights[n][j] = pinned(weights_at(g, word, n, j) & mask);
    GE_UNROLLED for (int i = 0; i < ROWS; i++) {
        ge_i32 partials[DOT_VECTORS];
        GE_UNROLLED for (int n = 0; n < COUNT; n++) {
            const ge_i32 left = left_at(r->rows[i], (g->k_offsets + word)[n]);
            GE_UNROLLED for (int j = 0; j < DOT_VECTORS; j++) {
                const ge_i32 before = n ? partials[j] : DOT_PRODUCT ? r->sums[i][j] : ge_splat_i32(0);
                partials[j] = pinned(add_products(before, left, weights[n][j]));
            }
        }
        GE_UNROLLED for (int j = 0; j < DOT_VECTORS; j++)
            r->sums[i][j] = DOT_PRODUCT ? partials[j] : pinned(r->sums[i][j] + totalled(partials[j]));
    }
}

GE_INLINE void add_any_word(const int ROWS, const Group *g, Registers *r, int64_t word) {
    add_words(ROWS, 1, g, r, word, DOT_PRODUCT ? -1 : 0x00FF00FF);
    if (!DOT_PRODUCT) add_words(ROWS, 1, g, r, word, 0xFF00FF00);
}

#define EACH_WORD(word, list) \
    for (const uint16_t *word = list.words, *const end = word + list.count; word != end; word++)

/* Adds up the runs of a level. The registers hold their 16-bit sums, so the `totals` wait in memory. */
GE_INLINE void add_runs(const int ROWS, const int LEVEL, const Group *g, const Registers *r,
                        volatile ge_i32 totals[][DOT_VECTORS]) {
    EACH_WORD(first, g->runs[LEVEL]) {
        ge_i32 partials[DOT_ROWS][DOT_VECTORS];
        const int64_t *offsets = g->k_offsets + *first;
        __asm__("" : "+r"(offsets));
        GE_UNROLLED for (int n = 0; n < 1 << LEVEL; n++) {
            ge_i32 weights[DOT_VECTORS];
            GE_UNROLLED for (int j = 0; j < DOT_VECTORS; j++) weights[j] = pinned(weights_at(g, *first, n, j));
            GE_UNROLLED for (int i = 0; i < ROWS; i++) {
                const ge_i32 left = left_at(r->rows[i], offsets[n]);
                GE_UNROLLED for (int j = 0; j < DOT_VECTORS; j++)
                    partials[i][j] = pinned(add_products(n ? partials[i][j] : ge_splat_i32(0), left, weights[j]));
            }
        }
        GE_UNROLLED for (int i = 0; i < ROWS; i++)
            GE_UNROLLED for (int j = 0; j < DOT_VECTORS; j++) totals[i][j] += totalled(partials[i][j]);
    }
}

GE_INLINE void add_sorted(const int ROWS, const Group *g, Registers *r) {
    volatile ge_i32 totals[DOT_ROWS][DOT_VECTORS];
    GE_UNROLLED for (int i = 0; i < ROWS; i++)
        GE_UNROLLED for (int j = 0; j < DOT_VECTORS; j++) totals[i][j] = ge_splat_i32(0);
    add_runs(ROWS, 3, g, r, totals), add_runs(ROWS, 2, g, r, totals);
    GE_UNROLLED for (int i = 0; i < ROWS; i++)
        GE_UNROLLED for (int j = 0; j < DOT_VECTORS; j++) r->sums[i][j] = totals[i][j];
    EACH_WORD(word, g->runs[1]) add_words(ROWS, 2, g, r, *word, -1);
    EACH_WORD(word, g->runs[0]) add_words(ROWS, 1, g, r, *word, -1);
    EACH_WORD(word, g->split) add_any_word(ROWS, g, r, *word);
}

/* Sums ROWS rows from `row` on. The last row stands in for any that are missing. */
GE_INLINE void multiply_block(const int ROWS, const Group *g, int64_t row) {
    Registers r;
    const int64_t count = g->rows - row;
    GE_UNROLLED for (int i = 0; i < ROWS; i++) {
        r.rows[i] = g->left + g->row_offsets[row + ge_least(i, count - 1)];
        __asm__("" : "+r"(r.rows[i])); /* or GCC adds up each address anew at every term */
        GE_UNROLLED for (int j = 0; j < DOT_VECTORS; j++) r.sums[i][j] = SIGNED_DOT ? g->start[j] : ge_splat_i32(0);
    }
    if (!DOT_PRODUCT && ROWS > 1 && g->is_sorted) {
        add_sorted(ROWS, g, &r);
    } else {
        for (int64_t word = 0; word < g->words; word++) {
            GE_UNROLLED for (int n = 0; n < PANELS; n++)
                if (ROWS < DOT_ROWS || !DOT_PRODUCT) __builtin_prefetch(g->panels[n] + (word + AHEAD) * PANEL_VECTORS);
            add_any_word(ROWS, g, &r, word);
        }
    }
    GE_UNROLLED for (int i = 0; i < ROWS; i++) {
        GE_UNROLLED for (int j = 0; j < DOT_VECTORS; j++) {
            if (i >= count || (PANELS > 1 && j / PANEL_VECTORS >= g->panel_count)) break;
            ge_u32 *sum = g->sums + (j / PANEL_VECTORS * g->rows + row + i) * PANEL_VECTORS + j % PANEL_VECTORS;
            *sum = g->accumulates ? *sum + (ge_u32)r.sums[i][j] : (ge_u32)r.sums[i][j];
        }
    }
}

/* Meanwhile fetches the weights that lie `ahead` bytes on, a share with each block. */
NOINLINE void multiply_rows(const Group *g, int64_t ahead) {
    const int64_t blocks = g->rows / DOT_ROWS, share = blocks > 1 ? ceil_div(g->words, blocks) : 0;
    int64_t row = 0;
    for (int64_t word = 0; g->rows - row > 2; row += DOT_ROWS) {
        for (const int64_t end = ge_least(word + share, g->words); word < end; word++)
            GE_UNROLLED for (int n = 0; n < PANELS; n++)
                __builtin_prefetch((const char *)(g->panels[n] + word * PANEL_VECTORS) + ahead, 0, 2);
        multiply_block(DOT_ROWS, g, row);
    }
    if (g->rows - row == 1 && !g->is_sorted) multiply_block(1, g, row);
    else if (row < g->rows) multiply_block(2, g, row);
}

/* Adds the current slice to the group of panels that begins at column `first`, and returns where their sums are. */
static const void *multiply_group(const ge_product *p, int64_t first) {
    const ge_span columns = {first, ge_least(first + GROUP_COLUMNS, p->columns.end)};
    const int64_t before = first - p->columns.begin;
    Group g; /* with no initialiser, which would clear the lists */
    g.left = p->left_copy ? p->left_copy : p->left, g.row_offsets = p->row_offsets, g.k_offsets = p->k_offsets;
    g.rows = p->row_count, g.words = p->slice.end - p->slice.begin, g.accumulates = p->slice.begin > 0;
    g.panel_count = ceil_div(length(columns), GE_PANEL_COLUMNS);
    g.sums = (ge_u32 *)((int32_t *)p->sums + (g.words == p->K ? 0 : before * g.rows));
    const int64_t pitch = p->right_copy ? g.words : p->K + ceil_div(p->K, GE_RATED_WORDS);
    const uint16_t *ratings[PANELS];
    for (int n = 0; n < PANELS; n++) {
        const int64_t column = (p->right_copy ? before : first) + (n < g.panel_count ? n : 0) * GE_PANEL_COLUMNS;
        const ge_i32 *panel = (const ge_i32 *)((const int32_t *)(p->right_copy ?: p->right) + column * pitch);
        g.panels[n] = panel + (p->right_copy ? 0 : p->slice.begin * PANEL_VECTORS);
        ratings[n] = (const uint16_t *)(panel + p->K * PANEL_VECTORS) + p->slice.begin / LONGEST_RUN;
    }
    const int64_t ahead = p->right_copy ? 0 : distance_to_next(p, columns, pitch) * 4;
    if ((g.is_sorted = !DOT_PRODUCT && !p->right_copy && g.rows > MOST_UNSORTED_ROWS)) {
        sort_words(&g, ratings);
        __builtin_prefetch((const char *)ratings[0] + GROUP_COLUMNS * pitch * 4, 0, 2);
    }
    if (SIGNED_DOT) find_start(&g);
    multiply_rows(&g, ahead);
    return g.sums;
}

/* Copies `count` bytes that are `step` apart, and fills the last word with zeros. */
static void copy_words(uint8_t *copy, int64_t word_pitch, const uint8_t *source, int64_t step, int64_t count) {
    int64_t k = 0;
    for (; step == 1 && k + 4 <= count; k += 4) __builtin_memcpy(copy + k * word_pitch, source + k, 4);
    for (; k < round_up(count, 4); k++) copy[k / 4 * 4 * word_pitch + k % 4] = k < count ? source[k * step] : 0;
}

static void copy_left(const ge_product *p, int64_t begin, int64_t count) {
    const ge_loop *rows = p->rows.loops, *terms = p->terms.loops;
    for (int64_t i = 0; i < p->row_count; i++) {
        const uint8_t *row = (const uint8_t *)p->left + (rows->span.begin + i) * rows->stride;
        uint8_t *copy = (uint8_t *)p->left_copy + i * GE_LEFT_PITCH * 4;
        copy_words(copy, 1, row + begin * terms->stride, terms->stride, count);
    }
}

static void copy_right(const ge_product *p, int64_t begin, int64_t count) {
    const int64_t down = p->k_stride, across = p->column_stride, words = ceil_div(count, 4);
    uint32_t *restrict panel = p->right_copy;
    for (int64_t first = p->columns.begin; first < p->columns.end; first += GE_PANEL_COLUMNS) {
        const uint8_t *corner = (const uint8_t *)p->right + begin * down + first * across;
        const int64_t width = ge_least(p->columns.end - first, GE_PANEL_COLUMNS);
        int64_t k = 0;
        if (width < GE_PANEL_COLUMNS) __builtin_memset(panel, 0, words * GE_PANEL_COLUMNS * 4);
        else if (across == 1)
            for (; k + 4 <= count; k += 4, corner += 4 * down)
                for (int j = 0; j < GE_PANEL_COLUMNS; j++)
                    panel[k * 4 + j] = corner[j] | corner[down + j] << 8 | corner[2 * down + j] << 16 |
                                       (uint32_t)corner[3 * down + j] << 24;
        for (int64_t j = 0; j < width; j++)
            copy_words((uint8_t *)(panel + k * 4 + j), GE_PANEL_COLUMNS, corner + j * across, down, count - k);
        panel += words * GE_PANEL_COLUMNS;
    }
}

/* A left operand that is not copied has whole words, with their bytes side by side. */
static void next_slice(ge_product *p) {
    const int64_t begin = p->slice.end, most = p->row_count > GE_FEW_ROWS ? SLICE_WORDS : GE_SLICE_K;
    const int64_t words = slice_length_up_to(most, p->K - begin, LONGEST_RUN);
    const int64_t count = ge_least(4 * words, turns(p->terms) - 4 * begin);
    if (p->left_copy) copy_left(p, 4 * begin, count);
    if (p->right_copy) copy_right(p, 4 * begin, count);
    const ge_loop in_copy = {{-4 * begin, 4 * words}, 1};
    list_offsets(p->k_offsets, p->left_copy ? (ge_loops){1, &in_copy} : p->terms, 4 * begin, words, 4);
    p->slice = (struct ge_slice){begin, begin + words};
}

/* Lists the rows, and sums every slice but the last. */
static void begin(ge_product *p) {
    p->row_count = turns(p->rows), p->K = ceil_div(turns(p->terms), 4);
    const ge_loop in_copy = {{0, p->row_count}, GE_LEFT_PITCH * 4};
    list_offsets(p->row_offsets, p->left_copy ? (ge_loops){1, &in_copy} : p->rows, 0, p->row_count, 1);
    for (next_slice(p); p->slice.end < p->K; next_slice(p))
        for (int64_t first = p->columns.begin; first < p->columns.end; first += GROUP_COLUMNS) multiply_group(p, first);
}

int GE_OF_VARIANT(ge_next_bytes)(ge_product *p) {
    if (!p->panel) begin(p);
    if (!advance(p)) return 0;
    if (!follows_in_group(p, GROUP_COLUMNS, sizeof(int32_t))) p->panel = multiply_group(p, p->column);
    return 1;
}
