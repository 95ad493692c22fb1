/* One loop for each pair of dtypes. Compiled twice for each variant: WIDE selects the pairs with 8-byte lanes. */
#include <float.h>

#include "formats.h"
#include "kernels.h"

/* put_T(p, REG, v) casts the register v and stores it, saturating if the loop's `saturate` says so. */
#define PUT(T, p, REG, v) ge_store_##T(p, ge_##T##_from_##REG(v), GE_LANES)
#define PUT_FLOAT(T, RESULT, largest, p, REG, v) \
    ge_store_##T(p, saturated_##RESULT(ge_##T##_from_##REG(v), largest, saturate), GE_LANES)
#define PUT_NARROW_FLOAT(T, BITS, largest, p, REG, v) \
    ge_write##BITS(p, ge_encode_##T(saturated_f32(ge_odd_from_##REG(v), largest, saturate)), GE_LANES)

#define put_bool(...) PUT(bool, __VA_ARGS__)
#define put_int8(...) PUT(int8, __VA_ARGS__)
#define put_int16(...) PUT(int16, __VA_ARGS__)
#define put_int32(...) PUT(int32, __VA_ARGS__)
#define put_int64(...) PUT(int64, __VA_ARGS__)
#define put_uint8(...) PUT(uint8, __VA_ARGS__)
#define put_uint16(...) PUT(uint16, __VA_ARGS__)
#define put_uint32(...) PUT(uint32, __VA_ARGS__)
#define put_uint64(...) PUT(uint64, __VA_ARGS__)
#define put_float32(...) PUT_FLOAT(float32, f32, FLT_MAX, __VA_ARGS__)
#define put_float64(...) PUT_FLOAT(float64, f64, DBL_MAX, __VA_ARGS__)
#define put_complex64(...) PUT_FLOAT(complex64, c64, FLT_MAX, __VA_ARGS__)
#define put_complex128(...) PUT_FLOAT(complex128, c128, DBL_MAX, __VA_ARGS__)
#define put_float16(...) PUT_NARROW_FLOAT(float16, 16, 65504, __VA_ARGS__)
#define put_bfloat16(...) PUT_NARROW_FLOAT(bfloat16, 16, 0x1.FEp127f, __VA_ARGS__)
#define put_float8_e4m3fn(...) PUT_NARROW_FLOAT(float8_e4m3fn, 8, 448, __VA_ARGS__)
#define put_float8_e5m2(...) PUT_NARROW_FLOAT(float8_e5m2, 8, 57344, __VA_ARGS__)
#define put_float8_e8m0(...) PUT_NARROW_FLOAT(float8_e8m0, 8, 0x1p127f, __VA_ARGS__)
#define put_hifloat8(...) PUT_NARROW_FLOAT(hifloat8, 8, 32768, __VA_ARGS__)

GE_INLINE ge_f32 saturated_f32(ge_f32 v, float largest, int saturate) {
    return saturate ? ge_limit_f32(v, -largest, largest) : v;
}
GE_INLINE ge_f64 saturated_f64(ge_f64 v, double largest, int saturate) {
    return saturate ? ge_limit_f64(v, -largest, largest) : v;
}
GE_INLINE ge_c64 saturated_c64(ge_c64 v, float largest, int saturate) {
    return (ge_c64){saturated_f32(v.re, largest, saturate), saturated_f32(v.im, largest, saturate)};
}
GE_INLINE ge_c128 saturated_c128(ge_c128 v, double largest, int saturate) {
    return (ge_c128){saturated_f64(v.re, largest, saturate), saturated_f64(v.im, largest, saturate)};
}

GE_INLINE ge_f32 ge_odd_from_bool(ge_bool v) { return ge_float32_from_bool(v); }
GE_INLINE ge_f32 ge_odd_from_c64(ge_c64 v) { return v.re; }
GE_INLINE ge_f32 ge_odd_from_c128(ge_c128 v) { return ge_odd_from_f64(v.re); }

/* A macro is not expanded within itself, so the inner walk over the dtypes is put off to a second scan. */
#define NOTHING
#define RESCAN(...) __VA_ARGS__
#define EACH_DTYPE() GE_EACH_DTYPE
#define EACH_SOURCE(X, ...) EACH_DTYPE NOTHING()(X, __VA_ARGS__)

#define DEFINE_LOOP(SRC, SRC_REG, SRC_BYTES, DST, DST_BYTES)                                       \
    static void DST##_from_##SRC(char *dst, const char *src, int64_t count, int saturate) {        \
        (void)saturate;                                                                            \
        for (int64_t i = 0; i < count; i += GE_LANES)                                              \
            put_##DST(dst + i * DST_BYTES, SRC_REG, ge_load_##SRC(src + i * SRC_BYTES, GE_LANES)); \
    }
#define DEFINE_LOOPS_TO(DST, DST_REG, DST_BYTES, ...) EACH_SOURCE(DEFINE_LOOP, DST, DST_BYTES)
RESCAN(GE_EACH_DTYPE(DEFINE_LOOPS_TO, ))

#define ENTRY(SRC, SRC_REG, SRC_BYTES, DST, DST_BYTES) \
    (SRC_BYTES >= 8 || DST_BYTES >= 8) == WIDE ? DST##_from_##SRC : 0,
#define ROW(DST, DST_REG, DST_BYTES, ...) {EACH_SOURCE(ENTRY, DST, DST_BYTES)},

#if WIDE
const CastTable GE_OF_VARIANT(ge_wide_casts) = {RESCAN(GE_EACH_DTYPE(ROW, ))};
#else
const CastTable GE_OF_VARIANT(ge_narrow_casts) = {RESCAN(GE_EACH_DTYPE(ROW, ))};
#endif
