"""Every result lies in memory as NumPy's does, and shares it where NumPy's does, whatever its operands' layout."""

import warnings
from pathlib import Path

import numpy as np
import pytest

import geruntime as ge
from geruntime.graph.dims import Sizes
from geruntime.tracing.handlers import HANDLERS
from geruntime.tracing.trace import TraceError
from geruntime.tracing.tracer import Tracer
from tests.tracing.numpy_oracle import agree, calls_in, function_of, laid_out_anyhow, numpy_is_before, sample
from tests.tracing.test_traced_calls import EXPRESSIONS, arguments

# P is a plain array that the function closes over.
CALLS = """
x + P; np.where(x > 0, P, P); np.concatenate([P, x]); np.stack([P, x]); v[0] * P; P @ m; np.clip(P, v, 3)
np.asarray(P, like=x); np.array(P, like=x); np.asarray(P, "f4", like=x); np.append(P, x, 0)
m[:, [0, 2]]; x[:, :, i]; x[..., [0, 1]]; x[[0, 1], :, [0, 1]]; x[i.T]; v[i.T]; x[:, i, i.T]; x[1:, [0]]; x[:, [[0]]]
x[::-1, None, i]; x[:1, :, i]; x[i[0, 0], i]; x[range(2)]; v[i[0, 0]]; v[i[0, 0], ...]
x[..., np.array(1)]; x[:, i[0, 0, ...]]
x[:, i[0, 0]]; x[:, i[0, 0] : i[0, 0] + 2]; x[i[0, 0], :, [0, 1]]; x[i[0, 0] - 1 : i[0, 0] + 1, i]
np.tile(x, 1); np.tile(x, (1, 1, 1, 1)); np.tile(x, (2, 1, 1)); np.tile(x, (2, 1, 1, 1)); np.tile(v[0], ())
np.triu(m); np.triu(x[:, :1]); np.diag(m.T); np.trace(x[None].repeat(2, 0).T); m.trace()
np.einsum("ij,jk->ki", m, m); np.einsum("bij->jb", x); np.einsum("bij,bij->jib", x, y); np.einsum("ij->ij", m)
np.einsum("bij,jk->bik", x, m, optimize=True); np.einsum("bij,jk,kl->lib", x, m, m, optimize="greedy")
x[:, :, None] @ y[..., None]; x[:, :, None] @ v; np.dot(2, x); np.dot(m, 2.0); np.inner(x, 2); np.add.outer(m, m)
np.take_along_axis(x, np.zeros_like(y, int), 1); np.take(x, i.T, 1); np.tensordot(x, y, 0)
x.astype("f4", order="C"); x.astype("f4", order="F"); x.copy("K"); x.copy(order="F"); np.copy(x, order="A")
np.array([x, y], like=x); np.asarray(x, like=x); np.asanyarray(x, "f4", like=x); np.zeros_like(x, order="C")
np.ones_like(x, shape=(4, 3, 2)); np.empty_like(v[0]); np.copy(v[0]); v[0].copy(); v[0].astype("f4"); v[0].reshape(())
v[0].T; v[0].ravel(); v[0][()]; np.broadcast_to(v[0], ()); np.expand_dims(v[0], ()); np.real(x); np.flip(v[0, ...])
x.round(-1); x.round(2); np.round(v[0, ...]); np.nan_to_num(x); np.clip(x, None, None); np.clip(v, x, y); +x
np.diff(x, 0); np.diff(x, axis=1); x.cumsum(1); np.cumsum(v[0]); np.roll(x, 0); np.roll(v[0], 1)
np.pad(x, 0); np.pad(x[:1], 1); np.pad(x[:1, :1], 1); np.repeat(x, 1, 1); np.repeat(x, [1, 2], 0)
x.sum(1); x.max(1, keepdims=True); x.argmax(0, keepdims=True); x.std(1); np.ptp(x, 1); np.linalg.norm(x, 1, axis=1)
np.nansum(x, 1); np.nanmean(x, 1); np.add.reduce(x, 1, "f8"); np.multiply.reduce(x); np.minimum.reduce(x)
np.logical_or.reduce(x); np.logical_and.reduce(x); np.multiply.outer(m, v); np.equal.outer(m, v)
np.concatenate([x[:, :1], y[:, :1]], 1); np.concatenate([x[:1], y]); np.stack([m, m.T]); np.stack(x, 1); np.vstack(x)
np.atleast_1d(x); np.squeeze(x); x.reshape(x.shape); np.ravel(x); np.array_split(x, 2, 1); np.split(x, 1)
(x * 1j).imag; (x * 1j).real.T; x.conj(); (x * 1j).conjugate(); np.angle(x * 1j); np.modf(x)[0]; np.divmod(x, P)[1]
"""


def layout(result, operands):
    """Return a result's strides, which operands it shares memory with, and which of them it is."""
    if isinstance(result, list | tuple):
        return type(result), [layout(item, operands) for item in result]
    if not isinstance(result, np.ndarray) or not result.size:
        return isinstance(result, np.ndarray)
    if isinstance(result, Tracer):
        strides, shared = result.steps, [result.memory is x.memory for x in operands]
    else:
        strides = [stride // result.itemsize for stride in result.strides]
        shared = [np.may_share_memory(result, x) for x in operands]
    steps = [stride for stride, size in zip(strides, result.shape, strict=True) if size > 1]
    return steps, shared, [result is x for x in operands]


@pytest.mark.parametrize("expression", [*EXPRESSIONS, *calls_in(CALLS)])
def test_a_result_has_numpys_strides_and_shares_what_numpys_shares(expression):
    if '"int8") <' in expression and numpy_is_before("2.2"):
        pytest.skip("this NumPy crashes when it compares a strided array with a number beyond its dtype")
    compared = 0
    for seed in range(14):
        random = np.random.default_rng(seed)
        operands = arguments(["float64", "int16"][seed % 2])
        operands = [laid_out_anyhow(x, random) for x in operands] if seed > 1 else operands
        names = {"np": np, "layout": layout, "P": laid_out_anyhow(np.ones((2, 3, 4)), random), "seen": []}
        note = eval(f"lambda x, y, m, v, i: seen.append(layout(({expression}), (x, y, m, v, i)))", names)
        with warnings.catch_warnings(action="ignore"):
            note(*operands)
        try:
            ge.trace(note, *operands)
        except TraceError:
            assert "diag" in expression
        else:
            expected, ours = names["seen"]
            assert ours == expected, seed
            compared += 1
    assert compared


def test_those_calls_reach_every_function_that_makes_an_array():
    names = {f[0].__name__ if isinstance(f, tuple) else getattr(f, "__name__", "") for f in HANDLERS}
    tried = " ".join([CALLS, *EXPRESSIONS, Path(__file__).with_name("numpy_forms.txt").read_text()])
    untried = {name for name in names if name not in tried}
    assert untried <= {"getitem", "setitem", "fill", "ufunc", "pow", "matrix_transpose", "ndim"}


def write_through_ravel(x):
    y = x * 2
    y.ravel()[:] = -1
    return y


def test_an_input_in_fortran_order_is_so_at_every_size():
    def function(x):
        y = x * 2
        y.T.ravel()[:] = -1
        return y

    x = np.asfortranarray(sample((2, 3)))
    agree(function, x, dynamic={"x": {0: "rows"}})
    with pytest.raises(ge.GeError, match="depends on a dynamic size"):  # with one row, it is a view
        ge.trace(write_through_ravel, x, dynamic={"x": {0: "rows"}})


def test_an_axis_of_at_most_one_element_has_no_say_in_the_order():
    strides = []

    def function(x):
        strides.append((x / x[:, :1].round()).steps)

    ge.trace(function, np.ones((2, 3, 4), order="F"), dynamic={"x": {1: "n"}})
    assert strides[0][:2] == (1, 2)


# The last axis has one element: a's and c's are dynamic, and b's is fixed. So it is with the vectors u and v.
PAIRED_CALLS = """
np.concatenate([a, b]); np.concatenate([b, a]); np.stack([a, c, b]); np.stack([a, c])[0] + np.stack([c, b])[1]
np.block([[a[0]], [b[0]]]); np.diff(a, axis=0, prepend=b); np.dot(a, b.mT); np.dot(b, a.mT); np.inner(a, b); a @ b.mT
np.linalg.solve(b[:, :1], a.mT); np.linalg.inv(a[:, :1]); np.linalg.lstsq(a[0].T, b[0].T, 1e-9)[0]; np.lexsort((a, b))
np.interp(b, u, v); np.bincount((u * 0).astype(int), v); np.histogram(u, [-9, 0, 9], weights=v)[0]
np.histogram2d(u, v, 2)[0]; np.polyfit(u, v, 0); np.searchsorted(u, b, sorter=(v * 0).astype(int))
np.quantile(u, 0.5, weights=abs(v), method="inverted_cdf")
"""


@pytest.mark.parametrize("expression", calls_in(PAIRED_CALLS))
def test_a_dynamic_size_may_be_paired_with_a_fixed_one_of_1(expression):
    function = function_of("a, b, c", f"u, v = a[0, 0], b[0, 0]; return {expression}")
    operands = [np.asfortranarray(sample((2, 3, 1), "float64", seed)) for seed in range(3)]
    agree(function, *operands, dynamic={"a": {2: "n"}, "c": {2: "m"}})


def test_the_other_dynamic_axes_then_keep_their_say_in_the_order():
    a, strides = np.ones((2, 3, 1), order="F"), []

    def function(a, b):
        strides.append(np.concatenate([a, b], 1).steps)

    ge.trace(function, a, a.copy("F"), dynamic={"a": {0: "rows", 2: "n"}, "b": {0: "rows"}})
    expected = tuple(stride // a.itemsize for stride in np.concatenate([a, a], 1).strides[:2])
    assert Sizes({"rows": 2, "n": 1}).shape(strides[0][:2]) == expected == (1, 2)


def test_weights_along_permuted_axes_do_not_make_a_dynamic_size_1():
    strides = []

    def function(x):
        np.quantile(x[:, :1], 0.5, axis=(1, 0), weights=x[:, :1].T, method="inverted_cdf")
        strides.append(np.concatenate([x, x], 1).steps)

    x = np.ones((3, 2), order="F")
    ge.trace(function, x, dynamic={"x": {0: "n"}})
    assert Sizes({"n": 3}).shape(strides[0]) == (1, 3)


def test_a_write_is_refused_where_a_dynamic_size_decides_whether_ravel_copies():
    def function(x, way_out):
        y = x.copy()
        part = y[:, :3].copy() if way_out else y[:, :3]
        part.ravel()[:] = -1
        return y, part

    with pytest.raises(ge.GeError, match=r"line \d+\): .* dynamic size; reshape a .copy()"):
        ge.trace(function, sample((2, 3)), False, dynamic={"x": {1: "n"}})
    agree(lambda x: function(x, True), sample((2, 3)), dynamic={"x": {1: "n"}})


def test_astype_copies_an_array_of_the_other_byte_order():
    def function(x):
        y = x.astype(np.float32, copy=False)
        y += 1
        return y + x

    agree(function, sample(3).astype(">f4"))


def test_the_field_of_a_record_is_not_taken_for_dense():
    def function(x):
        flat = x.ravel()
        flat += 1
        return flat

    agree(function, np.ones(3, "f8, f4")["f0"])
