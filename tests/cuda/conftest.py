"""The `gpu` fixture: the machine's GPU if it has one, and else an emulated one behind NVIDIA's real bindings."""

import gc
import os
import shutil
import sys
from functools import cache, partial

import pytest

import geruntime as ge
from geruntime.core.device import get_device
from tests.cuda.emulated_cublas import emulated_cublas


@cache
def has_gpu():
    return "cuda:0" in ge.devices()


def pytest_runtest_setup(item):
    pytest.importorskip("cuda.bindings", reason="needs the packages of geruntime[cuda]")
    if os.environ.get("GERUNTIME_REQUIRE_GPU"):
        get_device("cuda")
    if item.get_closest_marker("real_gpu") and not has_gpu():
        pytest.skip("needs an NVIDIA GPU")
    if item.get_closest_marker("slow_to_emulate") and not (
        has_gpu() or os.environ.get("GERUNTIME_EMULATE_ALL")
    ):
        pytest.skip("needs an NVIDIA GPU, or GERUNTIME_EMULATE_ALL=1 and a few minutes")


@pytest.fixture(scope="session")
def emulation(tmp_path_factory):
    """The emulated GPU, or None where there is a real one. A process cannot unload it, but can switch it off."""
    if has_gpu():
        return None
    if sys.platform != "linux" or not shutil.which("g++") or "libcuda." in open_libraries():
        pytest.skip("needs an NVIDIA GPU, or Linux with g++ and no NVIDIA driver to emulate one")
    from tests.cuda.emulated_gpu import EmulatedGpu

    return EmulatedGpu(tmp_path_factory.mktemp("gpu"))


def open_libraries():
    with open("/proc/self/maps") as maps:  # noqa: PTH123
        return maps.read()


@pytest.fixture(scope="module")
def device(emulation):
    from geruntime.devices import BACK_ENDS, _found, _why_none
    from geruntime.devices.cuda import allocator, compiler, cublas, discover

    with pytest.MonkeyPatch.context() as patch:
        # Blocks of the very size that was asked for let a memory checker see an overrun of one byte.
        patch.setattr(allocator, "capacity_for", lambda size: max(size, 1))
        if emulation:
            toolchain = (*compiler._toolchain(), emulation.nvrtc.version)
            patch.setattr(emulation, "is_present", True)
            patch.setattr(compiler, "compile_cubin", emulation.nvrtc.compile)
            patch.setattr(compiler, "_toolchain", lambda: toolchain)
            patch.setattr(cublas, "load_library", partial(emulated_cublas, emulation))
            emulation.devices = getattr(emulation, "devices", None) or discover()
            patch.setitem(_found, BACK_ENDS["cuda"], emulation.devices)
            patch.delitem(_why_none, BACK_ENDS["cuda"], raising=False)
        yield get_device("cuda")
        gc.collect()
        ge.empty_cache()


@pytest.fixture
def gpu(device, emulation):
    yield device.gpu
    ge.zeros(1, device="cuda").numpy()  # whatever is still queued may yet fail
    if emulation:
        errors, emulation.errors = emulation.errors, []
        assert not errors
        assert not emulation.contexts


@pytest.fixture
def emulated(gpu, emulation):
    """The emulated GPU, for tests that count the driver's calls or take a feature away."""
    if not emulation:
        pytest.skip("looks inside the emulated driver")
    emulation.calls.clear()
    return emulation
