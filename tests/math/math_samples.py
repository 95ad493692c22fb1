"""Seeded operands for the math tests: the edges of each type, and dense samples between them."""

import numpy as np


def float_edges(dtype):
    """Special values and the places where some function changes its behaviour, with their neighbours."""
    info = np.finfo(dtype)
    limits = [info.smallest_subnormal, info.smallest_normal, info.max, info.eps]
    whole = [2.0**power for power in (info.nmant - 1, info.nmant, info.nmant + 1, 31, 62)]
    plain = [0, 0.1, 0.5, np.sqrt(0.5), 1, np.sqrt(2), 1.5, 2, 2.5, 3, 10, np.pi / 2, np.pi, np.inf]
    thresholds = [*np.log(limits), *np.log2(limits), np.log(info.smallest_subnormal) - np.log(2)]
    values = np.array(limits + whole + plain + thresholds, dtype)
    with np.errstate(all="ignore"):
        values = np.concatenate([values, np.nextafter(values, -np.inf), np.nextafter(values, np.inf)])
    return np.concatenate([values, -values, np.array([np.nan, -np.nan], dtype)])


def integer_edges(dtype):
    info = np.iinfo(dtype)
    small = [sign * value for value in (0, 1, 2, 3, 7, 31, 32, 33, 63, 64, 65, 256) for sign in (1, -1)]
    large = [info.min, info.min + 1, info.max - 1, info.max, info.max // 2, info.max // 2 + 1, 2**32]
    return np.array([value for value in small + large if info.min <= value <= info.max], dtype)


def edges(dtype):
    if dtype.kind == "c":
        parts = np.array([0, -0.0, 1, -2.5, np.inf, np.nan], np.finfo(dtype).dtype)
        return np.stack(np.meshgrid(parts, parts), axis=-1).ravel().view(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    return float_edges(dtype) if dtype.kind == "f" else integer_edges(dtype)


def random_floats(rng, dtype, count):
    """Runs of one scale each, so that whole registers take a function's fast path."""
    any_bits = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    any_bits = np.where(np.isnan(any_bits), dtype.type(np.nan), any_bits)  # no signalling NaN
    scales = [1e-3, 1, 4, 20, 1.1 * np.finfo(dtype).maxexp, 1e6]
    runs = [rng.uniform(-scale, scale, count) for scale in scales]
    near_one = 1 + rng.normal(size=count) * 2.0 ** rng.integers(-30, 0, count)
    denormal = rng.uniform(-2, 2, count) * np.finfo(dtype).smallest_normal
    halves = rng.integers(-40, 40, count) / 2
    return np.concatenate([any_bits, *runs, near_one, denormal, halves], dtype=dtype)


def random_values(rng, dtype, count):
    if dtype.kind == "f":
        return random_floats(rng, dtype, count)
    if dtype.kind == "c":
        return rng.normal(size=2 * count).astype(np.finfo(dtype).dtype).view(dtype)
    if dtype.kind == "b":
        return rng.random(count) < 0.5
    any_bits = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    return np.concatenate([any_bits, any_bits >> rng.integers(0, 8 * dtype.itemsize, count).astype(dtype)])


def operands(dtype, arity, count):
    """Every combination of edges, then random values: runs of `count`, paired in order and shuffled."""
    dtype, rng = np.dtype(dtype), np.random.default_rng(0)
    grids = np.meshgrid(*[edges(dtype)] * arity)
    columns = [[grid.ravel(), random_values(rng, dtype, count)] for grid in grids]
    if arity == 2:
        for column in columns:
            column.append(rng.permutation(column[-1]))
    return [np.concatenate(column) for column in columns]
