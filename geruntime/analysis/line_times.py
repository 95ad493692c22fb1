"""Where the time of a cell or a call goes, by source line. A thread samples the stack, so the code runs as ever."""

import dis
import gc
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from time import perf_counter
from types import CodeType, FrameType
from typing import NamedTuple

from geruntime.analysis.profile import Profile
from geruntime.capture.executing import nodes_running_in
from geruntime.capture.holders import is_users_file
from geruntime.core.hooks import Displayable
from geruntime.graph.ir import Node
from geruntime.graph.op import Kind
from geruntime.tasks.dispatch import is_taking_shortcut

COMPILING, COMPILED, PYTHON = PHASES = "compiling", "compiled code", "Python"
SAMPLE_SECONDS = 0.001
# A sample waits for the GIL. At Python's own 5 ms, nearly all would fall where NumPy lets go of it.
SWITCH_SECONDS = 0.00005

_PACKAGE = Path(__file__).parent.parent
_COMPILERS = tuple(
    str(_PACKAGE / part)
    for part in (
        "compiler",
        "codegen",
        "runtime/compiled.py",
        "runtime/kernels.py",
        "capture/recording",
        "tracing/staging",
    )
)
_LOOP_RUNNER = str(_PACKAGE / "capture/loops/runs.py")
_NOT_SOURCE = ("<string>", str(_PACKAGE.parent / "ipython_ext"))


class Place(NamedTuple):
    """A line, or the lines of a graph that ran as one."""

    file: str
    line: int
    last_line: int
    function: str


NOWHERE = Place("", 0, 0, "")


@dataclass(eq=False, repr=False)
class LineProfile(Displayable):
    """The seconds of each line, by phase: "compiling", "compiled code" and "Python"."""

    lines: dict[Place, dict[str, float]] = field(
        default_factory=lambda: defaultdict(lambda: dict.fromkeys(PHASES, 0.0))
    )
    seconds: float = 0.0
    # The call that `%npu` timed.
    title: str = ""

    @classmethod
    def of(cls, profile: Profile, seconds: float | None = None) -> "LineProfile":
        """Return the tasks of a profile by line, scaled to `seconds` in all."""
        found, total = cls(), sum(row.seconds for row in profile.tasks)
        for row in profile.tasks:
            found.lines[_place_of([row.node])][COMPILED] += row.seconds * (
                seconds / total if seconds and total else 1
            )
        found.seconds = seconds or total
        return found

    def total(self, phase: str) -> float:
        """Return the seconds of one phase."""
        return sum(phases[phase] for phases in self.lines.values())

    def split(self, profile: Profile) -> "LineProfile":
        """Return these times, with that of a graph shared among its lines as a profile of it says."""
        whole, found = _place_of(profile.plan.source.nodes), replace(self, lines=LineProfile().lines)
        parts = LineProfile.of(profile, self.lines[whole][COMPILED]) if whole in self.lines else None
        for place, phases in self.lines.items():
            found.lines[place] |= phases
        if parts and parts.seconds and whole.last_line > whole.line:
            found.lines[whole][COMPILED] = 0
            if not any(found.lines[whole].values()):
                del found.lines[whole]
            for place, phases in parts.lines.items():
                found.lines[place][COMPILED] += phases[COMPILED]
        return found

    def __repr__(self) -> str:
        return f"<LineProfile: {len(self.lines)} lines in {self.seconds * 1e3:.3f} ms>"


@contextmanager
def timing_lines() -> Iterator[LineProfile]:
    """Time the user's code that the block calls. The profile is whole once the block has ended."""
    found, done, thread, root = LineProfile(), threading.Event(), threading.get_ident(), sys._getframe(2)

    loop_lines = cache(_loop_lines)  # for this run alone, since a cell's code holds its models

    def sample(last: float) -> None:
        while not done.wait(SAMPLE_SECONDS):
            with _no_collection():
                place, phase = _doing(sys._current_frames()[thread], root, loop_lines)
            now = perf_counter()
            found.lines[place][phase] += now - last
            last = now

    interval, start = sys.getswitchinterval(), perf_counter()
    sampler = threading.Thread(target=sample, args=[start], name="geruntime line times", daemon=True)
    sys.setswitchinterval(SWITCH_SECONDS)
    sampler.start()
    try:
        yield found
    finally:
        found.seconds = perf_counter() - start
        done.set()
        sys.setswitchinterval(interval)
        sampler.join()


@contextmanager
def _no_collection() -> Iterator[None]:
    """Python 3.11 may collect while it makes a frame object, and so let that frame's thread go on and free it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _doing(
    frame: FrameType | None, root: FrameType, loop_lines: Callable[[CodeType], dict[int, int | None]]
) -> tuple[Place, str]:
    """Return the innermost line of the user's on a stack, and what is being done for it."""
    phase, place = COMPILED if is_taking_shortcut() else PYTHON, None
    while frame and frame is not root and not place:
        code = frame.f_code
        if code.co_filename.startswith(_COMPILERS):
            phase = COMPILING
        elif code.co_filename == _LOOP_RUNNER or code.co_qualname == "Model._execute":
            phase = COMPILED if phase == PYTHON else phase
        elif nodes := nodes_running_in(
            frame
        ):  # A graph runs when its values are needed, some lines further down.
            return _place_of(nodes), COMPILING if code.co_name == "prepare" else COMPILED
        elif is_users_file(code.co_filename) and not code.co_filename.startswith(_NOT_SOURCE):
            line = loop_lines(code).get(frame.f_lasti) or frame.f_lineno or 0
            place = Place(code.co_filename, line, line, code.co_qualname)
        frame = frame.f_back
    # Recording a function runs its lines, which are then the innermost.
    while frame and frame is not root:
        phase = COMPILING if frame.f_code.co_filename.startswith(_COMPILERS) else phase
        frame = frame.f_back
    return place or NOWHERE, phase


def _loop_lines(code: CodeType) -> dict[int, int | None]:
    """Return the loop's line for each jump back. Python gives way there for all the arithmetic in the body."""
    instructions = {x.offset: x for x in dis.get_instructions(code)}
    targets = {
        at: instructions[x.argval].positions for at, x in instructions.items() if x.opname == "JUMP_BACKWARD"
    }
    return {at: target and target.lineno for at, target in targets.items()}


def _place_of(nodes: Iterable[Node]) -> Place:
    """Return the lines that some nodes came from, within the function of the last."""
    origins = [x.origin for x in nodes if x.origin.line and x.op.kind not in (Kind.LOAD, Kind.VIEW)]
    if not origins:
        return NOWHERE
    last = origins[-1]
    lines = [x.line for x in origins if (x.file, x.scope) == (last.file, last.scope)]
    return Place(last.file, min(lines), max(lines), last.scope)
