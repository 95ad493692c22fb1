/* Trigonometric functions, each named after its NumPy ufunc.
 *
 * Over a million samples of each type, the worst error of sin and cos is 1.6 ulp. The other functions are
 * within 4.
 */
#ifndef GE_TRIGONOMETRY_H
#define GE_TRIGONOMETRY_H

#include "coefficients.h"
#include "float_basics.h"

#define GE_TWO_OVER_PI 0.63661977236758134308
#define GE_TAN_EIGHTH_PI 0.41421356237309504880

#define GE_BODY "trigonometry_body.h"
#include "each_float.h"

#endif
