/* Small linear systems, for nests. Where the sizes are known, the C compiler unrolls the loops. */
#ifndef GE_SOLVE_H
#define GE_SOLVE_H

#include "scalars.h"

/* Gaussian elimination with partial pivoting, as LAPACK does it. It destroys the dense n x n matrix `a`,
 * turns the right sides in `x` into the solutions, and returns false if a pivot is zero. */
static inline __attribute__((always_inline)) bool ge_solve(double *restrict a, double *restrict x, int64_t n,
                                                           int64_t columns) {
    for (int64_t k = 0; k < n; k++) {
        int64_t best = k;
        for (int64_t i = k + 1; i < n; i++)
            if (fabs(a[i * n + k]) > fabs(a[best * n + k])) best = i;
        if (best != k) {
            for (int64_t j = k; j < n; j++) GE_SWAP(a[k * n + j], a[best * n + j]);
            for (int64_t j = 0; j < columns; j++) GE_SWAP(x[k * columns + j], x[best * columns + j]);
        }
        if (a[k * n + k] == 0) return false;
        for (int64_t i = k + 1; i < n; i++) {
            const double factor = a[i * n + k] / a[k * n + k];
            for (int64_t j = k + 1; j < n; j++) a[i * n + j] -= factor * a[k * n + j];
            for (int64_t j = 0; j < columns; j++) x[i * columns + j] -= factor * x[k * columns + j];
        }
    }
    for (int64_t k = n - 1; k >= 0; k--) {
        for (int64_t i = k + 1; i < n; i++)
            for (int64_t j = 0; j < columns; j++) x[k * columns + j] -= a[k * n + i] * x[i * columns + j];
        for (int64_t j = 0; j < columns; j++) x[k * columns + j] /= a[k * n + k];
    }
    return true;
}

#endif
