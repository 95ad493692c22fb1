/* The exponential, the logarithm and the square root of complex numbers.
 *
 * Infinities, NaNs and signed zeros give what C's Annex G says, as NumPy's do, and no step overflows unless the result
 * does. Each part of exp and sqrt is within 6 ulp; log is within 6 ulp of its magnitude.
 */
#ifndef GE_COMPLEX_FUNCTIONS_H
#define GE_COMPLEX_FUNCTIONS_H

#include "arithmetic.h"
#include "exponential.h"
#include "trigonometry.h"

#define GE_BODY "complex_functions_body.h"
#include "each_float.h"

#endif
