"""Each call that can be traced gives NumPy's dtype, shape and values."""

import numpy as np
import pytest

import geruntime as ge
from tests.tracing.numpy_oracle import agree, assert_same, calls_in, in_numpy, sample, traced

# x and y have shape (2, 3, 4), m (4, 4) and v (4,). i holds indices.
CALLS = """
np.where(x > 0, x, y); np.where(x, 1, 2.5); np.where(v > 0, x, 0); np.where(True, x, v)
np.clip(x, -1, 2); x.clip(0); x.clip(max=1); np.clip(x, v, 3); np.clip(x, None, 0.5); np.clip(x, 3, 1)
np.clip(x, -1000, 1000); np.clip(2, x, y)
x.astype("float64"); x.astype(bool); np.astype(x, np.float16); x.astype(x.dtype, copy=False); x.copy(); np.copy(x)
np.round(x); x.round(1); np.around(x, -1); x.real
x.sum(); x.sum(0); np.sum(x, axis=(0, -1), keepdims=True); x.sum(axis=()); x.sum(dtype="float64"); np.add.reduce(x)
x.mean(); np.mean(x, 1); x.mean(axis=(1, 2), keepdims=True); x.mean(dtype="float64")
x.var(); np.var(x, -1, ddof=1); x.std(); np.std(x, axis=0, keepdims=True); x.std(0, ddof=2)
x.max(); np.max(x, 1); np.amax(x, (0, 1)); x.min(-1, keepdims=True); np.amin(x); np.maximum.reduce(x, 2)
x.prod(-1); np.prod(v); np.ptp(x, 0); np.count_nonzero(x, 1); x.any(); np.all(x, axis=1); np.add.reduce(x, 0, "float64")
x.argmax(); x.argmax(1); np.argmin(x, -1, keepdims=True); np.argmax(x, keepdims=True); x.sum().argmax()
np.linalg.norm(x); np.linalg.norm(x, axis=-1, keepdims=True); np.linalg.norm(v, 1); np.linalg.norm(v, np.inf)
np.linalg.norm(m, "fro"); np.linalg.norm(x, axis=(1, 2)); np.linalg.norm(x, 2, 0); np.linalg.norm(v, -np.inf)
x @ m; m @ m; v @ m; x @ v; v @ v; v @ x.mT; np.matmul(x, y.mT); x[:, None] @ y.mT; np.eye(3) @ x
np.dot(x, m); m.dot(v); np.dot(v, v); np.dot(x, y.mT); np.dot(v, x.mT); np.dot(x, 2); np.outer(v, m)
np.zeros_like(x); np.ones_like(x, dtype=bool); np.full_like(x, 2.5); np.zeros_like(x, shape=(2, 0)); np.full_like(x, v)
x.T; x.transpose(); x.transpose(1, 0, 2); x.transpose((2, 0, 1)); np.transpose(x, [-1, 0, 1]); v.T
x.reshape(6, 4); x.reshape((4, -1)); np.reshape(x, -1); x.T.reshape(3, 8); x.reshape(x.shape[0], 12); x.ravel()
x.T.flatten(); x.swapaxes(0, 2); np.swapaxes(x, -1, 1); np.moveaxis(x, 0, -1); np.moveaxis(x, (0, 1), (2, 0))
x[:1].squeeze(0); np.expand_dims(x, (0, -1)); np.flip(x); np.flip(x, 1); np.broadcast_to(v, (2, 3, 4))
np.concatenate([x, y]); np.concatenate((x, y[:, :1], x), axis=1); np.concatenate([x, v], axis=None)
np.concatenate([v, [1.5, 2]]); np.concatenate(x); np.stack([x, y], -1); np.stack([v.sum(), v.max()])
np.vstack([m, v]); np.hstack([v, v, 1]); np.hstack([m, m]); np.split(x, 2, axis=-1); np.split(v, [1, 3, 9])
np.split(v, [-1]); np.add(v, [v, v]); v * [[v[0]], [1]]
np.take(x, i); x.take(i, 2); np.take(x, 1, axis=1); x.take([[0], [-1]], -2); x.take([], 0)
np.take_along_axis(x, x.argmax(-1, keepdims=True), -1); np.take_along_axis(m, i[0], None)
x[0]; x[-1, 1]; x[1, 2, 3]; x[...]; x[()]; x[..., 0]; x[None]; x[:, None, 1:]; x[::-1, ::2]; x[:, 5:]; x[-9:9]
x[:, 2:0:-1]; x[..., -1:-9:-3]; x[np.int64(1)]; x[i]; x[:, i]; x[i, i]; x[i, :, i]; x[0, :, i]; x[:, 1, i]
x[[1, 0]]; x[[0, 1], [2, 0], [3, 3]]; x[i, ..., 0]; x[None, i, None, i]; x[i[0, 0]]; x[:, i, ..., i]; x[[]]
x.sum()[None]; x.sum()[...]; x * x.size / x.shape[-1] + x.ndim; x[: x.shape[0] // 2]; x / np.size(x, 1)
x + x.nbytes; np.zeros_like(x, np.result_type(x, 1.5)); 2 ** abs(x); x ** 2; abs(x) ** 0.5
np.add(x, y, dtype="float64"); np.nan_to_num(x / x[:, :1].round()); np.nan_to_num(x / 0, nan=1, posinf=2, neginf=3)
np.nansum(np.sqrt(x * 1.0), 1); np.nanmean(np.log(x * 1.0), axis=(0, 2), keepdims=True); np.subtract.outer(x, v)
np.pad(x, 1); np.pad(x, (1, 2), constant_values=3); np.pad(m, [(0, 1), (5, 2)], "reflect"); np.pad(x, 2, "edge")
np.pad(m, [[1], [2]], mode="wrap"); np.pad(v, 6, "symmetric"); np.pad(v, (0, x.shape[0]))
np.tile(x, 2); np.tile(v, (2, 3)); np.tile(x, (2, 1, 0)); np.tile(v, x.shape[0]); np.repeat(x, 2); x.repeat(3, axis=0)
np.repeat(x, [1, 0, 2], 1); np.roll(x, 5); np.roll(x, -1, 0); np.roll(x, (1, 2), (0, -1)); np.roll(x, 7, (1, 2))
np.tril(x); np.triu(x, 1); np.tril(x.T, -1); np.triu(v); np.diag(v); np.diag(m); x[:, 0].copy().diagonal(); np.trace(x)
np.diff(x); np.diff(x, 2, axis=0); np.diff(x > 0); np.cumsum(x); x.cumsum(0); np.cumsum(x > 0, -1)
np.flipud(x); np.fliplr(x); np.atleast_2d(v); np.atleast_1d(x.sum()); np.column_stack([v, m]); np.append(x, v)
np.lib.stride_tricks.sliding_window_view(m, (2, 3)); np.lib.stride_tricks.sliding_window_view(x, 2, -1).reshape(-1)
np.convolve(m.ravel(), v); np.convolve(v, m.ravel(), "same"); np.convolve(m.ravel(), v[1:], "valid")
np.inner(x, m); np.inner(v, v); np.tensordot(x, y.mT.mT, ([1, 2], [1, 2])); np.tensordot(x, m, 1); np.tensordot(v, m, 0)
np.einsum("bij,jk->bik", x, m); np.einsum("bij,bkj->bik", x, y); np.einsum("...j,j", x, v); np.einsum("ba", m)
np.einsum("ii", m); np.einsum("bij,bij->b", x, y); np.einsum("i,j->ji", v, v); np.einsum("bij->j", x)
np.einsum("bij, jk, k -> ib", x, m, v); np.einsum("...ij,...kj->...ik", x, m); np.einsum("ii,i->i", m, v)
np.einsum("bij,bij->ij", x, y[:, :1]); np.einsum("bij,ckl->bl", x, y); np.einsum(",i", 2, v)
np.signbit(x * 1.0, dtype=bool); np.isnan(x / 0, dtype=bool); np.abs(x * 1j, dtype="f8"); np.less(x, y, dtype=bool)
np.concatenate([v, 1], None); np.append(v, 1); (x > 0) ** 2; np.asarray(np.eye(4), like=i)[i]
np.take(x.sum(), [0, -1], 0); x[..., 0].max().take(0, -1); x.sum().sum(0); x.max().max(-1); x.sum().any(0)
x.sum().argmin(-1); x.sum().squeeze(0); np.convolve(v, v[:1]); np.convolve(v, v, "same"); x * (x.shape[0] - True)
np.convolve(m.ravel(), v / [1, 0, 1, 1]); np.convolve(m.ravel(), v * [np.nan, 1, 1, 1], "same")
v * (1j + x.sum()); m.astype("f4") * (2j * v[0] / 3); m.astype("f4") * (v[0] * 2j)
v * (x.shape[0] * 1j - np.float64(2))
np.zeros((x.shape[0], 2)); np.ones(3, int, like=x); np.zeros((2, 3), "f4", "F", like=x); np.zeros((), like=x)
np.full(x.shape, v); np.full(2, v[0], bool); np.full(x.shape[0] - 1, 7); np.identity(2, like=x); np.asarray([v, -v])
np.eye(x.shape[0]); np.eye(3, x.shape[0], -1, "int8"); np.eye(2, 3, order="F", like=x)
np.array([[v[1], 2], [0.5, v[0]]])
np.arange(x.shape[0]); np.arange(1, x.shape[0], 3, float); np.arange(x.shape[0], -4, -2)
np.arange(0, 1, 0.3, like=x); np.arange(5, dtype="uint8", like=x); np.arange(x.shape[0], dtype="f4")
np.linspace(v[0], v[1], x.shape[0]); np.linspace(0, v[0], 7, False); np.linspace(v[0], v[0], 3, dtype=int)
np.array([i[0, 0], 2**53 + 1, 0.5], "int64", like=i); x.astype("int8") < x.shape[0] * 100
"""
EXPRESSIONS = calls_in(CALLS)


def arguments(dtype, rows=2):
    shapes = [(rows, 3, 4), (rows, 3, 4), (4, 4), (4,)]
    return [*(sample(shape, dtype, seed) for seed, shape in enumerate(shapes)), np.array([[1, 0], [-1, 1]])]


def function_of(expression):
    return eval(f"lambda x, y, m, v, i: {expression}")


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_a_call_agrees_with_numpy(expression):
    for dtype in ("float32", "float64", "int16", "uint8"):
        agree(function_of(expression), *arguments(dtype), ulps=32)


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_a_call_traced_at_one_size_agrees_at_others_or_fails_as_numpy_does(expression):
    function, dynamic = function_of(expression), {"x": {0: "rows"}, "y": {0: "rows"}}
    if expression == "np.concatenate(x)":
        dynamic = None
    for rows in (5, 1, 0) if dynamic else ():
        other = arguments("float64", rows)
        try:
            expected = in_numpy(function, *other)
        except (ValueError, IndexError):
            with pytest.raises(ge.GeError):
                traced(function, *arguments("float64"), dynamic=dynamic, run_on=other)
        else:
            assert_same(
                traced(function, *arguments("float64"), dynamic=dynamic, run_on=other), expected, ulps=32
            )


@pytest.mark.parametrize(
    "expression",
    ["x + 1", "x.sum()", "x.mean(axis=())", "x.T", "x.reshape(-1)", "x[...]", "x[None]", "np.stack([x, x])",
     "x.astype(int)", "x.std()", "np.where(x > 0, x, 0)", "x.all()", "x.prod()", "np.linalg.norm(x)", "x.ravel()",
     "np.flip(x)", "np.squeeze(x)"],
)  # fmt: skip
@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (1, 1)])
def test_empty_and_zero_dimensional_arrays(expression, shape):
    agree(eval(f"lambda x: {expression}"), sample(shape), ulps=2)


@pytest.mark.parametrize(
    "expression",
    ["x.sum(0)", "x.std(1, keepdims=True)", "x.round(1)", "np.nan_to_num(x)", "np.stack([x, x], -1)",
     "np.hstack([x, x])", "np.pad(x, 1)", "np.roll(x, 1, 0)", "np.roll(x, 1)", "np.diff(x)", "x.cumsum(0)",
     "np.nansum(x, 0)", "np.nanmean(x, 1)", "np.count_nonzero(x, 0)", "np.pad(x.swapaxes(0, 1), 1)",
     "np.zeros_like(x, shape=(2, 2, 2, 2))"],
)  # fmt: skip
def test_a_result_is_laid_out_as_numpys_so_ravel_copies_where_numpys_does(expression):
    def function(x):
        result = eval(expression)
        result.ravel()[0] = 99
        return result

    agree(function, np.asfortranarray(sample((2, 3, 4))), ulps=8)


def test_a_product_over_an_empty_axis_is_zero():
    agree(lambda a, b: (a @ b, a @ b[:, 0], a.sum(1)), sample((2, 0)), sample((0, 3)))


def test_nan_wins_in_max_min_and_argmax():
    x = np.array([[1, np.nan, 3, np.nan], [-np.inf, -np.inf, 0, 0]], np.float32)
    agree(lambda x: (x.max(1), x.min(0), x.argmax(1), x.argmin(1), np.maximum(x, 2), x.clip(0, 1)), x)


def test_the_ops_that_numpy_lacks_work_traced_and_on_plain_arrays():
    x = np.array([[0.0, 1.0], [1000.0, 1000.0]])
    softmax = [[1 / (1 + np.e), np.e / (1 + np.e)], [0.5, 0.5]]
    erf = [[0, 0.8427007929497149], [1, 1]]
    for function, expected in [(ge.ops.softmax, softmax), (ge.ops.erf, erf)]:
        np.testing.assert_allclose(function(x), expected, rtol=1e-15)
        np.testing.assert_allclose(*traced(function, x), expected, rtol=1e-15)


def test_an_array_is_allocated_and_then_filled():
    def row(v):
        return np.array([v[1], -v[0]])

    def function(v):
        table, total = np.empty((2, 2)), np.zeros(4, "float32")
        table[0], table[1, 0], table[1, 1] = row(v), v[2], v.sum()
        total += v
        return table, total

    agree(function, sample(4), ulps=2)
