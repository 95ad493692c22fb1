"""Masked updates, masked reductions and writes through index arrays, compiled and compared with NumPy."""

import numpy as np
import pytest

import geruntime as ge
from geruntime.graph import table
from tests.tracing.numpy_oracle import agree, assert_same, calls_in, function_of, in_numpy, sample, traced

# x and y have shape (5, 3), and m is a mask of that shape. r is one of the rows. i and j hold 7 indices, with repeats.
PARAMETERS = "x, y, m, r, i, j"
REDUCTIONS = calls_in("""
x[m].sum(); x[m].prod(); x[m].mean(); x[m].var(); np.std(x[m], ddof=1); x[m].max(); np.min(x[m]); x[m].any(); x[m].all()
x[r].sum(0); x[r].mean(axis=0); x[r].max(-2, keepdims=True); x[r].mean(); x[r].std(0); x[r].min(axis=(0, 1))
x[r].sum(1).max(); x[m].sum(keepdims=True); np.count_nonzero(x[m]); x[m].size; x[r].size; x[r].shape[0] * x[r].shape[1]
(x[m] * y[m] + 1).sum(); (x[x > 0] * y[x > 0]).sum(); np.where(x[m] > 0, y[m], 2).sum(); x[m].clip(0, 1).sum()
x[r, 1].sum(); x[r, 1:].sum(0); x[r][:, 0].mean(); (x[r] * y[r, 0][:, None]).sum(0); x[2, m[2]].sum()
(x[r] - y[0]).sum(0); ((x[r] - x[r].mean(0)) ** 2).sum(); x[m].astype("float32").sum()
(x[r] - x[r].max(1, keepdims=True)).min(0)
(x[y >= 0] ** y[y >= 0]).sum(); (x[m] > 1).mean(); np.log(x[x > 0]).sum(); (6 // x[x != 0]).sum()
""")
WRITES = calls_in("""
x[m] = y[m]; x[m] = x[m] ** 2 + y[m]; x[m] += 1; x[m] -= y[m]; x[x < 0] *= -1; x[x > 1] = y[x > 1]; x[m] = y.sum()
x[r] = y[r]; x[r] = y[0]; x[r] = 7; x[r, 0] = x[r, 2]; x[r, 1:] *= 2; x[:, m[0]] = 3; x[..., m[1]] = 4; x[1, m[0]] += 5
x.T[m.T] = y.T[m.T]; x[::-1][r] = x[r]; x[~m] = x[m].sum(); x[r] = y[r][:, :1]; x[m] = y[m] > 0
x[i] = 1; x[i] = y[j]; x[i, j] = i * 2 + j; x[i, j] += 1; x[:, j] = y[:, j] + np.arange(7); x[i, 1:] = y[0, 1:]
x[np.arange(x.shape[0]), (y[:, 0] > 0) * 1] -= 1; x[i[:, None], j] = i[:, None] * j; x[1, j] = i; x.T[j, i] = j
x[[0, 2]] = x[[2, 0]]; x[:, [j[0], j[2]]] = x[:, [j[2], j[0]]]; x[[1, 1, -4], [0, 0, 0]] = [1, 2, 3]; x[[]] = 1
x[i, None, j] = i[:, None]; x.reshape(-1)[i] = j; x[None, i] = y[None, None, j]; x[i[:0]] = 5
np.add.at(x, i, 1); np.add.at(x, (i, j), x[j, j]); np.maximum.at(x, (slice(None), j), y[:, :1])
np.subtract.at(x[0], j, 2)
""")
BODIES = [*(f"return {call}" for call in REDUCTIONS), *(f"x = x.copy(); {x}; return x" for x in WRITES)]


def arguments(dtype="float64", rows=5, share=0.6):
    random = np.random.default_rng(rows)
    masks = random.random((rows, 3)) < share, random.random(rows) < share
    indices = np.array([0, 4, -1, 2, 0, -3, 1]), np.array([0, 1, 1, 2, 0, -1, 2])
    return [sample((rows, 3), dtype, 1), sample((rows, 3), dtype, 2), *masks, *indices]


def agree_or_both_fail(function, arrays, run):
    try:
        expected = in_numpy(function, *arrays)
    except (ValueError, IndexError) as error:
        with pytest.raises(type(error) if len(arrays[0]) else ge.GeError):
            run()
    else:
        assert_same(run(), expected, ulps=32)


@pytest.mark.parametrize("body", BODIES)
def test_it_agrees_with_numpy_whatever_the_masks_leave(body):
    function = function_of(PARAMETERS, body)
    for dtype in ("float32", "int16"):
        agree(function, *arguments(dtype), ulps=32)
    dynamic = {name: {0: "rows"} for name in "xymr"}
    for other in [
        arguments(share=0),
        arguments(share=1),
        arguments(rows=9),
        arguments(rows=3),
        arguments(rows=0),
    ]:
        agree_or_both_fail(
            function, other, lambda other=other: traced(function, *arguments(), dynamic=dynamic, run_on=other)
        )


@pytest.mark.parametrize("bodies", [BODIES[start::24] for start in range(0, 24, 5)])
def test_compiled_code_agrees_and_needs_no_reference_engine(bodies):
    functions = [function_of(PARAMETERS, body) for body in bodies]

    def function(x, y, m, r, i, j):
        return [each(x, y, m, r, i, j) for each in functions]

    arrays = arguments(rows=37)
    model = ge.compile(ge.trace(function, *arrays, dynamic={name: {0: "rows"} for name in "xymr"}))
    assert_same(map(np.asarray, model(*arrays)), in_numpy(function, *arrays), ulps=64)
    assert not model.plan(dict(zip("xymrij", arrays, strict=True))).reference_nodes


def test_nothing_is_written_through_no_indices_at_any_size():
    function = function_of("x, i", "x = x.copy(); x[i] = 1; return x")
    model = ge.compile(ge.trace(function, np.zeros(9), np.arange(6), dynamic={"x": {0: "n"}, "i": {0: "k"}}))
    for size in (3, 0):
        assert model(np.zeros(size), np.arange(0)).tolist() == [0] * size


def test_what_the_mask_leaves_out_has_no_effect():
    x = np.array([1, np.nan, np.inf, -2, -np.inf])
    agree(
        function_of(
            "x", "s = x[np.isfinite(x)]; return s.sum(), s.mean(), s.max(), s.min(), s.prod(), s.std()"
        ),
        x,
    )
    agree(function_of("x", "s = x[x != 1]; return s.sum(), s.max()"), x)


def test_a_selection_is_a_copy_and_keeps_its_mask():
    body = "x = x.copy(); m = m.copy(); s = t = x[m]; x[...] = 0; m[...] = 0; s += 1; return t.sum(), t.size"
    agree(function_of(PARAMETERS, body), *arguments(), ulps=4)


def test_a_masked_update_is_one_kernel_with_no_gather():
    function = function_of("z, c, m", "z = z.copy(); z[m] = z[m] ** 2 + c[m]; return z")
    z, c, m = sample((40, 30), "complex128"), sample((40, 30), "complex128", 1), sample((40, 30), bool)
    model = ge.compile(ge.trace(function, z, c, m))
    np.testing.assert_allclose(model(z, c, m), function(z, c, m), rtol=1e-14)
    plan = model.plan({"z": z, "c": c, "m": m})
    assert len(plan.kernels) == 1
    assert not any(isinstance(node.op, table.Gather) for node in plan.source.nodes)


NEEDING_THE_ARRAY = calls_in("""
x[m]; x[m][0]; x[m][::-1].sum(); x[m].argmax(); x[m].cumsum(); x[r].T.sum(0); x[r].ravel(); x[:, m[0]].sum(0); x[m][:1]
(x[m] * y[m[::-1]]).sum(); (x[r] @ y[0]).sum(); np.concatenate([x[m], y[0]])
x[m][x[m] > 0].sum()
x[m] + np.arange(m.sum()); x[m].reshape(-1, 1); np.zeros_like(x[m]); x[r, 0][:, None].repeat(2, 1); x[m].sum(dtype="f4")
""")


@pytest.mark.parametrize("call", NEEDING_THE_ARRAY)
def test_the_compacted_array_is_made_where_a_call_needs_it(call):
    function = function_of(PARAMETERS, f"return {call}")
    for other in (arguments(), arguments(share=0), arguments(share=1)):
        agree_or_both_fail(function, other, lambda other=other: traced(function, *arguments(), run_on=other))


def test_jit_updates_its_argument_and_counts_a_selection():
    def function(x, y, m, i):
        x[m] += y[m]
        x[i] = y[i] * 2
        return len(x[x > 0]), x[m].mean()

    x, y, m, _, i, _ = arguments()
    mine = x.copy()
    count, mean = ge.jit(function)(mine, y, m, i)
    assert (count, mean) == pytest.approx(function(x, y, m, i))
    assert type(count) is int
    np.testing.assert_array_equal(mine, x)


def test_many_terms_are_added_in_parts_with_one_result_on_any_number_of_threads(set_threads):
    function = function_of("x, i, w", "x = x.copy(); np.add.at(x, i, w); return x")
    x, i, w = sample((7, 2)), sample(200_003, "int64"), sample((200_003, 2))
    model = ge.compile(ge.trace(function, x, i, w, dynamic={"i": {0: "n"}, "w": {0: "n"}}))
    for count in (0, 5, 33, len(i)):
        wanted = function(x.astype(float), i[:count], w[:count].astype(float))
        np.testing.assert_allclose(found := model(x, i[:count], w[:count]), wanted, atol=1e-2)
    set_threads(1)
    np.testing.assert_array_equal(model(x, i, w), found)
    with pytest.raises(IndexError):
        model(x, np.append(i[1:], 7), w)
