"""Shows that `make sanitize` can fail: each fault planted in a generated kernel is reported."""

import dataclasses
import os

import numpy as np
import pytest

import geruntime as ge
from geruntime.devices.cpu.backend import CpuBackend
from tests.sanitizers import needs_sanitizers

pytestmark = [needs_sanitizers, pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")]

# The first kernel reads the caller's 40 bytes and writes as many to the arena. The second reads those, and fills an
# output. Each is wrapped in one that also makes an access, which the environment can change without a new compile.
WRAPPER = """
#define {symbol} {symbol}_unchanged
{functions}
#undef {symbol}
char *getenv(const char *);
int atoi(const char *);
void {symbol}(const ge_launch *launch, int64_t unit, char *tiles) {{
    {symbol}_unchanged(launch, unit, tiles);
    int place = atoi(getenv("PLACE")), offset = atoi(getenv("OFFSET"));
    volatile char *start = place == 2 ? tiles : place == 3 ? 0 : launch->operands[place];
    if (atoi(getenv("KERNEL")) == {number}) (void)start[offset];
}}
"""


@pytest.fixture
def run_with_access(monkeypatch, tmp_path):
    emit, emitted = CpuBackend.emit, []

    def emit_wrapped(backend, cases):
        source = emit(backend, cases)
        text = WRAPPER.format(symbol=source.symbol, functions=source.functions, number=len(emitted))
        emitted.append(symbol := f"{source.symbol}_planted")
        return dataclasses.replace(source, symbol=symbol, functions=text.replace(source.symbol, symbol))

    monkeypatch.setattr(CpuBackend, "emit", emit_wrapped)
    x = ge.zeros(10)
    model = ge.compile(ge.trace(lambda x: np.cumsum(abs(x)), x), disable="fusion")
    assert len(emitted) == 2

    def run(kernel, place, offset):
        if (child := os.fork()) == 0:
            try:
                os.environ.update(KERNEL=str(kernel), PLACE=str(place), OFFSET=str(offset))
                os.dup2(os.open(tmp_path / "report", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
                model(x)
                os._exit(0)
            finally:
                os._exit(99)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), (tmp_path / "report").read_text()

    return run


@pytest.mark.parametrize(
    ("kernel", "place"),
    [(0, 0), (0, 1), (1, 0), (1, 1)],
    ids=["input", "arena, written", "arena, read", "output"],
)
def test_one_byte_past_a_value_is_reported_and_its_last_byte_is_not(run_with_access, kernel, place):
    assert run_with_access(kernel, place, 39) == (0, "")
    status, report = run_with_access(kernel, place, 40)
    assert status == 1
    assert "AddressSanitizer: use-after-poison" in report


def test_tile_memory_that_a_kernel_did_not_ask_for_is_reported(run_with_access):
    assert "AddressSanitizer: use-after-poison" in run_with_access(0, 2, 0)[1]


def test_undefined_behaviour_is_reported(run_with_access):
    assert "runtime error: load of null pointer" in run_with_access(0, 3, 0)[1]
