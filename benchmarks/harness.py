"""Times several libraries on the same work, fairly, and prints the result as a Markdown table."""

import math
import os
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

# Thread pools spin for a while after their work. ONNX Runtime's and OpenMP's are asleep after this long.
IDLE_SECONDS = 0.05


def measure(
    contenders: Mapping[str, Callable[[], object]],
    *,
    rounds: int = 5,
    turn_seconds: float = 0.03,
    idle_seconds: float = IDLE_SECONDS,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """Return the median seconds that one call of each contender takes.

    The contenders take turns, so that a slow spell of the machine falls on all of them. A turn is a pause, an
    untimed call that wakes the threads and warms the caches, and then timed calls for about `turn_seconds`.
    """
    turns: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            time.sleep(idle_seconds)
            turns[name].append(_take_turn(call, turn_seconds, clock))
    return {name: statistics.median(times) for name, times in turns.items()}


def measure_prepared(
    contenders: Mapping[str, Callable[[], Callable[[], object]]],
    *,
    rounds: int = 3,
    turn_seconds: float = 0.03,
) -> dict[str, float]:
    """Like `measure`, for work that uses up its inputs: a contender prepares each call, and that is not timed."""
    turns: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, prepare in contenders.items():
            deadline = time.perf_counter() + turn_seconds
            times = [_time(prepare(), 1)]
            while time.perf_counter() < deadline:
                times.append(_time(prepare(), 1))
            turns[name].append(statistics.median(times))
    return {name: statistics.median(times) for name, times in turns.items()}


def _take_turn(call: Callable[[], object], seconds: float, clock: Callable[[], float]) -> float:
    # Reading the clock takes about 0.1 us, so quick calls are timed in batches.
    batch = 100 if _time(call, 1, clock) < 100e-6 else 1
    deadline = clock() + seconds
    times = [_time(call, batch, clock)]
    while clock() < deadline:
        times.append(_time(call, batch, clock))
    return statistics.median(times)


def _time(call: Callable[[], object], count: int, clock: Callable[[], float] = time.perf_counter) -> float:
    start = clock()
    for _ in range(count):
        call()
    return (clock() - start) / count


def figure(value: float | None) -> str:
    """Format a positive number to two significant digits or more, without an exponent; None is a dash."""
    if value is None:
        return "-"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)) - (value >= 10))}f}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table whose first column names the case and whose others hold figures."""
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def usable_cpus() -> int:
    """Return how many threads every library is given by default."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe_machine(threads: int, packages: Iterable[str]) -> str:
    """Return one line with the processor, the thread count and the packages' versions."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    versions = ", ".join(f"{package} {version(package)}" for package in packages)
    return f"{models[0] if models else platform.machine()}, {threads} threads; {versions}"
