"""Times everyday cells and textbook programs, loops and all, as plain NumPy, with geruntime and with Numba."""

import argparse
import contextlib
import io
import json
import linecache
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cache, partial
from statistics import geometric_mean, median
from unittest.mock import patch

from agreement import assert_agree
from everyday import CELLS
from harness import describe_machine, figure, measure_prepared, table, usable_cpus
from IPython.core.interactiveshell import InteractiveShell
from textbook import PROGRAMS
from traitlets.config import Config

import geruntime as ge
from ipython_ext.magics import NpuCellMagic

PLAIN, QUIET, CARD = "", "%%npu --quiet\n", "%%npu\n"
# The cells that are timed as functions too. Numba is at home in the first five.
SCALAR_LOOPS = ["edits", "pagerank", "metropolis", "triangular", "rk4"]
ARRAY_LOOPS = ["heat", "life"]


@dataclass
class FirstRuns:
    """What the first run with an empty cache takes, and how many compilers a second with other numbers starts."""

    seconds: float
    compilers_later: int


_spawned = []
sys.addaudithook(lambda event, _: event in ("os.posix_spawn", "subprocess.Popen") and _spawned.append(event))


def first_runs(prepare_first, prepare_second):
    first = prepare_first()
    start = time.perf_counter()
    first()
    seconds = time.perf_counter() - start
    _spawned.clear()
    prepare_second()()
    return FirstRuns(seconds, len(_spawned))


@cache
def shell():
    running = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    running.run_line_magic("load_ext", "geruntime")
    return running


def run_in_shell(source):
    with contextlib.redirect_stdout(io.StringIO()):
        shell().run_cell(source).raise_error()


def prepared_cell(cell, magic):
    """Run a cell's set-up, and return what runs the cell."""
    run_in_shell(cell.setup)
    return partial(run_in_shell, magic + cell.body)


def variables_after(cell, magic):
    """Return the variables that a cell and its set-up leave."""
    for name in cell.names:
        shell().user_ns.pop(name, None)
    prepared_cell(cell, magic)()
    return {name: value for name, value in shell().user_ns.items() if name in cell.names}


def first_runs_of_cell(name):
    cell = CELLS[name]
    return first_runs(*(partial(prepared_cell, x, QUIET) for x in (cell, cell.with_numbers(cell.other))))


def time_card(cell):
    """Time the card alone, since a long cell varies from run to run by more than a card takes."""
    show, times = NpuCellMagic._show, []

    def timed(*arguments):
        start = time.perf_counter()
        show(*arguments)
        times.append(time.perf_counter() - start)

    with patch.object(NpuCellMagic, "_show", timed):
        for _ in range(5):
            prepared_cell(cell, CARD)()
    return median(times)


def time_cell(name):
    """Return a cell's seconds, plain and quiet, those of its card, and its first runs in a process of their own."""
    cell = CELLS[name]
    with tempfile.TemporaryDirectory() as empty:
        command = [sys.executable, __file__, "--first-runs", name]
        output = subprocess.check_output(command, env=os.environ | {"GERUNTIME_CACHE_DIR": empty})
    expected = variables_after(cell, PLAIN)
    assert_agree(variables_after(cell, QUIET), expected)
    times = measure_prepared({magic: partial(prepared_cell, cell, magic) for magic in (PLAIN, QUIET)})
    return times | {CARD: time_card(cell)}, FirstRuns(**json.loads(output))


def time_function(name, function, make_arguments, make_others):
    """Return a function's seconds in NumPy, ours and Numba, and its first runs."""
    from on_numba import on_numba  # A process that times a first run is spared this import.

    def prepared(function, make_arguments=make_arguments):
        return partial(function, *make_arguments())

    def outcome(function):
        call = prepared(function)
        return {"result": call(), "arguments": call.args}

    ours = ge.jit(function)
    first = first_runs(partial(prepared, ours), partial(prepared, ours, make_others))
    contenders = {"NumPy": function, "geruntime": ours, "Numba": on_numba(name, function)}
    expected = outcome(function)
    assert_agree(outcome(ours), expected)
    assert_agree(outcome(contenders["Numba"]), expected, types=False)
    return measure_prepared({who: partial(prepared, f) for who, f in contenders.items()}), first


def time_cell_as_function(name):
    cell = CELLS[name]
    source, filename, namespace = cell.as_function, f"<ipython-input-0-{name}>", {"__name__": "__main__"}
    linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
    exec(compile(source, filename, "exec"), namespace)

    def make_arguments():
        exec(cell.setup, variables := {})
        return [variables[name] for name in cell.parameters]

    return time_function(name, namespace["cell"], make_arguments, make_arguments)[0]


def time_program(name):
    program = PROGRAMS[name]
    sizes = program.size, program.size * 13 // 14
    return time_function(name, program.function, *(partial(program.arguments, size) for size in sizes))


def each(job, names):
    """Return what `job` gives for each name, and show on stderr how far it has come."""
    results = {}
    for name in names:
        print(name, end=" ", file=sys.stderr, flush=True)
        results[name] = job(name)
    return results


def milliseconds(*times):
    return [figure(1e3 * seconds) for seconds in times]


def extreme(choose, figures, unit):
    name = choose(figures, key=figures.get)
    return f"{figures[name]:.3g}{unit} ({name})"


def report_cells(names):
    results = each(time_cell, names)
    header = ["cell", "NumPy (ms)", "`--quiet` (ms)", "its card (ms)", "× NumPy", "empty cache (ms)"]
    rows = [
        [name, *milliseconds(*t.values()), figure(t[PLAIN] / t[QUIET]), *milliseconds(first.seconds)]
        for name, (t, first) in results.items()
    ]
    yield table(header, rows)
    speedups = {name: t[PLAIN] / t[QUIET] for name, (t, _) in results.items() if name != "tiny"}
    cards = {name: 1e3 * t[CARD] for name, (t, _) in results.items()}
    if speedups:
        yield (
            f"Without `tiny`, the geometric mean is {geometric_mean(speedups.values()):.3g}× NumPy, and the least "
            f"{extreme(min, speedups, '×')}. A card adds at most {extreme(max, cards, ' ms')}."
        )
    yield on_first_runs(
        {name: (t[PLAIN], first) for name, (t, first) in results.items()}, "sizes, bounds and floats"
    )


def on_first_runs(results, changed):
    delays = {name: first.seconds - plain for name, (plain, first) in results.items()}
    compiling = [name for name, (_, first) in results.items() if first.compilers_later]
    return (
        f"The first run takes at most {extreme(max, delays, ' s')} longer than NumPy. A second with other {changed} "
        f"starts {'a compiler in ' + ', '.join(compiling) if compiling else 'no compiler'}."
    )


def functions_table(title, results):
    header = [title, "NumPy (ms)", "`ge.jit` (ms)", "Numba (ms)", "× NumPy", "× Numba"]
    rows = [
        [name, *milliseconds(*t.values()), *(figure(t[peer] / t["geruntime"]) for peer in ("NumPy", "Numba"))]
        for name, t in results.items()
    ]
    return table(header, rows)


def report_functions(names):
    yield functions_table("cell as a function", each(time_cell_as_function, names))


def report_programs(title, names):
    results = each(time_program, names)
    yield functions_table(title, {name: t for name, (t, _) in results.items()})
    speedups = {name: t["NumPy"] / t["geruntime"] for name, (t, _) in results.items()}
    numba = geometric_mean(t["NumPy"] / t["Numba"] for t, _ in results.values())
    yield (
        f"The geometric mean is {geometric_mean(speedups.values()):.3g}× NumPy, where Numba's is {numba:.3g}×, and "
        f"the least {extreme(min, speedups, '×')}. "
        + on_first_runs({name: (t["NumPy"], first) for name, (t, first) in results.items()}, "sizes")
    )


SECTIONS = {
    "cells": (report_cells, list(CELLS)),
    "functions": (report_functions, SCALAR_LOOPS + ARRAY_LOOPS),
    "open": (partial(report_programs, "open program"), [n for n, p in PROGRAMS.items() if not p.held_back]),
    "held-back": (
        partial(report_programs, "held-back program"),
        [n for n, p in PROGRAMS.items() if p.held_back],
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    choices = [*SECTIONS, *CELLS, *PROGRAMS]
    parser.add_argument("--only", nargs="+", choices=choices, default=list(SECTIONS), metavar="NAME",
                        help=f"sections, cells or programs: {', '.join(choices)}")  # fmt: skip
    parser.add_argument("--first-runs", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.first_runs:
        print(json.dumps(vars(first_runs_of_cell(arguments.first_runs))))
        return
    print(describe_machine(usable_cpus(), ["numpy", "numba"]))
    with tempfile.TemporaryDirectory() as empty:
        os.environ["GERUNTIME_CACHE_DIR"] = empty
        for section, (report, names) in SECTIONS.items():
            if chosen := [name for name in names if {name, section} & set(arguments.only)]:
                print("\n" + "\n\n".join(report(chosen)), flush=True)


if __name__ == "__main__":
    main()
