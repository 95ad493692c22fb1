/* Holds one build of the kernels for narrow operands against plain loops, and prints the cases that differ. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "product.h"

ge_next_panel ge_next_bytes_test, ge_next_rounded_test, ge_next_widened_test;

enum { W = GE_PANEL_COLUMNS, BLOCK = 64 };
static int cases, failures;

static void *zeros(int64_t bytes) { return memset(aligned_alloc(64, (bytes + 64) / 64 * 64), 0, bytes); }

/* Where a column's `k`th of `count` elements lies, with `depth` of them side by side. */
static int64_t place(int64_t k, int64_t column, int64_t count, int depth) {
    return column / W * W * count + k / depth * depth * W + column % W * depth + k % depth;
}

static void check(const char *name, ge_next_panel *next, ge_product p, int M, int K, int N, const double *expected) {
    const int64_t width = (N + W - 1) / W * W;
    const int is_integer = next == ge_next_bytes_test;
    p.rows = (ge_loops){1, &(ge_loop){{0, M}, K}}, p.terms = (ge_loops){1, &(ge_loop){{0, K}, 1}};
    p.columns = (ge_span){0, N}, p.sums = zeros(M * width * 4);
    p.row_offsets = zeros(M * 8), p.k_offsets = zeros(GE_SLICE_K * 8);
    int64_t right = 0;
    while (next(&p))
        for (int i = 0; i < M; i++)
            for (int64_t j = p.column; j < N && j < p.column + W; j++) {
                const int64_t at = i * W + j - p.column;
                const double got = is_integer ? (double)((const int32_t *)p.panel)[at] : ((const float *)p.panel)[at];
                right += got == expected[i * N + j];
            }
    cases++;
    if (right != M * N) failures++, printf("%s differs at %d x %d x %d\n", name, M, K, N);
}

/* With a `spread` of 0 every byte is at a limit. */
static void check_bytes(int M, int K, int N, int spread) {
    const int words = (K + 3) / 4, depth = 4 * (words + (words + GE_RATED_WORDS - 1) / GE_RATED_WORDS);
    uint8_t *left = zeros(M * K);
    int8_t *panels = zeros((N + W) * depth);
    double *expected = zeros(M * N * 8);
    for (int at = 0; at < M * K; at++) left[at] = at < K || rand() % 2 ? 255 : spread ? rand() : 0;
    for (int j = 0; j < N; j++)
        for (int k = 0; k < K; k++) {
            const int weight = spread ? rand() % (2 * spread + 1) - spread : rand() % 2 ? 127 : -128;
            panels[place(k, j, depth, 4)] = weight;
            for (int i = 0; i < M; i++) expected[i * N + j] += left[i * K + k] * weight;
        }
    /* Runs of 8, 4, 2 and 1 words fit if the spread is at most 8, 16, 32 and 64. Any may be rated as if it did not. */
    for (int j = 0; j < N; j += W)
        for (int at = 0; at < (words + 7) / 8; at++) {
            uint16_t rating = 0;
            for (int bit = 14; bit >= 0 && spread; bit--) {
                const int length = bit >= 7 ? 1 : bit >= 3 ? 2 : bit >= 1 ? 4 : 8;
                const int halves_fit = length == 1 || (rating >> (2 * bit + 1) & 3) == 3;
                rating |= (halves_fit && 2 * length * spread <= 128 && rand() % 16) << bit;
            }
            ((uint16_t *)(panels + j * depth + 4 * words * W))[at] = rating;
        }
    const ge_product p = {.left = left, .right = panels, .left_copy = K % 4 ? zeros(M * GE_LEFT_PITCH * 4) : NULL};
    check("bytes", ge_next_bytes_test, p, M, K, N, expected);
}

/* Each block of a row is whole numbers that reach 127, so rounding changes none, and every sum is exact. */
static void check_weights(int M, int K, int N, int format, int rounds) {
    const int bits = format == GE_CODES4 ? 4 : 8, blocks = (K + BLOCK - 1) / BLOCK, bytes = blocks * BLOCK * bits / 8;
    float *left = zeros(M * K * 4), *scales = zeros((N + W) * blocks * 4);
    uint8_t *codes = zeros((N + W) * blocks * BLOCK * 2), *points = zeros((N + W) * blocks);
    double *expected = zeros(M * N * 8);
    for (int at = 0; at < M * K; at++) left[at] = at % K % BLOCK == 0 || at < BLOCK ? -127 : rand() % 255 - 127;
    for (int j = 0; j < N; j++)
        for (int k = 0; k < K; k++) {
            const int64_t block = place(k / BLOCK, j, blocks, 1);
            if (k % BLOCK == 0) scales[block] = rand() % 2 ? 0.5f : -1, points[block] = rand() % (1 << bits);
            const int code = j == 0 ? (1 << bits) - 1 : rand() % (1 << bits);
            float weight = (code - points[block]) * scales[block];
            if (format == GE_FLOAT16 || format == GE_BFLOAT16) {
                const int exponent = code % 4, sign = code / 4 % 2;
                weight = ldexpf(sign ? -1.5f : 1.5f, exponent);
                const int half = format == GE_FLOAT16 ? 0x3E00 + (exponent << 10) : 0x3FC0 + (exponent << 7);
                ((uint16_t *)codes)[place(k, j, K, 1)] = sign << 15 | half;
            } else {
                codes[place(k * bits / 8, j, bytes, rounds ? 4 : 1)] |= code << k * bits % 8;
            }
            for (int i = 0; i < M; i++) expected[i * N + j] += left[i * K + k] * weight;
        }
    ge_product p = {.left = left, .right = codes, .weights = {format}};
    if (format == GE_CODES4 || format == GE_CODES8) p.weights = (ge_weights){format, BLOCK, scales, points};
    if (rounds) p.left_copy = zeros(M * blocks * (BLOCK / GE_CHUNK) * GE_CHUNK_BYTES);
    else p.right_copy = zeros(GE_SLICE_K * GE_GROUP_PANELS * W * 4);
    check(rounds ? "rounded" : "widened", rounds ? ge_next_rounded_test : ge_next_widened_test, p, M, K, N, expected);
}

int main(void) {
    for (int M = 1; M <= 14; M++) {
        const int N = 7 * M + 1;
        for (int spread = 0; spread <= 64; spread = spread ? 3 * spread - 2 : 8)
            check_bytes(M, M % 5 == 2 ? 1540 + M / 7 : 36 + M % 2, N, spread);
        for (int format = GE_FLOAT16; format <= GE_CODES4; format++)
            for (int rounds = 0; rounds <= (format >= GE_CODES8); rounds++)
                check_weights(M, M % 4 == 1 ? 401 : 70 + M, N, format, rounds);
    }
    printf("%d of %d cases agree\n", cases - failures, cases);
}
