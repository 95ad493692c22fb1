import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import geruntime as ge


def test_another_cython_module_builds_against_the_pxd_files(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).with_name("third_party.pyx"), tmp_path)
    environment = os.environ | {"PYTHONPATH": str(Path(ge.__file__).parents[1]), "CFLAGS": "-O0"}
    command = [sys.executable, "-m", "Cython.Build.Cythonize", "--inplace", "--quiet", "third_party.pyx"]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    monkeypatch.syspath_prepend(tmp_path)

    result = importlib.import_module("third_party").negate(np.arange(1000.0)[::-2])
    assert isinstance(result, ge.Tensor)
    np.testing.assert_array_equal(result, -np.arange(1000.0)[::-2])
