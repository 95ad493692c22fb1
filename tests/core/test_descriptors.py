import itertools
import pickle

import numpy as np
import pytest

import geruntime as ge


def owned(values):
    return ge.to_host([np.array(values, np.int32)])[0]


def test_a_descriptor_keeps_shapes_and_formats_that_disagree():
    source = ge.RtTensor(
        shape=[100, 100, 1, 100],
        dtype="float32",
        origin_format="ND",
        format="NC1HWC0",
        storage_shape=[3, 100, 1, 100],
        placement="device",
    )
    for result, placement in [(source.describe(), "unset"), (source.to_ge(data=False), "device")]:
        assert (result.shape, result.origin_format) == ((100, 100, 1, 100), "ND")
        assert (result.storage_shape, result.format) == ((3, 100, 1, 100), "NC1HWC0")
        assert (result.placement, result.address, result.has_data) == (placement, 0, False)


@pytest.mark.parametrize("shape", [(3, 1000, 0, 1000), (0, 0, 0, 0)])
def test_an_empty_device_tensor_needs_no_memory_to_reach_the_host(shape):
    result = ge.RtTensor(shape, "float32", placement="device").to_host()
    assert (result.placement, result.nbytes, result.to_tensor().shape) == ("host", 0, shape)


@pytest.mark.parametrize("order", list(itertools.permutations(range(4), 3)), ids=str)
def test_any_sharer_may_die_first(order):
    before = ge.memory_stats().live_blocks
    sharers = {0: owned([1, 2, 3])}
    sharers[1] = sharers[0].to_ge()
    sharers[2] = sharers[1].to_rt()
    sharers[3] = sharers[2].to_rt()
    for index in order:
        assert sharers[index].use_count == len(sharers)
        del sharers[index]
    (survivor,) = sharers.values()
    ge.zeros(3, "int32")  # Would take the block, had it been freed.
    assert (survivor.nbytes, survivor.numpy().tolist()) == (12, [1, 2, 3])
    del survivor
    sharers.clear()
    assert ge.memory_stats().live_blocks == before


def test_a_host_copy_is_aligned_and_owned():
    source = np.arange(9, dtype=np.uint8)
    host = ge.tensor(source)[1:].to_rt().to_host()
    sharer = host.to_rt()
    assert host.address % 64 == 0
    source[:] = 0
    del host
    assert np.asarray(sharer).tolist() == [1, 2, 3, 4, 5, 6, 7, 8]


def test_borrowed_views_match_their_sources_and_do_not_count():
    tensors = [owned(range(length)) for length in range(10)]
    views = ge.RtTensor.borrow_all(tensors)
    assert [(v.address, v.shape, v.dtype, v.use_count) for v in views] == [
        (t.address, t.shape, t.dtype, 1) for t in tensors
    ]
    del views
    assert [tensor.tolist() for tensor in tensors] == [list(range(length)) for length in range(10)]


def test_a_descriptor_carries_its_placement_over():
    result = ge.GeTensor((1, 4), "float16", origin_format="NCHW", placement="device").to_rt()
    assert (type(result), result.dtype, result.placement) == (ge.RtTensor, "float16", "device")


@pytest.mark.parametrize(
    "use",
    [
        ge.RtTensor.to_tensor,
        ge.RtTensor.to_ge,
        ge.RtTensor.to_host,
        ge.RtTensor.borrow,
        ge.tensor,
        np.asarray,
        pickle.dumps,
        lambda view: view.address,
    ],
)
@pytest.mark.parametrize("make", [owned, ge.tensor])
def test_a_borrowed_view_raises_once_its_memory_is_gone(make, use):
    tensor = make([1, 2])
    view, keeper = tensor.borrow(), tensor[1:]
    del tensor
    assert view.numpy().tolist() == [1, 2]
    del keeper
    with pytest.raises(ge.GeError, match="has been freed"):
        use(view)
    assert (view.has_data, view.use_count, view.shape) == (False, 0, (2,))


def test_sharing_from_a_borrowed_view_counts():
    tensor = owned([1, 2])
    shared = tensor.borrow().to_ge()
    del tensor
    assert (shared.use_count, shared.numpy().tolist()) == (1, [1, 2])


def test_list_forms():
    array = np.arange(4)
    (back,) = ge.Tensor.share_all(ge.GeTensor.share_all(ge.RtTensor.share_all([array])))
    assert (back.address, back.use_count) == (array.ctypes.data, 1)
    assert not ge.RtTensor.share_all([back[::2]], data=False)[0].has_data
    with pytest.raises(ge.GeError, match=r"item 1: RtTensor is dense.*copy\(\)"):
        ge.RtTensor.share_all([back, back[::2]])
    assert back.use_count == 1
    with pytest.raises(ge.GeError, match="item 0: only a tensor"):
        ge.RtTensor.borrow_all([array])


@pytest.mark.parametrize("duplicate", [ge.GeTensor.clone, lambda g: pickle.loads(pickle.dumps(g))])
def test_a_deep_copy_shares_nothing(duplicate):
    constant = owned([1, 2]).to_ge()
    constant.attributes["tags"] = ["weight"]
    twin, bare = duplicate(constant), duplicate(constant.describe())
    constant.attributes["tags"].clear()
    constant.numpy()[:] = 0
    assert (twin.numpy().tolist(), twin.attributes) == ([1, 2], {"tags": ["weight"]})
    assert (bare.has_data, bare.placement, bare.attributes) == (False, "unset", twin.attributes)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ge.RtTensor(2, "int8").to_tensor(), "only a descriptor"),
        (lambda: ge.RtTensor(2, "int8").to_host(), "only a descriptor"),
        (lambda: ge.RtTensor(2, "int8", placement="cloud"), "unknown placement"),
        (lambda: ge.GeTensor(-2, "int8"), "negative"),
    ],
)
def test_bad_descriptors(call, message):
    with pytest.raises(ge.GeError, match=message):
        call()


@pytest.mark.parametrize("kind", [ge.GeTensor, ge.RtTensor])
@pytest.mark.parametrize("format", ["NCHW", "NHWC", "HWCN", "NC1HWC0", "FRACTAL_Z"])
@pytest.mark.parametrize("origin", ["NCHW", "NHWC", "HWCN"])
def test_the_origin_format_names_the_axes_of_the_shape(kind, format, origin):
    sizes = {"N": 2, "C": 19, "H": 5, "W": 7}
    described = kind([sizes[axis] for axis in origin], "float16", format=format, origin_format=origin)
    assert described.storage_shape == ge.zeros((2, 19, 5, 7), "float16").to_format(format).storage_shape
