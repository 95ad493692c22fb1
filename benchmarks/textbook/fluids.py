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


@program(
    lambda rng, n: (1 + 0.01 * rng.normal(size=(9, n, 2 * n)), 0.8, 40), size=80, small=5, held_back=True
)
def lattice_boltzmann(f, tau, steps):
    cx = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1])
    cy = np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
    w = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)
    for _ in range(steps):
        rho = f.sum(axis=0)
        ux = np.sum(f * cx[:, None, None], axis=0) / rho
        uy = np.sum(f * cy[:, None, None], axis=0) / rho
        for i in range(9):
            cu = 3 * (cx[i] * ux + cy[i] * uy)
            equilibrium = rho * w[i] * (1 + cu + 0.5 * cu**2 - 1.5 * (ux**2 + uy**2))
            f[i] += (equilibrium - f[i]) / tau
            f[i] = np.roll(f[i], (cy[i], cx[i]), axis=(0, 1))
    return f


@program(
    lambda rng, n: (2 + np.sin(np.linspace(0, 2 * np.pi, n)), 0.2, 0.1, 100),
    size=500,
    small=9,
    held_back=True,
)
def burgers(u, courant, diffusion, steps):
    for _ in range(steps):
        un = u.copy()
        for i in range(1, len(u) - 1):
            u[i] = (
                un[i]
                - courant * un[i] * (un[i] - un[i - 1])
                + diffusion * (un[i + 1] - 2 * un[i] + un[i - 1])
            )
        u[0] = un[0] - courant * un[0] * (un[0] - un[-2]) + diffusion * (un[1] - 2 * un[0] + un[-2])
        u[-1] = u[0]
    return u
