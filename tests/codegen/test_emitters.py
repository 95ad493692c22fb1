import itertools
import re

import numpy as np
import pytest

import geruntime as ge
from geruntime.codegen.api_call import ApiCall, registered
from geruntime.devices.cpu.sweeps import API_CALLS
from geruntime.graph.op import OPS
from tests.plans import cases, checked_plan, normal


def test_the_registry_has_every_class_of_call_and_the_first_registration_wins():
    assert API_CALLS.keys() >= {
        "load",
        "store",
        "unary",
        "binary",
        "cast",
        "reduce",
        "transpose",
        "gather",
        "concat",
        "matmul",
    }
    load = API_CALLS["load"]
    registered("load")(type("Impostor", (ApiCall,), {}))
    assert API_CALLS["load"] is load


def transposed_source(permutation):
    # Each size nearly fills registers of any width, so that the vector axis does not depend on the processor.
    x = normal(*(15, 16, 31, 32)[: len(permutation)])
    (kernel,) = checked_plan(lambda x: x.transpose(permutation) * 2, x, tolerance=0).kernels
    return kernel.source


@pytest.mark.parametrize(
    ("permutation", "named"),
    [
        ("10", "10, ND2ND_ONLY"),
        ("021", "021, ND2ND_021"),
        ("210", "210, ND2ND_210"),
        ("0321", "0321, ND2ND_0321"),
        ("0231", "021, ND2ND_021"),
        ("3210", "3210, general"),
    ],
)
def test_the_transpose_call_names_its_type_and_uses_its_tiling_data_and_block(permutation, named):
    source = transposed_source([int(axis) for axis in permutation])
    assert f"// transpose {named}" in source
    assert re.search(r"queue0_offset = launch->tiling\[\d+\]", source)
    assert re.search(r"float \*const staged0 = \(float \*\)queue0;", source)
    assert re.search(r"ge_transpose_tile\(staged0, tile\d,", source)


@pytest.mark.parametrize("permutation", ["012", "102", "0213", "2103"])
def test_a_permutation_that_keeps_the_last_axis_is_only_strides(permutation):
    assert "transpose" not in transposed_source([int(axis) for axis in permutation])


def test_every_permutation_of_four_axes():
    orders = list(itertools.permutations(range(4)))
    plan = checked_plan(lambda x: tuple(x.transpose(order) + 1 for order in orders), normal(9, 35, 3, 70))
    assert set(cases(plan)) == {"map", "transpose"}


@pytest.fixture
def clean_op_table():
    before = dict(OPS)
    yield
    OPS.clear()
    OPS.update(before)


@pytest.mark.usefixtures("clean_op_table")
class TestUserOps:
    def test_fuses_like_any_other(self):
        cube = ge.register_op("cube", c="x * x * x", numpy=lambda x: x**3)
        leaky = ge.register_op(
            "leaky", c="x > 0 ? x : y * expm1(x)", numpy=lambda x, y: np.where(x > 0, x, y * np.expm1(x))
        )
        for dtype in (np.float32, np.float64):
            plan = checked_plan(lambda x: cube(leaky(x + 1, 0.1)).sum(-1), normal(5, 37, dtype=dtype))
            assert len(plan.tasks) == 1
        assert cube(np.arange(3)).tolist() == [0, 1, 8]

    def test_a_bad_expression_shows_what_the_compiler_said(self):
        broken = ge.register_op("broken", c="no_such_function(x)", numpy=np.abs)
        with pytest.raises(ge.GeError, match="no_such_function"):
            ge.jit(lambda x: broken(x))(normal(3))

    def test_a_built_in_name_is_refused(self):
        with pytest.raises(ge.GeError, match="built-in"):
            ge.register_op("exp", c="x", numpy=np.abs)

    def test_no_name_reaches_the_source(self):
        secret = ge.register_op("secret */ op", c="-x", numpy=np.negative)

        def function(secret_input):
            secret_value = secret(secret_input)
            return secret_value + 1

        assert "secret" not in checked_plan(function, normal(3)).kernels[0].source
