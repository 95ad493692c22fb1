/* Where a rolled axis finds its elements. */
#ifndef GE_ROLL_H
#define GE_ROLL_H

#include "vector.h"

/* The position that the first element moves to. Most shifts need no division. */
GE_INLINE int64_t ge_roll_seam(int64_t shift, int64_t size) {
    if (shift <= -size || shift >= size) shift = size ? shift % size : 0;
    return shift < 0 ? shift + size : shift;
}

/* How far ahead of a position its element lies. */
GE_INLINE int64_t ge_roll_step(int64_t position, int64_t seam, int64_t size) {
    return position < seam ? size - seam : -seam;
}

#endif
