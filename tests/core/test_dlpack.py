import ctypes
import itertools
import threading

import numpy as np
import pytest
import torch

import geruntime as ge
from geruntime.core.dtypes import DTYPES, HIFLOAT8

SHARED_DTYPES = [dtype for dtype in DTYPES if dtype is not HIFLOAT8]
DELETER = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
LENGTHS = ctypes.POINTER(ctypes.c_int64)
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class Producer(ctypes.Structure):
    """A DLManagedTensorVersioned of int32, for the corners that NumPy and PyTorch never produce."""

    _fields_ = (
        ("major", ctypes.c_uint32), ("minor", ctypes.c_uint32), ("context", ctypes.c_void_p),
        ("deleter", DELETER), ("flags", ctypes.c_uint64), ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32), ("device_id", ctypes.c_int32), ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8), ("bits", ctypes.c_uint8), ("lanes", ctypes.c_uint16),
        ("shape", LENGTHS), ("strides", LENGTHS), ("byte_offset", ctypes.c_uint64),
    )  # fmt: skip

    def __init__(self, shape, strides=None, **fields):
        self.memory, self.deletions = np.arange(12, dtype=np.int32), []
        defaults = {"major": 1, "data": self.memory.ctypes.data, "device_type": 1, "bits": 32, "lanes": 1}
        super().__init__(ndim=len(shape), deleter=DELETER(self.deletions.append), **defaults | fields)
        self.shape = (ctypes.c_int64 * len(shape))(*shape)
        self.strides = strides and (ctypes.c_int64 * len(shape))(*strides)

    def __dlpack__(self, **options):
        return new_capsule(ctypes.addressof(self), b"dltensor_versioned", None)


class Legacy:
    """Shows only the protocol from before DLPack 1.0."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.mark.parametrize("protocol", [lambda array: array, Legacy], ids=["versioned", "legacy"])
@pytest.mark.parametrize("dtype", SHARED_DTYPES, ids=str)
def test_pytorch_shares_both_ways(dtype, protocol):
    values = np.array([[1, 2, 4], [8, 16, 32]]).astype(dtype)
    theirs = torch.from_dlpack(protocol(ge.tensor(values).T))
    assert theirs.dtype == getattr(torch, dtype.numpy.name)
    assert (theirs.data_ptr(), theirs.tolist()) == (values.ctypes.data, values.T.tolist())
    ours = ge.tensor(protocol(theirs[1:]))
    assert (ours.dtype, ours.address) == (dtype, theirs[1:].data_ptr())
    assert ours.tolist() == values.T[1:].tolist()


@pytest.mark.parametrize(
    "array",
    [
        np.arange(12.0).reshape(3, 4)[::-1, 1::2],
        np.arange(12.0).reshape(3, 4)[::-1][:1],
        np.zeros((2, 0, 3)),
        np.array(5),
        np.broadcast_to(np.arange(3), (2, 3)),
        np.ones((1,) * 11 + (2,)),
    ],
    ids=["reversed", "reversed-unit-axis", "empty", "scalar", "read-only-broadcast", "rank-12"],
)
def test_corners_keep_their_values_and_are_shared(array):
    imported = ge.tensor(array.__dlpack__(max_version=(1, 0)))
    back = np.from_dlpack(imported)
    np.testing.assert_array_equal(back, array, strict=True)
    assert (back.ctypes.data, back.flags.writeable) == (array.ctypes.data, array.flags.writeable)
    is_reversed = any(stride < 0 < size - 1 for stride, size in zip(array.strides, array.shape, strict=True))
    assert torch.from_dlpack(imported, copy=is_reversed or None).tolist() == array.tolist()


UNSHARED = {
    "blocked": lambda: ge.tensor(np.int16([2, 1, 0])).to_format("FRACTAL_NZ"),
    "odd strides": lambda: ge.tensor(np.array([(0, 2), (0, 1), (0, 0)], "u1, i2")["f1"]),
    "reversed": lambda: ge.tensor(np.arange(3))[::-1],  # on which PyTorch would abort
}


@pytest.mark.parametrize("make", UNSHARED.values(), ids=UNSHARED)
def test_pytorch_gets_a_copy_of_writable_memory_only_by_asking(make):
    with pytest.raises(BufferError, match="copy=True"):
        torch.from_dlpack(make())
    assert torch.from_dlpack(make(), copy=True).tolist() == [2, 1, 0]


@pytest.mark.parametrize("kind", ["blocked", "odd strides"])
def test_a_copy_that_nobody_asked_for_refuses_writes(kind):
    tensor = UNSHARED[kind]()
    with pytest.raises(ValueError, match="read-only"):
        np.from_dlpack(tensor)[0] = 5
    with pytest.raises(BufferError, match="copy=True"):
        tensor.__dlpack__()  # the legacy form, which has no such flag
    assert np.from_dlpack(tensor).tolist() == [2, 1, 0]
    assert np.from_dlpack(tensor, copy=True).flags.writeable


def test_pytorch_cannot_write_to_read_only_memory():
    frozen = bytes([1, 2])
    torch.from_dlpack(ge.tensor(frozen))[0] = 9
    assert list(frozen) == [1, 2]


def test_an_empty_tensor_may_have_no_address():
    tensor = ge.tensor(torch.empty(2, 0, 3))
    assert tensor.numpy().shape == np.asarray(tensor).shape == torch.from_dlpack(tensor).shape == (2, 0, 3)


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        ({"shape": (2, 3)}, [[0, 1, 2], [3, 4, 5]]),
        ({"shape": (2, 2), "byte_offset": 12}, [[3, 4], [5, 6]]),
        ({"shape": (3,), "strides": (-2,), "byte_offset": 44}, [11, 9, 7]),
        ({"shape": (2,), "device_type": 3}, [0, 1]),
    ],
    ids=["no-strides", "offset", "offset-reversed", "pinned"],
)
def test_a_foreign_layout_is_read_and_released_once(layout, expected):
    producer = Producer(**layout)
    view = ge.tensor(producer)[...]
    assert (view.tolist(), producer.deletions) == (expected, [])
    assert np.shares_memory(view, producer.memory)
    del view
    assert producer.deletions == [ctypes.addressof(producer)]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"major": 2}, "DLPack 2.0"),
        ({"lanes": 4}, "unknown dtype"),
        ({"code": 3}, "unknown dtype"),
        ({"device_type": 7}, "DLPack device"),
        ({"data": None}, "no memory"),
        ({"shape": (-1,)}, "negative"),
        ({"shape": (1,) * 65}, "at most 64"),
    ],
)
def test_a_tensor_that_cannot_be_read_is_refused_and_released(fields, message):
    producer = Producer(**{"shape": (2,)} | fields)
    with pytest.raises(ge.GeError, match=message):
        ge.tensor(producer)
    assert len(producer.deletions) == 1


def test_a_capsule_is_consumed_once():
    capsule = ge.zeros(2).__dlpack__()
    ge.tensor(capsule)
    with pytest.raises(ge.GeError, match="consumed"):
        ge.tensor(capsule)


def test_the_legacy_protocol_never_makes_read_only_memory_writable():
    frozen = ge.tensor(b"ab")
    assert torch.from_dlpack(Legacy(frozen)).data_ptr() != frozen.address
    with pytest.raises(BufferError, match="read-only"):
        frozen.__dlpack__(copy=False)
    assert ge.tensor(Legacy(np.zeros(2))).readonly


def test_export_options():
    tensor = ge.zeros(4)
    assert np.from_dlpack(tensor, device="cpu", copy=False).ctypes.data == tensor.address
    assert np.from_dlpack(tensor, copy=True).ctypes.data != tensor.address
    with pytest.raises(BufferError, match="no hifloat8"):
        ge.zeros(2, "hifloat8").__dlpack__()
    with pytest.raises(BufferError, match="device"):
        tensor.__dlpack__(dl_device=(7, 0))
    with pytest.raises(ge.GeError, match="no stream"):
        tensor.__dlpack__(stream=1)


def test_pytorchs_refusals_and_lazy_signs():
    with pytest.raises(ge.GeError, match="detach"):
        ge.tensor(torch.ones(2, requires_grad=True))
    with pytest.raises(ge.GeError, match="resolve_neg"):
        ge.tensor(torch.tensor([1 + 2j]).conj().imag)


@pytest.mark.parametrize("threaded", [False, True])
def test_memory_is_freed_once_when_the_last_owner_goes(threaded):
    class Counting(ge.Allocator):
        frees = 0

        def free(self, block):
            self.frees += 1
            super().free(block)

    for order in itertools.permutations(range(5)):
        allocator = Counting()
        owners = dict(enumerate(ge.to_device([np.arange(4)], "cpu", allocator=allocator)))
        for index, derive in enumerate([ge.Tensor.numpy, torch.from_dlpack, ge.tensor, torch.from_dlpack]):
            owners[index + 1] = derive(owners[index])
        for index in order:
            assert (allocator.frees, owners[index].tolist()) == (0, [0, 1, 2, 3])
            if threaded:
                thread = threading.Thread(target=owners.pop, args=[index])
                thread.start()
                thread.join()
            else:
                del owners[index]
        assert allocator.frees == 1
