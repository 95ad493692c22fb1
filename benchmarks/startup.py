"""Times first results, new shapes, calls and peak memory. Each figure comes from fresh processes."""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np
from harness import describe_machine, figure, measure, table, usable_cpus
from models import minilm_feeds, minilm_path
from peers import PEERS, on_geruntime, ort_session
from workloads import WORKLOADS

import geruntime as ge

ROUNDS = 3
LIBRARIES = {"geruntime": on_geruntime} | PEERS
IMPORTS = {"ONNX Runtime": "onnx.parser, onnxruntime", "JAX": "jax", "torch.compile": "torch"}


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def small_graph(library, workload):
    exec(f"import {IMPORTS.get(library, 'geruntime')}")
    inputs = WORKLOADS[workload].inputs(256, 1024)
    return [1e3 * seconds(lambda: LIBRARIES[library](WORKLOADS[workload], inputs, usable_cpus())())]


def minilm(library):
    """Return the time to the first result, what new lengths cost on top of a run, and the peak memory at 8×128."""
    path, runs = minilm_path(), []
    __import__("onnx" if library == "geruntime" else "onnxruntime")
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    def load_and_run():
        ours = library == "geruntime"
        runs.append(
            ge.compile(ge.from_onnx(path)).run
            if ours
            else partial(ort_session(path, usable_cpus()).run, None)
        )
        runs[0](minilm_feeds(1, 16))

    first = seconds(load_and_run)
    calls = [partial(runs[0], minilm_feeds(1, length)) for length in range(17, 40, 2)]
    extra = statistics.median(seconds(call) - seconds(call) for call in calls)
    runs[0](minilm_feeds(8, 128))
    return [
        first * 1e3,
        max(extra * 1e3, 0.01),
        (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024,
    ]


def large_graph(shape, nodes):
    def deep(x):
        for _ in range(int(nodes) // 3):
            x = np.abs(x - 0.25)
        return x

    def wide(x):
        return np.stack([np.abs(x - index) for index in range(int(nodes) // 4)])

    # Under ge.jit the first would be a loop, and no large graph.
    function, x = {"deep": deep, "wide": wide}[shape], np.ones(1000, np.float32)
    return [1e3 * seconds(lambda: ge.compile(ge.trace(function, x))(x))]


def in_new_process(job, *arguments, warm=False):
    """Return the medians of what `job` returns, each round with caches of its own."""
    rounds = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"GERUNTIME_CACHE_DIR": cache, "TORCHINDUCTOR_CACHE_DIR": cache}
            for _ in range(1 + warm):
                command = [sys.executable, __file__, "--job", job.__name__, *arguments]
                output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
        rounds.append(json.loads(output))
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def import_time():
    """Return what importing geruntime adds to importing NumPy and ml_dtypes, in milliseconds."""
    script = (
        "import time, numpy, ml_dtypes; start = time.perf_counter(); import geruntime; "
        "print(time.perf_counter() - start)"
    )
    times = [float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(1 + 3 * ROUNDS)]
    return 1e3 * statistics.median(times[1:])


def call_overhead(peers):
    inputs = WORKLOADS["bias + GELU"].inputs(1, 16)
    calls = {
        name: LIBRARIES[name](WORKLOADS["bias + GELU"], inputs, usable_cpus())
        for name in ["geruntime", *peers]
    }
    return {name: time * 1e6 for name, time in measure(calls).items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="*", choices=IMPORTS, default=list(IMPORTS))
    parser.add_argument("--job", nargs="+", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.job:
        print(json.dumps(globals()[arguments.job[0]](*arguments.job[1:])))
        return
    names = ["geruntime", *arguments.peers]
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    rows = {"import, beyond NumPy and ml_dtypes (ms)": {"geruntime": import_time()}}
    for workload in ("bias + GELU", "layer norm", "softmax"):
        rows[f"first {workload}, empty cache (ms)"] = {
            name: in_new_process(small_graph, name, workload)[0] for name in names
        }
    rows["first MiniLM, empty cache (ms)"] = {"geruntime": in_new_process(minilm, "geruntime")[0]}
    warm = {
        name: in_new_process(minilm, name, warm=True)
        for name in names
        if name in ("geruntime", "ONNX Runtime")
    }
    labels = [
        "first MiniLM, warm cache (ms)",
        "a new length on MiniLM, extra (ms)",
        "peak memory of MiniLM at 8×128 (MiB)",
    ]
    rows |= {
        label: {name: figures[index] for name, figures in warm.items()} for index, label in enumerate(labels)
    }
    for shape in ("deep", "wide"):
        for nodes in (1000, 10000):
            rows[f"first result of a {shape} graph of {nodes:,} nodes (ms)"] = {
                "geruntime": in_new_process(large_graph, shape, str(nodes))[0]
            }
    rows["a call on 16 elements (µs)"] = call_overhead(arguments.peers)
    print(describe_machine(usable_cpus(), ["onnxruntime", "jax", "torch"]), end="\n\n")
    print(
        table(
            ["", *names], ([label, *(figure(row.get(name)) for name in names)] for label, row in rows.items())
        )
    )


if __name__ == "__main__":
    main()
