"""Particles and lattices."""

import math

import numpy as np

from .catalogue import program


def bodies(rng, n):
    return rng.normal(size=(n, 3)), 0.1 * rng.normal(size=(n, 3)), rng.random(n) / n, 0.01, 12


def accelerations(position, mass, softening=0.1):
    a = np.zeros_like(position)
    for i in range(len(mass)):
        for j in range(i + 1, len(mass)):
            r = position[j] - position[i]
            pull = r / (np.dot(r, r) + softening**2) ** 1.5
            a[i] += mass[j] * pull
            a[j] -= mass[i] * pull
    return a


@program(bodies, size=60, small=4)
def n_body(position, velocity, mass, dt, steps):
    a = accelerations(position, mass)
    for _ in range(steps):
        velocity += 0.5 * dt * a
        position += dt * velocity
        a = accelerations(position, mass)
        velocity += 0.5 * dt * a
    return 0.5 * np.sum(mass * np.sum(velocity**2, axis=1))


@program(lambda rng, n: (rng.uniform(0, 2 * np.pi, (n, n)), 1.1, n, rng), size=28, small=4)
def xy_model(theta, beta, sweeps, rng):
    L = theta.shape[0]
    accepted = 0
    for _ in range(sweeps):
        for x in range(L):
            for y in range(L):
                trial = theta[x, y] + rng.uniform(-1.0, 1.0)
                change = 0.0
                for dx, dy in ((1, 0), (-1, 0), (0, 1), (0, -1)):
                    neighbour = theta[(x + dx) % L, (y + dy) % L]
                    change += math.cos(theta[x, y] - neighbour) - math.cos(trial - neighbour)
                if change < 0 or rng.random() < math.exp(-beta * change):
                    theta[x, y] = trial % (2 * math.pi)
                    accepted += 1
    return accepted / (sweeps * L * L)


def crystal(rng, n):
    sites = np.indices((n, n, n)).reshape(3, -1).T * 1.2
    return sites + rng.normal(0, 0.03, sites.shape), 1.2 * n, 2.5


@program(crystal, size=6, small=2, held_back=True)
def lennard_jones(r, box, cutoff):
    forces = np.zeros_like(r)
    energy = 0.0
    for i in range(len(r) - 1):
        for j in range(i + 1, len(r)):
            d = r[i] - r[j]
            d -= box * np.round(d / box)
            r2 = np.dot(d, d)
            if r2 < cutoff**2:
                s6 = 1 / r2**3
                energy += 4 * s6 * (s6 - 1)
                f = 24 * s6 * (2 * s6 - 1) / r2 * d
                forces[i] += f
                forces[j] -= f
    return energy, forces


@program(lambda rng, n: (n // 5, n, 1500, 0.3, rng), size=1000, small=20, held_back=True)
def traffic(cars, road, steps, dawdling, rng):
    x = np.arange(cars) * (road // cars)
    v = np.zeros(cars, dtype=int)
    flow = []
    for _ in range(steps):
        gap = (np.roll(x, -1) - x - 1) % road
        v = np.minimum(np.minimum(v + 1, 5), gap)
        slow = rng.random(cars) < dawdling
        v[slow & (v > 0)] -= 1
        x = (x + v) % road
        flow.append(v.sum() / road)
    return x, np.array(flow)
