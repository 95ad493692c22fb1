"""Times each elementwise op, reduction and movement alone, beside NumPy on one thread, and prints the worst first."""

import argparse
import statistics
import time
from functools import partial

import numpy as np
import scipy.special
from harness import describe_machine, figure, measure, table

import geruntime as ge
from geruntime.graph.op import OPS
from geruntime.graph.table import Function

DTYPES = ["bool", "uint8", "int16", "int32", "int64", "float16", "float32", "float64", "complex128"]
SIDE = 1000

# The rows that are no ufunc, and forms that take another way than their row does. m is x as a square.
# Beside each are the kinds of dtype that it is timed in.
FORMS = {
    "np.where(c, x, y)": "biufc", "x.astype('float32')": "biuf", "x.astype('uint8')": "bif", "x.imag + 1": "c",
    "np.angle(x)": "c", "x ** -3": "f", "x ** 6": "iufc", "x ** 1.5": "f", "x ** 2.2": "f", "x // 7": "iuf",
    "x % 7": "iu", "x >> 2": "iu", "x > 1": "iuf", "x.sum()": "biufc", "m.sum(0)": "biufc", "m.sum(1)": "biufc",
    "np.count_nonzero(x)": "b", "near_one.prod()": "ifc", "near_one.reshape(m.shape).prod(0)": "if", "x.max()": "iuf",
    "m.min(0)": "iuf", "m.max(1)": "iuf", "x.argmax()": "iuf", "m.argmax(1)": "iuf", "x.any()": "bif",
    "zeros.any()": "bif", "near_one.all()": "b", "x.cumsum()": "biufc", "m.cumsum(0)": "if", "x[picks]": "uif",
    "np.concatenate([x, y])": "uf", "m.T.copy()": "uf", "np.roll(m, 1, 1)": "uf", "np.convolve(x, y[:5])": "if",
    "np.convolve(x, y[:64], 'same')": "if",
    "np.roll(m, 1, 0) + np.roll(m, -1, 0) + np.roll(m, 1, 1) + np.roll(m, -1, 1) - 4 * m": "uf",
    **{f"special.{name}(x)": "f" for name in ("ndtr", "expit", "logit", "log_expit")}, "special.xlogy(x, y)": "f",
    "np.ldexp(x, 3)": "f", "np.frexp(x)": "f", "np.modf(x)": "f",
}  # fmt: skip


def forms():
    """Return every expression that is timed, with the kinds of dtype that it takes."""
    rows = {
        f"{module}.{op.name}({', '.join('xy'[: op.arity])})": op.accepts
        for op in OPS.values()
        for module, library in (("special", scipy.special), ("np", np))
        if isinstance(op, Function)
        and isinstance(getattr(library, op.name, None), np.ufunc)
        and (library is np or not hasattr(np, op.name))
    }
    return rows | FORMS


def operands(dtype):
    """Return arrays of a million elements, on which every op but arccosh has ordinary values."""
    random, kind, size = np.random.default_rng(0), np.dtype(dtype).kind, SIDE * SIDE

    def sample(top):
        if kind in "biu":
            return random.integers(kind != "b", 2 if kind == "b" else top, size).astype(dtype)
        re, im = random.uniform(0.05, 0.95, (2, size))
        return (re + 1j * im if kind == "c" else re).astype(dtype)

    x, y = sample(100), sample(8)
    return {
        "x": x,
        "y": y,
        "m": x.reshape(SIDE, SIDE),
        "c": random.random(size) < 0.5,
        "zeros": x != x if kind == "b" else x * 0,
        "near_one": (1 + random.standard_normal(size) * 1e-4 * (kind in "fc")).astype(dtype),
        "picks": random.integers(0, size, size),
    }


def contenders(form, arrays):
    """Return NumPy's call and ours, having checked that they agree."""
    names = [name for name in compile(form, "form", "eval").co_names if name in arrays]
    function = eval(f"lambda {', '.join(names)}: {form}", {"np": np, "special": scipy.special})
    given = [arrays[name] + 1 if "arccosh" in form else arrays[name] for name in names]
    model = ge.compile(ge.trace(function, *given))
    expected = np.asarray(function(*given))
    # NumPy sums float16 in float16.
    tolerance = 0 if expected.dtype.kind in "biu" else np.inf if given[-1].dtype == np.float16 else 2e-3
    assert np.isclose(
        np.asarray(model(*given)), expected, rtol=tolerance, atol=tolerance, equal_nan=True
    ).all(), form
    return {"geruntime": partial(model, *given), "NumPy": partial(function, *given)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", default=[""], help="time the forms that contain one of these")
    parser.add_argument("--dtypes", nargs="*", default=DTYPES)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--worst", type=int, default=20, help="how many rows to print")
    arguments = parser.parse_args()
    ge.set_num_threads(1)
    np.seterr(all="ignore")
    rows = []
    for dtype in arguments.dtypes:
        arrays = operands(dtype)
        for form, kinds in forms().items():
            is_traced = (form, dtype) != ("np.nextafter(x, y)", "float16")
            if is_traced and np.dtype(dtype).kind in kinds and any(part in form for part in arguments.only):
                times = measure(
                    contenders(form, arrays),
                    rounds=arguments.rounds,
                    turn_seconds=0.003,
                    idle_seconds=0,
                    clock=time.thread_time,
                )
                rows.append((times["NumPy"] / times["geruntime"], f"`{form}`, {dtype}", *times.values()))
    print(describe_machine(1, ["numpy", "scipy"]), end="\n\n")
    lines = [
        [name, *map(figure, (ours * 1e6, theirs * 1e6, ratio))]
        for ratio, name, ours, theirs in sorted(rows)[: arguments.worst]
    ]
    print(table(["op (µs)", "geruntime", "NumPy", "× NumPy"], lines))
    ratios = [row[0] for row in rows]
    mean, slow = figure(statistics.geometric_mean(ratios)), sum(ratio < 0.9 for ratio in ratios)
    print(f"\nOf {len(rows)} ops, {slow} are below 0.9× NumPy. The geometric mean is {mean}×.")


if __name__ == "__main__":
    main()
