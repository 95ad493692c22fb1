"""Times eight independent branches on one stream, on one stream a thread, and as the runtime chooses."""

from functools import partial

import numpy as np
from harness import describe_machine, figure, measure, table, usable_cpus

import geruntime as ge

rng = np.random.default_rng(0)
WEIGHTS = rng.standard_normal((64, 64), np.float32) / 8


def branches(x):
    results = [x + offset for offset in range(8)]
    for _ in range(6):
        results = [np.tanh(h @ WEIGHTS) for h in results]
    return tuple(results)


def main():
    choices = {"one stream": 1, "a stream a thread": usable_cpus(), "default": None}
    rows = []
    for length in (2, 8, 32, 64, 128, 1024):
        x = rng.standard_normal((length, 64), np.float32)
        graph = ge.trace(branches, x)
        calls = {name: partial(ge.compile(graph, streams=count), x) for name, count in choices.items()}
        for call in calls.values():
            np.testing.assert_allclose(call(), branches(x), atol=1e-4)
        rows.append(
            [f"{length} rows", *(figure(time * 1e6) for time in measure(calls, idle_seconds=0).values())]
        )
    print(describe_machine(usable_cpus(), ["numpy"]), end="\n\n")
    print(table(["µs", *choices], rows))


if __name__ == "__main__":
    main()
