import numpy as np
import pytest

import geruntime as ge

pytestmark = pytest.mark.usefixtures("lazy")


@pytest.mark.parametrize(("dst_device", "src_device"), [("lazy", "lazy"), ("lazy", "cpu"), ("cpu", "lazy")])
@pytest.mark.parametrize("planned", [False, True])
def test_a_cast_and_broadcast_between_devices(dst_device, src_device, planned):
    dst, src = (
        ge.zeros((2, 3), "float32", device=dst_device),
        ge.tensor([1, 2], dtype="int8", device=src_device),
    )
    if planned:
        ge.plan_copy(dst.T, src).run()
    else:
        ge.copy(dst.T, src)
    assert dst.tolist() == [[1, 1, 1], [2, 2, 2]]


def test_saturating_on_a_device():
    dst = ge.zeros(2, "float16", device="lazy")
    ge.copy(dst, ge.tensor([1e9, -np.inf], device="lazy"), saturate=True)
    assert dst.tolist() == [65504, -65504]


def test_a_queued_copy_holds_its_source_and_keeps_its_place_in_the_stream():
    stream, on_device, back = ge.Stream("lazy"), ge.zeros(3, "int64", device="lazy"), np.zeros(3)
    ge.copy(on_device, ge.tensor([1, 2, 3], device="lazy"), stream=stream)
    assert on_device.tolist() == [0, 0, 0]
    ge.copy(back, on_device, stream=stream)
    assert back.tolist() == [1, 2, 3]


def test_a_stream_of_another_device_is_refused():
    with pytest.raises(ge.GeError, match="the stream is on cpu"):
        ge.copy(ge.zeros(2, device="lazy"), 1, stream=ge.Stream("cpu"))
