"""Tables filled from smaller cases."""

import numpy as np

from .catalogue import program


@program(lambda rng, n: (rng.integers(1, 40, n), rng.integers(1, 100, n), 10 * n), size=130, small=6)
def knapsack(weights, values, capacity):
    n = len(weights)
    best = np.zeros((n + 1, capacity + 1), dtype=np.int64)
    for i, (weight, value) in enumerate(zip(weights, values), start=1):
        for w in range(capacity + 1):
            if weight > w:
                best[i][w] = best[i - 1][w]
            else:
                best[i][w] = max(best[i - 1][w], best[i - 1][w - weight] + value)
    chosen = []
    w = capacity
    for i in range(n, 0, -1):
        if best[i][w] != best[i - 1][w]:
            chosen.append(i - 1)
            w -= weights[i - 1]
    return best[n][capacity], chosen


def hidden_markov_model(rng, n):
    start, transition, emission = (rng.dirichlet(np.ones(k), rows) for rows, k in [(1, 8), (8, 8), (8, 5)])
    return rng.integers(0, 5, n), np.log(start[0]), np.log(transition), np.log(emission)


@program(hidden_markov_model, size=3000, small=9)
def viterbi(observations, log_start, log_transition, log_emission):
    T, K = len(observations), len(log_start)
    score = np.empty((T, K))
    back = np.zeros((T, K), dtype=np.int64)
    score[0] = log_start + log_emission[:, observations[0]]
    for t in range(1, T):
        for state in range(K):
            candidates = score[t - 1] + log_transition[:, state]
            back[t, state] = np.argmax(candidates)
            score[t, state] = candidates.max() + log_emission[state, observations[t]]
    path = np.zeros(T, dtype=np.int64)
    path[-1] = score[-1].argmax()
    for t in range(T - 2, -1, -1):
        path[t] = back[t + 1, path[t + 1]]
    return path


@program(lambda rng, n: (rng.normal(size=n), rng.normal(size=n + 9)), size=250, small=6, held_back=True)
def time_warping(s, t):
    n, m = len(s), len(t)
    D = np.full((n + 1, m + 1), np.inf)
    D[0, 0] = 0
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            cost = abs(s[i - 1] - t[j - 1])
            D[i, j] = cost + min(D[i - 1, j], D[i, j - 1], D[i - 1, j - 1])
    return D[n, m]


@program(lambda rng, n: (rng.integers(2, 60, n + 1),), size=70, small=6, held_back=True)
def matrix_chain(p):
    n = len(p) - 1
    cost = np.zeros((n, n), dtype=np.int64)
    split = np.zeros((n, n), dtype=int)
    for length in range(2, n + 1):
        for i in range(n - length + 1):
            j = i + length - 1
            cost[i, j] = np.iinfo(np.int64).max
            for k in range(i, j):
                q = cost[i, k] + cost[k + 1, j] + p[i] * p[k + 1] * p[j + 1]
                if q < cost[i, j]:
                    cost[i, j], split[i, j] = q, k
    return cost[0, n - 1], split
