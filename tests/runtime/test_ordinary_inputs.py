import array

import ml_dtypes
import numpy as np
import onnx.parser
import pandas as pd
import pytest
from matplotlib.figure import Figure

import geruntime as ge

X = np.arange(12, dtype=np.float32).reshape(3, 4)


def double(x):
    return x + x


def onnx_double(element, axes):
    signature = f"({element}[{axes}] x) => ({element}[{axes}] y)"
    text = f'<ir_version: 10, opset_import: ["": 20]> add {signature} {{ y = Add(x, x) }}'
    return ge.compile(ge.from_onnx(onnx.parser.parse_model(text)))


@pytest.fixture(params=["compile", "run", "onnx", "tensor"])
def entrance(request):
    """A way to double a matrix, which has been called before."""
    model = ge.compile(ge.trace(double, X))
    call = {
        "compile": model,
        "run": lambda x: model.run({"x": x})["output"],
        "onnx": onnx_double("float", "m, n"),
        "tensor": lambda x: 2 * ge.tensor(x).numpy(),
    }[request.param]
    call(X)
    return call


def test_every_form_of_an_array_gives_the_same_result(entrance, tmp_path):
    np.save(tmp_path / "x.npy", X)
    forms = {
        "Fortran order": np.asfortranarray(X),
        "big-endian": X.astype(">f4"),
        "read-only": np.frombuffer(X.tobytes(), X.dtype).reshape(X.shape),
        "unaligned": np.frombuffer(b"." + X.tobytes(), X.dtype, offset=1).reshape(X.shape),
        "strided": np.repeat(X, 2, axis=1)[:, ::2],
        "memory-mapped": np.load(tmp_path / "x.npy", mmap_mode="r"),
        "buffer": memoryview(X),
        "lists": X.tolist(),
        "data frame": pd.DataFrame(X),
        "blocked tensor": ge.tensor(X).to_format("FRACTAL_NZ"),
    }
    for name, form in forms.items():
        np.testing.assert_array_equal(entrance(form), 2 * X, err_msg=name)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (np.ma.masked_less(X, 3), "masked array, and the mask would be lost"),
        (np.ma.masked_less(X.astype(">f4"), 3), "masked array"),
        (X.astype(object), "Python objects"),
        ([[1, None]], "Python objects"),
        (pd.Series(["a", "b"]), "Python objects"),
        ([[1], [1, 2]], "inhomogeneous"),
    ],
)
def test_what_is_no_array_of_numbers_is_refused_with_the_cause(entrance, value, cause):
    with pytest.raises(ge.GeError, match=cause):
        entrance(value)


def test_columns_and_sequences_feed_an_int64_input():
    frame = pd.DataFrame({"plain": [0, 1, 2], "narrow": np.arange(3, dtype=np.int32)})
    columns = [
        frame.plain,
        frame.narrow,
        frame.plain.astype("Int64"),
        frame.index,
        array.array("i", range(3)),
    ]
    imported = onnx_double("int64", "n")
    for column in columns:
        for call in (imported, lambda x: 2 * ge.tensor(x).numpy()):
            assert call(column).tolist() == [0, 2, 4]
    assert imported(range(3)).tolist() == imported((0, 1.0, 2)).tolist() == [0, 2, 4]
    with pytest.raises(ge.GeError, match="expected int64, got float64"):
        imported([0, 0.5])


@pytest.mark.parametrize("scalar", [3, 3.0, np.float32(3), np.int8(3), np.array(3, np.float32)])
def test_scalars(scalar):
    for call in (ge.jit(double), ge.compile(ge.trace(double, np.float32(0))), lambda x: 2 * ge.tensor(x)):
        assert call(scalar) == 6


def extremes(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.itemsize <= 2:
        return np.arange(1 << 8 * dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    if dtype.kind in "iu":
        return np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    limits = np.finfo(dtype)
    return np.array([limits.min, 1 + limits.eps, 1j if dtype.kind == "c" else 0], dtype)


@pytest.mark.filterwarnings("ignore")  # NumPy's, about the casts that lose something
def test_another_dtype_is_converted_exactly_when_no_value_can_change():
    narrow = [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float8_e8m0fnu]
    dtypes = [np.dtype(code) for code in [*"?bhilBHILefdFD", *narrow]]
    for wanted in dtypes:
        model = ge.compile(ge.trace(lambda x: x, np.ones(1, wanted), dynamic={"x": {0: "n"}}))
        for given in dtypes:
            values = extremes(given)
            exact = values.astype(np.float32) if given.type in narrow else values
            converted = exact.astype(wanted)
            before, after = exact.astype(object), converted.astype(object)  # Python compares numbers exactly
            if ((before == after) | (np.isnan(exact) & np.isnan(converted))).all():
                np.testing.assert_array_equal(model(values).astype(complex), exact.astype(complex))
            else:
                with pytest.raises(ge.GeError, match="wrong dtype"):
                    model(values)


def test_pandas_and_matplotlib_take_a_tensor():
    matrix = ge.tensor(X)
    pd.testing.assert_frame_equal(pd.DataFrame(matrix), pd.DataFrame(X))
    pd.testing.assert_series_equal(pd.Series(matrix[1]) + matrix[2], pd.Series(X[1] + X[2]))
    axes = Figure().subplots()
    (line,) = axes.plot(matrix[0], matrix[1])
    np.testing.assert_array_equal(line.get_xydata().T, X[:2])
    np.testing.assert_array_equal(axes.imshow(matrix).get_array(), X)
