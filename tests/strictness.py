"""A `jit` function that went on in Python would pass any test of the compiler. So in tests it is strict unless told."""

import functools

import pytest

import geruntime as ge
from geruntime.capture import float_errors, jit
from geruntime.capture.records import CellOptions

_SKIPS_SMALL_WORK = vars(CellOptions)["skips_small_work"]


def pytest_configure(config):
    ge.jit = functools.wraps(jit.jit)(functools.partial(jit.jit, strict=True))
    # Our own warnings are errors, which is not to change the graphs under test.
    patch = pytest.MonkeyPatch()
    patch.setattr(
        float_errors, "warning_raises", functools.wraps(float_errors.warning_raises)(lambda error: False)
    )
    # So is a cell on small arrays compiled.
    patch.setattr(CellOptions, "skips_small_work", property(lambda options: False))
    config.add_cleanup(patch.undo)


@pytest.fixture
def small_work_is_skipped(monkeypatch):
    """Leaves to NumPy what is too small to repay a compile, as users have it."""
    monkeypatch.setattr(CellOptions, "skips_small_work", _SKIPS_SMALL_WORK)


@pytest.fixture
def warnings_are_heeded(monkeypatch):
    """Lets the warning filters decide what kernels may do, as they do for users."""
    monkeypatch.setattr(float_errors, "warning_raises", float_errors.warning_raises.__wrapped__)
