"""The registry of emitters, and the order in which they write. One class writes a whole family of ops."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import TypeVar

from geruntime.codegen import vocabulary
from geruntime.codegen.frame import Frame
from geruntime.compiler.schedule import Sweep
from geruntime.graph import table
from geruntime.graph.op import Kind


class ApiCall:
    """Writes one instruction of a kernel. It reads the attributes when it is made, and emits text later."""

    # Whether `emit` gives the instruction its value. If not, the call itself sees to it that later sweeps find it.
    emits_value = True

    def __init__(self, frame: Frame, number: int) -> None:
        self.frame = frame
        self.number = number
        self.inst = frame.ir.instructions[number]
        self.arguments = [f"v{argument}" for argument in self.inst.arguments]
        self.note = self.inst.op.name if self.inst.op else self.inst.kind.value
        # Those whose functions it takes from the headers.
        self.dtypes = {self.inst.dtype}
        self.parse()

    def parse(self) -> None:
        """Work out whatever `emit` needs."""

    def before_sweep(self) -> None:
        """Write what the tile needs before the loops of the instruction's sweep begin."""

    def around_sweep(self) -> AbstractContextManager[None]:
        """Open a scope that those loops stand in."""
        return nullcontext()

    def emit(self) -> None:
        """Write the instruction, inside those loops."""
        raise NotImplementedError

    def after_sweep(self) -> None:
        """Write what remains when the loops have ended."""

    def combine_parts(self) -> None:
        """In a split kernel, write what later launches make of the parts that this sweep has left."""


Call = TypeVar("Call", bound=type[ApiCall])

API_CALLS: dict[str, type[ApiCall]] = {}


def registered(*names: str) -> Callable[[Call], Call]:
    """Register the decorated class under `names`. The first class to ask for a name keeps it."""

    def register(call: Call) -> Call:
        for name in names:
            API_CALLS.setdefault(name, call)
        return call

    return register


_WITH_OWN_EMITTER = (
    table.BlockedConv, table.Cast, table.ComplexPart, table.Concat, table.DynamicSlice, table.Roll, table.Where,
)  # fmt: skip


def call_name(frame: Frame, number: int) -> str:
    """Return the name of the emitter for instruction `number`."""
    inst = frame.ir.instructions[number]
    if inst.kind in (Kind.LOAD, Kind.STORE) and frame.schedule.is_staged(number):
        return "transpose"
    if isinstance(inst.op, _WITH_OWN_EMITTER):
        return inst.op.name
    if isinstance(inst.op, table.Function):
        return "user" if inst.op.expression else ("unary", "binary", "ternary")[inst.op.arity - 1]
    return inst.kind.value


def _if_needed(frame: Frame, sweep: Sweep) -> AbstractContextManager[None]:
    """Open a scope that skips a second sum where the first is finite."""
    schedule, reductions = frame.schedule, frame.schedule.reductions(sweep)
    if not schedule.is_rare(reductions):
        return nullcontext()
    inst = frame.ir.instructions[reductions[0]]
    first = inst.arguments[1]
    is_needed = f"ge_any(~ge_isfinite_{vocabulary.register(inst.dtype)}(v{first}))"
    if first in sweep.recalled:  # a vector for each column of the tile
        frame.write(f"int is_needed{first} = 0;")
        with frame.nest([schedule.vector_axis]):
            frame.recall(first)
            frame.write(f"is_needed{first} |= {is_needed};")
        is_needed = f"is_needed{first}"
    elif first in sweep.computed:  # another kernel's
        return nullcontext()
    return frame.block(f"if ({is_needed})")


def write_calls(
    frame: Frame, sweep: Sweep, calls: Sequence[ApiCall], condition: str, loops: AbstractContextManager[None]
) -> None:
    """Write the calls of a sweep in and around its `loops`, to run if `condition` holds or there is none.

    In a split kernel, a sweep with reductions ends its launch.
    """
    ends_launch = frame.schedule.case.is_split and frame.schedule.reductions(sweep)
    frame.dtypes.update(*(call.dtypes for call in calls))
    with frame.block(f"if ({condition})") if condition else nullcontext():
        for call in calls:
            call.before_sweep()
        with ExitStack() as scopes:
            for scope in [*(call.around_sweep() for call in calls), _if_needed(frame, sweep), loops]:
                scopes.enter_context(scope)
            for number in sweep.recalled:
                frame.recall(number)
            for call in calls:
                call.emit()
                if call.emits_value:
                    frame.keep(call.number)
        for call in calls:
            call.after_sweep()
        if ends_launch:
            frame.write("return;")
    for call in calls if ends_launch else ():
        call.combine_parts()
