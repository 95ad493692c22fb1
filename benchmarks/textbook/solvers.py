"""Iterations that run until they converge."""

import numpy as np

from .catalogue import program


def second_difference(x):
    y = 2 * x
    y[1:] -= x[:-1]
    y[:-1] -= x[1:]
    return y


@program(lambda rng, n: (rng.normal(size=n), 1e-9), size=3000, small=12)
def conjugate_gradients(b, tolerance):
    x = np.zeros_like(b)
    r = b - second_difference(x)
    p = r.copy()
    rr = r @ r
    for _ in range(2 * len(b)):
        Ap = second_difference(p)
        alpha = rr / (p @ Ap)
        x += alpha * p
        r -= alpha * Ap
        rr, previous = r @ r, rr
        if np.sqrt(rr) < tolerance:
            break
        p = r + (rr / previous) * p
    return x


@program(lambda rng, n: (rng.normal(size=(n, n)), 1.8, 1e-6), size=36, small=6)
def over_relaxation(charge, omega, tolerance):
    rows, columns = charge.shape
    phi = np.zeros((rows, columns))
    sweeps, largest = 0, float("inf")
    while largest > tolerance:
        largest = 0
        for i in range(1, rows - 1):
            for j in range(1, columns - 1):
                target = 0.25 * (phi[i + 1, j] + phi[i - 1, j] + phi[i, j + 1] + phi[i, j - 1] + charge[i, j])
                step = omega * (target - phi[i, j])
                phi[i, j] += step
                largest = max(largest, abs(step))
        sweeps += 1
    return phi, sweeps
