"""The `onnx` package's node tests, through the backend class, with every input fed at run time."""

import warnings
from contextlib import suppress
from unittest import mock

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from geruntime.core.errors import UnsupportedError
from geruntime.devices.cpu.backend import CpuBackend
from geruntime.frontends.onnx_backend import GeBackend
from tests.onnx.onnx_support import parse

SHARDS = 24
# The last shards hold the cases that repeat another, with its op spelt out in simpler ones.
PLAIN_SHARDS = 16
# The standard ops that are refused, besides those on strings.
LACKING_OPS = {"DequantizePacked", "ImageDecoder", "TfIdfVectorizer"}
OUR_TYPES = {
    getattr(TensorProto, name)
    for name in """BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 BFLOAT16 FLOAT DOUBLE COMPLEX64
    COMPLEX128 FLOAT8E4M3FN FLOAT8E5M2 FLOAT8E8M0""".split()  # noqa: SIM905
}
# Of the cases that use only the other standard ops and those types, these alone are refused.
REFUSED_CORE_CASES = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    "test_training_dropout",
    "test_training_dropout_default",
    "test_training_dropout_default_mask",
    "test_training_dropout_mask",
}


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        return {case.name: case for case in load_model_tests(kind="node")}


def is_core(case):
    graph = case.model.graph
    types = {entry.type.tensor_type.elem_type for entry in (*graph.input, *graph.output)}
    return not any(node.domain or node.op_type in LACKING_OPS for node in graph.node) and types <= OUR_TYPES


def is_random(case):
    """Such a case expects one draw from NumPy's generator. test_onnx_random.py checks the distribution."""
    return case.name.startswith("test_bernoulli")


def arrays(values):
    return [numpy_helper.to_array(x) if isinstance(x, TensorProto) else np.asarray(x) for x in values]


def results(case, device="CPU"):
    """Yield what each data set gives and should give."""
    prepared = GeBackend.prepare(case.model, device)
    for inputs, expected in case.data_sets:
        feeds = dict(zip((entry.name for entry in case.model.graph.input), arrays(inputs), strict=True))
        outputs = prepared.run(feeds)
        assert not prepared.model.plan(feeds).reference_nodes
        yield outputs, arrays(expected)


def cases_in(cases, shard):
    # Neighbours share kernels, so a shard is a run of names.
    names = sorted(name for name, case in cases.items() if not is_random(case))
    plain = np.array_split([name for name in names if "_expanded" not in name], PLAIN_SHARDS)
    expanded = np.array_split([name for name in names if "_expanded" in name], SHARDS - PLAIN_SHARDS)
    return map(cases.get, [*plain, *expanded][shard])


def compile_together(some_cases):
    """Fill the kernel cache in one go. Starting the C compiler takes about as long as compiling a case."""
    with mock.patch.object(CpuBackend, "compile", side_effect=InterruptedError) as compile_kernels:
        for case in some_cases:
            with suppress(Exception):  # A real error comes again when the case is checked.
                next(results(case))
    CpuBackend().compile([source for call in compile_kernels.call_args_list for source in call.args[0]])


def check_shard(cases, shard, device):
    failures = []
    for case in cases_in(cases, shard):
        try:
            for outputs, expected in results(case, device):
                Runner.assert_similar_outputs(expected, outputs, rtol=case.rtol, atol=case.atol)
        except UnsupportedError as error:
            if is_core(case) and case.name not in REFUSED_CORE_CASES:
                failures.append(f"{case.name} is refused: {error}")
        except Exception as error:
            failures.append(f"{case.name}: {error!r}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize(
    "shard",
    [
        *range(PLAIN_SHARDS),
        *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(PLAIN_SHARDS, SHARDS)),
    ],
)
def test_each_case_passes_or_is_refused(cases, shard):
    compile_together(cases_in(cases, shard))
    check_shard(cases, shard, "CPU")


def test_the_core_cases_are_most_of_the_suite(cases):
    core = {name for name, case in cases.items() if is_core(case) and not is_random(case)}
    assert len(core - REFUSED_CORE_CASES) >= 1950


def test_the_rest_of_the_backend_interface():
    x = np.array([[1, 2]], np.float32)
    outputs = GeBackend.run_node(helper.make_node("Softmax", ["x"], ["y"], axis=0), [x], opset_version=11)
    np.testing.assert_allclose(outputs["y"], np.exp(x) / np.exp(x).sum(), rtol=1e-6)
    negate = parse("(float[1, n] x) => (y) { y = Neg(x) }")
    np.testing.assert_array_equal(GeBackend.run_model(negate, x, disable="fusion")[0], -x)
    assert GeBackend.is_compatible(negate)
    assert not GeBackend.is_compatible(parse("(float[n] x) => (y) { y = ImageDecoder(x) }"))
    assert not GeBackend.supports_device("TPU")
