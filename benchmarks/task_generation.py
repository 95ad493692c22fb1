"""Times the task generator on one thread and on the pool, for `MIN_POOLED_LAUNCHES`."""

import math
import timeit

import numpy as np
from harness import describe_machine, figure, table, usable_cpus

import geruntime as ge
from geruntime.tasks import generator


def generation(length):
    """Return a call that generates the tasks of a chain of so many kernels."""

    def chain(x):
        for _ in range(length):
            x = x @ x
        return x

    feeds = {"x": np.eye(32, dtype=np.float32)}
    plan = ge.compile(ge.trace(chain, **feeds)).plan(feeds)
    tasks = generator.TaskGenerator(
        plan.program, plan.sources, {x.symbol: 0 for x in plan.sources.values()}, {}
    )
    parts = {"memory": plan.memory, "sizes": plan.sizes, "streams": plan.streams, "points": {}}
    return lambda: tasks.generate(plan.launches, threads=usable_cpus(), **parts)


def main():
    rows = []
    for length in (256, 512, 1024, 2048, 4096, 8192):
        generate, best = generation(length), {math.inf: math.inf, 0: math.inf}
        for _ in range(200):
            for generator.MIN_POOLED_LAUNCHES, seconds in best.items():
                # After a pause, as in planning, so that the pool's threads have to be woken.
                own = timeit.timeit(generate, lambda: sum(range(50_000)), number=1)
                best[generator.MIN_POOLED_LAUNCHES] = min(seconds, own)
        rows.append([f"{length:,} launches", *(figure(seconds * 1e6) for seconds in best.values())])
    print(describe_machine(usable_cpus(), ["numpy"]), end="\n\n")
    print(table(["µs", "one thread", "the pool"], rows))


if __name__ == "__main__":
    main()
