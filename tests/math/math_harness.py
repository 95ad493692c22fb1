"""Compiles the math headers into a program, and calls their functions on NumPy arrays.

`CC` picks the compiler. To test another processor, name a cross compiler there and its emulator in
`EMULATOR`; only the baseline builds run then.
"""

import os
import shlex
import subprocess
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
INCLUDE = HERE.parents[1] / "geruntime" / "kernels" / "include"
COMPILER = shlex.split(os.environ.get("CC", "cc"))
EMULATOR = shlex.split(os.environ.get("EMULATOR", ""))

FLAGS = ["-O2", "-ffp-contract=off", "-fno-trapping-math", "-Wall", "-Wextra", "-Werror", "-Wno-psabi"]

REGISTERS = {
    "bool": "bool",
    "int32": "i32",
    "uint32": "u32",
    "int64": "i64",
    "uint64": "u64",
    "float32": "f32",
    "float64": "f64",
    "complex64": "c64",
    "complex128": "c128",
}
FLOATS = ["float32", "float64"]
INTEGERS = ["int32", "uint32", "int64", "uint64"]
COMPLEXES = ["complex64", "complex128"]

PREDICATES = ["signbit", "isnan", "isinf", "isfinite", "equal", "not_equal", "less", "less_equal"]


def numpy_loops(names, dtypes):
    """Each (name, dtype) for which NumPy's ufunc has a loop."""
    return [
        (name, dtype)
        for name in names.split()
        for dtype in dtypes
        if any(
            all(np.dtype(code) == dtype for code in loop.partition("->")[0])
            for loop in getattr(np, name).types
        )
    ]


ARITHMETIC = [
    *numpy_loops(
        "add subtract multiply divide floor_divide remainder fmod negative absolute sign maximum minimum "
        "fmax fmin sqrt floor ceil trunc rint copysign signbit isnan isinf isfinite equal not_equal less "
        "less_equal bitwise_and bitwise_or bitwise_xor invert left_shift right_shift",
        ["bool", *INTEGERS, *FLOATS],
    ),
    *numpy_loops("power gcd bitwise_count", INTEGERS),
    *numpy_loops("nextafter", FLOATS),
    *numpy_loops(
        "add subtract multiply divide negative conjugate equal not_equal isnan isinf isfinite", COMPLEXES
    ),
]
TRANSCENDENTAL = [
    *numpy_loops(
        "exp exp2 expm1 log log2 log10 log1p power cbrt logaddexp logaddexp2 sinh cosh tanh arcsinh arccosh "
        "arctanh sin cos tan arcsin arccos arctan arctan2 hypot",
        FLOATS,
    ),
    *[("erf", dtype) for dtype in FLOATS],
]
# These have tests of their own.
SPECIAL = [(name, dtype) for name in ("exp_of_nonpositive", "erfc", "gammaln") for dtype in FLOATS]
SPECIAL += numpy_loops("exp log sqrt", COMPLEXES)


def arity(name):
    return getattr(np, name).nin if hasattr(np, name) else 1


def result_dtype(name, dtype):
    return "bool" if name in PREDICATES else dtype


def symbol(name, dtype):
    return f"ge_{name}_{REGISTERS[dtype]}"


def register_bytes(flags):
    """How wide vector.h takes a register to be under these flags."""
    command = [*COMPILER, *flags, "-DGE_LANES=4", f"-I{INCLUDE}", "-E", "-P", "-x", "c", "-"]
    source = '#include "vector.h"\nGE_REGISTER_BYTES'
    return int(subprocess.check_output(command, input=source, text=True).split()[-1])


class Harness:
    """One build of harness.c."""

    def __init__(self, folder, flags, lanes):
        self.lanes, self.program = lanes, folder / "harness"
        rows = [
            f"{'UNARY' if arity(name) == 1 else 'BINARY'}({symbol(name, dtype)}, "
            f"ge_{REGISTERS[dtype]}, ge_{REGISTERS[result_dtype(name, dtype)]})"
            for name, dtype in ARITHMETIC + TRANSCENDENTAL + SPECIAL
        ]
        (folder / "functions.h").write_text(f"#define FUNCTIONS {' '.join(rows)}\n")
        options = [*FLAGS, *flags, f"-DGE_LANES={lanes}", f"-I{INCLUDE}", f"-I{folder}"]
        subprocess.run([*COMPILER, *options, HERE / "harness.c", "-o", self.program, "-lm"], check=True)

    def __call__(self, name, *operands):
        dtype, size = operands[0].dtype.name, operands[0].size
        registers = np.stack([self._to_registers(operand) for operand in operands], axis=1)
        command = [*EMULATOR, self.program, symbol(name, dtype)]
        output = subprocess.check_output(command, input=registers.tobytes())
        return self._from_registers(output, np.dtype(result_dtype(name, dtype)))[:size]

    def _to_registers(self, values):
        rows = np.pad(values, (0, -values.size % self.lanes), mode="edge").reshape(-1, self.lanes)
        if rows.dtype.kind == "c":
            return np.stack([rows.real, rows.imag], axis=1)
        return -rows.astype(np.int32) if rows.dtype.kind == "b" else rows

    def _from_registers(self, data, dtype):
        if dtype.kind == "b":
            masks = np.frombuffer(data, np.int32)
            assert np.isin(masks, (0, -1)).all()
            return masks != 0
        if dtype.kind == "c":
            parts = np.frombuffer(data, np.finfo(dtype).dtype).reshape(-1, 2, self.lanes)
            return parts.transpose(0, 2, 1).ravel().view(dtype)
        return np.frombuffer(data, dtype)
