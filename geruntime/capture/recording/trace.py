"""The trace of a recording."""

from types import CodeType

from geruntime.capture.recording.stand_ins import peek
from geruntime.core.dtypes import FLOAT32, DType
from geruntime.graph.ir import Node
from geruntime.tracing.trace import Trace
from geruntime.tracing.tracer import Tracer


class RecordedTrace(Trace):
    """Names values after the variables that hold their stand-ins, and takes Python's floats in either width."""

    def __init__(self, watched: CodeType | None) -> None:
        super().__init__(watched)
        # For the input of each Python float, the one that has it as a float32, once there is one.
        self.floats: dict[Node, Node | None] = {}

    def cast(self, x: Node, dtype: DType) -> Node:
        """Convert to `dtype`. A Python float is rounded as it is fed, so that a kernel in float32 needs no float64."""
        if dtype is not FLOAT32 or x not in self.floats:
            return super().cast(x, dtype)
        if (narrow := self.floats[x]) is None:
            name, x.name = x.name, f"float64({x.name})"
            self.inputs[x.name] = x
            narrow = self.floats[x] = self.input(name, FLOAT32, ())
            narrow.name, narrow.origin = name, x.origin
        return narrow

    def _note_locals(self) -> None:
        for name, value in self._frame.f_locals.items() if self._frame else ():
            if isinstance(tracer := peek(value), Tracer):
                self.note_name(name, tracer.last_node)
