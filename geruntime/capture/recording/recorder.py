"""The state of one recording, and the listener of its stand-ins."""

from collections import Counter
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

import numpy as np

from geruntime.capture.loops.callees import looping_lines
from geruntime.capture.recording import kinds
from geruntime.capture.recording.arrays import Arrays
from geruntime.capture.recording.attributes import Attributes
from geruntime.capture.recording.callees import Callees
from geruntime.capture.recording.declining import Verdict
from geruntime.capture.recording.operators import Operators
from geruntime.capture.recording.protocols import Protocols
from geruntime.capture.recording.scopes import Scopes
from geruntime.capture.recording.sources import Sources
from geruntime.capture.recording.stand_ins import Held
from geruntime.capture.recording.surroundings import Surroundings
from geruntime.capture.recording.trace import RecordedTrace
from geruntime.capture.segment import Segment
from geruntime.tracing.functions import Dynamic
from geruntime.tracing.trace import users_frame

# Where Python may take over, a recording ends at this many uses of stand-ins, nodes, or operations on one element.
MAX_USES = 50_000
MAX_NODES = 6000
MAX_SCALAR_OPERATIONS = 256
TOO_LONG = "its loops are too long to unroll"


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    """What a recording is for."""

    device: str
    has_own_floats: bool
    # Whether nothing else could do the work, so that no graph is too long.
    must_trace: bool
    has_float_inputs: bool = True
    # Where loops can be compiled as loops, the most trips of one that are unrolled.
    most_trips: int | None = None
    dynamic: Dynamic = field(default_factory=dict)


class Recorder:
    """Passes each use of a stand-in on. Values are named after the variables of the code that is `watched`."""

    def __init__(self, settings: Settings, watched: CodeType | None) -> None:
        self.verdict = verdict = Verdict()
        self.around = around = Surroundings(self, verdict, has_float_inputs=settings.has_float_inputs)
        self.trace = RecordedTrace(watched)
        self.segment = Segment(self.trace, has_own_floats=settings.has_own_floats)
        self.sources = Sources(self.segment, self.trace, around, verdict, settings.dynamic, settings.device)
        self.arrays = arrays = Arrays(around, self.sources, verdict)
        self.scopes = Scopes(around, verdict, self._count_use)
        self._attributes = attributes = Attributes(around, self.sources, arrays, verdict)
        self._operators = Operators(around, arrays, attributes, verdict)
        self._protocols = Protocols(around, arrays, attributes, self._operators, verdict)
        self._callees = Callees(around, arrays, attributes, self.scopes, verdict, settings.device)
        self._may_give_up = not settings.must_trace
        self._uses = 0
        self._most_trips = settings.most_trips
        # The instruction that each frame was last seen at, and how often it has gone back to each.
        self._places: dict[FrameType, int] = {}
        self._trips = Counter[tuple[FrameType, int]]()

    def _count_use(self) -> None:
        if self.verdict.declined:
            raise self.verdict.declined
        self._uses += 1
        if self._may_give_up and (
            self._uses > MAX_USES
            or len(self.segment.trace.nodes) > MAX_NODES
            or self.arrays.tally.scalar_operations > MAX_SCALAR_OPERATIONS
        ):
            raise self.verdict.decline("loop", TOO_LONG)
        # Python would not see to a session's variables.
        if self._most_trips and not self.trace.variables and self._count_trip() >= self._most_trips:
            raise self.verdict.decline("loop", TOO_LONG)

    def _count_trip(self) -> int:
        """Return how often a loop statement has come back to the instruction at hand, if it has just done so."""
        frame = users_frame()
        if frame is None or frame.f_lineno not in looping_lines(frame.f_code):
            return 0
        before, self._places[frame] = self._places.get(frame, 0), frame.f_lasti
        self._trips[frame, frame.f_lasti] += frame.f_lasti <= before
        return self._trips[frame, frame.f_lasti]

    def note_reached(self, held: Held) -> None:
        if self.sources.takes(held.value):
            self.sources.admit(held)

    def is_operand(self, value: Any) -> bool:
        return kinds.is_data(value) or self.arrays.is_array(value)

    def get_attribute(self, owner: Held, name: str) -> Any:
        self._count_use()
        return self._attributes.get(owner, name)

    def set_attribute(self, owner: Held, name: str, *new: Any) -> None:
        self._count_use()
        self._attributes.set(owner, name, *new)

    def operate(self, name: str, *operands: Any) -> Any:
        self._count_use()
        return self._operators.apply(name, *operands)

    def follow_protocol(self, name: str, subject: Held, *others: Any) -> Any:
        # The one effect that a recording has, and undoes even after it was declined.
        if type(subject.value) is np.errstate and subject.slot is None and name in ("enter", "exit"):
            return getattr(subject.value, f"__{name}__")(*others)
        self._count_use()
        return self._protocols.follow(name, subject, *others)

    def call(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        self._count_use()
        return self._callees.call(function, arguments, keywords)

    def close(self) -> None:
        """Let go of all that the recording has reached."""
        self.verdict.declined = None
        self._places.clear()
        self._trips.clear()
        for part in (self.scopes, self.sources, self.around):
            part.close()
