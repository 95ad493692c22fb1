"""Times the fused kernels beside their peers, in microseconds."""

import argparse
import statistics

import numpy as np
from harness import describe_machine, figure, measure, table, usable_cpus
from peers import PEERS, on_geruntime
from workloads import WORKLOADS

SHAPES = [(1, 1024), (256, 1024), (4096, 1024), (1531, 777)]


def as_arrays(result):
    return [np.asarray(part) for part in (result if isinstance(result, tuple | list) else [result])]


def time_case(workload, shape, peers, threads):
    """Return the seconds that each library takes, having checked that they all agree."""
    inputs = workload.inputs(*shape)
    calls = {name: PEERS[name](workload, inputs, threads) for name in peers}
    calls = {"geruntime": on_geruntime(workload, inputs, threads)} | {
        k: call for k, call in calls.items() if call
    }
    expected = as_arrays(PEERS["NumPy"](workload, inputs, threads)())
    for name, call in calls.items():
        for got, wanted in zip(as_arrays(call()), expected, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4, err_msg=name)
    return measure(calls, rounds=9)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the workloads whose name contains this")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--threads", type=int, default=usable_cpus())
    arguments = parser.parse_args()
    rows, speedups = [], []
    for name, workload in WORKLOADS.items():
        for shape in SHAPES if arguments.only in name else ():
            times = time_case(workload, shape, arguments.peers, arguments.threads)
            ours = times.pop("geruntime")
            over_numpy = times["NumPy"] / ours if "NumPy" in times else None
            best = min((time for peer, time in times.items() if peer != "NumPy"), default=None)
            speedups += [best / ours] if best else []
            cells = [ours * 1e6, *(times[peer] * 1e6 if peer in times else None for peer in arguments.peers)]
            rows.append(
                [f"{name}, {shape[0]}×{shape[1]}", *map(figure, [*cells, over_numpy, best and best / ours])]
            )
    print(
        describe_machine(arguments.threads, ["numpy", "onnxruntime", "jax", "torch", "numexpr"]), end="\n\n"
    )
    print(table(["case (µs)", "geruntime", *arguments.peers, "× NumPy", "× fastest other"], rows))
    if speedups:
        mean, least = figure(statistics.geometric_mean(speedups)), figure(min(speedups))
        print(f"\nAgainst the fastest other: geometric mean {mean}×, least {least}×.")


if __name__ == "__main__":
    main()
