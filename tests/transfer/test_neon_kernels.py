"""The prebuilt kernels for AArch64, cross-compiled and run under QEMU, against NumPy."""

import io
import subprocess
from pathlib import Path

import numpy as np
import pytest

import geruntime as ge
from tests.aarch64 import COMPILER, EMULATOR, needs_tools
from tests.transfer.copy_support import NUMPY, assert_same, expected_cast, hard_values, random_array

KERNELS = Path(ge.__file__).parent / "kernels" / "copy"
CAST_GROUP = 32

pytestmark = needs_tools


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("neon")
    common = [
        COMPILER,
        "-DVARIANT=neon",
        "-ffp-contract=off",
        "-fwrapv",
        f"-I{KERNELS}",
        f"-I{KERNELS}/../include",
    ]
    objects = {  # as setup.py builds them
        "narrow.o": [KERNELS / "casts.c", "-O2", "-DGE_LANES=4", "-DWIDE=0"],
        "wide.o": [KERNELS / "casts.c", "-O2", "-DGE_LANES=2", "-DWIDE=1"],
        "moves.o": [KERNELS / "moves.c", "-O3", "-DGE_LANES=4"],
    }
    for name, arguments in objects.items():
        subprocess.run([*common, "-c", *arguments, "-o", name], cwd=folder, check=True)
    driver = Path(__file__).with_name("kernel_driver.c")
    subprocess.run([*common, "-static", driver, *objects, "-o", "driver"], cwd=folder, check=True)
    return lambda data, *words: subprocess.check_output(
        [EMULATOR, folder / "driver", *map(str, words)], input=data.tobytes()
    )


@pytest.mark.parametrize("source", NUMPY)
def test_every_pair_of_dtypes(drive, source):
    values = hard_values(source)
    values = np.resize(values, values.size + -values.size % CAST_GROUP)
    output = io.BytesIO(drive(values, "cast", source, values.size))
    for saturate in (False, True):
        for target, dtype in NUMPY.items():
            result = np.frombuffer(output.read(values.size * dtype.itemsize), dtype)
            assert_same(result, expected_cast(values, target, saturate))


# Each kind of plane, as a shape and the source's strides in elements. The destination is dense.
BOXES = {
    "transposed": ((37, 45), (1, 37)),
    "split": ((3, 50), (1, 3)),
    "interleaved": ((50, 4), (1, 50)),
    "reversed": ((3, 41), (41, -1)),
    "every other": ((3, 41), (90, 2)),
    "broadcast": ((5, 41), (1, 0)),
    "rows": ((2, 5, 39), (-40, 80, 1)),
}


@pytest.mark.parametrize("box", BOXES)
def test_moves(drive, box):
    shape, steps = BOXES[box]
    size = 1 << 16
    memory = random_array((size,), "uint8")
    for unit in (1, 2, 4, 8, 16):
        expected = np.zeros(size, np.uint8)
        src = np.ndarray(shape, f"V{unit}", memory, size // 2, [step * unit for step in steps])
        dst = np.ndarray(shape, f"V{unit}", expected, size // 2)
        dst[...] = src
        innermost_first = np.transpose([shape, dst.strides, src.strides])[::-1]
        assert drive(memory, "move", size, unit, *innermost_first.flat) == expected.tobytes()


def test_streaming(drive):
    memory = random_array((1000,), "uint8")
    assert drive(memory, "stream", 1000, 7) == np.pad(memory[7:-7], 7).tobytes()
