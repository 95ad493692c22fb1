"""Fluid solvers."""

import numpy as np

from .catalogue import program


def relax_pressure(p, source, h, sweeps):
    for _ in range(sweeps):
        p[1:-1, 1:-1] = (p[1:-1, 2:] + p[1:-1, :-2] + p[2:, 1:-1] + p[:-2, 1:-1] - h**2 * source) / 4
        p[:, -1] = p[:, -2]
        p[:, 0] = p[:, 1]
        p[0, :] = p[1, :]
        p[-1, :] = 0


def d_dx(f, h):
    return (f[1:-1, 2:] - f[1:-1, :-2]) / (2 * h)


def d_dy(f, h):
    return (f[2:, 1:-1] - f[:-2, 1:-1]) / (2 * h)


def laplacian(f, h):
    return (f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1] - 4 * f[1:-1, 1:-1]) / h**2


@program(lambda rng, n: (n, 3 * n, 0.001, 0.05), size=41, small=6)
def lid_driven_cavity(n, steps, dt, viscosity):
    h = 1 / (n - 1)
    u, v, p = np.zeros((n, n)), np.zeros((n, n)), np.zeros((n, n))
    u[-1, :] = 1
    for _ in range(steps):
        uc, vc = u[1:-1, 1:-1], v[1:-1, 1:-1]
        du = viscosity * laplacian(u, h) - uc * d_dx(u, h) - vc * d_dy(u, h)
        dv = viscosity * laplacian(v, h) - uc * d_dx(v, h) - vc * d_dy(v, h)
        u[1:-1, 1:-1] += dt * du
        v[1:-1, 1:-1] += dt * dv
        relax_pressure(p, (d_dx(u, h) + d_dy(v, h)) / dt, h, 40)
        u[1:-1, 1:-1] -= dt * d_dx(p, h)
        v[1:-1, 1:-1] -= dt * d_dy(p, h)
    return u, v, p


@program(lambda rng, n: (np.where(np.arange(n) < n // 2, 2.0, 1.0), 1 / n, 0.08), size=2000, small=20)
def dam_break(h, dx, end, g=9.81):
    q = np.zeros_like(h)
    t = 0.0
    while t < end:
        speed = np.abs(q / h) + np.sqrt(g * h)
        dt = min(0.45 * dx / speed.max(), end - t)
        momentum_flux = q**2 / h + 0.5 * g * h**2
        a = np.maximum(speed[:-1], speed[1:])
        Fh = 0.5 * (q[:-1] + q[1:]) - 0.5 * a * (h[1:] - h[:-1])
        Fq = 0.5 * (momentum_flux[:-1] + momentum_flux[1:]) - 0.5 * a * (q[1:] - q[:-1])
        h[1:-1] -= dt / dx * np.diff(Fh)
        q[1:-1] -= dt / dx * np.diff(Fq)
        t += dt
    return h, q
