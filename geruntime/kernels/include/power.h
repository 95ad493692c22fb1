/* Powers and cube roots, each named after its NumPy ufunc.
 *
 * Both are within 2 ulp. With fused multiply-add, a result that the type holds, such as 3^4, comes out exactly.
 */
#ifndef GE_POWER_H
#define GE_POWER_H

#include "exponential.h"

#define GE_BODY "power_body.h"
#include "each_float.h"

#endif
