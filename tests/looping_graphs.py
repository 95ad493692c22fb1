"""Graphs with loops and branches, written with the builder."""

from geruntime.core.dtypes import INT64


def repeat(b, trips, initial, step):
    """Add `for i in range(trips): values = step(i, *values)`, and return the last values."""
    trips = b.scalar(trips, INT64) if isinstance(trips, int) else trips
    zero = b.scalar(0, INT64)
    with b.body() as body:
        i, *values = parameters = [b.parameter(x.dtype, x.shape) for x in (zero, *initial)]
        successors = step(i, *values)
        following = b.apply("add", i, b.scalar(1, INT64))
        go_on = b.apply("less", following, trips)
    pairs = zip((zero, *initial), (following, *successors), strict=True)
    carried = dict(zip(parameters, pairs, strict=True))
    return b.loop(b.apply("less", zero, trips), body, go_on, carried)[1:]


def choose(b, condition, then, otherwise):
    """Add `then() if condition else otherwise()`, where both give lists of values."""
    arms = []
    for arm in (then, otherwise):
        with b.body() as body:
            arms.append((body, arm()))
    return b.branch(condition, *arms)


def element(b, x, index):
    """Add x[index] of a vector."""
    return b.reshape(b.dynamic_slice(x, [index], (1,), (1,)), ())
