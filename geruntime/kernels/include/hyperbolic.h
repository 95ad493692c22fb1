/* The hyperbolic functions but tanh, and their inverses, each named after its NumPy ufunc. All are within 4 ulp. */
#ifndef GE_HYPERBOLIC_H
#define GE_HYPERBOLIC_H

#include "exponential.h"

#define GE_BODY "hyperbolic_body.h"
#include "each_float.h"

#endif
