import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import geruntime as ge
from geruntime.core.device import BatchUnsupportedError, CopyItem, Direction
from geruntime.transfer.batch_memcpy import copy_items
from tests.lazy_device import Ledger

ARRAYS = [np.arange(5, dtype=np.int8), np.zeros((2, 0)), np.arange(6.0).reshape(2, 3), np.array(True)]


def assert_all_equal(tensors, arrays):
    for tensor, array in zip(tensors, arrays, strict=True):
        np.testing.assert_array_equal(tensor.numpy(), array, strict=True)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.sampled_from([0, 1, 33, 4096, 262143, 262144, 262145, 700001]), max_size=7), st.booleans())
def test_the_cpu_copies_every_byte_and_no_padding(sizes, batch):
    arrays = [np.random.default_rng(seed).integers(0, 256, size, np.uint8) for seed, size in enumerate(sizes)]
    allocator = Ledger()
    tensors = ge.to_device(arrays, "cpu", batch=batch, allocator=allocator, stream=ge.Stream(device="cpu"))
    assert_all_equal(tensors, arrays)
    assert allocator.requests == [-(-size // 32) * 32 + 32 for size in sizes]
    assert all((allocator.live[tensor.address][tensor.nbytes :] == 0xAA).all() for tensor in tensors)


@pytest.mark.parametrize("device", ["cpu", "lazy"])
def test_strided_tensors_arrive_dense(lazy, device):
    arrays = [np.arange(24).reshape(2, 3, 4).T[::-1], np.ones((2,) * 9)[..., 0:1], np.arange(3, dtype=">i4")]
    on_device = ge.to_device(arrays, device)
    back = ge.to_host([tensor[::-1] for tensor in on_device])
    assert all(tensor.is_dense for tensor in on_device + back)
    assert all(tensor.address % 64 == 0 for tensor in back)
    assert [tensor.tolist() for tensor in back] == [array[::-1].tolist() for array in arrays]


@pytest.mark.parametrize(
    ("arrays", "batch", "calls"),
    [
        ([], True, []),
        (ARRAYS[1:2], True, []),
        (ARRAYS[:2], True, ["copy"]),
        (ARRAYS, True, ["batch of 3 to device"]),
        (ARRAYS, False, ["copy"] * 3),
    ],
)
def test_empty_tensors_are_skipped_and_one_item_is_no_batch(lazy, arrays, batch, calls):
    tensors = ge.to_device(arrays, "lazy", batch=batch)
    assert lazy.calls == calls
    back = ge.to_host(tensors, batch=batch)
    assert lazy.calls[len(calls) :] == [call.replace("device", "host") for call in calls]
    assert_all_equal(back, arrays)


def test_single_copies_stand_in_only_when_batching_is_unsupported(lazy):
    lazy.batch_error = BatchUnsupportedError
    for _ in range(2):
        tensors = ge.to_device(ARRAYS, "lazy")
    assert lazy.calls == ["refused", "copy", "copy", "copy"] * 2
    assert_all_equal(tensors, ARRAYS)


@pytest.mark.parametrize(
    ("last", "quota", "batch_error", "error"),
    [(None, 9, None, TypeError), ([1], 4, None, MemoryError), ([1], 9, RuntimeError, RuntimeError)],
    ids=["bad-item", "out-of-memory", "batch-fails"],
)
def test_a_failure_leaks_nothing_even_while_its_traceback_lives(lazy, last, quota, batch_error, error):
    allocator, lazy.batch_error = Ledger(quota), batch_error
    with pytest.raises(error) as _holds_the_traceback:
        ge.to_device([*ARRAYS, last], "lazy", allocator=allocator)
    assert len(allocator.requests) >= 4
    assert not allocator.live
    assert "copy" not in lazy.calls


def test_queued_work_holds_what_it_reads_and_writes(lazy):
    host, stream = Ledger(), ge.Stream("lazy")
    sources = ge.to_device(ARRAYS, "cpu", allocator=host)
    back = ge.to_host([t.T for t in ge.to_device(sources, "lazy", stream=stream)], stream=stream)
    del sources
    assert len(host.live) == len(ARRAYS)
    stream.synchronize()
    assert_all_equal(back, [array.T for array in ARRAYS])
    assert not host.live
    assert not lazy.allocator.live


def test_dropping_a_stream_finishes_its_work(lazy):
    assert_all_equal(ge.to_device(ARRAYS, "lazy", stream=ge.Stream("lazy")), ARRAYS)


def test_a_device_tensor_is_only_read_through_its_device(lazy):
    tensor = ge.tensor(ARRAYS[2], device="lazy")
    assert (ge.devices()[0], ge.devices()[-1], tensor.device) == ("cpu", "lazy:0", "lazy:0")
    assert tensor.to("lazy") is ge.to_device([tensor], "lazy:0")[0] is tensor
    assert (tensor.to_rt().placement, tensor.to_rt().to_host().placement) == ("device", "host")
    assert tensor.T.reshape(-1)[[1, 2]].tolist() == [3, 1]
    assert repr(ge.zeros(1, device="lazy")) == "Tensor([0.], dtype=float32, device='lazy:0')"
    assert (ge.tensor(tensor.__dlpack__()).device, tensor.__dlpack_device__()) == ("lazy:0", (12, 0))
    np.testing.assert_array_equal(np.from_dlpack(tensor, device="cpu"), ARRAYS[2])
    with pytest.raises(ValueError, match="read-only"):
        tensor.numpy()[...] = 0
    assert tensor.to("cpu").numpy().flags.writeable
    for read in (np.asarray, memoryview, np.sum, lambda t: t + 1):
        with pytest.raises(ge.GeError, match=r"numpy\(\)"):
            read(tensor)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ge.to_device(ARRAYS[2], "cpu"), "a list of tensors, not ndarray"),
        (lambda: ge.to_host({"w": ARRAYS[0]}), "a list of tensors, not dict"),
        (lambda: ge.to_host(None), "is None"),
        (lambda: ge.to_host([ARRAYS[0], None]), "item 1: .* is None"),
        (lambda: ge.to_device(ARRAYS, "lazy:1"), "no device 'lazy:1'; this machine has cpu"),
        (lambda: ge.to_device(ARRAYS, "lazy", stream=ge.Stream()), "the stream is on cpu"),
        (lambda: ge.to_host(ARRAYS, stream=3), "must be a geruntime.Stream"),
        (lambda: ge.to_device(ARRAYS, "cpu", allocator=Ledger), "must be a geruntime.Allocator"),
        (lambda: ge.to_device(ARRAYS, "lazy", allocator=ge.Allocator()), "host memory"),
        (lambda: ge.Stream(0), "no device 0"),
    ],
)
def test_bad_arguments(lazy, call, message):
    with pytest.raises(ge.GeError, match=message):
        call()


def test_a_batch_with_an_item_that_does_not_fit_writes_nothing():
    source, target = np.ones(96, np.uint8), np.zeros(96, np.uint8)
    items = [
        CopyItem(target.ctypes.data, 64, source.ctypes.data, size, Direction.TO_HOST) for size in (8, 96)
    ]
    with pytest.raises(ge.GeError, match="copy 1: source has 96 bytes, destination 64"):
        copy_items(items)
    assert not target.any()
