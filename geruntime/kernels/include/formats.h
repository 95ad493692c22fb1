/* The 19 dtypes. For each dtype T, with REG the register type that holds it and ANY any register type:
 *
 *     REG  ge_load_T(p, n)                     the first n elements, 1 to GE_LANES, at any alignment
 *     void ge_store_T(p, v, n)                 v already holds values of T
 *     REG  ge_load_strided_T(p, stride, n)     strides count elements
 *     void ge_store_strided_T(p, stride, v, n)
 *     REG  ge_load_splat_T(p)                  one element in every lane
 *     REG  ge_T_from_ANY(v)                    the cast
 *
 * Floats round once and overflow to infinity. Float to integer truncates and saturates, and NaN gives 0.
 * Integer to integer keeps the low bits. Complex to real keeps the real part; only zero is false.
 *
 * Parsing all this takes a good part of a small kernel's compile, so each header below also stands alone.
 */
#ifndef GE_FORMATS_H
#define GE_FORMATS_H

#include "formats_common.h"
#include "formats_complex.h"
#include "formats_float8.h"
#include "formats_half.h"
#include "formats_short.h"

#endif
