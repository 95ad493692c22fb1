"""Times fused transposes that keep the last axis, tiled for their class and as any other map."""

import argparse
from functools import partial
from unittest.mock import patch

import numpy as np
from harness import describe_machine, figure, measure, table, usable_cpus

import geruntime as ge
from geruntime.devices.cpu import tiling

CASES = [
    ((1024, 1024, 4), (1, 0, 2)),
    ((2000, 1500, 3), (1, 0, 2)),
    ((512, 512, 16), (1, 0, 2)),
    ((700, 500, 16), (1, 0, 2)),
    ((256, 256, 64), (1, 0, 2)),
    ((4, 2048, 32, 32), (0, 2, 1, 3)),
    ((8, 512, 16, 64), (0, 2, 1, 3)),
    ((64, 16, 256, 16), (2, 1, 0, 3)),
]


def planned(x, permutation):
    model = ge.compile(ge.trace(lambda x: x.transpose(permutation) + 1, x))
    np.testing.assert_array_equal(model(x), x.transpose(permutation) + 1)
    return partial(model, x)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=usable_cpus())
    threads = parser.parse_args().threads
    ge.set_num_threads(threads)
    rows = []
    for shape, permutation in CASES:
        x = np.random.default_rng(0).random(shape, np.float32)
        with patch.object(tiling, "MOVING_ROWS", ()):
            plain = planned(x, permutation)
        times = measure({"class": planned(x, permutation), "map": plain}, idle_seconds=0)
        name = f"{'×'.join(map(str, shape))} by {''.join(map(str, permutation))}"
        rows.append([name, *(figure(seconds * 1e3) for seconds in times.values())])
    print(describe_machine(threads, ["numpy"]), end="\n\n")
    print(table(["ms", "by its class", "as any map"], rows))


if __name__ == "__main__":
    main()
