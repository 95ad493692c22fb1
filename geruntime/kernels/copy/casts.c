/* One loop for each pair of dtypes. Each variant compiles this twice: WIDE takes the 8-byte pairs. */
#include <float.h>

#include "formats.h"
#include "kernels.h"

#define IS(SRC, T) (!__builtin_strcmp(#SRC, #T)) /* decided as it compiles */

/* put_T(size, REG, SRC) is the loop that casts into T from the dtype SRC, whose register is REG. */
#define EACH_REGISTER(step) for (int64_t i = 0; i < count; i += step * GE_LANES)
#define PUT(T, size, REG, SRC) \
    EACH_REGISTER(1) ge_store_##T(dst + i * size, ge_##T##_from_##REG(load_##SRC(src, i)), GE_LANES)
#define PUT_FLOAT(T, RESULT, largest, size, REG, SRC)                                     \
    EACH_REGISTER(1) {                                                                    \
        ge_##RESULT v = ge_##T##_from_##REG(load_##SRC(src, i));                          \
        ge_store_##T(dst + i * size, saturated_##RESULT(v, largest, saturate), GE_LANES); \
    }
#define ODD(REG, SRC, i, largest) saturated_f32(ge_odd_from_##REG(load_##SRC(src, i)), largest, saturate)
#define PUT_E8M0(largest, size, REG, SRC) \
    EACH_REGISTER(1) ge_write8(dst + i, ge_encode_float8_e8m0(ODD(REG, SRC, i, largest)), GE_LANES)
#define PUT_IN_TWOS(encode, largest, size, REG, SRC)                                                 \
    EACH_REGISTER(2) {                                                                               \
        __auto_type codes = encode(ODD(REG, SRC, i, largest), ODD(REG, SRC, i + GE_LANES, largest)); \
        __builtin_memcpy(dst + i * size, &codes, sizeof codes);                                      \
    }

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
#define put_float16(...) PUT_IN_TWOS(two_float16, 65504, __VA_ARGS__)
#define put_bfloat16(...) PUT_IN_TWOS(two_bfloat16, 0x1.FEp127f, __VA_ARGS__)
#define put_float8_e4m3fn(...) PUT_IN_TWOS(ge_encode_two_float8_e4m3fn, 448, __VA_ARGS__)
#define put_float8_e5m2(size, REG, SRC)                                                             \
    if (IS(SRC, float16) || IS(SRC, bfloat16)) PUT_IN_TWOS(e5m2_from_halves, 57344, size, REG, SRC) \
    else PUT_IN_TWOS(ge_encode_two_float8_e5m2, 57344, size, REG, SRC)
#define put_float8_e8m0(...) PUT_E8M0(0x1p127f, __VA_ARGS__)
#define put_hifloat8(...) PUT_IN_TWOS(ge_encode_two_hifloat8, 32768, __VA_ARGS__)

GE_INLINE ge_ushorts two_float16(ge_f32 a, ge_f32 b) {
    return ge_join_shorts(ge_encode_float16(a), ge_encode_float16(b));
}
GE_INLINE ge_ushorts two_bfloat16(ge_f32 a, ge_f32 b) {
    return (ge_ushorts)ge_upper_halves(ge_bfloat16_in_upper_half(a), ge_bfloat16_in_upper_half(b));
}

/* A 16-bit float needs no rounding to odd: float16 holds it exactly, unless its e5m2 is 0 or infinite. */
GE_INLINE ge_two_u8 e5m2_from_halves(ge_f32 a, ge_f32 b) {
    return ge_e5m2_from_float16(ge_encode_float16(a), ge_encode_float16(b));
}

GE_INLINE ge_f32 saturated_f32(ge_f32 v, float largest, int saturate) {
    return GE_LIKELY(!saturate) ? v : ge_limit_f32(v, -largest, largest);
}
GE_INLINE ge_f64 saturated_f64(ge_f64 v, double largest, int saturate) {
    return GE_LIKELY(!saturate) ? v : ge_limit_f64(v, -largest, largest);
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

#define DEFINE_LOAD(T, REG, BYTES, ...) \
    GE_INLINE ge_##REG load_##T(const char *src, int64_t i) { return ge_load_##T(src + i * BYTES, GE_LANES); }
GE_EACH_DTYPE(DEFINE_LOAD, )

#define CODE(lane) codes[2 * lane], codes[2 * lane + 1]
GE_INLINE ge_shorts widen_two(ge_two_u8 codes) { return (ge_shorts){GE_EACH_LANE(CODE)}; }

/* Decoding HiFloat8 is dear, and fills only half of each lane. bfloat16 holds it, at twice the lanes. */
static void through_bfloat16(CastLoop onward, int dst_size, char *dst, const char *src, int64_t count,
                             int saturate) {
    enum { BATCH = 256 };
    ge_shorts batch[BATCH / (2 * GE_LANES)];
    for (int64_t done = 0; done < count; done += BATCH) {
        int64_t length = count - done < BATCH ? count - done : BATCH;
        for (int64_t i = 0; i < length / (2 * GE_LANES); i++) {
            ge_two_u8 codes;
            __builtin_memcpy(&codes, src + done + i * sizeof codes, sizeof codes);
            batch[i] = ge_hifloat8_as_bfloat16(widen_two(codes));
        }
        onward(dst + done * dst_size, (const char *)batch, length, saturate);
    }
}

/* A macro is not expanded within itself, so the inner walk over the dtypes is put off to a second scan. */
#define NOTHING
#define RESCAN(...) __VA_ARGS__
#define EACH_DTYPE() GE_EACH_DTYPE
#define EACH_SOURCE(X, ...) EACH_DTYPE NOTHING()(X, __VA_ARGS__)

#define LOOP(DST, SRC) static void DST##_from_##SRC(char *dst, const char *src, int64_t count, int saturate)
#define DEFINE_LOOP(SRC, SRC_REG, SRC_BYTES, DST, DST_BYTES)                                                \
    LOOP(DST, SRC) {                                                                                        \
        if (IS(SRC, hifloat8)) through_bfloat16(DST##_from_bfloat16, DST_BYTES, dst, src, count, saturate); \
        else { put_##DST(DST_BYTES, SRC_REG, SRC); }                                                        \
    }
#define DEFINE_LOOPS_TO(DST, DST_REG, DST_BYTES, ...) \
    LOOP(DST, bfloat16); /* each loop names it */     \
    EACH_SOURCE(DEFINE_LOOP, DST, DST_BYTES)
RESCAN(GE_EACH_DTYPE(DEFINE_LOOPS_TO, ))

#define ENTRY(SRC, SRC_REG, SRC_BYTES, DST, DST_BYTES) \
    (SRC_BYTES >= 8 || DST_BYTES >= 8) == WIDE ? DST##_from_##SRC : 0,
#define ROW(DST, DST_REG, DST_BYTES, ...) {EACH_SOURCE(ENTRY, DST, DST_BYTES)},

#if WIDE
const CastTable GE_OF_VARIANT(ge_wide_casts) = {RESCAN(GE_EACH_DTYPE(ROW, ))};
#else
const CastTable GE_OF_VARIANT(ge_narrow_casts) = {RESCAN(GE_EACH_DTYPE(ROW, ))};
#endif
