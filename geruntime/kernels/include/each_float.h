/* Includes the file that GE_BODY names twice, for float32 and for float64, so that an algorithm which suits
 * both is written once. Inside the body:
 *
 *     GE_FN(exp)        ge_exp_f32 or ge_exp_f64; the same for tables of coefficients
 *     GE_REAL, GE_BITS  the register, and the unsigned register of the same width
 *     GE_CPLX           the complex register with such parts; GE_CPLX_FN(exp) is ge_exp_c64 or ge_exp_c128
 *     GE_MASK           what comparing two registers gives; GE_BOOL(mask) is its ge_bool
 *     GE_ANY(mask)      ge_any of such a mask
 *     GE_CONST(x)       x, rounded to the type, in every lane
 *     GE_LIBM(pow)      the C library's powf or pow
 *     GE_PICK(a, b)     a for float32 and b for float64
 */
#define GE_FN(name) GE_PICK(ge_##name##_f32, ge_##name##_f64)
#define GE_REAL GE_PICK(ge_f32, ge_f64)
#define GE_BITS GE_PICK(ge_u32, ge_u64)
#define GE_CPLX GE_PICK(ge_c64, ge_c128)
#define GE_CPLX_FN(name) GE_PICK(ge_##name##_c64, ge_##name##_c128)
#define GE_MASK GE_PICK(ge_i32, ge_i64)
#define GE_BOOL(mask) GE_PICK((ge_bool)(mask), GE_MASK64(mask))
#define GE_ANY(mask) GE_PICK(ge_any, ge_any_wide)(mask)
#define GE_CONST(x) GE_FN(splat)(x)
#ifdef __CUDACC__
#define GE_LIBM(name) GE_PICK(name##f, name)
#else
#define GE_LIBM(name) GE_PICK(__builtin_##name##f, __builtin_##name)
#endif

#define GE_MANTISSA_BITS GE_PICK(23, 52)
#define GE_EXPONENT_BIAS GE_PICK(127, 1023)
#define GE_SIGN_BIT GE_PICK(0x80000000u, UINT64_C(0x8000000000000000))
/* From here on every value is an integer. */
#define GE_FIRST_WHOLE GE_PICK(0x1p23f, 0x1p52)
/* Adding this rounds a small value to an integer, and leaves that integer in the sum's lowest bits. */
#define GE_ROUNDER GE_PICK(0x1.8p23f, 0x1.8p52)

#define GE_PICK(for_f32, for_f64) for_f32
#include GE_BODY
#undef GE_PICK

#if !GE_ONLY_FLOAT32
#define GE_PICK(for_f32, for_f64) for_f64
#include GE_BODY
#undef GE_PICK
#endif

#undef GE_BODY
