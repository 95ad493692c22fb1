import pytest

from geruntime.compiler import lowering


@pytest.fixture(autouse=True)
def _every_loop_is_a_nest(monkeypatch):
    monkeypatch.setattr(lowering, "suits_a_nest", lambda loop, small: True)
