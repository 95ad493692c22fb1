/* The prebuilt kernels of the copy operator, from casts.c and moves.c. Each variant exports one table. */
#ifndef GE_KERNELS_H
#define GE_KERNELS_H

#include <stdint.h>

#include "prebuilt.h"

enum {
    GE_DTYPE_COUNT = 19,
    GE_CAST_GROUP = 32, /* two registers of the widest variant */
    GE_MAX_AXES = 12    /* eight of a tensor, and those that blocked formats split off */
};

/* X(name, register type, bytes, ...) for each dtype, in the order of the cast tables. */
#define GE_EACH_DTYPE(X, ...)                                                                              \
    X(bool, bool, 1, __VA_ARGS__) X(int8, i32, 1, __VA_ARGS__) X(int16, i32, 2, __VA_ARGS__)               \
    X(int32, i32, 4, __VA_ARGS__) X(int64, i64, 8, __VA_ARGS__) X(uint8, u32, 1, __VA_ARGS__)              \
    X(uint16, u32, 2, __VA_ARGS__) X(uint32, u32, 4, __VA_ARGS__) X(uint64, u64, 8, __VA_ARGS__)           \
    X(float16, f32, 2, __VA_ARGS__) X(bfloat16, f32, 2, __VA_ARGS__) X(float32, f32, 4, __VA_ARGS__)       \
    X(float64, f64, 8, __VA_ARGS__) X(complex64, c64, 8, __VA_ARGS__) X(complex128, c128, 16, __VA_ARGS__) \
    X(float8_e4m3fn, f32, 1, __VA_ARGS__) X(float8_e5m2, f32, 1, __VA_ARGS__)                              \
    X(float8_e8m0, f32, 1, __VA_ARGS__) X(hifloat8, f32, 1, __VA_ARGS__)

/* One axis of a copy. Strides are in bytes. */
typedef struct {
    int64_t extent, dst_stride, src_stride;
} Axis;

/* Casts `count` dense elements, a multiple of GE_CAST_GROUP. */
typedef void (*CastLoop)(char *dst, const char *src, int64_t count, int saturate);
typedef CastLoop CastTable[GE_DTYPE_COUNT][GE_DTYPE_COUNT]; /* by destination, then by source */

typedef struct {
    const char *name;
    /* Each pair is in one of the two. A pair with an 8-byte type runs on half as many lanes. */
    const CastTable *narrow_casts, *wide_casts;
    /* Copies a box of elements that is small enough for the cache, its axes in the destination's order. */
    void (*move)(char *dst, const char *src, const Axis *axes, int rank, int64_t itemsize);
    /* Copies bytes past the cache. Another thread may read them only after `fence`. */
    void (*stream)(char *dst, const char *src, int64_t size);
    void (*fence)(void);
} Kernels;

#endif
