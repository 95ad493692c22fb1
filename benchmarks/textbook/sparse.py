"""Sparse matrices and graphs in compressed rows."""

import numpy as np

from .catalogue import program


def compressed_rows(rng, n):
    indptr = np.concatenate([[0], np.cumsum(rng.integers(1, 14, n))]).astype(np.int32)
    return indptr, rng.integers(0, n, indptr[-1], dtype=np.int32), rng.normal(size=indptr[-1])


@program(lambda rng, n: (*compressed_rows(rng, n), rng.normal(size=n)), size=40_000, small=9)
def csr_times_vector(indptr, indices, data, x):
    y = np.zeros(len(indptr) - 1)
    for row in range(len(y)):
        total = 0
        for k in range(indptr[row], indptr[row + 1]):
            total += data[k] * x[indices[k]]
        y[row] = total
    return y


@program(lambda rng, n: (*compressed_rows(rng, n)[:2], 0), size=50_000, small=12)
def breadth_first(indptr, indices, source):
    n = len(indptr) - 1
    level = np.full(n, -1)
    queue = np.empty(n, dtype=np.int64)
    level[source], queue[0] = 0, source
    head, tail = 0, 1
    while head < tail:
        u = queue[head]
        head += 1
        for v in indices[indptr[u] : indptr[u + 1]]:
            if level[v] >= 0:
                continue
            level[v] = level[u] + 1
            queue[tail] = v
            tail += 1
    return level


def weighted_edges(rng, n):
    return n, rng.integers(0, n, (6 * n, 2)), rng.random(6 * n), 0


@program(weighted_edges, size=1500, small=8, held_back=True)
def bellman_ford(n, edges, weights, source):
    distance = np.full(n, np.inf)
    distance[source] = 0.0
    for _ in range(n - 1):
        changed = False
        for (u, v), w in zip(edges, weights):
            if distance[u] + w < distance[v]:
                distance[v] = distance[u] + w
                changed = True
        if not changed:
            break
    return distance


@program(
    lambda rng, n: (*compressed_rows(rng, n), rng.normal(size=(n, 24))), size=10_000, small=9, held_back=True
)
def csr_times_matrix(indptr, indices, data, B):
    C = np.zeros((len(indptr) - 1, B.shape[1]))
    for i in range(C.shape[0]):
        start, end = indptr[i], indptr[i + 1]
        C[i] = data[start:end] @ B[indices[start:end]]
    return C
