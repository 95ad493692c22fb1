"""Runs the cells and the textbook programs on Numba, with the least rewriting that it needs."""

import inspect
import re
import warnings
from functools import cache
from types import FunctionType

import numba
import numpy as np
from numba.extending import overload, register_jitable

warnings.simplefilter("ignore", numba.NumbaPerformanceWarning)

# Pieces of source that Numba refuses, and what it gets instead.
REWRITES = {
    "life": {
        "sum(np.roll(np.roll(board, i, 0), j, 1) for i in (-1, 0, 1) for j in (-1, 0, 1) if (i, j) != (0, 0))": (
            "np.zeros_like(board)\n"
            "        for i in (-1, 0, 1):\n"
            "            for j in (-1, 0, 1):\n"
            "                if (i, j) != (0, 0): nb += np.roll(np.roll(board, i, 0), j, 1)"
        )
    },
    "metropolis": {"rng.integers(32)": "rng.integers(0, 32)"},
    "gaussian_elimination": {"A[[k, p]] = A[[p, k]]": "A[np.array([k, p])] = A[np.array([p, k])]"},
    "knapsack": {", start=1)": ", 1)"},
    "recursive_filter": {"sum(": "sum([", "if n >= k)": "if n >= k])"},
    "matrix_chain": {"dtype=int)": "dtype=np.int64)"},
    "traffic": {"dtype=int)": "dtype=np.int64)"},
    "lattice_boltzmann": {
        "np.roll(f[i], (cy[i], cx[i]), axis=(0, 1))": "np.roll(np.roll(f[i], cy[i], 0), cx[i], 1)"
    },
    "gauss_seidel": {"ord=np.inf": "np.inf"},
    "bootstrap": {"[2.5, 97.5]": "np.array([2.5, 97.5])"},
    "butterflies": {"astype(complex)": "astype(np.complex128)"},
    "kalman": {
        "[0, 0, 1, 0], [0, 0, 0, 1]": "[0, 0, 1.0, 0], [0, 0, 0, 1.0]",
        "track = []": "track = np.empty((len(measurements), 2))",
        "for z in measurements": "for t, z in enumerate(measurements)",
        "track.append(x[:2])": "track[t] = x[:2]",
        "np.array(track)": "track",
    },
    "max_pooling": {
        "out[n, i, j] = patch.max(axis=(0, 1))": "for c in range(channels): out[n, i, j, c] = patch[:, :, c].max()"
    },
    "sobel": {
        'np.pad(image.astype(float), 1, mode="edge")': (
            "np.vstack((image[:1], image, image[-1:])).astype(np.float64)\n"
            "    padded = np.hstack((padded[:, :1], padded, padded[:, -1:]))"
        )
    },
}


@overload(np.roll, jit_options={"boundscheck": True})
def _roll_along_an_axis(a, shift, axis):
    """Numba's own np.roll takes no axis. This one takes matrices."""

    def roll(a, shift, axis):
        rows, columns = a.shape
        down, right = (shift % rows, 0) if axis == 0 else (0, shift % columns)
        rolled = np.empty_like(a)
        for i in range(rows):
            for j in range(columns):
                rolled[i, j] = a[i - down, j - right]
        return rolled

    return roll


_allow_calls = cache(register_jitable(boundscheck=True))


def on_numba(name, function):
    """Return `function` compiled by Numba, with the helpers that stand beside it."""
    source = re.search(r"^def .*", inspect.getsource(function), re.MULTILINE | re.DOTALL)[0]
    for old, new in REWRITES.get(name, {}).items():
        assert old in source, f"{name} has no {old!r}"
        source = source.replace(old, new)
    namespace = dict(function.__globals__)
    for helper in namespace.values():
        if isinstance(helper, FunctionType) and helper.__globals__ is function.__globals__:
            _allow_calls(helper)
    exec(source, namespace)
    return numba.njit(boundscheck=True)(namespace[function.__name__])
