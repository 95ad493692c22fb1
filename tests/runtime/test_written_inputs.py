"""Binding the inputs that a graph writes into."""

import numpy as np
import pytest

import geruntime as ge
from geruntime.core.dtypes import FLOAT32
from geruntime.devices.cpu.backend import CpuBackend
from geruntime.graph import table
from geruntime.graph.builder import Builder
from tests.plans import integers
from tests.runtime.test_strided_inputs import random_view

SHAPE = (6, 20)


def accumulating(*, writes_both=False, **options):
    """`z[1:] += x[:-1]`, which returns the new z. If it writes both, also `x[...] = -x`."""
    b = Builder()
    z, x = (b.input(name, FLOAT32, SHAPE) for name in "zx")
    rows = (SHAPE[0] - 1, SHAPE[1])
    parts = (b.add(table.Slice(rows, (start, 0), (1, 1)), whole) for start, whole in ((1, z), (0, x)))
    b.updates[z] = b.add(table.UpdateSlice((1, 0), (1, 1)), z, b.apply("add", *parts))
    if writes_both:
        b.updates[x] = b.apply("negative", x)
    return ge.compile(b.finish({"new": b.updates[z]}), **options)


def check(model, base, z_of, x_of, wrap=np.asarray):
    """Call twice, so that the second may take the shortcut, and compare all of the memory with NumPy's."""
    expected = base.copy()
    for _ in range(2):
        z_of(expected)[1:] += x_of(expected)[:-1]
        result = model(wrap(z_of(base)), wrap(x_of(base)))
        np.testing.assert_array_equal(base, expected)
        np.testing.assert_array_equal(result, z_of(expected))
        assert not np.shares_memory(result, base)


VIEWS = {
    "dense": lambda a: a[:120].reshape(SHAPE),
    "next": lambda a: a[120:240].reshape(SHAPE),
    "shifted": lambda a: a[3:123].reshape(SHAPE),
    "even": lambda a: a[:240:2].reshape(SHAPE),
    "odd": lambda a: a[1:240:2].reshape(SHAPE),
    "reversed": lambda a: a[130:10:-1].reshape(SHAPE),
    "transposed": lambda a: a[100:220].reshape(SHAPE[::-1]).T,
}


@pytest.mark.parametrize("wrap", [np.asarray, ge.tensor])
def test_any_two_views_of_one_array_act_as_if_the_source_were_read_first(wrap):
    model = accumulating()
    for z_of in VIEWS.values():
        for x_of in (VIEWS["next"], *VIEWS.values(), lambda a: np.broadcast_to(a[20:40], SHAPE)):
            check(model, integers(240), z_of, x_of, wrap)


def test_a_device_without_kernels_writes_through_a_stand_in(monkeypatch):
    monkeypatch.setattr(CpuBackend, "supports", lambda self, node: False)
    monkeypatch.setattr(CpuBackend, "has_kernels", property(lambda _: False, lambda *_: None))
    model = accumulating()
    for z_of in VIEWS.values():
        check(model, integers(240), z_of, VIEWS["reversed"])


def test_targets_that_kernels_cannot_address_are_written_all_the_same():
    model, x = accumulating(), random_view(np.random.default_rng(0), SHAPE)
    unaligned = np.frombuffer(bytearray(481), np.float32, offset=1).reshape(SHAPE)
    field = np.zeros(SHAPE, "f4,i1")["f0"]
    for z in (unaligned, unaligned[::-1], field, ge.zeros(SHAPE).to_format("FRACTAL_NZ")):
        z[...] = 1
        model(z, x)
        np.testing.assert_array_equal(z, 1 + np.vstack([0 * x[:1], x[:-1]]))


def test_the_shortcut_writes_in_place_and_declines_what_it_must():
    base, model = integers(240), accumulating()
    z, x, expected = VIEWS["dense"](base), VIEWS["next"](base), base.copy()
    call = model.plan({"z": z, "x": x}).executor.call
    assert call((z, VIEWS["shifted"](base))) is None
    assert call((np.broadcast_to(z, SHAPE), x)) is None
    np.testing.assert_array_equal(base, expected)
    assert call((z, x))
    np.testing.assert_array_equal(base[20:120], expected[20:120] + expected[120:220])


@pytest.mark.parametrize(
    ("z", "message"),
    [
        (np.broadcast_to(integers(*SHAPE), SHAPE), "is read-only"),
        (np.ones(SHAPE, np.float16), "has the wrong dtype"),
        (np.ones(SHAPE, ">f4"), "is big-endian"),
        (np.ones(SHAPE).tolist(), "is a list"),
        (np.lib.stride_tricks.as_strided(np.ones(30, np.float32), SHAPE, (4, 4)), "overlaps itself"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_write_that_would_be_lost_is_refused(z, message):
    model, before = accumulating(), np.array(z)
    model(integers(*SHAPE), integers(*SHAPE))
    with pytest.raises(ge.GeError, match=f"'z', which the graph writes into, {message}"):
        model(z, integers(*SHAPE))
    np.testing.assert_array_equal(z, before)


def test_two_written_inputs_may_interleave_but_not_overlap():
    model, base = accumulating(writes_both=True), integers(240)
    expected = base.copy()
    with pytest.raises(ge.GeError, match="'z' and 'x' overlap"):
        model(VIEWS["dense"](base), VIEWS["shifted"](base))
    model(VIEWS["even"](base), VIEWS["odd"](base))
    expected[40::2] += expected[1:200:2]
    expected[1::2] *= -1
    np.testing.assert_array_equal(base, expected)


def test_planning_and_profiling_write_nothing_and_fetching_writes_once():
    model, base, x = accumulating(), integers(240), np.ones(SHAPE, np.float32)
    before, feeds = base.copy(), {"z": VIEWS["transposed"](base), "x": x}
    model.plan(feeds)
    model.profile(feeds)
    np.testing.assert_array_equal(base, before)
    np.testing.assert_array_equal(model.run(feeds, fetch="z")["z"], VIEWS["transposed"](before))
    VIEWS["transposed"](before)[1:] += 1
    np.testing.assert_array_equal(base, before)
