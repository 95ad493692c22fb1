import importlib
import shutil
from pathlib import Path

import numpy as np

import geruntime as ge
from tests.processes import python


def test_another_cython_module_builds_against_the_pxd_files(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).with_name("third_party.pyx"), tmp_path)
    python(
        "-m", "Cython.Build.Cythonize", "--inplace", "--quiet", "third_party.pyx", cwd=tmp_path, CFLAGS="-O0"
    )
    monkeypatch.syspath_prepend(tmp_path)

    result = importlib.import_module("third_party").negate(np.arange(1000.0)[::-2])
    assert isinstance(result, ge.Tensor)
    np.testing.assert_array_equal(result, -np.arange(1000.0)[::-2])
