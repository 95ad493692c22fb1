"""Dense linear algebra, by rows and columns."""

import numpy as np

from .catalogue import program


def dominant_system(rng, n):
    return rng.normal(size=(n, n)) + n * np.eye(n), rng.normal(size=n)


@program(dominant_system, size=300, small=7)
def gaussian_elimination(A, b):
    n = len(b)
    for k in range(n - 1):
        p = k + np.argmax(np.abs(A[k:, k]))
        if p != k:
            A[[k, p]] = A[[p, k]]
            b[k], b[p] = b[p], b[k]
        for i in range(k + 1, n):
            m = A[i, k] / A[k, k]
            A[i, k:] -= m * A[k, k:]
            b[i] -= m * b[k]
    x = np.zeros(n)
    for i in range(n - 1, -1, -1):
        x[i] = (b[i] - np.dot(A[i, i + 1 :], x[i + 1 :])) / A[i, i]
    return x


@program(lambda rng, n: (rng.normal(size=(n + 20, n)),), size=240, small=5)
def gram_schmidt(A):
    m, n = A.shape
    Q = np.zeros((m, n))
    R = np.zeros((n, n))
    for j in range(n):
        v = A[:, j].copy()
        for i in range(j):
            R[i, j] = Q[:, i] @ v
            v = v - R[i, j] * Q[:, i]
        R[j, j] = np.linalg.norm(v)
        Q[:, j] = v / R[j, j]
    return Q, R


def positive_definite(rng, n):
    A = rng.normal(size=(n, n))
    return (A @ A.T + n * np.eye(n),)


@program(positive_definite, size=200, small=7, held_back=True)
def cholesky(A):
    n = A.shape[0]
    L = np.zeros_like(A)
    for j in range(n):
        L[j, j] = np.sqrt(A[j, j] - np.sum(L[j, :j] ** 2))
        for i in range(j + 1, n):
            L[i, j] = (A[i, j] - np.dot(L[i, :j], L[j, :j])) / L[j, j]
    return L


@program(lambda rng, n: (rng.normal(size=(n + 20, n)),), size=120, small=6, held_back=True)
def householder(A):
    R = A.copy()
    m, n = R.shape
    for k in range(n):
        v = R[k:, k].copy()
        v[0] += np.sign(v[0]) * np.linalg.norm(v)
        v /= np.linalg.norm(v)
        for j in range(k, n):
            R[k:, j] -= 2 * v * (v @ R[k:, j])
    return np.triu(R[:n])
