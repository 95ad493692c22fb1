"""The parts of complex numbers are views, as NumPy's are, and their arithmetic stays in generated code."""

import numpy as np
import pytest

import geruntime as ge
from geruntime.capture.jit import last_call_of
from tests.tracing.numpy_oracle import agree, assert_same, calls_in, function_of, in_numpy, sample

CALLS = calls_in("""
z.real; np.imag(z.T); z[0, 1].imag; z.real[0, 0].imag; z.conj(); np.conj(z.real); z.real.conjugate(); abs(z)
z / z[::-1]; np.angle(z); np.angle(z.real, deg=True); z**3; z**7; z.imag.reshape(-1); 1 / z
np.hypot(z.real, z.imag); abs(z[z.real > 0]).sum(); z[z.real > 0].imag.max(); (1j * z.shape[0]).imag * z
np.exp(z); np.sqrt(z); np.log(z); z.sum(); z.mean(0); (z * z.conj()).sum(1); z.cumsum(1); z.cumsum(0); z @ z[0]
z.prod(0); z[:, :5].prod()
""")
WRITES = [
    "z.real[0] = np.inf",
    "part = z.imag; part *= 2",
    "z.imag[z.real > 0] = np.nan",
    "part = z.real; z += 1; z = part",
    "z.real.ravel()[0] = 9",
    "z.T.imag[[1, 0, 1, 2, 0]] = 4",
]


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_calls_agree_with_numpy_in_generated_code(dtype):
    function, z = function_of("z", f"return {', '.join(CALLS)}"), sample((3, 37), dtype)
    model = ge.compile(ge.trace(function, z, dynamic={"z": {0: "rows"}}))
    assert_same(map(np.asarray, model(z)), in_numpy(function, z), ulps=16)
    assert not model.plan({"z": z}).reference_nodes


@pytest.mark.parametrize("write", WRITES)
def test_a_write_reaches_the_whole_and_its_parts(write):
    agree(
        function_of("z", f"z = z.copy(); {write}; return z.real, z.imag if z.dtype.kind == 'c' else z"),
        sample((2, 3), "complex64"),
    )


def test_jit_returns_a_view_of_its_argument():
    z = sample(5, "complex128")
    ge.jit(lambda z: z.imag)(z)[:] = 7
    assert (z.imag == 7).all()


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_a_magnitude_neither_overflows_nor_vanishes(dtype):
    limits = np.finfo(dtype)
    sizes = np.geomspace(float(limits.smallest_subnormal), float(limits.max) / 2, 150)
    z = np.empty((154, 154), dtype)
    z.real, z.imag = np.meshgrid(*[[*sizes, 0, -np.inf, np.inf, np.nan]] * 2)
    got = ge.compile(ge.trace(abs, z))(z)
    expected = np.hypot(z.real, z.imag)
    np.testing.assert_allclose(got, expected, rtol=2 * limits.eps, atol=limits.smallest_subnormal)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_a_magnitude_is_compared_with_a_constant_without_a_root(dtype):
    tests = [f"abs(z) {relation} {radius}" for relation in ("<", "<=", ">", ">=") for radius in (2, 0.1, 5)]
    function, limits = function_of("z", f"return {', '.join(tests)}"), np.finfo(dtype)
    radii = np.array([2, 0.1, 5], limits.dtype)
    beside = np.concatenate([radii, np.nextafter(radii, 0), np.nextafter(radii, 9)])
    far = [0, 3, 4, limits.smallest_subnormal, limits.max, np.inf, np.nan]
    pairs = np.stack(np.meshgrid(far, far), -1).astype(limits.dtype).view(dtype).ravel()
    z = np.concatenate([beside, -1j * beside, pairs, sample(99, dtype)], dtype=dtype)
    model = ge.compile(ge.trace(function, z))
    assert_same(model(z), in_numpy(function, z))
    assert not any("ge_absolute" in kernel.source for kernel in model.plan({"z": z}).kernels)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_no_part_of_a_product_overflows(dtype):
    function = function_of("z", "return z.prod(), z.prod(0), z.T.copy().prod(1)")
    scale = np.finfo(dtype).maxexp - 9
    model = ge.compile(ge.trace(function, np.ones((2, 2), dtype), dynamic={"z": {0: "rows", 1: "columns"}}))
    for shape in [(0, 3), (6, 5), (20_000, 7)]:
        turns = np.random.default_rng(0).choice([1, 1j, -1, -1j], shape)
        z = (turns * np.resize([2.0**scale * (1 + 1j), 2.0**-scale / (1 - 1j)], (shape[0], 1))).astype(dtype)
        columns = (z[::2] * z[1::2]).prod(0)
        np.testing.assert_array_equal(np.hstack(model(z)), np.hstack([columns.prod(), columns, columns]))
    assert not model.plan({"z": z}).reference_nodes


def test_many_small_matrices_are_multiplied_in_generated_code():
    a, b = sample((3000, 2, 3), "complex128"), sample((3000, 3, 2), "complex128")
    model = ge.compile(ge.trace(lambda a, b: a @ b, a, b))
    assert (abs(model(a, b) - a @ b) <= 8 * np.finfo(float).eps * (abs(a) @ abs(b))).all()
    assert not model.plan({"a": a, "b": b}).reference_nodes


def test_a_masked_iteration_is_one_compiled_loop():
    def escapes(c):
        z, inside = np.zeros_like(c), np.ones(c.shape, bool)
        for _ in range(1000):
            z[inside] = z[inside] ** 2 + c[inside]
            inside = np.abs(z) <= 2
        return inside

    c = (np.arange(-40, 20) + 1j * np.arange(-20, 20)[:, None]) / 16
    function = ge.jit(escapes)
    np.testing.assert_array_equal(function(c), escapes(c), strict=True)
    (loop,) = last_call_of(function).loops
    assert not loop.plan.host_nodes
