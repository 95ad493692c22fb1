"""Casts, transposes and layouts: geruntime beside NumPy, PyTorch, JAX and the limit that memory sets.

python benchmarks/copies.py [--only TEXT] [--threads N] [--rounds N] [--no-peers]
"""

import argparse
import statistics
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from harness import describe_machine, figure, measure, table, usable_cpus

import geruntime as ge
from geruntime.core.dtypes import as_dtype

PEERS = ["NumPy", "PyTorch", "JAX"]
SQUARE = (4096, 4096)


class Case(NamedTuple):
    shape: tuple[int, ...]
    source: str
    target: str
    permutation: str = ""
    format: str = "ND"

    def __str__(self):
        dtypes = self.source if self.source == self.target else f"{self.source} -> {self.target}"
        change = f"perm {self.permutation}" if self.permutation else self.format.replace("ND", "")
        return ", ".join(filter(None, ["x".join(map(str, self.shape)) + " " + dtypes, change]))


CASES = [
    Case(SQUARE, "float32", "float32"),
    Case(SQUARE, "float32", "float16"),
    Case(SQUARE, "float32", "bfloat16"),
    Case(SQUARE, "float32", "float8_e4m3fn"),
    Case(SQUARE, "bfloat16", "float8_e5m2"),
    Case(SQUARE, "float8_e4m3fn", "float32"),
    Case(SQUARE, "float32", "hifloat8"),
    Case(SQUARE, "hifloat8", "float32"),
    Case(SQUARE, "float32", "float32", "10"),
    Case(SQUARE, "float32", "bfloat16", "10"),
    Case((64, 512, 512), "float16", "float16", "021"),
    Case((256, 256, 256), "float32", "float32", "210"),
    Case((16, 512, 16, 64), "float32", "float32", "0213"),
    Case((16, 64, 112, 112), "float32", "float32", "0321"),
    Case((64, 224, 224, 3), "uint8", "float32", "0312"),
    Case(SQUARE, "float16", "float16", format="FRACTAL_NZ"),
    Case(SQUARE, "float32", "float16", format="FRACTAL_NZ"),
    Case((4099, 4091), "float32", "float32", "10"),
    Case((251, 263, 257), "float32", "bfloat16", "210"),
    Case((61, 3, 223, 227), "float32", "uint8", "0231"),
    Case((701, 703), "float32", "float32", "10"),
]


def random_source(case):
    """Return the array in memory, the shape to view it as, and the order of that view's axes in the result."""
    values = np.random.default_rng(0).standard_normal(case.shape, np.float32)
    if "uint8" in (case.source, case.target):
        values = np.clip(128 + 40 * values, 0, 255)
    values = values.astype(as_dtype(case.source).numpy)
    if case.format == "FRACTAL_NZ":  # With no padding, the peers can do it as a permutation.
        return values, (case.shape[0], case.shape[1] // 16, 16), (1, 0, 2)
    return values, case.shape, tuple(map(int, case.permutation or range(values.ndim)))


def geruntime_copy(case, values, src, dst):
    if case.format != "ND":
        tensor = ge.tensor(values)
        return lambda: tensor.to_format(case.format, dtype=case.target).storage().numpy()
    return lambda: ge.copy(dst, src) or dst


def peer_copies(case, values, view_shape, axes, dst):
    import jax
    import torch

    def to_torch(array, name):
        return torch.from_numpy(array.view(f"u{array.itemsize}")).view(getattr(torch, name))

    src = values.reshape(view_shape).transpose(axes)
    peers = {"NumPy": lambda: np.copyto(dst, src, casting="unsafe") or dst}
    if "hifloat8" not in (case.source, case.target):
        torch_dst, torch_src = to_torch(dst, case.target), to_torch(src, case.source)
        jax_src = jax.numpy.asarray(values)
        jitted = jax.jit(lambda x: x.reshape(view_shape).transpose(axes).astype(dst.dtype))
        peers["PyTorch"] = lambda: (torch_dst.copy_(torch_src), dst)[1]
        peers["JAX"] = lambda: jitted(jax_src).block_until_ready()
    return peers


def plain_copy(traffic, pool, threads):
    """The limit: the C library's memcpy on every thread, reading and writing `traffic` bytes in all."""
    dst, src = np.ones((2, threads, traffic // 2 // threads), np.uint8)

    def copy():
        others = [pool.submit(np.copyto, *share) for share in zip(dst[1:], src[1:], strict=True)]
        np.copyto(dst[0], src[0])
        for other in others:
            other.result()

    return copy


def time_case(case, options, pool):
    values, view_shape, axes = random_source(case)
    src = values.reshape(view_shape).transpose(axes)
    expected = values.astype(as_dtype(case.target).numpy).reshape(view_shape).transpose(axes).copy()
    dst = np.empty_like(expected)
    contenders = {"geruntime": geruntime_copy(case, values, src, dst)}
    if options.peers:
        contenders |= peer_copies(case, values, view_shape, axes, dst)
    for name, call in contenders.items():
        dst.view(np.uint8)[...] = 0
        if np.asarray(call()).tobytes() != expected.tobytes():
            raise SystemExit(f"{name} is wrong on {case}")
    contenders["limit"] = plain_copy(values.nbytes + dst.nbytes, pool, options.threads)
    return measure(contenders, rounds=options.rounds)


def time_small_copy(rounds):
    import torch

    dst, src = np.empty(16, np.float32), np.ones(16, np.float32)
    ge_dst, ge_src = ge.tensor(dst), ge.tensor(src)
    torch_dst, torch_src = torch.from_numpy(dst), torch.from_numpy(src)
    plan = ge.plan_copy(dst, src)
    contenders = {
        "ge.copy of Tensors": lambda: ge.copy(ge_dst, ge_src),
        "ge.copy of ndarrays": lambda: ge.copy(dst, src),
        "plan.run": lambda: plan.run(),
        "NumPy": lambda: np.copyto(dst, src),
        "PyTorch": lambda: torch_dst.copy_(torch_src),
    }
    return measure(contenders, rounds=rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", help="run the cases whose names contain this")
    parser.add_argument("--threads", type=int, default=usable_cpus(), help="JAX always uses every CPU")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-peers", dest="peers", action="store_false", help="compare with the limit only")
    options = parser.parse_args()
    ge.set_num_threads(options.threads)
    if options.peers:
        import torch

        torch.set_num_threads(options.threads)
    print(describe_machine(options.threads, ["numpy", "torch", "jax"] if options.peers else []), end="\n\n")

    rows, speedups = [], []
    with ThreadPoolExecutor(options.threads) as pool:
        for case in (case for case in CASES if options.only in str(case)):
            times = time_case(case, options, pool)
            peer = min((times[name] for name in PEERS if name in times), default=None)
            speedups.append(peer and peer / times["geruntime"])
            columns = [times.get(name) and times[name] * 1e3 for name in ["limit", "geruntime", *PEERS]]
            ratios = [f"{times['geruntime'] / times['limit']:.2f}", figure(speedups[-1])]
            rows.append([str(case), *map(figure, columns), *ratios])
    print(table(["ms", "limit", "geruntime", *PEERS, "time / limit", "best peer / time"], rows))
    if options.peers and rows:
        print(f"\nGeometric mean: {statistics.geometric_mean(speedups):.1f} times the fastest peer.\n")
        small = time_small_copy(options.rounds)
        print(table(["16 float32 elements", *small], [["us", *(figure(t * 1e6) for t in small.values())]]))


if __name__ == "__main__":
    main()
