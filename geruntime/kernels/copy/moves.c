/* Moves elements without changing them, and holds the variant's table.
 *
 * A box is copied as a stack of planes. What both sides hold contiguously counts as one element, a unit.
 */
#include <stdlib.h>
#include <string.h>

#include "kernels.h"
#include "streaming.h"
#include "transpose.h"

typedef void (*Plane)(char *restrict dst, const char *restrict src, Axis inner, Axis outer, int64_t unit);

/* Each plane is written once for a constant UNIT, and stamped out for the sizes that it suits. */
#define DEFINE_PLANE(plane, UNIT)                                                                 \
    static void plane##UNIT(char *restrict dst, const char *restrict src, Axis inner, Axis outer, \
                            int64_t unit) {                                                       \
        plane(dst, src, inner, outer, unit, UNIT);                                                \
    }
#define NAME_PLANE(plane, UNIT) plane##UNIT,
#define UP_TO_16(X, plane) X(plane, 1) X(plane, 2) X(plane, 4) X(plane, 8) X(plane, 16)
#define UP_TO_64(X, plane) UP_TO_16(X, plane) X(plane, 32) X(plane, 64)
#define DEFINE_PLANES(plane, SIZES) \
    SIZES(DEFINE_PLANE, plane)      \
    static const Plane plane##_planes[] = {SIZES(NAME_PLANE, plane)};
#define PLANE(name)                                                                           \
    GE_INLINE void name(char *restrict dst, const char *restrict src, Axis inner, Axis outer, \
                        __attribute__((unused)) int64_t unit, const int UNIT)

PLANE(transposed) {
    ge_transpose_pitched(dst, outer.dst_stride, src, inner.src_stride, inner.extent, outer.extent, UNIT);
}

/* GCC moves a memcpy of constant size 16 bytes at a time, whatever the registers hold. */
GE_INLINE void copy_unit(char *restrict dst, const char *restrict src, int UNIT) {
    if (UNIT < (int)sizeof(ge_bands)) {
        memcpy(dst, src, UNIT);
        return;
    }
    GE_UNROLLED for (int done = 0; done < UNIT; done += sizeof(ge_bands)) {
        ge_bands part;
        memcpy(&part, src + done, sizeof part);
        memcpy(dst + done, &part, sizeof part);
    }
}

/* Given a constant stride or count, the compiler turns the next few loops into shuffles. */
GE_INLINE void copy_row(char *restrict dst, int64_t dst_stride, const char *restrict src, int64_t src_stride,
                        int64_t count, int UNIT) {
    for (int64_t i = 0; i < count; i++) copy_unit(dst + i * dst_stride, src + i * src_stride, UNIT);
}

PLANE(strided) {
    int64_t count = inner.extent;
    for (int64_t row = 0; row < outer.extent; row++, dst += outer.dst_stride, src += outer.src_stride) {
        int dense = inner.dst_stride == UNIT;
        if (dense && inner.src_stride == 0) copy_row(dst, UNIT, src, 0, count, UNIT);
        else if (dense && inner.src_stride == -UNIT) copy_row(dst, UNIT, src, -UNIT, count, UNIT);
        else if (dense && inner.src_stride == 2 * UNIT) copy_row(dst, UNIT, src, 2 * UNIT, count, UNIT);
        else copy_row(dst, inner.dst_stride, src, inner.src_stride, count, UNIT);
    }
}

enum { MAX_CHANNELS = 4 };

#ifdef __clang__
#define INDEPENDENT_TURNS /* Clang checks as it runs. */
#else
#define INDEPENDENT_TURNS _Pragma("GCC ivdep")
#endif

#define EACH_CHANNEL_OF_EACH_PIXEL(channels, pixels, statement)        \
    INDEPENDENT_TURNS for (int64_t pixel = 0; pixel < pixels; pixel++) \
        GE_UNROLLED for (int channel = 0; channel < channels; channel++) statement
#define WITH_CONSTANT_CHANNELS(channels, pixels, statement)                                         \
    if (channels == 2) { enum { CHANNELS = 2 }; EACH_CHANNEL_OF_EACH_PIXEL(2, pixels, statement); } \
    if (channels == 3) { enum { CHANNELS = 3 }; EACH_CHANNEL_OF_EACH_PIXEL(3, pixels, statement); } \
    if (channels == 4) { enum { CHANNELS = 4 }; EACH_CHANNEL_OF_EACH_PIXEL(4, pixels, statement); }

/* Pixels of a few channels into one row for each channel, and back. */
PLANE(split) {
    WITH_CONSTANT_CHANNELS(outer.extent, inner.extent,
                           memcpy(dst + channel * outer.dst_stride + pixel * UNIT,
                                  src + (pixel * CHANNELS + channel) * UNIT, UNIT))
}

PLANE(interleaved) {
    WITH_CONSTANT_CHANNELS(inner.extent, outer.extent,
                           memcpy(dst + (pixel * CHANNELS + channel) * UNIT,
                                  src + channel * inner.src_stride + pixel * UNIT, UNIT))
}

/* Units of any size from UNIT up, in pieces of which the last overlaps its neighbour. */
PLANE(pieces) {
    for (int64_t row = 0; row < outer.extent; row++, dst += outer.dst_stride, src += outer.src_stride) {
        for (int64_t i = 0; i < inner.extent; i++) {
            char *to = dst + i * inner.dst_stride;
            const char *from = src + i * inner.src_stride;
            for (int64_t done = 0; done < unit - UNIT; done += UNIT) {
                copy_unit(to + done, from + done, UNIT);
                __asm__(""); /* or the compiler makes this loop one call to memcpy */
            }
            copy_unit(to + unit - UNIT, from + unit - UNIT, UNIT);
        }
    }
}

DEFINE_PLANES(transposed, UP_TO_16)
DEFINE_PLANES(split, UP_TO_16)
DEFINE_PLANES(interleaved, UP_TO_16)
DEFINE_PLANES(strided, UP_TO_64)
DEFINE_PLANES(pieces, UP_TO_64)

enum { LONG_UNIT = 512 }; /* from here on memcpy repays its call */

static void long_units(char *restrict dst, const char *restrict src, Axis inner, Axis outer, int64_t unit) {
    for (int64_t row = 0; row < outer.extent; row++, dst += outer.dst_stride, src += outer.src_stride)
        for (int64_t i = 0; i < inner.extent; i++)
            memcpy(dst + i * inner.dst_stride, src + i * inner.src_stride, unit);
}

static void swap(Axis *a, Axis *b) {
    Axis first = *a;
    *a = *b;
    *b = first;
}

/* Puts the two axes that a plane should cover first, and returns the kernel for that plane. */
static Plane choose_plane(Axis *axes, int rank, int64_t unit) {
    Axis *inner = &axes[0], *outer = &axes[1];
    if (unit >= LONG_UNIT) return long_units;
    int size_class = unit >= 64 ? 6 : 63 - __builtin_clzll(unit);
    int whole = unit == 1 << size_class;

    for (int axis = 2; axis < rank; axis++)
        if (axes[axis].src_stride == unit) swap(outer, &axes[axis]);
    if (whole && unit <= 16 && inner->dst_stride == unit && outer->src_stride == unit && outer->extent > 1) {
        int64_t side = 16 / unit;
        if (inner->extent >= GE_BANDS * side && outer->extent >= side) return transposed_planes[size_class];
        if (outer->extent <= MAX_CHANNELS && inner->extent >= 16 && inner->src_stride == outer->extent * unit)
            return split_planes[size_class];
        if (inner->extent <= MAX_CHANNELS && outer->extent >= 16 && outer->dst_stride == inner->extent * unit)
            return interleaved_planes[size_class];
    }

    /* One unit at a time, then. Within the cache the order matters less than the length of the loops. */
    for (int axis = 2; axis < rank; axis++)
        if (outer->extent < 8 && axes[axis].extent > outer->extent) swap(outer, &axes[axis]);
    int reads_in_order = unit >= 16 && outer->src_stride == unit && outer->extent >= 8;
    if (reads_in_order || (inner->extent < 8 && outer->extent > inner->extent)) swap(inner, outer);
    return whole ? strided_planes[size_class] : pieces_planes[size_class];
}

static void move(char *dst, const char *src, const Axis *box, int box_rank, int64_t unit) {
    Axis axes[GE_MAX_AXES];
    int rank = 0;
    for (int axis = 0; axis < box_rank; axis++) {
        int contiguous = rank == 0 && box[axis].dst_stride == unit && box[axis].src_stride == unit;
        if (contiguous) unit *= box[axis].extent;
        else if (box[axis].extent > 1) axes[rank++] = box[axis];
    }
    while (rank < 2) axes[rank++] = (Axis){1, 0, 0};
    Plane plane = choose_plane(axes, rank, unit);

    int64_t index[GE_MAX_AXES] = {0};
    for (;;) {
        plane(dst, src, axes[0], axes[1], unit);
        int axis = 2;
        for (; axis < rank && ++index[axis] == axes[axis].extent; axis++) {
            index[axis] = 0;
            dst -= (axes[axis].extent - 1) * axes[axis].dst_stride;
            src -= (axes[axis].extent - 1) * axes[axis].src_stride;
        }
        if (axis == rank) return;
        dst += axes[axis].dst_stride;
        src += axes[axis].src_stride;
    }
}

#define QUOTE_(name) #name
#define QUOTE(name) QUOTE_(name)

extern const CastTable GE_OF_VARIANT(ge_narrow_casts), GE_OF_VARIANT(ge_wide_casts);
const Kernels GE_OF_VARIANT(ge_kernels) = {
    QUOTE(VARIANT), &GE_OF_VARIANT(ge_narrow_casts), &GE_OF_VARIANT(ge_wide_casts), move, ge_stream, ge_fence_streams,
};
