/* float32 times codes of 4 or 8 bits, with each block of the floats first rounded to 8 bits. A chunk of terms is summed
 * as integers, and then scaled. Codes of 8 bits count as two planes of nibbles, so no partial sum outgrows 16 bits. */
#include "dot.h"
#include "weights.h"

enum { CHUNK_WORDS = GE_CHUNK / 4, PANEL_VECTORS = GE_PANEL_COLUMNS / GE_LANES, LEVELS = 127, AHEAD_BYTES = 2048 };

/* Part of one row. `left_copy` has the first chunk of every row, then the second, and so on. */
typedef struct { int32_t words[CHUNK_WORDS]; float step, sum; } Chunk;
_Static_assert(sizeof(Chunk) == GE_CHUNK_BYTES, "the compiler makes room by this");

/* A row's values from `k` on, and zeros past its end. */
GE_INLINE ge_f32 values_at(const float *row, int64_t stride, int64_t k, int64_t K) {
    if (k >= K) return ge_splat_f32(0);
    const int count = ge_least(K - k, GE_LANES);
    return (ge_f32)(stride == 1 ? ge_read32(row + k, count) : ge_gather32(row + k * stride, stride, count));
}

#define TURNED_BY_1(lane) lane ^ 1
#define TURNED_BY_2(lane) lane ^ 2
#define TURNED_BY_4(lane) (lane ^ 4) % GE_LANES
#define TURNED_BY_8(lane) (lane ^ 8) % GE_LANES
#define FOLD_BY(BY, v, join) \
    if (BY < GE_LANES) v = join(v, __builtin_shufflevector(v, v, GE_EACH_LANE(TURNED_BY_##BY)));
#define FOLD(v, join) FOLD_BY(8, v, join) FOLD_BY(4, v, join) FOLD_BY(2, v, join) FOLD_BY(1, v, join)

GE_INLINE ge_i32 plus(ge_i32 a, ge_i32 b) { return a + b; }
GE_INLINE ge_i32 larger(ge_i32 a, ge_i32 b) {
#ifdef X86
    return X86(max_epi32, a, b);
#else
    return ge_select_i32(a > b, a, b);
#endif
}

/* As integers, magnitudes keep their order, and NaN is the largest. */
GE_INLINE ge_f32 largest_magnitude(const float *row, int64_t stride, ge_span block) {
    ge_i32 largest = {0};
    for (int64_t k = block.begin; k < block.end; k += GE_LANES)
        largest = larger(largest, (ge_i32)values_at(row, stride, k, block.end) & INT32_MAX);
    FOLD(largest, larger)
    return (ge_f32)largest;
}

GE_INLINE void round_chunk(Chunk *chunk, int format, const float *row, int64_t stride, ge_span span, ge_f32 largest) {
    const ge_f32 factor = LEVELS / largest, whole = ge_splat_f32(0x1.8p23f); /* which leaves no fraction in a sum */
    union { uint8_t levels[GE_CHUNK]; GE_VECTOR(uint8_t, 16) parts[GE_CHUNK / 16]; } bytes;
    ge_i32 sum = {0};
    GE_UNROLLED for (int at = 0; at < GE_CHUNK; at += GE_LANES) {
        const ge_f32 values = values_at(row, stride, span.begin + at, span.end);
        const ge_f32 scaled = ge_in_range_f32(values * factor, -LEVELS, LEVELS);
        const ge_i32 levels = (ge_i32)(scaled + whole) - (ge_i32)whole;
        ge_write8(bytes.levels + at, ge_narrow8(levels), GE_LANES), sum += levels;
    }
    /* The low nibbles of a word of codes are its even terms. */
    for (int n = 0; format == GE_CODES4 && n < GE_CHUNK / 16; n++)
        bytes.parts[n] = __builtin_shufflevector(bytes.parts[n], bytes.parts[n], 0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14,
                                                 9, 11, 13, 15);
    __builtin_memcpy(chunk->words, &bytes, sizeof bytes);
    FOLD(sum, plus)
    chunk->sum = sum[0], chunk->step = largest[0] / LEVELS;
}

GE_INLINE void round_row(const ge_product *p, int64_t i, int64_t stride) {
    const float *row = (const float *)p->left + p->row_offsets[i];
    Chunk *chunk = (Chunk *)p->left_copy + i;
    for (int64_t begin = 0; begin < p->K; begin += p->weights.block) {
        const int64_t end = ge_least(begin + p->weights.block, p->K);
        const ge_f32 largest = largest_magnitude(row, stride, (ge_span){begin, end});
        for (int64_t k = begin; k < end; k += GE_CHUNK, chunk += p->row_count) {
            const int format = p->weights.format;
            if (k + GE_CHUNK > end) round_chunk(chunk, format, row, stride, (ge_span){k, end}, largest);
            else round_chunk(chunk, format, row + k * stride, stride, (ge_span){0, GE_CHUNK}, largest);
        }
    }
}

/* Adds one chunk of every row to a vector of columns, whose nibbles stay in registers. */
GE_INLINE void add_chunk(const ge_i32 nibbles[CHUNK_WORDS], ge_i32 zeros, ge_f32 scales, const Chunk *chunk,
                         int64_t rows, ge_f32 *sums) {
    const ge_f32 offsets = GE_CONVERT(-zeros, f32);
    for (const Chunk *end = chunk + rows; chunk != end; chunk++, sums += PANEL_VECTORS) {
        ge_i32 partial = {0};
        GE_UNROLLED for (int n = 0; n < CHUNK_WORDS; n++)
            partial = add_products(partial, nibbles[n], splat_word(chunk->words + n));
        const ge_f32 exact = ge_fma_f32(offsets, ge_splat_f32(chunk->sum), GE_CONVERT(totalled(partial), f32));
        *sums = ge_fma_f32(exact, scales * chunk->step, *sums);
    }
}

GE_INLINE void multiply_panel(const int FORMAT, const ge_product *p, int64_t rows) {
    const Panel panel = panel_at(p, FORMAT, p->column);
    const int PLANES = weight_bits(FORMAT) / 4, WORDS = CHUNK_WORDS * PLANES / 2;
    const int64_t per_block = p->weights.block / GE_CHUNK, count = ceil_div(p->K, GE_CHUNK);
    const ge_u32 *codes = (const ge_u32 *)panel.codes;
    const Chunk *chunk = p->left_copy;
    ge_f32 one_row[PANEL_VECTORS] = {0};
    ge_f32 *const sums = rows == 1 ? one_row : __builtin_memset(p->sums, 0, rows * sizeof one_row);
    for (int64_t at = 0, block = 0, within = 0; at < count; at++, chunk += rows, codes += WORDS * PANEL_VECTORS) {
        GE_UNROLLED for (int n = 0; n < WORDS; n++)
            __builtin_prefetch((const char *)(codes + n * PANEL_VECTORS) + AHEAD_BYTES);
        __builtin_prefetch((const char *)(panel.scales + block * GE_PANEL_COLUMNS) + AHEAD_BYTES / 4);
        GE_UNROLLED for (int j = 0; j < PANEL_VECTORS; j++) {
            const ge_f32 scales = scales_at(panel, block, j * GE_LANES);
            const ge_i32 zeros = zeros_at(panel, FORMAT, block, j * GE_LANES);
            GE_UNROLLED for (int plane = 0; plane < PLANES; plane++) {
                ge_i32 nibbles[CHUNK_WORDS];
                GE_UNROLLED for (int n = 0; n < CHUNK_WORDS; n++) {
                    const ge_u32 word = codes[(PLANES == 1 ? n / 2 : n) * PANEL_VECTORS + j];
                    nibbles[n] = (ge_i32)(word >> 4 * (PLANES == 1 ? n % 2 : plane) & 0x0F0F0F0F);
                }
                const ge_i32 own = PLANES == 1 ? zeros : zeros >> 4 * plane & 15;
                add_chunk(nibbles, own, plane ? scales * 16 : scales, chunk, rows, sums + j);
            }
        }
        if (++within == per_block) block++, within = 0;
    }
    if (rows == 1) __builtin_memcpy(p->sums, one_row, sizeof one_row);
}

static void begin(ge_product *p) {
    p->row_count = turns(p->rows), p->K = turns(p->terms);
    list_offsets(p->row_offsets, p->rows, 0, p->row_count, 1);
    const int64_t stride = p->terms.loops->stride;
    for (int64_t i = 0; i < p->row_count; i++) stride == 1 ? round_row(p, i, 1) : round_row(p, i, stride);
}

int GE_OF_VARIANT(ge_next_rounded)(ge_product *p) {
    if (!p->panel) begin(p);
    if (!advance(p)) return 0;
    if (p->weights.format == GE_CODES8) multiply_panel(GE_CODES8, p, p->row_count);
    else if (p->row_count == 1) multiply_panel(GE_CODES4, p, 1);
    else multiply_panel(GE_CODES4, p, p->row_count);
    p->panel = p->sums;
    return 1;
}
