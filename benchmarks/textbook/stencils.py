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


@program(lambda rng, n: (rng.uniform(1, 4, size=(n, n)), 300), size=128, small=8, held_back=True)
def yee_grid(permittivity, steps):
    nx, ny = permittivity.shape
    Ez, Hx, Hy = np.zeros((nx, ny)), np.zeros((nx, ny - 1)), np.zeros((nx - 1, ny))
    for t in range(steps):
        Hx -= 0.5 * (Ez[:, 1:] - Ez[:, :-1])
        Hy += 0.5 * (Ez[1:, :] - Ez[:-1, :])
        curl = Hy[1:, 1:-1] - Hy[:-1, 1:-1] - Hx[1:-1, 1:] + Hx[1:-1, :-1]
        Ez[1:-1, 1:-1] += 0.5 * curl / permittivity[1:-1, 1:-1]
        Ez[nx // 2, ny // 2] += np.exp(-(((t - 30) / 10) ** 2))
    return Ez


def laplacian(Z):
    return np.roll(Z, 1, 0) + np.roll(Z, -1, 0) + np.roll(Z, 1, 1) + np.roll(Z, -1, 1) - 4 * Z


def two_chemicals(rng, n):
    return 1 - 0.2 * rng.random((n, n)), 0.2 * rng.random((n, n)), 0.04, 0.06, 150


@program(two_chemicals, size=200, small=6, held_back=True)
def gray_scott(U, V, feed, kill, steps):
    for _ in range(steps):
        reaction = U * V**2
        U += 0.16 * laplacian(U) - reaction + feed * (1 - U)
        V += 0.08 * laplacian(V) + reaction - (feed + kill) * V
    return U, V
