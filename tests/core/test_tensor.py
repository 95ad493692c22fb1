import array
import copy
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import geruntime as ge
from geruntime.core.dtypes import DTYPES
from geruntime.core.tensor import share
from tests.processes import run_script
from tests.transfer.copy_support import random_array


def numbered(*shape):
    return np.arange(np.prod(shape, dtype=int), dtype=np.float32).reshape(shape)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_numpy_exchange_shares_memory(dtype):
    source = np.ones((4, 6), dtype)[::-1, ::2]
    tensor = ge.tensor(source)
    assert (tensor.dtype, tensor.shape, tensor.strides) == (source.dtype, source.shape, source.strides)
    assert (tensor.device, tensor.format, tensor.storage_shape) == ("cpu", "ND", (4, 3))
    for exported in (tensor.numpy(), np.asarray(tensor)):
        assert exported.__array_interface__ == source.__array_interface__
        assert exported.dtype.type is source.dtype.type
    assert not np.shares_memory(np.array(tensor), source)


def test_views_and_exports_are_counted():
    tensor = ge.zeros((2, 3))
    users = [tensor[0], tensor.T, tensor.numpy(), np.asarray(tensor), memoryview(tensor), tensor.__dlpack__()]
    assert tensor.use_count == 7
    users.clear()
    assert tensor.use_count == 1


def test_round_trips_build_no_chain_of_owners():
    first = tensor = ge.zeros(3)
    for _ in range(3):
        tensor = ge.tensor(np.asarray(ge.tensor(tensor.numpy()[:])))
    assert tensor.use_count == first.use_count == 2


def test_buffers_are_shared():
    numbers = array.array("h", [1, 2, 3])
    tensor = ge.tensor(numbers)
    memoryview(tensor)[1] = 7
    assert (tensor.dtype, numbers.tolist()) == ("int16", [1, 7, 3])
    with pytest.raises(BufferError):
        numbers.append(4)


def test_a_buffer_says_no_more_than_is_true(tmp_path):
    with (tmp_path / "raw").open("wb") as file:
        assert file.write(ge.zeros((2, 3), "bfloat16")) == 12
        with pytest.raises(BufferError, match="not contiguous"):
            file.write(ge.zeros((2, 3)).T)
    with pytest.raises(BufferError, match="no bfloat16"):
        memoryview(ge.zeros(3, "bfloat16"))


def test_read_only_memory_stays_read_only():
    tensor = ge.tensor(b"abcd")
    derived = [tensor[1:], tensor.reshape(2, 2).T, tensor.view("int8"), tensor.to_ge().to_rt().to_tensor()]
    for view in derived:
        assert memoryview(view).readonly
        assert not np.from_dlpack(view).flags.writeable
        with pytest.raises(ValueError, match="WRITEABLE"):
            view.numpy().flags.writeable = True
        with pytest.raises(ge.GeError, match="read-only"):
            view[0] = 1
        with pytest.raises(ge.GeError, match="read-only"):
            view += 1


def test_byte_strides_at_an_odd_address():
    source = np.ndarray(4, np.float64, bytearray(40), offset=1, strides=9)
    source[:] = [1.5, -2, 3e100, 4]
    tensor = ge.tensor(source)
    assert (tensor.strides, tensor.address) == ((9,), source.ctypes.data)
    for same in (
        tensor,
        tensor + 0,
        tensor.copy(),
        np.from_dlpack(tensor),
        pickle.loads(pickle.dumps(tensor, 5)),
    ):
        assert same.tolist() == [1.5, -2, 3e100, 4]


@pytest.mark.parametrize("dtype", [">i2", ">f8", ">c8"])
def test_big_endian_data_is_copied(dtype):
    source = np.array([1, 2, 300], dtype)
    assert ge.tensor(source).tolist() == ge.tensor(memoryview(source)).tolist() == [1, 2, 300]
    with pytest.raises(ge.GeError, match="dst is big-endian"):
        share(source, "dst")


def test_python_values_and_dtype():
    assert ge.tensor([1, 2**64 - 1], dtype="uint64").tolist() == [1, 2**64 - 1]
    assert ge.tensor(np.float16(2)).dtype == "float16"
    assert float(ge.tensor(1 + 2**-8 + 2**-40, dtype="bfloat16")) == 1.0078125
    source = numbered(3)
    assert ge.tensor(source, dtype="float32", device="cpu").address == source.ctypes.data


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.data(), hnp.array_shapes(min_dims=0, max_dims=10, min_side=0, max_side=3))
def test_views_are_numpys(data, shape):
    expected = numbered(*shape)
    view = ge.tensor(expected)
    for _ in range(2):
        key = data.draw(hnp.basic_indices(expected.shape, allow_newaxis=True, max_dims=12))
        expected, view = expected[key], view[key]
        if np.isscalar(expected):
            assert float(view) == expected
            return
        order = data.draw(st.permutations(range(expected.ndim)))
        expected, view = expected.transpose(order), view.transpose(order)
        assert view.numpy().__array_interface__ == expected.__array_interface__
    assert view.tobytes() == expected.tobytes()
    flat = view.reshape(-1)
    assert flat.tolist() == expected.reshape(-1).tolist()
    assert np.shares_memory(flat, expected) == np.shares_memory(expected.reshape(-1), expected)


KEYS = [1, (1, 2, 3), np.s_[:, ::-2], np.s_[..., None], [1, 0], np.s_[:, [0, 2], 1], numbered(2, 3) > 2, True]


@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
def test_indexing_and_assignment_are_numpys(key):
    expected = numbered(2, 3, 4)
    tensor = ge.tensor(expected.copy())
    np.testing.assert_array_equal(tensor[key].numpy(), expected[key], strict=True)
    for value in (7, -expected[key].astype(np.int8), ge.tensor(expected[key][None] + 1)):
        tensor[key] = value
        expected[key] = value if np.ndim(expected[key]) else np.squeeze(value)
        np.testing.assert_array_equal(tensor, expected)


def test_a_tensor_can_be_an_index():
    tensor = ge.tensor(numbered(4))
    assert tensor[ge.tensor([3, 0])].tolist() == [3, 0]
    assert tensor[ge.tensor(2)].tolist() == [0, 1, 2][ge.tensor(2)] == 2
    assert tensor[ge.tensor(tensor > 1)].tolist() == [2, 3]


def test_view_reinterprets_bytes():
    source = numbered(2, 4)
    assert ge.tensor(source).view("uint8").tolist() == source.view(np.uint8).tolist()
    assert ge.tensor(source).T.view("int32").tolist() == source.T.view(np.int32).tolist()
    assert ge.tensor(source).view("complex128").shape == (2, 1)


def test_python_protocols():
    tensor = ge.tensor(numbered(2, 2))
    assert [row.tolist() for row in tensor] == [[0, 1], [2, 3]]
    assert (len(tensor), tensor.ndim, tensor.size, tensor.nbytes) == (2, 2, 4, 16)
    last = tensor[1, 1]
    assert (float(last), int(last), complex(last), bool(last), f"{last:.1f}") == (3, 3, 3, True, "3.0")
    assert round(ge.tensor(1.26), 1) == 1.3
    assert (3 in tensor, 4 in tensor) == (True, False)


def test_repr():
    assert repr(ge.tensor(numbered(2, 2))) == "Tensor([[0., 1.],\n        [2., 3.]], dtype=float32)"
    assert repr(ge.zeros((2, 0), "int8")) == "Tensor([], shape=(2, 0), dtype=int8)"
    assert repr(ge.zeros(9999, "int8")) == "Tensor([0, 0, 0, ..., 0, 0, 0], shape=(9999,), dtype=int8)"


def test_hifloat8_needs_its_numpy_package_only_to_become_an_ndarray():
    script = (
        "import sys, pickle; sys.modules['en_dtypes'] = None; import geruntime as ge\n"
        "t = pickle.loads(pickle.dumps(ge.tensor(bytes([0x08, 0x10, 0x18])).view('hifloat8')[::-1], 5))\n"
        "print(t, t[[0]].tolist(), t.dtype == 'hifloat8')\n"
        "t.numpy()"
    )
    run = run_script(script, check=False)
    assert run.stdout == "Tensor([0.5, 2. , 1. ], dtype=hifloat8) [0.5] True\n"
    assert "install geruntime[hifloat8]" in run.stderr


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 2)])
def test_pickle_keeps_every_bit(protocol, shape):
    for dtype in DTYPES:
        tensor = ge.tensor(random_array(shape, dtype.name)).T
        back = pickle.loads(pickle.dumps(tensor, protocol))
        assert (back.dtype, back.shape, back.readonly) == (dtype, tensor.shape, False)
        assert back.tobytes() == tensor.tobytes()


def test_pickle_protocol_5_sends_the_data_out_of_band():
    tensor, buffers = ge.zeros((100, 100), "bfloat16"), []
    header = pickle.dumps(tensor, 5, buffer_callback=buffers.append)
    assert len(header) < 200
    assert pickle.loads(header, buffers=buffers).address == tensor.address
    assert not pickle.loads(header, buffers=[bytes(buffers[0])]).readonly


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, ge.Tensor.copy])
def test_a_copy_is_independent_and_writable(duplicate):
    tensor = ge.tensor(b"ab")
    twin = duplicate(tensor)
    twin[0] = 0
    assert (tensor.tobytes(), twin.tobytes()) == (b"ab", b"\0b")


@pytest.mark.parametrize(
    ("call", "builtin", "message"),
    [
        (lambda: ge.tensor(None), TypeError, "is None"),
        (lambda: ge.tensor(["a"]), TypeError, "unknown dtype"),
        (lambda: ge.tensor({}), TypeError, "unknown dtype"),
        (lambda: ge.tensor(np.zeros(2, "M8[s]")), TypeError, "unknown dtype"),
        (lambda: ge.tensor([[1], [1, 2]]), ValueError, "cannot make a tensor"),
        (lambda: ge.tensor([300], dtype="int8"), ValueError, "out of bounds"),
        (lambda: ge.tensor([1], device="tpu"), ValueError, "no device 'tpu'"),
        (lambda: ge.Tensor([1]), TypeError, "geruntime.tensor"),
        (lambda: ge.empty((2, -1)), ValueError, "negative"),
        (lambda: ge.empty((2, 1.5)), TypeError, "a shape is"),
        (lambda: ge.empty((2**40, 2**40)), ValueError, "overflows"),
        (lambda: ge.empty((0, 2**62)), ValueError, "overflows"),
        (lambda: ge.empty(2**70), ValueError, "overflows"),
        (lambda: ge.empty((1,) * 65), ValueError, "at most 64 axes"),
        (lambda: ge.zeros(3)[3], IndexError, "out of bounds"),
        (lambda: ge.zeros(3)[[5]], IndexError, "out of bounds"),
        (lambda: ge.zeros(3)[0, 0], IndexError, "too many"),
        (lambda: ge.zeros(3)["a"], IndexError, "valid indices"),
        (lambda: ge.zeros(6).reshape(4), ValueError, "cannot reshape"),
        (lambda: ge.zeros((2, 3)).T.reshape(4), ValueError, "cannot reshape"),
        (lambda: ge.zeros((2, 3)).transpose(0, 0), ValueError, "cannot transpose"),
        (lambda: ge.zeros(3, "uint8").view("int16"), ValueError, "cannot view"),
        (lambda: float(ge.zeros(2)), ValueError, "not a single number"),
        (lambda: iter(ge.zeros(())), TypeError, "no length"),
    ],
)
def test_bad_input_gets_a_clear_error(call, builtin, message):
    with pytest.raises(builtin, match=message) as caught:
        call()
    assert caught.value.status == (161001 if message == "is None" else 161002)
