"""The `%%npu` cell magic."""

import __future__

import keyword
import re
from argparse import ArgumentTypeError, Namespace
from collections.abc import Hashable
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from time import perf_counter
from traceback import walk_tb
from types import TracebackType
from typing import Any

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import Magics, cell_magic, magics_class
from IPython.core.magic_arguments import argument, magic_arguments, parse_argstring
from IPython.display import display

import geruntime as ge
from geruntime.analysis.line_times import COMPILED, COMPILING, LineProfile, timing_lines
from geruntime.analysis.profile import Profile
from geruntime.capture.cells import MAX_CELLS, KnownCell, run_cell
from geruntime.capture.holders import is_users_file
from geruntime.capture.records import CellOptions, CellRun
from geruntime.runtime.recent import Recent
from geruntime.tracing.trace import is_own_file
from geruntime.views.card import Card
from ipython_ext.display import explore, is_silenced


class CellSyntaxError(ge.GeError):
    """Shows a SyntaxError as a plain cell would. Under a magic, IPython prints its own frames above a real one."""

    def __init__(self, shell: InteractiveShell, error: SyntaxError) -> None:
        super().__init__(str(error))
        formatter: Any = shell.SyntaxTB
        self._lines: list[str] = formatter.structured_traceback(type(error), error, [])

    def _render_traceback_(self) -> list[str]:
        return self._lines


def _variable(text: str) -> str:
    if not text.isidentifier() or keyword.iskeyword(text):
        raise ArgumentTypeError(f"{text!r} is not a variable's name")
    return text


def _variables(text: str) -> list[str]:
    return [_variable(name) for name in text.strip("\"'").split(",")]


@magics_class
class NpuCellMagic(Magics):
    """Holds `%%npu`."""

    shell: InteractiveShell

    def __init__(self, shell: InteractiveShell) -> None:
        super().__init__(shell)
        self._cells: Recent[Hashable, KnownCell] = Recent(MAX_CELLS)
        shell.set_hook("complete_command", lambda _, event: self._complete(event), str_key="%%npu")

    @magic_arguments("%npu")
    @argument(
        "name", nargs="?", type=_variable, metavar="NAME", help="a variable to receive the cell as a Model"
    )
    @argument(
        "-o",
        "--outputs",
        type=_variables,
        action="extend",
        metavar="NAMES",
        help="keep only these arrays (a,b), so that the rest can be fused away",
    )
    @argument("--device", metavar="D", help="where to run: one of `%%npu devices`")
    @argument(
        "--precision", metavar="DTYPE", help="compute in a narrow float: float16, bfloat16, hifloat8 ..."
    )
    @argument("--no-run", action="store_true", help="compile only, and change no variable but NAME")
    @argument("--profile", action="store_true", help="time each line and each task")
    @argument("--inspect", action="store_true", help="open the model explorer")
    @argument("--strict", action="store_true", help="raise where the cell would go on in NumPy")
    @argument("--quiet", action="store_true", help="show no card")
    @cell_magic
    def npu(self, line: str, cell: str) -> Any:
        """Run a cell with its NumPy code compiled to fused kernels.

        The cell means what it means without the magic. The notebook's arrays that it reads are the graph's inputs,
        and the arrays that it assigns land in the notebook. What cannot be traced goes on in NumPy, and is listed on
        the card below the cell. A cell that fails or is stopped leaves what Python would leave.
        """
        try:
            arguments = parse_argstring(self.npu, re.sub(r",\s+", ",", line.partition("#")[0]))
        except UsageError as error:
            raise UsageError(
                f"{error}. The code goes on the lines below %%npu; see %%npu? and %npu?"
            ) from None
        # With the magic's line kept as a comment, lines have the numbers that the user sees.
        blank_lines = cell[: len(cell) - len(cell.lstrip())].count("\n")
        source = (
            "\n" * self._lines_above(cell)
            + f"# %%npu {line}\n"
            + "\n" * blank_lines
            + self.shell.transform_cell(cell)
        )
        filename = self.shell.compile.cache(source, self._cell_number(), raw_code=source)
        flags = self.shell.compile.flags & __future__.annotations.compiler_flag
        try:
            options, start = _options(arguments), perf_counter()
            with timing_lines() if arguments.profile else nullcontext() as times:
                run = run_cell(
                    source,
                    self.shell.user_ns,
                    filename=filename,
                    options=options,
                    flags=flags,
                    earlier=self._cells,
                )
            self._show(run, arguments, perf_counter() - start, times)
        except (Exception, KeyboardInterrupt) as error:
            if isinstance(error, SyntaxError) and error.filename == filename:
                raise CellSyntaxError(self.shell, error) from None
            self._hide_our_frames(error)
            raise
        return None if is_silenced(source) else run.result

    def _lines_above(self, cell: str) -> int:
        """Return how many blank lines stand above the magic, which IPython has dropped."""
        history = self.shell.history_manager.input_hist_raw if self.shell.history_manager else []
        above = re.match(r"\s*(?=%%npu)", history[-1] if history and cell.strip() in history[-1] else "")
        return above[0].count("\n") if above else 0

    def _cell_number(self) -> int:
        """Return the N of this cell's In[N]. IPython versions differ in when they advance the count."""
        return max(len(self.shell.history_manager.input_hist_raw) - 1, 0) if self.shell.history_manager else 0

    def _hide_our_frames(self, error: BaseException) -> None:
        """Have IPython show the traceback that the cell would have had without the magic."""
        for link in _chain(error):
            link.__traceback__ = _users_traceback(link)
        traceback = error.__traceback__
        formatter = self.shell.InteractiveTB
        if traceback:
            lines = formatter.structured_traceback(type(error), error, traceback, tb_offset=0)
        else:
            lines = formatter.get_exception_only(type(error), error)
        with suppress(AttributeError):  # a frozen exception
            error._render_traceback_ = partial(list, lines)  # type: ignore[attr-defined]

    def _show(self, run: CellRun, arguments: Namespace, seconds: float, times: LineProfile | None) -> None:
        main = run.main
        profile = main.model.profile(main.feeds) if main and arguments.profile else None
        times = times.split(profile) if times and profile else times
        if not arguments.quiet:
            display(_card(run, arguments.name, seconds, profile, times))
        elif times:
            display(*filter(None, [times, profile]))
        if main and arguments.inspect:
            explore(main.model, main.feeds, name=arguments.name or "%%npu")

    def _complete(self, event: Any) -> list[str]:
        previous = event.text_until_cursor.removesuffix(event.symbol).split()[-1]
        if previous == "--device":
            return ge.devices()
        return [option for option in self.npu.parser._option_string_actions if option.startswith("--")]


def _chain(error: BaseException | None) -> list[BaseException]:
    """Return an exception, and those that IPython shows above it."""
    chain: list[BaseException] = []
    while error is not None and not any(error is seen for seen in chain):
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain


def _users_traceback(error: BaseException) -> TracebackType | None:
    """Return a traceback without our frames, and without those of the libraries that we were in."""
    frames, is_ours = [], True
    for frame, line in walk_tb(error.__traceback__):
        filename = frame.f_code.co_filename
        if is_own_file(filename) or Path(filename).parent == Path(__file__).parent:
            is_ours = True
        elif is_users_file(filename) and not filename.startswith("<string>"):
            is_ours = False
        if not is_ours:
            frames.append((frame, line))
    traceback = None
    for frame, line in reversed(frames):
        traceback = TracebackType(traceback, frame, frame.f_lasti, line)
    return traceback


def _card(
    run: CellRun, name: str | None, seconds: float, profile: Profile | None, times: LineProfile | None
) -> Card:
    # Samples also see the models that the cell calls, of which it has no record.
    sampled = times or LineProfile()
    return Card(
        [graph.plan for graph in run.graphs],
        name=name,
        seconds=seconds,
        compile_seconds=max(sum(graph.compile_seconds for graph in run.graphs), sampled.total(COMPILING)),
        run_seconds=max(sum(graph.run_seconds for graph in run.graphs), sampled.total(COMPILED)),
        loops=list(map(str, run.loops)),
        breaks=list(map(str, run.fallbacks)),
        unset=run.unset,
        profile=profile,
        times=times,
    )


def _options(arguments: Namespace) -> CellOptions:
    if arguments.no_run and arguments.profile:
        raise UsageError("--profile runs the graph, which --no-run forbids")
    return CellOptions(
        name=arguments.name,
        outputs=arguments.outputs and tuple(arguments.outputs),
        strict=arguments.strict,
        run=not arguments.no_run,
        device=arguments.device or "cpu",
        precision=arguments.precision,
        wants_graphs=arguments.profile or arguments.inspect,
    )
