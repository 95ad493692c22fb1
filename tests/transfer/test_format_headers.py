"""The parts of the number formats that only generated kernels use: partial, strided and splat access."""

import ctypes
import mmap
import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

from geruntime.devices.cpu.instruction_sets import INSTRUCTION_SETS
from geruntime.transfer.variants import SUPPORTED_VARIANTS
from tests.processes import ROOT
from tests.transfer.copy_support import NUMPY, Guarded, expected_cast, random_array

PACKAGE = ROOT / "geruntime"
AVX2 = INSTRUCTION_SETS["avx2"].flags
BUILDS = {"2 lanes": (2, []), "4 lanes": (4, [])}
if "avx2" in SUPPORTED_VARIANTS:
    BUILDS = {"2 lanes": (2, []), "4 lanes, avx2": (4, AVX2), "8 lanes, avx2": (8, AVX2)}
if "avx512" in SUPPORTED_VARIANTS:
    BUILDS |= {f"{lanes} lanes, avx512": (lanes, ["-march=native"]) for lanes in (8, 16)}


@pytest.fixture(scope="module", params=BUILDS)
def call(request, tmp_path_factory):
    lanes, flags = BUILDS[request.param]
    library = tmp_path_factory.mktemp("formats") / "formats.so"
    command = [
        *shlex.split(os.environ.get("CC", "cc")), *flags, f"-DGE_LANES={lanes}", "-O2", "-ffp-contract=off",
        "-fno-trapping-math",
        "-Wall", "-Wextra", "-Werror", "-Wno-psabi", "-shared", "-fPIC",
        "-I", PACKAGE / "kernels" / "include", "-I", PACKAGE / "kernels" / "copy",
        Path(__file__).with_name("format_headers.c"), "-o", library,
    ]  # fmt: skip
    subprocess.run(command, check=True)
    functions = ctypes.CDLL(str(library))
    return lambda name, dst, src: functions[name](dst.ctypes, src.ctypes, ctypes.c_int64(len(dst)))


def before_a_forbidden_page(values):
    """A copy that ends where readable memory does, so that reading past it is a crash."""
    memory = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(memory[mmap.PAGESIZE :].ctypes, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = memory[mmap.PAGESIZE - values.nbytes : mmap.PAGESIZE].view(values.dtype)
    copy[...] = values
    return copy


def test_loads_and_stores_touch_only_their_elements(call):
    for name, dtype in NUMPY.items():
        for count in range(1, 35):
            src = before_a_forbidden_page(random_array((count,), name, seed=count))
            for function, step, start, expected in [
                ("spread", 3, src, src),
                ("reverse", 1, src[-1:], src[::-1]),
                ("fill", 1, src[-1:], src[-1:].repeat(count)),
            ]:
                dst = Guarded((count,), name, (step * dtype.itemsize,), offset=1)
                call(f"{function}_{name}", dst.array, start)
                dst.assert_holds_only(expected)


def test_casts_in_registers(call):
    with np.errstate(invalid="ignore"):
        exact = (np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32).astype(np.float64)
        values = np.concatenate([exact, exact * (1 + 2**-40), exact[:-1] * (1 + 2**-8 + 2**-40)])
    for name in NUMPY:
        dst = Guarded(values.shape, name)
        call(f"from_float64_{name}", dst.array, values)
        dst.assert_holds_only(expected_cast(values, name))
