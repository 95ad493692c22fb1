"""What only `make sanitize` runs: planted faults, which it must report, and one kernel of each kind."""

import dataclasses
import itertools
import os

import numpy as np
import pytest

import geruntime as ge
from geruntime.devices.cpu.backend import CpuBackend
from tests.plans import normal, softmax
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


WEIGHTS, FILTERS = normal(37, 21), normal(19, 37, 3, 3)
KERNELS = {
    "map and transpose": lambda x: (x * 2 + x[::-1], x.T.astype(np.float16) + 1),
    "rows": lambda x: softmax(x) + 1,
    "columns": lambda x: x - x.var(0),
    "product": lambda x: np.maximum(x @ WEIGHTS, 0) @ WEIGHTS.T,
    "product of inputs": lambda x: x.T @ x,
    "gather, join and scan": lambda x: np.concatenate([x[:, [5, -1, 0]], x], 1).cumsum(0),
    "convolution": lambda x: ge.ops.conv(np.stack([x.T, -x.T, x.T], 2)[None], FILTERS, padding=1),
}


@pytest.mark.parametrize("function", KERNELS.values(), ids=KERNELS)
def test_each_kind_of_kernel_keeps_to_its_memory_at_awkward_sizes(function, set_threads):
    model = ge.jit(function, dynamic={"x": {0: "rows"}})
    for threads, rows in itertools.product([1, 3], [1, 7, 67, 2051]):
        set_threads(threads)
        x = normal(rows, 37)
        results, wanted = (y if isinstance(y, tuple) else (y,) for y in (model(x), function(x)))
        for result, expected in zip(results, wanted, strict=True):
            np.testing.assert_allclose(result, expected, atol=1e-4 * np.abs(expected).max())
