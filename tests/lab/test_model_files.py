import copy
import json
import pickle
import random
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from safetensors import safe_open

import geruntime as ge
from geruntime.compiler.options import Options
from geruntime.graph.feeds import bind_sizes
from geruntime.graph.op import OPS, Kind
from geruntime.graph.records import read_graph, write_graph
from geruntime.graph.reference import each_value
from geruntime.graph.table import Function
from geruntime.runtime.definition import Definition
from geruntime.runtime.tensor_files import load_with_metadata
from tests.edited_files import edit_model
from tests.lab.onnx_models import RESHAPE, two_blocks
from tests.plans import normal
from tests.programs import programs

# No file here is ever written again.
DATA = Path(__file__).parent / "data"
# A trace of `everything` that also counts its calls in a variable.
VERSION_1 = DATA / "version_1.ge"
W = np.arange(24, dtype=np.float32).reshape(4, 6) / 16
FILTERS = np.arange(6, dtype=np.float32).reshape(2, 1, 3) - 2


def everything(x, picks):
    """Uses each op that has parameters, and each kind of dimension."""
    h = np.tanh(x @ W)
    edited = h.copy()
    edited[1::2, ::-2] = h[1::2, :3]
    joined = np.concatenate([edited.T, np.broadcast_to(x[:, 0], (2, x.shape[0]))])
    running = np.cumsum(joined, axis=1)
    pooled = np.lib.stride_tricks.sliding_window_view(h, 2, axis=1).max(axis=-1)
    signal = ge.ops.conv(h.reshape(-1, 1, 6), FILTERS, stride=2)
    chosen = np.where(x > 0, x, x.min())[:, picks].astype(np.float16)
    return running[:, 1:], pooled.prod(axis=1), signal.sum(axis=0) / x.shape[0], chosen, h.argmax(axis=0)


def feeds_of(rows):
    return {"x": normal(rows, 4), "picks": np.array([3, -4])}


def first(document, op):
    return next(record for record in document["graph"]["nodes"] if record["op"] == op)


def round_trip(graph):
    record, arrays = write_graph(graph)
    return read_graph(json.loads(json.dumps(record)), arrays, None)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.ge"


def test_a_file_of_version_1_opens():
    loaded = ge.load_model(VERSION_1)
    for calls, rows in enumerate((1, 6), 8):
        feeds = feeds_of(rows)
        for actual, expected in zip(loaded(**feeds), (*everything(**feeds), np.int32(calls)), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, strict=True)
    assert "small_powers" not in loaded.plan(feeds).stages()


def test_the_elementwise_ops_of_version_1_keep_their_names():
    names = """
        absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and bitwise_or bitwise_xor
        cast cbrt ceil copysign cos cosh divide equal erf exp exp2 expm1 floor floor_divide fmax fmin fmod
        hypot invert isfinite isinf isnan left_shift less less_equal log log10 log1p log2 logaddexp maximum
        minimum multiply negative not_equal power remainder right_shift rint sign signbit sin sinh sqrt
        subtract tan tanh trunc where
    """
    assert set(names.split()) <= OPS.keys()


def test_some_sample_has_every_op_with_parameters():
    """A new op of this sort needs a file of its own here."""
    saved = set()
    for path in DATA.glob("*.ge"):
        with safe_open(path, "numpy") as file:
            saved.update(re.findall(r'"op": ?"(\w+)"', file.metadata()["geruntime.model"]))
    assert saved >= {
        name for name, op in OPS.items() if op.kind is not Kind.ELEMENTWISE and not op.is_internal
    }


@settings(max_examples=120, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(programs(sizes=(2, 0, 1, 3, 5)))
def test_any_graph_comes_back_node_for_node(program):
    for dynamic in (None, program.dynamic):
        graph = ge.trace(program.function, **program.inputs, dynamic=dynamic)
        again = round_trip(graph)
        assert repr(again) == repr(graph)
        bind_sizes(again, [np.shape(program.inputs[name]) for name in again.inputs])


def test_options_names_and_results_survive(path):
    options = {
        "precision": "float16",
        "keep": ["net.1.norm"],
        "disable": "fusion",
        "streams": 2,
        "tf32": True,
    }
    original = ge.compile(ge.from_onnx(two_blocks()), **options)
    original.save(path)
    loaded, feeds = ge.load_model(str(path)), {"x": normal(3, 8)}
    assert loaded.plan(feeds).options == original.plan(feeds).options
    np.testing.assert_equal(loaded.run(feeds, fetch="node_t"), original.run(feeds, fetch="node_t"))
    loaded.save(path)
    np.testing.assert_array_equal(ge.load_model(path)(**feeds), original(**feeds))


@pytest.mark.parametrize("dtype", ["bool", "uint64", "bfloat16", "hifloat8", "complex128"])
def test_constants_of_any_dtype(path, dtype):
    table = ge.tensor(np.arange(4), dtype=dtype).numpy()
    ge.compile(ge.trace(lambda x: (x, table, table[1], table[:0]), normal(1))).save(path)
    _, *constants = ge.load_model(path)(normal(1))
    for actual, expected in zip(constants, (table, table[1], table[:0]), strict=True):
        assert (actual.dtype, actual.shape, actual.tobytes()) == (
            table.dtype,
            expected.shape,
            expected.tobytes(),
        )


def test_a_wrong_shape_gets_the_same_message_without_the_folder(path):
    ge.compile(ge.trace(lambda x: x.reshape(-1, 2), normal(4), dynamic={"x": {0: "n"}})).save(path)
    assert str(Path(__file__).parent).encode() not in path.read_bytes()
    with pytest.raises(ge.GeError, match=r"reshape \(<test_model_files.py>, line \d+\): cannot reshape"):
        ge.load_model(path)(normal(3))


def test_variables_resume_from_their_saved_values(path):
    total = ge.Session().variable(np.float32([0]))

    def add(x):
        total.assign(total + x)
        return total.value

    one = np.float32([1])
    original = ge.compile(ge.trace(add, one))
    original(one)
    original.save(path)
    loaded = ge.load_model(path)
    assert [loaded(one)[0], loaded(one)[0], total.value[0]] == [2, 3, 1]


def test_an_onnx_model_whose_feeds_decide_a_shape(path):
    ge.compile(ge.from_onnx(RESHAPE)).save(path)
    assert ge.load_model(path)(normal(6), np.array([3, -1])).shape == (3, 2)


@pytest.fixture
def scale_by(monkeypatch):
    monkeypatch.setitem(OPS, "scaled", Function("scaled", abs, expression=""))
    return lambda factor, c="x * {}": ge.register_op("scaled", c=c.format(factor), numpy=lambda x: x * factor)


def test_a_keep_that_did_nothing_still_opens(path):
    x = normal(3)
    ge.Model(Definition(ge.trace(lambda x: np.exp(x), x), Options(keep=("exp",)), "cpu", None)).save(path)
    np.testing.assert_allclose(ge.load_model(path)(x), np.exp(x), rtol=1e-6)


def test_a_user_op_must_be_the_one_that_was_saved(path, scale_by):
    scaled = scale_by(1234)
    model = ge.compile(ge.trace(lambda x: scaled(x), np.ones(1)))
    model.save(path)
    pickled = pickle.dumps(model)
    assert b"* 1234" not in path.read_bytes()
    del OPS["scaled"]
    with pytest.raises(ge.GeError, match="uses the op 'scaled'; define that with register_op"):
        ge.load_model(path)
    for load in (lambda: ge.load_model(path), lambda: pickle.loads(pickled)):
        scale_by(3)
        with pytest.raises(ge.GeError, match=r"'scaled' is now c='x \* 3'"):
            load()
        scale_by(1234, c="x*{}")
        assert load()(np.ones(1)) == 1234


def test_the_other_files_of_version_1_open(scale_by):
    scale_by(2)
    assert ge.load_model(DATA / "version_1_user_op.ge")(np.arange(3.0)).tolist() == [1, 3, 5]
    x = normal(72)
    expected = (x * np.arange(72, dtype=np.float32)).reshape(8, 9)
    np.testing.assert_array_equal(ge.load_model(DATA / "version_1_onnx.ge")(x, [8, -1]), expected)


def test_pools_with_one_window_and_some_left_over_open(path):
    model, x = ge.load_model(DATA / "version_1_pools.ge"), np.arange(12, dtype=np.float32).reshape(1, 1, 3, 4)
    model.save(path)
    for results in (model(x), ge.load_model(path)(x)):
        assert [result.ravel().tolist() for result in results] == [[5, 7], [5, 7], [3]]


def test_the_first_tensor_file_opens():
    tensors, metadata = load_with_metadata(DATA / "tensors.safetensors")
    assert (len(tensors), metadata) == (19 + 6, {"epoch": "3"})
    for name, tensor in tensors.items():
        assert name in (tensor.dtype, tensor.format)
        expected = [1] * 6 if name == "bool" else [1, 2, 4, 8, 16, 32]
        assert (tensor.shape, tensor.reshape(-1).tolist()) == ((1, 3, 2, 1), expected)


def test_a_refused_save_leaves_the_old_file(path):
    path.write_text("old")
    with pytest.raises(ge.GeError, match=r"save geruntime.compile\(geruntime.trace"):
        ge.jit(everything).save(path)
    assert [(file.name, file.read_text()) for file in path.parent.iterdir()] == [(path.name, "old")]


def test_truncation_and_flipped_bits_are_found(path):
    whole = VERSION_1.read_bytes()
    cut = [whole[:length] for length in (0, 7, 100, len(whole) // 2, len(whole) - 1)]
    places = [*range(0, len(whole), 61), *range(len(whole) - 130, len(whole), 7)]
    flipped = [whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :] for at in places]
    for contents in cut + flipped:
        path.write_bytes(contents)
        with pytest.raises(ge.GeError, match=r"model\.ge"):
            ge.load_model(path)


def test_other_files(path):
    ge.save(path, {"w": W})
    with pytest.raises(ge.GeError, match="holds tensors but no model"):
        ge.load_model(path)
    ge.save(path, {}, metadata={"geruntime.version": "3"})
    with pytest.raises(ge.GeError, match="newer format version 3"):
        ge.load_model(path)


def test_a_model_from_another_device_or_release(path):
    edit_model(
        VERSION_1, path, lambda document: document["options"].update(device="cuda:99", disable=["retired"])
    )
    with pytest.raises(ge.GeError, match=r"saved on 'cuda:99'.*device="):
        ge.load_model(path)
    assert len(ge.load_model(path, device="cpu")(**feeds_of(1))) == 6


@pytest.mark.parametrize(
    ("op", "changes", "message"),
    [
        ("slice", {"starts": [0, 4]}, "does not lie within"),
        ("slice", {"starts": [-1, 0]}, "does not lie within"),
        ("slice", {"steps": [1, 0]}, "step cannot be zero"),
        ("slice", {"steps": [1]}, "corrupt"),
        ("update_slice", {"starts": [1, 3]}, "does not lie within"),
        ("slide", {"size": 7}, "does not fit"),
        ("conv", {"strides": [-1]}, "must be positive"),
        ("conv", {"groups": 2}, "do not fit"),
        ("reshape", {"shape": [7]}, "cannot reshape"),
        ("transpose", {"permutation": [0, 0]}, "repeated"),
        ("iota", {"shape": [-1]}, "no array can have"),
        ("iota", {"shape": [2**62]}, "no array can have"),
        ("size", {"dim": {"symbol": "unbound"}}, "does not follow from the inputs"),
        ("size", {"dim": {"eval": "1"}}, "is not a dimension"),
        ("input", {"dtype": "float16"}, "32 bits or more"),
        ("tanh", {"inputs": [-1]}, "entry -1 is used"),
        ("tanh", {"inputs": [999]}, "entry 999 is used"),
        ("tanh", {"op": "system"}, "no op 'system'"),
        ("tanh", {"op": "cast", "dtype": "object"}, "unknown dtype"),
        ("tanh", {"op": "sum"}, "lacks the entry 'axes'"),
        ("tanh", {"registered": True}, "register_op"),
    ],
)
def test_an_edited_node_is_refused_before_any_kernel_runs(path, op, changes, message):
    edit_model(VERSION_1, path, lambda document: first(document, op).update(changes))
    with pytest.raises(ge.GeError, match=message):
        ge.load_model(path)(**feeds_of(6))


def test_a_message_is_only_text(path):
    fact = {"dim": 0, "allowed": [1], "complaint": "{0.__class__}", "details": [1], "origin": 0}
    with pytest.raises(ge.GeError, match="only a bare"):
        ge.load_model(
            edit_model(VERSION_1, path, lambda document: document["graph"]["requirements"].append(fact))
        )


def leaves(data):
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        yield from leaves(value) if isinstance(value, dict | list) else [(data, key)]


def test_whatever_edit_is_accepted_stays_within_its_arrays():
    record, arrays = write_graph(ge.load_model(VERSION_1).plan(feeds_of(1)).source)
    record["requirements"] = []
    choices, accepted = random.Random(0), 0
    for _ in range(400):
        edited = copy.deepcopy(record)
        numbers = [(owner, key) for owner, key in leaves(edited["nodes"]) if type(owner[key]) is int]
        owner, key = choices.choice([pair for pair in numbers if pair[1] != "origin"])
        owner[key] += choices.choice([-3, -1, 1, 2])
        feeds = feeds_of(choices.randrange(5))
        try:
            graph = read_graph(edited, arrays, ge.Session().variable)
            sizes = bind_sizes(graph, [array.shape for array in feeds.values()])
        except (ValueError, TypeError, LookupError, ArithmeticError):
            continue
        accepted += 1
        try:
            for step, value in each_value(graph, feeds):
                # NumPy cuts a slice short where a kernel would read on.
                assert value.shape == sizes.shape(step.shape), step
        except ge.GeError as error:
            message = str(error)
        else:
            continue
        assert "out of bounds" in message or "dtype" in message  # kernels check a gather's indices too
    assert accepted > 20
