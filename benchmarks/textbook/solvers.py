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


def dominant_system(rng, n):
    return rng.random((n, n)) + 0.12 * (n + 40) * np.eye(n), rng.normal(size=n), 1e-10


@program(dominant_system, size=300, small=6, held_back=True)
def gauss_seidel(A, b, tolerance, limit=500):
    x = np.zeros_like(b)
    for iteration in range(limit):
        previous = x.copy()
        for i in range(len(b)):
            x[i] = (b[i] - A[i, :i] @ x[:i] - A[i, i + 1 :] @ previous[i + 1 :]) / A[i, i]
        if np.linalg.norm(x - previous, ord=np.inf) < tolerance:
            return x, iteration + 1
    raise RuntimeError("no convergence")


@program(lambda rng, n: (rng.uniform(0, 2 * np.pi, n), 0.6), size=8000, small=7, held_back=True)
def kepler(mean_anomalies, e):
    def newton(f, derivative, x):
        while abs(f(x)) > 1e-12:
            x = x - f(x) / derivative(x)
        return x

    roots = np.empty(len(mean_anomalies))
    for i, M in enumerate(mean_anomalies):
        roots[i] = newton(lambda E: E - e * np.sin(E) - M, lambda E: 1 - e * np.cos(E), M)  # noqa: B023
    return roots
