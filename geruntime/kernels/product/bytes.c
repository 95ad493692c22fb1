/* uint8 times int8, exactly. It walks a tile as product.c does, with a word of four bytes for each term.
 * instruction_sets.py gives it DOT_ROWS and DOT_VECTORS, the size of a block of sums.
 *
 * Without a dot product, neighbouring products first meet in 16 bits, where 255 * (127 + 127) does not fit. But few
 * weights are near their limits. So each word of a group of panels is sorted by what it could add up to at worst:
 *
 *     joined   two words fit in 16 bits together, and are totalled once     3 multiplications for 2 words
 *     single   one does                                                     4
 *     split    its even and its odd bytes are multiplied apart              8
 */
#include "dot.h"
#include "walk.h"

enum {
    PANEL_VECTORS = GE_PANEL_COLUMNS / GE_LANES,
    GROUP_COLUMNS = DOT_VECTORS * GE_LANES,
    PANELS = GROUP_COLUMNS / GE_PANEL_COLUMNS,
    /* Weights of one sign may add up to this: times 255, it is the most that 16 bits hold. */
    HEADROOM = 128,
    /* Sorting costs as much as it saves this many rows. */
    MOST_UNSORTED_ROWS = 4,
    /* Words by which the weights are fetched ahead of a few rows. */
    AHEAD = 32,
};

typedef struct { int count; uint16_t words[GE_SLICE_K]; } List;

/* The current slice of a group of panels. */
typedef struct {
    const uint8_t *left;
    const int64_t *row_offsets, *k_offsets;
    int64_t rows, words, panel_count;
    const ge_i32 *panels[PANELS];
    ge_u32 *sums;
    int accumulates, is_sorted;
    ge_i32 start[DOT_VECTORS];
    List joined, single, split;
} Group;

typedef struct {
    ge_i32 sums[DOT_ROWS][DOT_VECTORS];
    const uint8_t *rows[DOT_ROWS];
} Registers;

GE_INLINE ge_i32 weights_at(const Group *g, int64_t word, int j) {
    return g->panels[j / PANEL_VECTORS][word * PANEL_VECTORS + j % PANEL_VECTORS];
}

/* A signed dot product gets each byte less 128, and its sums start from what that leaves out. */
GE_INLINE ge_i32 left_at(const uint8_t *row, int64_t offset) {
    return ge_splat_i32(*(const LooseWord *)(row + offset) ^ (SIGNED_DOT ? (int32_t)0x80808080 : 0));
}

static void find_start(Group *g) {
    for (int j = 0; j < DOT_VECTORS; j++) {
        ge_i32 missing = {0};
        for (int64_t word = 0; word < g->words; word++)
            missing = add_products(missing, ge_splat_i32(0x80808080), weights_at(g, word, j));
        g->start[j] = -missing;
    }
}

GE_INLINE int has_any(Halves mask) { return ge_has_true_lane((ge_i32)mask != 0); }
GE_INLINE void append(List *list, int *count, int64_t word, int belongs) { list->words[*count] = word, *count += belongs; }

/* It takes no branch on the weights, which none could predict. */
static void sort_words(Group *g) {
    const ge_i32 ones = ge_splat_i32(0x01010101);
    int joined = 0, single = 0, split = 0;
    for (int64_t word = 0; word < g->words; word += 2) {
        const int has_second = word + 1 < g->words;
        Halves is_over[2] = {0}, are_over = {0};
        GE_UNROLLED for (int j = 0; j < DOT_VECTORS; j++) {
            Halves up[2], down[2];
            GE_UNROLLED for (int n = 0; n < 2; n++) {
                const Bytes weights = (Bytes)weights_at(g, word + (n & has_second), j);
                up[n] = (Halves)products((ge_i32)(weights & (weights > 0)), ones);
                down[n] = up[n] - (Halves)products(ones, (ge_i32)weights);
                is_over[n] |= (up[n] > HEADROOM) | (down[n] > HEADROOM);
            }
            are_over |= (up[0] + up[1] > HEADROOM) | (down[0] + down[1] > HEADROOM);
        }
        const int are_joined = has_second & !has_any(are_over);
        append(&g->joined, &joined, word, are_joined);
        GE_UNROLLED for (int n = 0; n < 2; n++) {
            const int is_alone = (are_joined == 0) & (n <= has_second), is_split = has_any(is_over[n]);
            append(&g->single, &single, word + n, is_alone & !is_split);
            append(&g->split, &split, word + n, is_alone & is_split);
        }
    }
    g->joined.count = joined, g->single.count = single, g->split.count = split;
}

/* Left to themselves, compilers regroup the sums, and run out of registers. */
#if defined(X86)
#define ADD(sum, total) __asm__("vpaddd %1, %0, %0" : "+v"(sum) : "v"(total))
#else
#define ADD(sum, total) (sum += total)
#endif

/* Adds COUNT words from `word` on, with only the weights' bytes that `mask` has. */
GE_INLINE void add_words(const int ROWS, const int COUNT, const Group *g, Registers *r, int64_t word, int32_t mask) {
    ge_i32 weights[2][DOT_VECTORS];
    GE_UNROLLED for (int n = 0; n < COUNT; n++)
        GE_UNROLLED for (int j = 0; j < DOT_VECTORS; j++) weights[n][j] = weights_at(g, word + n, j) & mask;
    GE_UNROLLED for (int i = 0; i < ROWS; i++) {
        ge_i32 partials[DOT_VECTORS];
        GE_UNROLLED for (int n = 0; n < COUNT; n++) {
            const ge_i32 left = left_at(r->rows[i], g->k_offsets[word + n]);
            GE_UNROLLED for (int j = 0; j < DOT_VECTORS; j++) {
                if (DOT_PRODUCT) r->sums[i][j] = add_products(r->sums[i][j], left, weights[n][j]);
                else partials[j] = add_products(n ? partials[j] : ge_splat_i32(0), left, weights[n][j]);
            }
        }
        if (DOT_PRODUCT) continue;
        GE_UNROLLED for (int j = 0; j < DOT_VECTORS; j++) ADD(r->sums[i][j], totalled(partials[j]));
    }
}

GE_INLINE void add_any_word(const int ROWS, const Group *g, Registers *r, int64_t word) {
    add_words(ROWS, 1, g, r, word, DOT_PRODUCT ? -1 : 0x00FF00FF);
    if (!DOT_PRODUCT) add_words(ROWS, 1, g, r, word, 0xFF00FF00);
}

#define EACH_WORD(word, list) for (const uint16_t *word = list.words; word != list.words + list.count; word++)

/* Sums ROWS rows from `row` on. The last row stands in for any that are missing. */
GE_INLINE void multiply_block(const int ROWS, const Group *g, int64_t row) {
    Registers r;
    const int64_t count = g->rows - row;
    GE_UNROLLED for (int i = 0; i < ROWS; i++) {
        r.rows[i] = g->left + g->row_offsets[row + ge_least(i, count - 1)];
        __asm__("" : "+r"(r.rows[i])); /* or GCC adds up each address anew at every term */
        GE_UNROLLED for (int j = 0; j < DOT_VECTORS; j++) r.sums[i][j] = SIGNED_DOT ? g->start[j] : ge_splat_i32(0);
    }
    if (!DOT_PRODUCT && g->is_sorted) {
        EACH_WORD(word, g->joined) add_words(ROWS, 2, g, &r, *word, -1);
        EACH_WORD(word, g->single) add_words(ROWS, 1, g, &r, *word, -1);
        EACH_WORD(word, g->split) add_any_word(ROWS, g, &r, *word);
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
    if (g->rows - row == 2) multiply_block(2, g, row);
    if (g->rows - row == 1) multiply_block(1, g, row);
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
    for (int n = 0; n < PANELS; n++) {
        const int64_t column = (n < g.panel_count ? n : 0) * GE_PANEL_COLUMNS;
        g.panels[n] = (const ge_i32 *)(p->right_copy ? (const int32_t *)p->right_copy + (before + column) * g.words
                                                     : (const int32_t *)p->right + (first + column) * p->K +
                                                           p->slice.begin * GE_PANEL_COLUMNS);
    }
    if ((g.is_sorted = !DOT_PRODUCT && g.rows > MOST_UNSORTED_ROWS)) sort_words(&g);
    if (SIGNED_DOT) find_start(&g);
    multiply_rows(&g, p->right_copy ? 0 : distance_to_next(p, columns) * 4);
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
        copy_words((uint8_t *)p->left_copy + i * GE_LEFT_PITCH * 4, 1, row + begin * terms->stride, terms->stride, count);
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
    const int64_t begin = p->slice.end, words = slice_length(p->K - begin, 2);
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
