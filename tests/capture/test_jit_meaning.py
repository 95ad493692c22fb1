"""Functions return, write, print and raise the same with `ge.jit` as without."""

import copy
import linecache
import re
from dataclasses import is_dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import geruntime as ge
from geruntime.capture.holders import attributes_in
from geruntime.capture.pending import SMALL_ARRAY

PRELUDE = """
import math, sys, warnings, numpy as np
from collections import OrderedDict, namedtuple
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, wraps
from types import ModuleType, SimpleNamespace
x, y = np.random.default_rng(0).normal(size=(2, N)).copy()
x, y = x.copy(), y.copy()
"""
TEXT = Path(__file__).with_name("functions.txt").read_text()
CASES = re.findall(r"=== (compiled|python): (.*?)\n(.*?)(?=\n===|\Z)", TEXT, re.DOTALL)

pytestmark = [
    pytest.mark.usefixtures("warnings_are_heeded"),
    # NumPy 2.5 has deprecated this, but users' code still does it.
    pytest.mark.filterwarnings("ignore:Setting the shape"),
]


def undecorated(function=None, **options):
    return function or undecorated


def attempt(function, *arguments):
    try:
        return function(*arguments)
    except Exception as error:
        return type(error), error.args


def outcome(source, jit, size, capsys, *, has_source):
    seen, filename = [], f"<{id(jit)} {size} {has_source} {hash(source)}>"
    if has_source:
        linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
    namespace = {"__name__": "__main__", "N": size, "jit": jit, "attempt": attempt}
    namespace["see"] = lambda *values: seen.append(copy.deepcopy(values))
    exec(PRELUDE, namespace)
    exec(compile(source, filename, "exec"), namespace)
    assert seen
    return seen, capsys.readouterr().out


def assert_alike(ours, theirs):
    assert type(ours).__name__ == type(theirs).__name__
    if isinstance(theirs, np.ndarray | np.generic | float) and np.asarray(theirs).dtype.kind == "f":
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9, strict=True)
    elif isinstance(theirs, np.ndarray):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    elif isinstance(theirs, dict):
        assert_alike(list(ours.items()), list(theirs.items()))
    elif isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair)
    elif is_dataclass(theirs) or isinstance(theirs, SimpleNamespace) or type(theirs).__module__ == "__main__":
        assert_alike(attributes_in(ours), attributes_in(theirs))
    else:
        assert ours == theirs


def check(source, capsys, *, strict, size, has_source):
    expected = outcome(source, undecorated, size, capsys, has_source=True)
    assert_alike(
        outcome(source, partial(ge.jit, strict=strict), size, capsys, has_source=has_source), expected
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("kind", "source"), [pytest.param(kind, text, id=title) for kind, title, text in CASES]
)
def test_a_function_means_the_same(capsys, kind, source):
    check(source, capsys, strict=kind == "compiled", size=6, has_source=False)
    if kind == "python":  # on large arrays, what can be compiled of it is
        check(source, capsys, strict=False, size=2 * SMALL_ARRAY, has_source=True)
