import os
import pickle
from types import SimpleNamespace

import numpy as np
import pytest

import geruntime as ge
from geruntime.analysis.statistics import statistics
from geruntime.core.tensor import allocate

pytestmark = pytest.mark.usefixtures("gpu")
rng = np.random.default_rng(0)


def noise(size):
    return rng.integers(0, 256, size, np.uint8)


def pinned(gpu, array):
    tensor = allocate(array.shape, array.dtype, gpu.pinned)
    ge.copy(tensor, array)
    return tensor


def assert_all_equal(tensors, arrays):
    for tensor, array in zip(tensors, arrays, strict=True):
        np.testing.assert_array_equal(tensor.numpy(), array, strict=True)


@pytest.mark.parametrize("batch", [True, False])
@pytest.mark.parametrize("has_stream", [True, False])
def test_a_mixed_list_goes_there_and_back(gpu, batch, has_stream):
    arrays = [
        noise(70_000),
        noise(20 << 20),
        np.zeros((2, 0)),
        np.array(True),
        noise((9, 8)).T,
        noise(99_999),
    ]
    stream = ge.Stream("cuda") if has_stream else None
    sources = [pinned(gpu, arrays[0]), *arrays[1:-1], pinned(gpu, arrays[-1])]
    back = ge.to_host(ge.to_device(sources, "cuda", batch=batch, stream=stream), batch=batch, stream=stream)
    if stream:
        stream.synchronize()
    assert_all_equal(back, arrays)


def test_small_arrays_go_in_one_copy_and_outlive_each_other(emulated):
    arrays = [noise(4096).view(dtype) for dtype in ["f2", "i8", "u1", "c8"] * 16]
    tensors = ge.to_device(arrays, "cuda")
    assert (emulated.calls["cuMemcpyHtoDAsync"], emulated.calls["cuMemcpyBatchAsync"]) == (1, 0)
    last = tensors.pop()
    del tensors
    others = ge.to_device([np.zeros_like(array) for array in arrays], "cuda")
    assert (last.tobytes(), last.use_count, len(others)) == (arrays[-1].tobytes(), 1, 64)


@pytest.mark.parametrize("has_batches", [True, False])
def test_large_pinned_arrays_go_in_one_batch_or_else_one_by_one(gpu, emulated, monkeypatch, has_batches):
    monkeypatch.setattr(emulated, "has_batches", has_batches)
    monkeypatch.setattr(gpu.transfers, "_can_batch", True)
    arrays = [noise(100_000) for _ in range(3)]
    tensors = ge.to_device([pinned(gpu, array) for array in arrays], "cuda")
    assert (emulated.calls["cuMemcpyBatchAsync"], emulated.calls["cuMemcpyHtoDAsync"]) == (
        1,
        0 if has_batches else 3,
    )
    assert_all_equal(tensors, arrays)


def test_queued_work_holds_its_source_and_is_ordered_with_the_default_stream(gpu):
    stream, array = ge.Stream("cuda"), noise(100_000)
    (uploaded,) = ge.to_device([pinned(gpu, array)], "cuda", stream=stream)
    pinned(gpu, np.zeros_like(array))  # would take the source's block, if that were free
    between = uploaded.copy()
    last = ge.empty(array.shape, "uint8", device="cuda")
    ge.copy(last, between, stream=stream)
    del uploaded, between
    ge.zeros(array.shape, "uint8", device="cuda")
    assert_all_equal([last], [array])


def test_freed_blocks_are_used_again_until_the_cache_is_emptied(emulated):
    for _ in range(3):
        ge.empty(12_345, device="cuda")
    assert emulated.calls["cuMemAlloc"] == 1
    ge.empty_cache()
    assert emulated.calls["cuMemFree"] >= 1


def test_errors_leave_the_device_working():
    with pytest.raises(
        MemoryError, match=r"cannot allocate 1,099,511,627,808 bytes of memory on cuda:0; .* in use"
    ):
        ge.empty(1 << 40, "uint8", device="cuda")
    with pytest.raises(ge.GeError, match="there is no device 'cuda:99'; this machine has cpu, cuda:0"):
        ge.empty(1, device="cuda:99")
    with pytest.raises(ge.GeError, match="the work is on cuda:0, but the stream is on cpu"):
        ge.to_device([noise(3)], "cuda", stream=ge.Stream("cpu"))
    with pytest.raises(ge.GeError, match="stream must be -1, 1 for the default stream"):
        ge.empty(1, device="cuda").__dlpack__(stream=0)
    assert ge.tensor([1, 2], device="cuda").tolist() == [1, 2]


def test_whatever_reads_a_tensor_reads_one_on_the_device(tmp_path):
    host = ge.tensor(rng.standard_normal((9, 8), np.float32))
    there = host.to("cuda")
    assert repr(there) == repr(host).replace("float32)", "float32, device='cuda:0')")
    assert repr(statistics(there)) == repr(statistics(host))
    assert "cuda:0" in there._repr_html_()
    ge.save(tmp_path / "t.safetensors", {"t": there})
    copies = [ge.load(tmp_path / "t.safetensors")["t"], pickle.loads(pickle.dumps(there))]
    assert [(x.device, x.tobytes()) for x in copies] == [(name, host.tobytes()) for name in ("cpu", "cuda:0")]


class Producer:
    """Another library's tensor, which notes how it was asked for."""

    def __init__(self, tensor):
        self.tensor, self.__dlpack_device__ = tensor, tensor.__dlpack_device__

    def __dlpack__(self, **request):
        self.request = request
        return self.tensor.__dlpack__(**request)


def test_dlpack_shares_memory_and_names_the_stream():
    producer = Producer(ge.tensor(noise((4, 6)), device="cuda")[:, ::2])
    shared = ge.tensor(producer)
    assert (shared.device, shared.address, shared.strides) == ("cuda:0", producer.tensor.address, (6, 2))
    assert producer.request["stream"] == 1
    np.testing.assert_array_equal(np.from_dlpack(shared, device="cpu"), producer.tensor.numpy())


def test_a_consumer_stream_waits_for_queued_work(gpu):
    from geruntime.devices.cuda.driver import api, call

    array, theirs = noise(64), gpu.context.stream(is_blocking=False)
    tensor, seen = ge.tensor(array, device="cuda").copy(), pinned(gpu, np.zeros_like(array))
    tensor.__dlpack__(stream=int(theirs.handle))
    with gpu.context:
        call(api.cuMemcpyDtoHAsync, seen.address, tensor.address, 64, theirs.handle)
        call(api.cuStreamSynchronize, theirs.handle)
    np.testing.assert_array_equal(seen, array)


def test_the_cuda_array_interface():
    array = noise((4, 8)).view("i2")
    tensor = ge.tensor(array, device="cuda")[::-1, 1:]
    given = tensor.__cuda_array_interface__
    assert given == {
        "version": 3, "shape": (4, 3), "typestr": "<i2", "data": (tensor.address, False), "strides": (-8, 2),
        "stream": 1,
    }  # fmt: skip
    shared = ge.tensor(SimpleNamespace(__cuda_array_interface__=given))
    assert (shared.device, shared.address, shared.tolist()) == (
        "cuda:0",
        tensor.address,
        array[::-1, 1:].tolist(),
    )
    assert not any(
        hasattr(x, "__cuda_array_interface__") for x in (ge.tensor(array), tensor.view("bfloat16"))
    )
    for change, message in [
        ({"data": (array.ctypes.data, False)}, "not memory of a GPU"),
        ({"shape": 3}, "malformed"),
    ]:
        with pytest.raises(ge.GeError, match=message):
            ge.tensor(SimpleNamespace(__cuda_array_interface__=given | change))


@pytest.mark.real_gpu
def test_pytorch_on_a_stream_of_its_own():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a PyTorch that was built for CUDA")
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.ones(4096, 4096, device="cuda")
        product = x @ x
        doubled = torch.from_dlpack(ge.jit(lambda x: x * 2, device="cuda")(ge.tensor(product)))
        assert bool((doubled == 8192).all())


@pytest.mark.real_gpu
def test_cupy_through_the_array_interface():
    cupy = pytest.importorskip("cupy")
    theirs = cupy.arange(12.0).reshape(3, 4).T
    ours = ge.tensor(SimpleNamespace(__cuda_array_interface__=theirs.__cuda_array_interface__, owner=theirs))
    assert cupy.asarray(ours.astype("int32")).tolist() == theirs.tolist()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_is_told_to_spawn_and_can_still_use_the_cpu():
    on_gpu, _ = ge.to_device([noise(8), noise(8)], "cuda")
    if not (child := os.fork()):
        try:
            for use in (on_gpu.numpy, lambda: ge.to_device([noise(8), noise(8)], "cuda")):
                with pytest.raises(ge.GeError, match="start workers with spawn"):
                    use()
            ge.empty_cache()
            os._exit(int(ge.zeros(2).numpy().any()))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
