"""Monte Carlo methods, which draw from a Generator."""

import numpy as np

from .catalogue import program


@program(lambda rng, n: (0.8, n, rng), size=50_000, small=10)
def gibbs(rho, count, rng):
    samples = np.zeros((count, 2))
    x = y = 0
    spread = np.sqrt(1 - rho**2)
    for i in range(count):
        x = rng.normal(rho * y, spread)
        y = rng.normal(rho * x, spread)
        samples[i] = x, y
    return samples


@program(lambda rng, n: (n, 0.4, 0.1, rng), size=30_000, small=40)
def gillespie(population, infection, recovery, rng):
    S, I, t = population - 10, 10, 0.0
    times, infected = [t], [I]
    while I > 0:
        catching = infection * S * I / population
        total = catching + recovery * I
        t += rng.exponential(1 / total)
        if rng.random() * total < catching:
            S -= 1
            I += 1
        else:
            I -= 1
        times.append(t)
        infected.append(I)
    return np.array(times), np.array(infected)


@program(lambda rng, n: (100.0, 95.0, 0.03, 0.2, n, 50, rng), size=1200, small=5, held_back=True)
def asian_option(spot, strike, rate, volatility, paths, steps, rng):
    dt = 1 / steps
    payoff = 0.0
    for _ in range(paths):
        price, total = spot, 0.0
        for _ in range(steps):
            price *= np.exp(
                (rate - volatility**2 / 2) * dt + volatility * np.sqrt(dt) * rng.standard_normal()
            )
            total += price
        payoff += max(total / steps - strike, 0)
    return np.exp(-rate) * payoff / paths


@program(lambda rng, n: (rng.exponential(size=150), n, rng), size=4000, small=6, held_back=True)
def bootstrap(sample, count, rng):
    n = len(sample)
    statistics = np.empty(count)
    for b in range(count):
        resample = sample[rng.integers(0, n, size=n)]
        statistics[b] = resample.mean() / resample.std()
    return np.percentile(statistics, [2.5, 97.5])
