"""Ordinary cells leave the same variables and output with %%npu as without."""

import itertools
import re
import sys
from pathlib import Path
from types import FunctionType, GeneratorType, ModuleType

import numpy as np
import pytest

PRELUDE = """
import numpy as np, geruntime as ge
rng = np.random.default_rng(0)
x, y = rng.normal(size=(6, 4)), rng.normal(size=(6, 4))
"""
TEXT = Path(__file__).with_name("ordinary_cells.txt").read_text()
CELLS = {
    title: cells for title, *cells in re.findall(r"=== (.*?)\n(.*?)---\n(.*?)(?=\n===|\Z)", TEXT, re.DOTALL)
}


def outcome(shell, capsys, earlier, cell):
    shell.reset()
    shell.run_cell(PRELUDE + earlier).raise_error()
    result = shell.run_cell(cell)
    result.raise_error()
    variables = {name: value for name, value in shell.user_ns.items() if name not in shell.user_ns_hidden}
    # After a warning, Python keeps there how often the whole process has changed its filters.
    variables.get("__warningregistry__", {}).pop("version", None)
    return variables | {"the result": result.result}, capsys.readouterr().out


def compare(ours, theirs, path, arrays):
    assert type(ours).__name__ == type(theirs).__name__, path
    if isinstance(theirs, np.ndarray | np.generic | float):
        if np.asarray(theirs).dtype.kind in "fc":
            tolerance = 1000 * np.finfo(np.asarray(theirs).dtype).eps
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=path, strict=True)
        elif theirs.dtype.names:
            compare(ours.tolist(), theirs.tolist(), path, arrays)
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=path, strict=True)
        if type(theirs) is np.ndarray:
            arrays.append((path, ours, theirs))
    elif isinstance(theirs, dict):
        assert set(map(repr, ours)) == set(map(repr, theirs)), path
        for key in theirs:
            compare(ours[key], theirs[key], f"{path}[{key!r}]", arrays)
    elif isinstance(theirs, list | tuple):
        compare(dict(enumerate(ours)), dict(enumerate(theirs)), path, arrays)
    elif isinstance(theirs, GeneratorType):
        compare(list(ours), list(theirs), path, arrays)
    elif isinstance(theirs, FunctionType):
        held = [
            (f.__defaults__, [cell.cell_contents for cell in f.__closure__ or ()]) for f in (ours, theirs)
        ]
        compare(*held, path, arrays)
    elif isinstance(theirs, np.random.Generator):
        assert ours.bit_generator.state == theirs.bit_generator.state
    elif type(theirs).__module__ == "__main__":
        compare(vars(ours), vars(theirs), path, arrays)
    elif not isinstance(theirs, type | ModuleType):
        assert repr(ours) == repr(theirs), path


@pytest.mark.parametrize("title", CELLS)
def test_a_cell_means_the_same_with_the_magic(shell, capsys, title):
    if title == "arrays are resized in place" and sys.version_info >= (3, 14):
        pytest.skip("NumPy cannot tell here that a global has one reference, and refuses to resize it")
    earlier, cell = CELLS[title]
    expected, expected_output = outcome(shell, capsys, earlier, cell)
    variables, output = outcome(shell, capsys, earlier, "%%npu --quiet\n" + cell)
    assert output == expected_output
    arrays = []
    compare(variables, expected, "", arrays)
    for (first, a, theirs_a), (second, b, theirs_b) in itertools.combinations(arrays, 2):
        sharing = (a is b, np.shares_memory(a, b))
        assert sharing == (theirs_a is theirs_b, np.shares_memory(theirs_a, theirs_b)), (first, second)
