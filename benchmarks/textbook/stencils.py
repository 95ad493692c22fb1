"""Finite differences in one to three dimensions, with time loops."""

import numpy as np

from .catalogue import program


@program(lambda rng, n: (np.sin(np.linspace(0, np.pi, n)) ** 3, 0.9, 3 * n), size=220, small=8)
def vibrating_string(initial, courant, steps):
    nx = len(initial) - 1
    u, now, before = np.zeros(nx + 1), initial.copy(), initial.copy()
    c2 = courant**2
    for _ in range(steps):
        for i in range(1, nx):
            u[i] = 2 * now[i] - before[i] + c2 * (now[i - 1] - 2 * now[i] + now[i + 1])
        u[0] = u[nx] = 0
        before, now, u = now, u, before
    return now


@program(lambda rng, n: (rng.random((n, n, n)), 0.1, n), size=64, small=6)
def diffusion_3d(T, r, steps):
    for _ in range(steps):
        new = T.copy()
        new[1:-1, 1:-1, 1:-1] = (1 - 6 * r) * T[1:-1, 1:-1, 1:-1] + r * (
            T[2:, 1:-1, 1:-1]
            + T[:-2, 1:-1, 1:-1]
            + T[1:-1, 2:, 1:-1]
            + T[1:-1, :-2, 1:-1]
            + T[1:-1, 1:-1, 2:]
            + T[1:-1, 1:-1, :-2]
        )
        T = new
    return T
