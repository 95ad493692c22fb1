"""A GPU is shared: with other libraries, other threads and the driver's own needs."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest

import geruntime as ge
from tests.cuda.cuda_kernels import normal
from tests.processes import python

pytestmark = pytest.mark.usefixtures("gpu")


def compiled(function, *arrays):
    return ge.compile(ge.trace(function, *arrays), device="cuda")


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a PyTorch that was built for CUDA")
    return torch


EXPORTS = {
    "to a stream": lambda tensor, stream: tensor.__dlpack__(stream=stream),
    "with no handshake": lambda tensor, stream: tensor[1:].__dlpack__(stream=-1),
    "by the array interface": lambda tensor, stream: tensor.__cuda_array_interface__,
}


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize("is_in_a_slab", [False, True])
@pytest.mark.parametrize("empties_cache", [False, True])
def test_an_exported_block_is_not_reused_under_a_reader(gpu, export, is_in_a_slab, empties_cache):
    from geruntime.core.tensor import allocate
    from geruntime.devices.cuda.driver import DEFAULT_STREAM, api, call

    def upload(value):
        return ge.to_device([np.full(77, value, np.uint8)] * 2, "cuda", batch=is_in_a_slab)

    tensors, theirs, seen = (
        upload(1),
        gpu.context.stream(is_blocking=False),
        allocate(77, "uint8", gpu.pinned),
    )
    EXPORTS[export](tensors[1], int(theirs.handle))
    gpu.context.order(DEFAULT_STREAM, int(theirs.handle))
    with gpu.context:
        call(api.cuMemcpyDtoHAsync, seen.address, tensors[1].address, 77, theirs.handle)
        del tensors
        if empties_cache:
            ge.empty_cache()
        assert [x.tolist() for x in upload(2)] == [[2] * 77] * 2
        call(api.cuStreamSynchronize, theirs.handle)
    assert seen.tolist() == [1] * 77


@pytest.mark.real_gpu
def test_pytorch_may_still_be_reading_a_tensor_that_it_has_dropped(torch):
    with torch.cuda.stream(torch.cuda.Stream()):
        theirs = torch.from_dlpack(ge.tensor(np.ones(1 << 20, np.float32), device="cuda"))
        total = theirs.sum()
        torch.cuda._sleep(200_000_000)
        total = theirs.sum()
        del theirs
        ge.tensor(np.zeros(1 << 20, np.float32), device="cuda").numpy()
        assert total.item() == 1 << 20


def test_only_blocks_that_were_exported_wait_for_other_streams(emulated):
    ge.empty_cache()
    emulated.calls.clear()
    for _ in range(3):
        ge.empty(99, device="cuda")
    assert not emulated.calls["cuCtxRecordEvent"]
    for _ in range(3):
        ge.empty(99, device="cuda").__dlpack__()
    assert (emulated.calls["cuCtxRecordEvent"], emulated.calls["cuMemAlloc"]) == (2, 1)


class Foreign:
    """Another library's array, which like PyTorch's can be exported only while its GPU is the current one."""

    def __init__(self, tensor, emulation=None, device_type=2):
        self.tensor, self.emulation, self.device_type = tensor, emulation, device_type

    def __dlpack_device__(self):
        return self.device_type, self.tensor.__dlpack_device__()[1]

    def __dlpack__(self, **request):
        if self.emulation and (self.emulation.contexts or [0])[-1] != self.__dlpack_device__()[1]:
            raise BufferError("the tensor is not on the current device")
        assert request["stream"] == 1
        capsule = self.tensor.__dlpack__(**request)
        pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )(capsule, b"dltensor_versioned")
        ctypes.c_int32.from_address(pointer + 40).value = self.device_type
        return capsule


def interface_only(tensor):
    return SimpleNamespace(__cuda_array_interface__=tensor.__cuda_array_interface__, owner=tensor)


def test_memory_of_a_second_gpu_is_known_as_such(emulated, monkeypatch):
    from geruntime.devices.cuda.driver import api

    # As cuda-bindings 13.2 to 13.4 answer.
    monkeypatch.setattr(api, "cuPointerGetAttribute", lambda *_: (api.CUresult.CUDA_SUCCESS, 0))
    second = ge.tensor([1, 2], device="cuda:1")
    for foreign in interface_only(second), Foreign(second, emulated):
        shared = ge.tensor(foreign)
        assert (shared.device, shared.address, shared.tolist()) == ("cuda:1", second.address, [1, 2])


FOREIGN = {"dlpack": Foreign, "managed": lambda x: Foreign(x, device_type=13), "interface": interface_only}


@pytest.mark.parametrize("kind", FOREIGN)
@pytest.mark.parametrize("is_jit", [False, True])
def test_another_librarys_array_stays_on_the_gpu(kind, is_jit):
    x = normal(5, 3)
    model = ge.jit(lambda x: x * 2, device="cuda") if is_jit else compiled(lambda x: x * 2, x)
    for _ in range(2):
        result = model(FOREIGN[kind](ge.tensor(x, device="cuda")))
        assert (type(result), result.device) == (ge.Tensor, "cuda:0")
        np.testing.assert_array_equal(result.numpy(), x * 2)


@pytest.mark.real_gpu
def test_pytorch_tensors_stay_on_the_gpu(torch):
    x = normal(5, 3)
    result = compiled(lambda x: x * 2, x)(torch.from_numpy(x).cuda())
    assert torch.from_dlpack(result).is_cuda
    np.testing.assert_array_equal(result.numpy(), x * 2)


@pytest.mark.real_gpu
def test_cupys_managed_memory():
    cupy = pytest.importorskip("cupy")
    theirs = cupy.ndarray(6, "f4", cupy.cuda.malloc_managed(24))
    theirs[...] = cupy.arange(6)
    assert theirs.__dlpack_device__()[0] == 13
    assert compiled(lambda x: x * 2, normal(6))(theirs).tolist() == [0, 2, 4, 6, 8, 10]


@pytest.mark.parametrize("stream", [None, 1, -1])
def test_a_copy_for_the_host_may_name_a_stream(stream):
    capsule = ge.tensor([1, 2], device="cuda").__dlpack__(stream=stream, dl_device=(1, 0), max_version=(1, 0))
    copy = ge.tensor(capsule)
    assert (copy.device, copy.tolist()) == ("cpu", [1, 2])


def test_nothing_is_captured_so_no_synchronize_can_spoil_it(emulated):
    x = normal(9, 9)
    model = compiled(lambda x: np.tanh(x @ x) @ x, x)
    results = [model(given) for given in ge.to_device([x] * 20, "cuda")]
    assert emulated.calls["gemm 68"] == 40
    assert not [name for name in emulated.calls if "Capture" in name or "Graph" in name]
    np.testing.assert_allclose(results[-1].numpy(), np.tanh(x @ x) @ x, atol=1e-5)


@pytest.mark.real_gpu
def test_another_thread_may_synchronize_the_device_meanwhile(gpu):
    from geruntime.devices.cuda.driver import api, call

    def synchronize():
        with gpu.context:
            while not is_over.is_set():
                call(api.cuCtxSynchronize)

    is_over = Event()
    model = ge.compile(
        ge.trace(lambda x: np.tanh(x @ x.T), normal(2, 9), dynamic={"x": {0: "n"}}), device="cuda"
    )
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(synchronize)
        try:
            for x in (normal(rows, 9) for rows in range(2, 60)):
                np.testing.assert_allclose(model(x), np.tanh(x @ x.T), atol=1e-5)
        finally:
            is_over.set()
        other.result()


@pytest.mark.parametrize("needs_memory", ["module", "cublas", "launch"])
def test_the_cache_gives_way_to_the_driver(gpu, emulated, monkeypatch, needs_memory):
    x = normal(9, 9)
    given, out = ge.to_device([x, x], "cuda")
    model = compiled(lambda x: np.tanh(x @ x), x)
    model(given, out=out)
    ge.empty(1 << 20, device="cuda")
    monkeypatch.setattr(emulated, "capacity", sum(emulated.blocks.values()))
    emulated.calls.clear()
    if needs_memory == "module":
        monkeypatch.setattr(gpu.compiler, "identity", "another")
        monkeypatch.setattr(gpu.compiler, "_modules", {})
        assert compiled(lambda x: np.tanh(x @ x), x)
    elif needs_memory == "cublas":
        monkeypatch.setattr(gpu, "_handles", {})
        assert gpu.cublas(1).address
    else:
        np.testing.assert_allclose(model(given, out=out).numpy(), np.tanh(x @ x), atol=1e-5)
    assert emulated.calls["cuMemFree"]


def test_registered_memory_is_copied_where_the_gpu_cannot_use_its_host_address(gpu, emulated, monkeypatch):
    from geruntime.devices.cuda.transfers import Transfers

    arrays = [normal(30_000) for _ in range(3)]
    monkeypatch.setattr(emulated, "registered", {array.ctypes.data: array for array in arrays})
    monkeypatch.setattr(emulated, "maps_registered", False)
    monkeypatch.setattr(gpu, "transfers", Transfers(gpu.context, gpu.pinned))
    for tensor, array in zip(ge.to_device(arrays, "cuda"), arrays, strict=True):
        np.testing.assert_array_equal(tensor.numpy(), array)


AT_EXIT = """
import numpy as np, geruntime as ge
if "{folder}":
    from pathlib import Path
    from tests.cuda.emulated_gpu import EmulatedGpu
    emulation = EmulatedGpu(Path("{folder}"))
    emulation.is_present = True
kept, stream = ge.tensor(np.ones(9), device="cuda"), ge.Stream("cuda")
kept.numpy()
queued = ge.to_device([np.ones(9)] * 2, "cuda", stream=stream)
"""


def test_exit_is_silent(emulation, tmp_path):
    run = python("-c", AT_EXIT.format(folder=tmp_path if emulation else ""))
    assert (run.returncode, run.stderr) == (0, "")
