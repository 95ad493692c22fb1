/* Finds narrow weights in their panels. */
#ifndef GE_WEIGHTS_H
#define GE_WEIGHTS_H

#include "formats_half.h"
#include "formats_short.h"
#include "walk.h"

/* A panel of weights, from one of its columns on. */
typedef struct {
    const uint8_t *codes, *zeros;
    const float *scales;
} Panel;

GE_INLINE int weight_bits(int format) { return format == GE_CODES4 ? 4 : format == GE_CODES8 ? 8 : 16; }
GE_INLINE int has_scales(int format) { return weight_bits(format) < 16; }

GE_INLINE int64_t block_count(const ge_product *p) { return ceil_div(p->K, p->weights.block); }

/* The bytes of one column. */
GE_INLINE int64_t column_bytes(const ge_product *p, int format) {
    return (has_scales(format) ? block_count(p) * p->weights.block : p->K) * weight_bits(format) / 8;
}

GE_INLINE Panel panel_at(const ge_product *p, int format, int64_t column) {
    Panel panel = {(const uint8_t *)p->right + column * column_bytes(p, format)};
    if (has_scales(format)) panel.scales = p->weights.scales + column * block_count(p);
    if (p->weights.zeros) panel.zeros = p->weights.zeros + column * block_count(p);
    return panel;
}

GE_INLINE ge_f32 scales_at(Panel panel, int64_t block, int lane) {
    return ge_load_float32(panel.scales + block * GE_PANEL_COLUMNS + lane, GE_LANES);
}

GE_INLINE ge_i32 zeros_at(Panel panel, int format, int64_t block, int lane) {
    if (!panel.zeros) return ge_splat_i32(1 << (weight_bits(format) - 1));
    return (ge_i32)ge_load_uint8(panel.zeros + block * GE_PANEL_COLUMNS + lane, GE_LANES);
}

#endif
