"""The prebuilt product, for each instruction set that runs here, and with the register blocks of those that may not."""

import ctypes
import math
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import geruntime as ge
from geruntime.devices.cpu import backend
from geruntime.devices.cpu.compiler import INCLUDE, compiler_command
from geruntime.devices.cpu.instruction_sets import INSTRUCTION_SETS
from geruntime.transfer import variants
from tests import aarch64
from tests.plans import checked_plan, integers, snapshot

SOURCE = INCLUDE.parent / "product" / "product.c"
FOREIGN = {f"as {name}": INSTRUCTION_SETS[name] for name in ("avx512", "neon")}


@pytest.fixture(params=[*variants.SUPPORTED_VARIANTS, *FOREIGN])
def products(request, monkeypatch, tmp_path):
    if isa := FOREIGN.get(request.param):
        settings = [*isa.product_flags(4), "-DREGISTER=f32", "-DVARIANT=test"]
        flags = ["-shared", "-fPIC", "-Wno-psabi", f"-I{INCLUDE}", "-o", tmp_path / "product.so"]
        subprocess.run([*compiler_command(), SOURCE, *settings, *flags], check=True)
        table = ctypes.cast(ctypes.CDLL(tmp_path / "product.so").ge_next_f32_test, ctypes.c_void_p)
        address = ctypes.addressof(table)
        # Vectors of any width are correct on any processor, so only the instructions differ from the real thing.
        own = variants.active_variant()
        monkeypatch.setitem(INSTRUCTION_SETS, own, isa._replace(flags=INSTRUCTION_SETS[own].flags))
    else:
        before = variants.active_variant()
        variants.limit_variant(request.param)
        address = backend.active_products()
        variants.limit_variant(before)
    monkeypatch.setattr(backend, "active_products", lambda: address)
    yield  # noqa: PT022 (the table lives until here)


@pytest.mark.usefixtures("products")
def test_every_edge_of_a_block_is_numpys():
    any_size = ge.jit(lambda a, b: a @ b, dynamic={"a": {0: "m", 1: "k"}, "b": {0: "k", 1: "n"}})
    sizes = [(rows, 19, 7 * rows + 1) for rows in range(1, 16)] + [(13, 385, 81), (7, 770, 130), (3, 0, 70)]
    for m, k, n in sizes:
        a, b = integers(m, k), integers(k, n)
        np.testing.assert_array_equal(any_size(a, b), a @ b)
    for m, k, n in [*sizes[-3:], (1, 403, 150)]:
        a, b = integers(m, k), integers(k, n)
        np.testing.assert_array_equal(snapshot(lambda a, b=b: a @ b, a), a @ b)

    for channels, outputs in [(3, 16), (48, 88)]:
        image, filters = integers(2, channels, 9, 8), integers(outputs, channels, 3, 3)
        expected = np.einsum("ncyxij,ocij->noyx", sliding_window_view(image, (3, 3), (2, 3)), filters)
        np.testing.assert_array_equal(ge.jit(lambda x, f: ge.ops.conv(x, f))(image, filters), expected)


@pytest.mark.parametrize("products", ["as avx512"], indirect=True)
def test_tiles_end_where_blocks_of_64_columns_do(products, set_threads):
    set_threads(2)
    weights, filters = integers(384, 384), integers(384, 32, 1, 1)
    product = checked_plan(lambda x: x @ weights, integers(16, 384)).kernels[-1].tiling
    convolution = checked_plan(lambda x: ge.ops.conv(x, filters), integers(1, 32, 14, 14)).kernels[-1].tiling
    for tiled in (product, convolution):
        assert math.prod(tiled.tile[axis] for axis in tiled.layout.schedule.column_axes) in (64, 128)


@aarch64.needs_tools
@pytest.mark.parametrize("dtype", [np.dtype("f4"), np.dtype("f8"), np.dtype("u8")], ids=str)
def test_neon_under_qemu(dtype, tmp_path):
    settings = [
        *INSTRUCTION_SETS["neon"].product_flags(dtype.itemsize),
        f"-DREGISTER={dtype.kind}{8 * dtype.itemsize}",
        "-DVARIANT=neon",
    ]
    flags = ["-O2", "-static", f"-I{INCLUDE}", f"-I{SOURCE.parent}", "-o", tmp_path / "driver"]
    subprocess.run(
        [aarch64.COMPILER, Path(__file__).with_name("product_driver.c"), *settings, *flags], check=True
    )
    for m, k, n in [(11, 401, 37), (14, 19, 16), (1, 403, 150)]:
        a, b = (np.abs(integers(*shape)).astype(dtype) for shape in ((m, k), (k, n)))
        command = [aarch64.EMULATOR, tmp_path / "driver", *map(str, (m, k, n))]
        panels = np.frombuffer(subprocess.check_output(command, input=a.T.tobytes() + b.tobytes()), dtype)
        np.testing.assert_array_equal(np.hstack(panels.reshape(-1, m, 16))[:, :n], a @ b)
