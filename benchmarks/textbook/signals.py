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


@program(lambda rng, n: (np.cumsum(rng.normal(size=(n, 2)), axis=0), 0.1), size=2500, small=6, held_back=True)
def kalman(measurements, dt):
    F = np.array([[1, 0, dt, 0], [0, 1, 0, dt], [0, 0, 1, 0], [0, 0, 0, 1]])
    H = np.eye(2, 4)
    Q, R = 0.01 * np.eye(4), 0.5 * np.eye(2)
    x, P = np.zeros(4), np.eye(4)
    track = []
    for z in measurements:
        x = F @ x
        P = F @ P @ F.T + Q
        K = P @ H.T @ np.linalg.inv(H @ P @ H.T + R)
        x = x + K @ (z - H @ x)
        P = (np.eye(4) - K @ H) @ P
        track.append(x[:2])
    return np.array(track)


@program(lambda rng, n: (rng.normal(size=2**n),), size=13, small=4, held_back=True)
def butterflies(signal):
    X = signal.astype(complex)
    n = len(X)
    j = 0
    for i in range(1, n):
        bit = n >> 1
        while j & bit:
            j ^= bit
            bit >>= 1
        j ^= bit
        if i < j:
            X[i], X[j] = X[j], X[i]
    size = 2
    while size <= n:
        root = np.exp(-2j * np.pi / size)
        for start in range(0, n, size):
            w = 1 + 0j
            for k in range(start, start + size // 2):
                even, odd = X[k], w * X[k + size // 2]
                X[k], X[k + size // 2] = even + odd, even - odd
                w *= root
        size *= 2
    return X
