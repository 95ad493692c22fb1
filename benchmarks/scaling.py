"""Measures ten times the data, an idle model, and a run beside a busy process."""

import subprocess
import sys
import time
from functools import partial

from harness import describe_machine, figure, measure, table, usable_cpus
from models import minilm_feeds, minilm_path
from peers import on_geruntime, ort_session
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
        [f"ten times the rows of {name}: × the {what}", figure(ratio), "-"]
        for name in ("bias + GELU", "softmax")
        for what, ratio in tenfold(name).items()
    ]

    feeds = minilm_feeds(1, 128)
    ours = partial(ge.compile(ge.from_onnx(minilm_path())).run, feeds)
    calls = {"ours": ours, "theirs": partial(ort_session(minilm_path(), usable_cpus()).run, None, feeds)}
    alone = measure(calls, turn_seconds=0.1)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            crowded = measure(calls, turn_seconds=0.1)
        finally:
            busy.kill()
    rows.append(
        ["MiniLM 1×128 beside a busy process: × the time", *(figure(crowded[x] / alone[x]) for x in calls)]
    )

    idle = []
    for call in calls.values():
        time.sleep(1)  # or the other's threads would still be spinning
        call()
        start = time.process_time()
        time.sleep(1)
        idle.append(f"{(time.process_time() - start) * 1e3:.1f}")
    rows.append(["CPU time in the second after a run (ms)", *idle])
    print(describe_machine(usable_cpus(), ["onnxruntime"]), end="\n\n")
    print(table(["", "geruntime", "ONNX Runtime"], rows))


if __name__ == "__main__":
    main()
