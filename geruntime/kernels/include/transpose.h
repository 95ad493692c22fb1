/* Transposes a tile of elements of 1, 2, 4, 8 or 16 bytes in registers. */
#ifndef GE_TRANSPOSE_H
#define GE_TRANSPOSE_H

#include "vector.h"

/* Shuffles are cheap within 16 bytes and dear across them, so a wider register is a stack of 16-byte bands,
 * each transposing a square of its own. */
typedef GE_VECTOR(double, 2) ge_band;

#ifdef __AVX2__
#define GE_BANDS 2
#define GE_EACH_BAND(f, half, count) f(half, count, 0), f(half, count, 1)
#else
#define GE_BANDS 1
#define GE_EACH_BAND(f, half, count) f(half, count, 0)
#endif

typedef GE_VECTOR(double, 2 * GE_BANDS) ge_bands;

GE_INLINE ge_band ge_load_band(const char *p) {
    ge_band band;
    __builtin_memcpy(&band, p, sizeof band);
    return band;
}

GE_INLINE ge_bands ge_load_bands(const char *p, int64_t distance) {
#if GE_BANDS == 1
    (void)distance;
    return ge_load_band(p);
#elif defined(__clang__)
    return __builtin_shufflevector(ge_load_band(p), ge_load_band(p + distance), 0, 1, 2, 3);
#else
    GE_VECTOR(double, 4) low = __builtin_ia32_pd256_pd(ge_load_band(p));
    return __builtin_ia32_vinsertf128_pd256(low, ge_load_band(p + distance), 1);
#endif
}

/* The indices that interleave one half of two bands of `count` elements. */
#define GE_TWIN(half, count, band, i) \
    (band * count + half * count / 2 + i), ((GE_BANDS + band) * count + half * count / 2 + i)
#define GE_PAIRS_OF_2(...) GE_TWIN(__VA_ARGS__, 0)
#define GE_PAIRS_OF_4(...) GE_PAIRS_OF_2(__VA_ARGS__), GE_TWIN(__VA_ARGS__, 1)
#define GE_PAIRS_OF_8(...) GE_PAIRS_OF_4(__VA_ARGS__), GE_TWIN(__VA_ARGS__, 2), GE_TWIN(__VA_ARGS__, 3)
#define GE_PAIRS_OF_16(...)                                                                                \
    GE_PAIRS_OF_8(__VA_ARGS__), GE_TWIN(__VA_ARGS__, 4), GE_TWIN(__VA_ARGS__, 5), GE_TWIN(__VA_ARGS__, 6), \
        GE_TWIN(__VA_ARGS__, 7)
#define GE_ZIP_HALF(scalar, count, half)                                       \
    (ge_bands) __builtin_shufflevector((GE_VECTOR(scalar, count * GE_BANDS))a, \
                                       (GE_VECTOR(scalar, count * GE_BANDS))b, \
                                       GE_EACH_BAND(GE_PAIRS_OF_##count, half, count))
#define GE_ZIP(scalar, count) \
    (zipped[0] = GE_ZIP_HALF(scalar, count, 0), zipped[1] = GE_ZIP_HALF(scalar, count, 1))

GE_INLINE void ge_zip(ge_bands *zipped, ge_bands a, ge_bands b, int itemsize) {
    if (itemsize == 1) GE_ZIP(uint8_t, 16);
    else if (itemsize == 2) GE_ZIP(uint16_t, 8);
    else if (itemsize == 4) GE_ZIP(uint32_t, 4);
    else GE_ZIP(uint64_t, 2);
}

/* Transposes GE_BANDS * side rows of `side` columns, where a band holds `side` elements. Each round of
 * zipping the first half of the rows with the second rotates the bits of an element's index by one. */
GE_INLINE void ge_transpose_block(char *dst, int64_t dst_pitch, const char *src, int64_t src_pitch,
                                  int itemsize) {
    const int side = 16 / itemsize;
    ge_bands rows[16], zipped[16];
    GE_UNROLLED for (int i = 0; i < side; i++) rows[i] = ge_load_bands(src + i * src_pitch, side * src_pitch);
    GE_UNROLLED for (int round = 0; round < __builtin_ctz(side); round++) {
        GE_UNROLLED for (int i = 0; i < side / 2; i++)
            ge_zip(zipped + 2 * i, rows[i], rows[i + side / 2], itemsize);
        GE_UNROLLED for (int i = 0; i < side; i++) rows[i] = zipped[i];
    }
    GE_UNROLLED for (int i = 0; i < side; i++)
        __builtin_memcpy(dst + i * dst_pitch, &rows[i], sizeof rows[i]);
}

/* As ge_transpose_tile, with the distances between rows in bytes. */
GE_INLINE void ge_transpose_pitched(char *dst, int64_t dst_pitch, const char *src, int64_t src_pitch,
                                    int64_t rows, int64_t columns, int itemsize) {
    const int block_columns = 16 / itemsize, block_rows = GE_BANDS * block_columns;
    if (rows < block_rows || columns < block_columns) {
        for (int64_t c = 0; c < columns; c++)
            for (int64_t r = 0; r < rows; r++)
                __builtin_memcpy(dst + c * dst_pitch + r * itemsize, src + r * src_pitch + c * itemsize,
                                 itemsize);
        return;
    }
    /* The last block on each axis steps back over its neighbour, so that every block is whole. */
    for (int64_t row = 0; row < rows; row += block_rows) {
        int64_t r = row < rows - block_rows ? row : rows - block_rows;
        for (int64_t column = 0; column < columns; column += block_columns) {
            int64_t c = column < columns - block_columns ? column : columns - block_columns;
            ge_transpose_block(dst + c * dst_pitch + r * itemsize, dst_pitch,
                               src + r * src_pitch + c * itemsize, src_pitch, itemsize);
        }
    }
}

/* dst[c][r] = src[r][c]. Strides count elements, itemsize is a constant, and the two must not overlap. */
GE_INLINE void ge_transpose_tile(void *dst, int64_t dst_stride, const void *src, int64_t src_stride,
                                 int64_t rows, int64_t columns, int itemsize) {
    ge_transpose_pitched(dst, dst_stride * itemsize, src, src_stride * itemsize, rows, columns, itemsize);
}

#endif
