import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import geruntime as ge
from tests.tracing.numpy_oracle import agree, sample

WRITES = [
    "a += 1", "a *= b", "a[0] = 7", "a[:, 1:3] = b[1:3]", "a[1, 2] = b[0]", "a[::-1, ::2] -= 1", "a[...] = b",
    "a[1:] = a[:-1]", "a[:, ::-1] += a", "a.T[1] = 5", "a.reshape(-1)[5:7] = 0", "a[0][1:][::2] = 9", "a.fill(2)",
    "a[a > 0] = 0", "a[a[:, 0] > 0] = 1", "a[0] = b[None]", "a[None][0, 1] /= 2", "a[0] = [1, 2, 3, 4]", "a[3:] = 1",
    "np.exp(a, out=a)", "np.add(b, 1, out=a[1])", "a.sum(0, out=a[0])", "np.clip(a, 0, 1, out=a)",
    "a[0], a[1] = a[1].copy(), a[0].copy()", "a[0], a[1] = a[1], a[0]", "for row in a: row -= row.mean()",
    "c = a[1, 1]; c += 1", "c = a[1, 1, ...]; c += 1", "c = a[1, 1]; c[None][0] = 5; a += c", "c = a.copy(); c += 1",
    "c = a[[0, 1]]; c += 1", "c = a.astype(a.dtype); c += 1", "c = +a; c += 1", "c = a.flatten(); c += 1",
    "c = a.ravel(); c += 1", "c = a.T.ravel(); c += 1", "c = a[:, ::2].ravel(); c += 1", "a[0] = a[0]",
    "c = a[:, ::2].reshape(-1); c += 1", "c = a[:, :3].reshape(-1); c += 1", "np.split(a, 2, 1)[1][:] = 0",
    "c = np.concatenate([a]); c += 1", "c = a.sum(axis=()); c += 1", "c = np.clip(a, None, None); c += 1",
    "c = a.T * 2; c.reshape(-1)[0] = 0; a += c.T", "c = a.T * 2; c.T.reshape(-1)[0] = 0; a += c.T",
    "c = np.zeros_like(a.T); c.ravel()[1] = 1; a += c.T", "c = a.T.copy(); c.ravel()[1] = 1; a += c.T",
    "np.einsum('ij->ji', a)[0] = 1", "c = np.diag(a); a += 1; a[:, 0] += c", "c = np.roll(a, 0); c += 1",
    "import copy; c = copy.deepcopy([a]); c[0] += 1; a *= c[0]",
    "c = np.tile(a, 1); c += 1", "c = np.lib.stride_tricks.sliding_window_view(a, 2, 1); a += 1; a[:, 1:] += c[..., 0]",
]  # fmt: skip


@pytest.mark.parametrize("statement", WRITES)
def test_a_write_reaches_the_array_and_the_views_made_before_it(statement):
    def function(x, b):
        a = x * 2
        views, earlier = (a[1], a.T, a.reshape(2, 6)[:, ::-1]), a + 0
        exec(statement, {"np": np, "a": a, "b": b})
        return a, earlier, *views

    agree(function, sample((3, 4)), sample(4, seed=1), ulps=2)


STEPS = [".T", "[::-1]", "[..., ::2]", "[1:]", "[None]", ".ravel()", ".reshape(-1)", ".reshape(2, -1)",
         ".reshape(-1, 2, 2)", ".swapaxes(0, -1)", ".__mul__(2)", ".astype(float)",
         ".astype(float, order='C')"]  # fmt: skip


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=5))
def test_a_chain_of_views_shares_memory_exactly_where_numpys_does(steps):
    def function(x):
        chain = [x.copy()]
        for step in steps:
            if chain[-1].size % 4 == 0 and chain[-1].size:
                chain.append(eval("a" + step, {"a": chain[-1]}))
        chain[-1] += 100
        return chain

    agree(function, sample((4, 2, 8)))


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("x += 1", "cannot write into its arguments"),
        ("x.T[0] = 1", "cannot write into its arguments"),
        ("np.broadcast_to(x * 2, (2, 3, 4))[0] = 1", "read-only"),
        ("np.broadcast_to(x * 2, x.shape)[0] = 1", "read-only"),
        ("np.diag(x * 2)[1:] = 1", "read-only"),
        ("x.sum()[...] = 1", "scalar does not support"),
        ("x.astype(int)[0] = np.nan", "NaN to integer"),
        ("x.astype('uint8')[0, :2] = [1, 300]", "out of bounds"),
        ("(x * 2)[0] = 1j", "cannot convert"),
        ("(x * 2).fill(x[0])", "one number"),
        ("x[x[:, 0].argmax()][0] = 1", "cannot write into its arguments"),
        ("plain = np.zeros((3, 4)); plain += x", "plain array"),
        ("a = x.astype(int); a += 0.5", "cannot cast"),
        ("a = x[0] * 2; a += x", "cannot broadcast"),
    ],
)
def test_a_write_that_cannot_be_tracked_is_refused(statement, message):
    with pytest.raises(ge.GeError, match=message):
        ge.trace(lambda x: exec(statement, {"np": np, "x": x}), sample((3, 4)))


def test_a_write_is_refused_where_a_dynamic_size_decides_whether_a_reshape_sees_it():
    def function(x):
        a = x * 2
        flat = a.T.reshape(-1)  # a view only if there is one row
        a += 1
        return flat

    with pytest.raises(ge.GeError, match="depends on a dynamic size"):
        ge.trace(function, sample((1, 4)), dynamic={"x": {0: "rows"}})
