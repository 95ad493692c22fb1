"""Checks a result against plain Python's."""

from types import FunctionType, ModuleType

import numpy as np

# As a share of the largest element. Loops carry the last bits of a sum a long way.
TOLERANCES = {4: 1e-5, 8: 1e-9}


def assert_agree(found, expected, *, types=True, path="result"):
    """Compare values and, unless `types` is false, their types. Only floats may differ, and only a little."""
    assert not types or type(found) is type(expected), f"{path} is {type(found)}, not {type(expected)}"
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), f"{path} differs in {found.keys() ^ expected.keys()}"
        for name, value in expected.items():
            assert_agree(found[name], value, types=types, path=name)
    elif isinstance(expected, list | tuple):
        assert len(found) == len(expected), f"{path} has {len(found)} items, not {len(expected)}"
        for index, pair in enumerate(zip(found, expected, strict=True)):
            assert_agree(*pair, types=types, path=f"{path}[{index}]")
    elif isinstance(expected, np.random.Generator):
        assert found.bit_generator.state == expected.bit_generator.state, f"{path} is in another state"
    elif not isinstance(expected, FunctionType | ModuleType):
        _assert_close(np.asarray(found), np.asarray(expected), types, path)


def _assert_close(found, expected, types, path):
    assert found.shape == expected.shape, f"{path} has the shape {found.shape}, not {expected.shape}"
    assert not types or found.dtype == expected.dtype, f"{path} holds {found.dtype}, not {expected.dtype}"
    if np.array_equal(found, expected):
        return
    assert expected.dtype.kind in "fc", f"{path} differs in {np.count_nonzero(found != expected)} places"
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1e-6)
    bound = scale * TOLERANCES[expected.real.itemsize]
    np.testing.assert_allclose(found, expected, rtol=0, atol=bound, err_msg=path)
