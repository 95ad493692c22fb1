/* The integers of 8 and 16 bits. formats.h describes the functions. */
#ifndef GE_FORMATS_SHORT_H
#define GE_FORMATS_SHORT_H

#include "formats_common.h"

#define GE_SIGN_EXTEND(v, BITS) ((ge_i32)((ge_u32)(v) << (32 - BITS)) >> (32 - BITS))

GE_DEFINE_FORMAT(int8, i32, 8, GE_SIGN_EXTEND(ge_widen8(code), 8), ge_narrow8(v))
GE_DEFINE_FORMAT(int16, i32, 16, GE_SIGN_EXTEND(ge_widen16(code), 16), ge_narrow16(v))
GE_DEFINE_FORMAT(uint8, u32, 8, (ge_u32)ge_widen8(code), ge_narrow8((ge_i32)v))
GE_DEFINE_FORMAT(uint16, u32, 16, (ge_u32)ge_widen16(code), ge_narrow16((ge_i32)v))

#define GE_DEFINE_CASTS_TO_SHORT_INTEGER(T, RESULT, BITS, LOW, HIGH)                            \
    GE_DEFINE_CAST(T, RESULT, u32, (ge_##RESULT)(v << (32 - BITS)) >> (32 - BITS))              \
    GE_DEFINE_CAST(T, RESULT, i32, ge_##T##_from_u32((ge_u32)v))                                \
    GE_DEFINE_CAST(T, RESULT, u64, ge_##T##_from_u32(ge_low_half(v)))                           \
    GE_DEFINE_CAST(T, RESULT, i64, ge_##T##_from_u64((ge_u64)v))                                \
    GE_DEFINE_CAST(T, RESULT, f32, (ge_##RESULT)GE_CONVERT(ge_in_range_f32(v, LOW, HIGH), i32)) \
    GE_DEFINE_CAST(T, RESULT, f64, (ge_##RESULT)GE_CONVERT(ge_in_range_f64(v, LOW, HIGH), i32)) \
    GE_DEFINE_CASTS_TO_REAL(T, RESULT)

GE_DEFINE_CASTS_TO_SHORT_INTEGER(int8, i32, 8, INT8_MIN, INT8_MAX)
GE_DEFINE_CASTS_TO_SHORT_INTEGER(int16, i32, 16, INT16_MIN, INT16_MAX)
GE_DEFINE_CASTS_TO_SHORT_INTEGER(uint8, u32, 8, 0, UINT8_MAX)
GE_DEFINE_CASTS_TO_SHORT_INTEGER(uint16, u32, 16, 0, UINT16_MAX)

#endif
