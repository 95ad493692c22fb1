/* The logarithm of the gamma function's magnitude, as scipy.special.gammaln gives it.
 *
 * Above 0 it is within 12 ulp, beside its zeros at 1 and 2 too. The rest is the C library's.
 */
#ifndef GE_GAMMA_H
#define GE_GAMMA_H

#include "exponential.h"

#define GE_BODY "gamma_body.h"
#include "each_float.h"

#endif
