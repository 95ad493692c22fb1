"""Measures what ten times the data costs."""

from harness import describe_machine, figure, measure, table, usable_cpus
from peers import on_geruntime
from workloads import WORKLOADS

import geruntime as ge

ROWS = 16384  # of 4 KiB: 64 MiB, which is beyond the cache


def held_bytes(call):
    """Return the memory of a first call's result and of the arena that the model keeps."""
    before = ge.memory_stats().live_bytes
    _result = call()
    return ge.memory_stats().live_bytes - before


def tenfold(name):
    """Return how the time and the memory of a workload grow with ten times the rows."""
    workload = WORKLOADS[name]
    calls = {n: on_geruntime(workload, workload.inputs(n * ROWS, 1024), usable_cpus()) for n in (1, 10)}
    memory = {n: held_bytes(call) for n, call in calls.items()}
    return {what: x[10] / x[1] for what, x in {"time": measure(calls, rounds=9), "memory": memory}.items()}


def main():
    rows = [
        [f"ten times the rows of {name}: × the {what}", figure(ratio)]
        for name in ("bias + GELU", "softmax")
        for what, ratio in tenfold(name).items()
    ]

    print(describe_machine(usable_cpus(), ["numpy"]), end="\n\n")
    print(table(["", "geruntime"], rows))


if __name__ == "__main__":
    main()
