/* How every kind of product finds its way through a tile. */
#ifndef GE_WALK_H
#define GE_WALK_H

#include "prebuilt.h"
#include "product.h"

/* Functions of their own have every register to themselves. */
#define NOINLINE static __attribute__((noinline))

static inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t round_up(int64_t size, int64_t multiple) { return ceil_div(size, multiple) * multiple; }
static inline int64_t length(ge_span span) { return span.end - span.begin; }

static inline int64_t turns(ge_loops loops) {
    int64_t count = 1;
    for (int i = 0; i < loops.rank; i++) count *= length(loops.loops[i].span);
    return count;
}

/* Lists the offsets of `count` turns of the loops, from turn `first` on, with the last loop taking `step` at a time. */
static inline void list_offsets(int64_t *offsets, ge_loops loops, int64_t first, int64_t count, int64_t step) {
    if (!count) return;
    int64_t indices[loops.rank], offset = 0;
    for (int i = loops.rank - 1; i >= 0; i--) {
        const ge_loop *loop = loops.loops + i;
        const int64_t outer = i ? first / length(loop->span) : 0;
        indices[i] = loop->span.begin + first - outer * length(loop->span), first = outer;
        offset += indices[i] * loop->stride;
    }
    for (const int64_t *end = offsets + count; offsets != end;) {
        *offsets++ = offset;
        for (int64_t i = loops.rank - 1, advance = step;; i--, advance = 1) {
            const ge_loop *loop = loops.loops + i;
            indices[i] += advance, offset += advance * loop->stride;
            if (i == 0 || indices[i] < loop->span.end) break;
            indices[i] = loop->span.begin, offset -= length(loop->span) * loop->stride;
        }
    }
}

/* Slices are of nearly equal K, and all but the last are whole runs. Floats are summed in order within a slice, and
 * then slice to slice, so a row's result does not depend on which kernel it meets. */
static inline int64_t slice_length_up_to(int64_t most, int64_t rest, int64_t run) {
    return rest <= most ? rest : round_up(rest / ceil_div(rest, most), run);
}
static inline int64_t slice_length(int64_t rest, int64_t run) { return slice_length_up_to(GE_SLICE_K, rest, run); }

/* How far it is from a group's packed panels to those that are read next: the next group's, the first group's in
 * the next slice, or the next tile's. A column has `pitch` elements to itself. */
static inline int64_t distance_to_next(const ge_product *p, ge_span group, int64_t pitch) {
    const int is_last_group = group.end == p->columns.end;
    if (is_last_group && p->slice.end < p->K)
        return (p->columns.begin - group.begin) * pitch + (p->slice.end - p->slice.begin) * GE_PANEL_COLUMNS;
    return length(group) * pitch - (is_last_group ? p->slice.begin * GE_PANEL_COLUMNS : 0);
}

/* Moves on to the next panel, and tells whether there is one. */
static inline int advance(ge_product *p) {
    p->column = p->panel ? p->column + GE_PANEL_COLUMNS : p->columns.begin;
    return p->column < p->columns.end;
}

/* Unless the current panel begins a group of `columns`, it was summed with the one before it: gives it if so. */
static inline int follows_in_group(ge_product *p, int64_t columns, int64_t itemsize) {
    if ((p->column - p->columns.begin) % columns == 0) return 0;
    p->panel = (const char *)p->panel + p->row_count * GE_PANEL_COLUMNS * itemsize;
    return 1;
}

#endif
