import en_dtypes
import ml_dtypes
import numpy as np
import pytest

import geruntime as ge
from geruntime.analysis.statistics import statistics
from geruntime.core.dtypes import DTYPES
from geruntime.views.bits import bit_fields
from geruntime.views.plane import Plane, heat_map, viewport_cells
from geruntime.views.storage import sharers, storage_html
from geruntime.views.tensor import tensor_html, tensor_text
from tests.view_support import HOSTILE, images, words

ODD_TENSORS = {
    "empty": lambda: ge.zeros((2, 0, 3)),
    "0-d": lambda: ge.tensor(2.5),
    "one element": lambda: ge.zeros((1, 1, 1), "bool"),
    "all NaN": lambda: ge.tensor(np.full((40, 40), np.nan)),
    "all infinite": lambda: ge.tensor(np.full(9, -np.inf, np.float32)),
    "constant": lambda: ge.zeros((9, 9), "int8"),
    "the whole range": lambda: ge.tensor([-1.7e308, 1.7e308, 5e-324]),
    "the ends of int64": lambda: ge.tensor([-(2**63), 2**63 - 1]),
    "one column": lambda: ge.tensor(np.arange(9000.0)[:, None]),
    "broadcast": lambda: ge.tensor(np.broadcast_to(np.arange(300.0), (200, 300))),
    "one value broadcast": lambda: ge.tensor(np.broadcast_to(1.0, (200, 300))),
    "reversed": lambda: ge.tensor(np.arange(60_000).reshape(200, 300))[::-1, ::-2],
    "odd strides": lambda: ge.tensor(np.ndarray(8, np.float64, bytes(80), 1, (9,))),
    "rank 16": lambda: ge.zeros((2,) * 16, "bfloat16").T,
    "NHWC": lambda: ge.zeros((2, 3, 50, 50)).to_format("NHWC"),
    "blocked row": lambda: ge.zeros(5, "hifloat8").to_format("FRACTAL_NZ"),
    "blocked and empty": lambda: ge.zeros((0, 5)).to_format("FRACTAL_NZ"),
    "large blocked": lambda: ge.zeros((40, 50, 3, 3), "float16").to_format("FRACTAL_Z"),
} | {
    str(dtype): lambda dtype=dtype: ge.tensor(np.arange(-3, 87).reshape(9, 10)).astype(dtype)
    for dtype in DTYPES
}


@pytest.mark.parametrize("kind", ODD_TENSORS)
def test_any_tensor_displays(kind):
    tensor = ODD_TENSORS[kind]()
    html = tensor._repr_html_()
    assert str(tensor.dtype) in words(html)
    assert str(tensor.dtype) in tensor_text(tensor)
    assert not any(f'="{bad}' in html for bad in ("nan", "inf", "-inf"))
    assert len(html) < 150_000
    assert tensor.use_count == 1


def test_a_hostile_name_stays_text():
    tensor = ge.zeros((9, 9))
    assert "<img src=x" in words(tensor_html(tensor, name=HOSTILE, names=[HOSTILE]))
    assert tensor_text(tensor, name=HOSTILE, names=[HOSTILE]).replace("\n", "").isprintable()


def test_the_heat_map_has_a_pixel_for_each_value():
    tensor = ge.tensor([[-2, 0, 2], [np.nan, np.inf, 1]])
    cells, scale = images(heat_map(Plane.first(tensor), statistics(tensor)))
    assert cells.shape == (2, 3, 4)
    assert (cells[0, 0] == scale[-1, 0]).all()
    assert (cells[0, 2] == scale[0, 0]).all()
    assert cells[0, 1].min() > 230  # zero is the pale middle
    assert len({tuple(colour) for colour in cells.reshape(-1, 4)}) == 6


def test_the_viewport_follows_the_axes_and_stops_at_the_edge():
    array = np.arange(3 * 20 * 30, dtype=np.int32).reshape(3, 20, 30)
    header, rows = viewport_cells(Plane(ge.tensor(array), (2, 7, 29), down=2, across=0))
    assert header == ["", "0", "1", "2"]
    assert np.array(rows, int).tolist() == [[row, *array[:, 7, row]] for row in range(24, 30)]


@pytest.mark.parametrize(
    "name", ["float8_e4m3fn", "float8_e5m2", "bfloat16", "float16", "float32", "float64"]
)
def test_bit_fields_give_the_value(name):
    element = ge.tensor(-3.5).astype(name)
    fields, info = bit_fields(element), ml_dtypes.finfo(element.dtype.numpy)
    assert (fields["sign"], len(fields["exponent"]), len(fields["mantissa"])) == ("1", info.nexp, info.nmant)
    assert (1 + int(fields["mantissa"], 2) / 2**info.nmant) * 2 ** (
        int(fields["exponent"], 2) + info.minexp - 1
    ) == 3.5


def test_the_fields_of_every_normal_hifloat8_give_its_value():
    codes = np.arange(256, dtype=np.uint8)
    checked = 0
    for element, value in zip(
        ge.tensor(codes).view("hifloat8"), codes.view(en_dtypes.hifloat8).astype(float), strict=True
    ):
        fields = bit_fields(element)
        if fields["dot"] != "0000" and np.isfinite(value):
            # The exponent is a sign, and a magnitude whose leading 1 is left out.
            bits, mantissa = fields.get("exponent", ""), fields["mantissa"]
            exponent = (-1) ** int(bits[0]) * int("1" + bits[1:], 2) if bits else 0
            assert (-1) ** int(fields["sign"]) * 2.0**exponent * (
                1 + int(mantissa, 2) / 2 ** len(mantissa)
            ) == value
            checked += 1
    assert checked == 256 - 16 - 2


@pytest.mark.parametrize(
    ("format", "shape"), [("FRACTAL_NZ", (20, 40)), ("NC1HWC0", (2, 19, 3, 3)), ("FRACTAL_Z", (5, 7, 2, 2))]
)
def test_the_storage_picture_marks_exactly_the_padding(format, shape):
    tensor = ge.tensor(np.ones(shape, np.float16)).to_format(format)
    origin, stored = images(storage_html(tensor))
    opacity = stored[..., 3]
    assert ((opacity > 0) & (opacity < 255)).sum() == (tensor.storage().numpy() == 0).sum()
    assert sorted(map(tuple, stored[opacity == 255])) == sorted(map(tuple, origin.reshape(-1, 4)))


@pytest.mark.parametrize(
    ("shape", "drawn"), [((3, 1000, 1000), (40, 40)), ((9000,), (1, 40)), ((5, 4096), (5, 48))]
)
def test_a_large_blocked_tensor_is_drawn_with_the_same_last_blocks(shape, drawn):
    origin, _ = images(storage_html(ge.zeros(shape, "float16").to_format("FRACTAL_NZ")))
    assert origin.shape[:2] == drawn


def test_sharers_are_those_whose_memory_overlaps():
    array = np.zeros((4, 4))
    tensor = ge.tensor(array)
    others = {
        "array": array,
        "row": tensor[1, ::-1],
        "last": array[3],
        "copy": array.copy(),
        "none": array[:0],
        "_": array,
    }
    assert sharers(tensor[:2], others | {"text": "x"}) == ["array", "row"]


def test_a_copy_plan_shows_its_kernel_and_both_layouts():
    html = ge.plan_copy(ge.empty((30, 20), "float16"), ge.zeros((20, 30)).T)._repr_html_()
    assert "transpose" in words(html)
    source, _, destination, _ = images(html)
    assert source.shape == destination.shape == (30, 20, 4)
    assert (source != destination).any()
