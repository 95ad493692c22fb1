"""The forms in numpy_forms.txt against NumPy: values, dtypes, shapes, memory order and errors."""

import ast
import inspect
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from scipy import special

import geruntime as ge
from geruntime.graph.records import read_graph, write_graph
from geruntime.graph.reference import run_reference
from geruntime.graph.verifier import verify
from geruntime.tracing.memory_order import axis_order
from geruntime.tracing.trace import TraceError
from geruntime.tracing.tracer import Tracer
from tests.tracing.numpy_oracle import function_of, laid_out_anyhow, numpy_is_before, sample

LINES = Path(__file__).with_name("numpy_forms.txt").read_text().splitlines()
LISTED = [form for line in LINES if line and not line.startswith("#") for form in line.split(" ; ")]
ABSENT = ("np.matvec", "np.vecmat") if numpy_is_before("2.2") else ()
FORMS = [form for form in LISTED if not form.startswith(("!", *ABSENT))]
REFUSED = [form[1:] for form in LISTED if form.startswith("!")]
PARAMETERS = ["x", "y", "t", "v", "w", "s", "a", "b", "p", "q", "z", "m", "r", "k", "i", "j"]
ERRORS = (np.linalg.LinAlgError, ZeroDivisionError, TypeError, IndexError, ValueError)


def parameters_of(form):
    names = {node.id for node in ast.walk(ast.parse(form)) if isinstance(node, ast.Name)}
    return [name for name in PARAMETERS if name in names]


def body_for(form):
    """Return a line that leaves in `result` a flat list of the form's results, or of what a statement may write."""
    names = parameters_of(form)
    copies = "; ".join(f"{name} = np.copy({name})" for name in names)
    statement = f"result = {form}" if is_expression(form) else f"{form}; result = None"
    return f"{copies}; {statement}; result = flat([{', '.join(names)}] if result is None else result)"


def is_expression(form):
    return isinstance(ast.parse(form).body[0], ast.Expr)


def function_for(form, seen=lambda result: result):
    body = f"{body_for(form)}; return seen(result)"
    return function_of(", ".join(parameters_of(form)), body, special=special, flat=flat, seen=seen)


def flat(result):
    return [x for item in result for x in flat(item)] if isinstance(result, list | tuple) else [result]


def arrays_for(form, dtype="float64", *, rows=5, length=9, has_nans=False, order="C", seed=0):
    random = np.random.default_rng(seed)
    shapes = {"x": (rows, 4), "y": (rows, 4), "t": (3, 4, rows), "b": (4,), "p": (rows, 3), "q": (rows, 3)}
    shapes |= {"v": (length,), "w": (length,), "s": (length,), "a": (4, 4)}
    made = {name: sample(shape, dtype, seed + at) for at, (name, shape) in enumerate(shapes.items())}
    made["a"] = made["a"] @ made["a"].T + 9 * np.eye(4, dtype=dtype)
    made["z"] = sample(8, np.result_type(dtype, np.complex64), seed)
    if has_nans:
        for name in "xvt":
            made[name][random.random(made[name].shape) < 0.3] = np.nan
        made["x"][1], made["y"][0, :2], made["s"][-1] = np.nan, (np.inf, -np.inf), np.nan
    made["s"].sort()
    made |= {name: random.random(made[like].shape) < 0.6 for name, like in ("mx", "kv")}
    made |= {
        "r": random.random(rows) < 0.6,
        "i": np.array([0, 3, -1, 2, 0, -4, 1]),
        "j": random.integers(0, 4, length),
    }
    return [np.asarray(made[name], order=order) for name in parameters_of(form)]


def outcome(call):
    with warnings.catch_warnings(action="ignore"):
        try:
            return call()
        except TraceError:
            raise
        except ERRORS as error:
            return error


def assert_agree(ours, theirs):
    if isinstance(theirs, Exception):
        assert isinstance(ours, next(kind for kind in ERRORS if isinstance(theirs, kind))), theirs
        return
    if isinstance(ours, Exception):
        raise ours
    for got, wanted in zip(map(np.asarray, ours), map(np.asarray, theirs), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if got.dtype.kind in "fc":
            slack = 64 * np.finfo(got.dtype).eps
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            np.testing.assert_allclose(got, wanted, rtol=slack, atol=slack * scale)
        else:
            np.testing.assert_array_equal(got, wanted)


def run(graph, arrays):
    return list(run_reference(graph, dict(zip(graph.inputs, arrays, strict=True))).values())


def kind_of(result):
    """Return whether a result is an array, a NumPy scalar or a Python number, and the order of its axes in memory."""
    if not isinstance(result, np.ndarray):
        return isinstance(result, np.generic)
    if not isinstance(result, Tracer):
        return (
            axis_order(result.ndim, [(result.shape, result.strides)])
            if min(result.shape, default=0) > 1
            else None
        )
    result.compact()
    return axis_order(result.ndim, [(result.node.shape, result.steps)])


def test_nine_forms_in_ten_are_traced():
    assert len(FORMS) >= 0.9 * len(LISTED)


@pytest.mark.parametrize("form", FORMS)
def test_a_form_agrees_with_numpy(form):
    variants = [{}, {"order": "F", "seed": 1}, {"dtype": "float32"}, {"dtype": "int32"}, {"has_nans": True}]
    for variant in [*variants, {"rows": 0, "length": 0}, {"rows": 1, "length": 1}]:
        arrays, kinds = arrays_for(form, **variant), []
        function = function_for(
            form, lambda results, kinds=kinds: kinds.append([*map(kind_of, results)]) or results
        )
        wanted = outcome(lambda: function(*arrays))  # noqa: B023
        try:
            found = outcome(lambda: run(ge.trace(function, *arrays), arrays))  # noqa: B023
        except TraceError:
            if variant in ({}, {"dtype": "float32"}):
                raise
            continue
        try:
            assert_agree(found, wanted)
            if not isinstance(wanted, Exception):
                assert all(
                    ours == theirs or theirs is None for ours, theirs in zip(kinds[-1], kinds[0], strict=True)
                )
        except Exception as error:
            error.add_note(f"with {variant}")
            raise


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_graph_takes_other_sizes_and_values(form):
    function, arrays = function_for(form), arrays_for(form)
    axes = (
        {name: {0: "rows"} for name in "xypqmr"}
        | {name: {0: "length"} for name in "vwskj"}
        | {"t": {2: "rows"}}
    )
    try:
        dynamic, sizes = (
            {name: axes[name] for name in parameters_of(form) if name in axes},
            {"rows": 6, "length": 8},
        )
        graph = outcome(lambda: ge.trace(function, *arrays, dynamic=dynamic))
    except TraceError:
        graph, sizes = outcome(lambda: ge.trace(function, *arrays)), {}
    if isinstance(graph, Exception):
        assert_agree(graph, outcome(lambda: function(*arrays)))
        return
    verify(graph)
    loaded, others = read_graph(*write_graph(graph), None), arrays_for(form, seed=7, **sizes)
    found, wanted = outcome(lambda: run(loaded, others)), outcome(lambda: function(*others))
    # A file keeps the message of a requirement on sizes, and raises it as a ValueError.
    assert_agree(found, ValueError() if isinstance(wanted, IndexError) and "shape" in str(found) else wanted)


@pytest.mark.parametrize("form", [form for form in FORMS if is_expression(form)])
def test_a_result_has_numpys_order_and_shares_what_numpys_shares(form):
    names = ", ".join(parameters_of(form))
    for seed in range(3):
        random, seen = np.random.default_rng(seed), []
        operands = [laid_out_anyhow(x, random) if seed else x for x in arrays_for(form)]
        body = f"seen.append(layout(({form}), [{names}]))"
        note = function_of(names, body, special=special, seen=seen, layout=layout)
        with suppress(TraceError):
            if outcome(lambda: note(*operands)) is None:  # noqa: B023
                outcome(lambda: ge.trace(note, *operands))  # noqa: B023
                for ours, theirs in zip(seen[-1], seen[0], strict=True):
                    assert ours[1:] == theirs[1:], seed
                    assert theirs[0] in (ours[0], None), seed


def layout(results, operands):
    """Return for each array its order of axes, which operands it shares memory with, and which of them it is."""
    found = []
    for result in (x for x in flat(results) if isinstance(x, np.ndarray)):
        order = kind_of(result)
        if isinstance(result, Tracer):
            shared = [result.memory is x.memory for x in operands]
        else:
            shared = [
                isinstance(x, np.ndarray) and not isinstance(x, Tracer) and np.may_share_memory(result, x)
                for x in operands
            ]
        found.append((order, shared, [result is x for x in operands]))
    return found


@pytest.mark.parametrize("form", REFUSED)
def test_the_other_forms_are_refused(form):
    if form == "np.linalg.eig(a)" and np.iscomplexobj(np.linalg.eigvals(np.eye(1))):
        pytest.skip("this NumPy's eigenvalues are complex whatever the values, so the call can be traced")
    with pytest.raises(TraceError):
        ge.trace(function_for(form), *arrays_for(form))


def works(form):
    return not isinstance(outcome(lambda: function_for(form)(*arrays_for(form))), Exception)


def batch_of(forms):
    """Return one function that computes all these forms, and its arguments."""
    lines, calls = [inspect.getsource(flat).replace("list | tuple", "(list, tuple)")], []
    for number, form in enumerate(filter(works, forms)):
        names = ", ".join(parameters_of(form))
        lines.append(f"def f{number}({names}):\n    {body_for(form)}; return result")
        calls.append(f"*f{number}({names})")
    namespace = {"np": np, "special": special}
    exec(
        "\n".join([*lines, f"def function({', '.join(PARAMETERS)}): return [{', '.join(calls)}]"]), namespace
    )
    return namespace["function"], arrays_for(", ".join(PARAMETERS))


@pytest.mark.parametrize(
    "start",
    [start if start % 20 == 0 else pytest.param(start, marks=pytest.mark.exhaustive) for start in range(40)],
)
def test_compiled_forms_agree_with_numpy(start):
    function, arrays = batch_of(FORMS[start::40])
    model = ge.compile(ge.trace(function, *arrays))
    assert_agree(model(*arrays), outcome(lambda: function(*arrays)))
    function, arrays = batch_of([form for form in FORMS[start::40] if "lambda" not in form])
    assert_agree(ge.jit(function)(*arrays), outcome(lambda: function(*arrays)))
