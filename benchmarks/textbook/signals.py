"""Filters and transforms of sampled signals."""

import numpy as np

from .catalogue import program


def signal_and_filter(rng, n):
    return np.array([0.05, 0.15, 0.15, 0.05]), np.array([1.0, -1.16, 0.7, -0.14]), rng.normal(size=n)


@program(signal_and_filter, size=30_000, small=12)
def recursive_filter(b, a, x):
    y = np.zeros(len(x))
    for n in range(len(x)):
        forward = sum(b[k] * x[n - k] for k in range(len(b)) if n >= k)
        feedback = sum(a[k] * y[n - k] for k in range(1, len(a)) if n >= k)
        y[n] = (forward - feedback) / a[0]
    return y


def echo(rng, n):
    x = rng.normal(size=n)
    return x, np.convolve(x, [0.5, -0.3, 0.2])[:n] + 0.01 * rng.normal(size=n), 16, 0.5


@program(echo, size=20_000, small=24)
def least_mean_squares(x, desired, taps, mu):
    w = np.zeros(taps)
    error = np.zeros_like(x)
    for n in range(taps, len(x)):
        window = x[n - taps + 1 : n + 1][::-1]
        error[n] = desired[n] - w @ window
        w = w + mu * error[n] * window / (1e-6 + window @ window)
    return w, error
