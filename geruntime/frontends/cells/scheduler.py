"""Decides, for each operation of a cell, whether it joins the graph or runs now, and when the graph must run."""

import math
import operator
from contextlib import suppress
from functools import partial
from types import FrameType
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from geruntime.core.errors import GeError, GeRuntimeError
from geruntime.core.tensor import Tensor
from geruntime.frontends.cells.deferred import Deferred, pending, resolved
from geruntime.frontends.cells.executing import Executions
from geruntime.frontends.cells.holders import walk, with_values
from geruntime.frontends.cells.journal import Journal
from geruntime.frontends.cells.operations import ARRAY_TYPES, Operation, Thunk, done, is_inert
from geruntime.frontends.cells.records import CellOptions, Fallback
from geruntime.frontends.cells.segment import REAL_TYPES, Real, Segment, can_feed
from geruntime.graph import table
from geruntime.graph.ir import Origin
from geruntime.graph.tracing.indexing import VIEW_BY_VALUE
from geruntime.graph.tracing.recording import TraceError, origin_of, users_frame
from geruntime.graph.tracing.tracer import Tracer, dispatch

# A loop is unrolled as it is traced. Past this many nodes the graph runs, and the next one begins.
MAX_NODES = 600
# Once this many graphs have run, the cell is taken to be looping, and tracing has to pay for itself.
LOOPING_AFTER_RUNS = 4
# Tracing an operation costs about what NumPy takes for this many elements.
SMALL_ARRAY = 1 << 16
# Each different graph costs a compile. After this many, NumPy finishes the cell.
MAX_GRAPHS = 24
# A write gives a whole new array in a graph, so only a few small writes into large arrays are traced.
MAX_SMALL_WRITES = 8

NO_TRACED_FORM = "this call cannot be traced"
NEEDS_VALUES = "it needs the values"
UNKNOWN_CODE = "it may use any array"


class Scheduler:
    """The state of one run of a cell."""

    def __init__(self, journal: Journal, filename: str, options: CellOptions) -> None:
        self.journal = journal
        self.segment = Segment()
        self.executions = Executions(journal, options)
        self.fallbacks: dict[Origin, Fallback] = {}
        self.alive: WeakValueDictionary[int, Deferred] = WeakValueDictionary()
        # How many `try` blocks the cell is in.
        self.catching = 0
        self.saw_tensor = False
        self.assigned: set[str] = set()
        # Why the last operation failed to trace, which says more than NumPy will.
        self.diagnosis: GeError | None = None
        self.is_open = True
        self._filename = filename
        self._options = options
        self._small_writes = 0
        self._cut_at: tuple[object, int] | None = None

    def submit(self, operation: Operation) -> Thunk:
        """Trace an operation that has a traced form, if its operands allow and it is worth it."""
        leaves = list(walk([operation.arguments, operation.keywords]))
        if not self.is_open or not all(map(is_inert, leaves)):
            return self.run_now(operation, UNKNOWN_CODE, reaches_further=True)
        arrays = [resolved(leaf) for leaf in leaves if type(leaf) in ARRAY_TYPES]
        arrays = [array for array in arrays if type(array) in ARRAY_TYPES]
        if not arrays:
            return self._thunk(operation)
        if not self._options.must_trace and (reason := self._not_worth_tracing(operation, arrays)):
            return self._run_aside(operation, arrays, reason)
        if not all(can_feed(array) for array in arrays if type(array) in REAL_TYPES):
            return self.run_now(operation, "a graph cannot hold an array of this dtype or layout")
        if "raise" in np.geterr().values():
            return self.run_now(operation, "kernels raise no floating-point errors")
        if self.segment.written and any(map(self._is_stale_alias, arrays)):
            self.fall_back(operation.name, "the array shares memory with another that the cell has written")
        elif len(self.segment.recording.nodes) > MAX_NODES and not self._options.must_trace:
            self._cut_long_graph()
        try:
            return done(self._trace(operation))
        except Exception as error:
            if self._options.must_trace:
                raise
            # NumPy has the last word, on what is an error too.
            reason = str(error).removeprefix(f"{self.segment.recording.origin}: ")
            diagnosis = error if isinstance(error, GeError) and not isinstance(error, TraceError) else None
            self.diagnosis = diagnosis and diagnosis.with_traceback(None)
        return self.run_now(operation, reason)

    def run_now(self, operation: Operation, reason: str, *, reaches_further: bool = False) -> Thunk:
        """Prepare for an operation to run on real arrays. One that `reaches_further` may use any at all."""
        operands = [operation.function, operation.arguments, operation.keywords]
        is_quiet = not self.alive and not self.segment.inputs
        leaves = list(walk(operands, skips_long=is_quiet))
        reaches_further = reaches_further or not all(map(is_inert, walk(operands[1:], skips_long=is_quiet)))
        if any(type(resolved(leaf)) in ARRAY_TYPES for leaf in leaves):
            self.fall_back(operation.name, reason)
        elif reaches_further:
            self.make_way(operation.name)
        written = walk(operands if reaches_further else operation.targets, skips_long=is_quiet)
        self.journal.before_writing(array for leaf in written if type(array := resolved(leaf)) in REAL_TYPES)
        return self._thunk(operation)

    def make_way(self, call: str) -> None:
        """Run the graph so far, if there is one, because code that we cannot see into is about to run."""
        if self.segment.owed or self.segment.written:
            self.fall_back(call, UNKNOWN_CODE)

    def fall_back(self, call: str, reason: str) -> None:
        """Run the graph so far, because `call` cannot be part of it."""
        if not self.is_open:
            return
        if self._options.must_trace:
            raise TraceError(f"{origin_of(call, users_frame())}: {reason}, and the cell has to be one graph")
        self.flush()
        self._list(call, reason)

    def flush(self) -> None:
        """Run the graph so far. Afterwards every array is real and up to date."""
        if self.segment.inputs or self.segment.owed:
            self.executions.run(self.segment, is_whole=not self.fallbacks)
            self.segment = Segment()
            namespace = self.journal.namespace
            namespace.update(
                {name: resolved(value) for name, value in namespace.items() if type(value) is Deferred}
            )

    def finish(self) -> None:
        """Run the cell's last graph."""
        self.executions.run(self.segment, is_whole=not self.fallbacks, is_last=True)

    def close(self) -> None:
        """Let go of the cell's arrays. A generator that outlives the cell goes on in plain NumPy."""
        self.is_open, self.diagnosis = False, None
        self.segment = Segment()
        self.executions = Executions(self.journal, self._options)
        self.journal.close()

    def _thunk(self, operation: Operation) -> Thunk:
        parts = [operation.function, operation.arguments, operation.keywords]
        function, arguments, keywords = with_values(parts) if self.alive else parts
        return partial(function, *arguments, **keywords)

    def _list(self, call: str, reason: str) -> None:
        frame = users_frame()
        origin = origin_of(call, frame)
        if origin not in self.fallbacks:
            self.fallbacks[origin] = Fallback(origin, self._cell_line(frame), reason, count=0)
        self.fallbacks[origin].count += 1

    def _cell_line(self, frame: FrameType | None) -> int:
        while frame and frame.f_code.co_filename != self._filename:
            frame = frame.f_back
        return frame.f_lineno if frame else 0

    def _value_for(self, call: str, deferred: Deferred) -> Any:
        """Answer a Deferred that has reached code which was not rewritten."""
        if pending(deferred) is not None or type(resolved(deferred)) in REAL_TYPES:
            self.fall_back(call, NEEDS_VALUES)
        if pending(deferred) is not None:
            raise GeRuntimeError("this array was never computed: its cell failed, or was run with --no-run")
        return resolved(deferred)

    # Tracing

    def _trace(self, operation: Operation) -> Any:
        recording = self.segment.recording
        originals: dict[int, Any] = {}
        arguments = self._stand_ins(operation.arguments, originals)
        keywords = {key: self._stand_ins(value, originals) for key, value in operation.keywords.items()}
        first_new = len(recording.nodes)
        with recording.opened():
            if operation.function in _WITHOUT_DISPATCH:
                result = dispatch(recording, operation.name, operation.function, *arguments, **keywords)
            else:
                result = operation.function(*arguments, **keywords)
        self.segment.note_writes()
        if not self._options.must_trace:
            if isinstance(result, Tracer) and result.memory.protection == VIEW_BY_VALUE:
                recording.refuse("the view that an integer selects depends on its value")
            if self.catching and any(node.op is table.GATHER for node in recording.nodes[first_new:]):
                recording.refuse("an index out of range has to raise inside the try block")
        return self._deferred(result, originals)

    def _stand_ins(self, value: Any, originals: dict[int, Any]) -> Any:
        value = resolved(value)
        if type(value) is slice:
            return slice(*self._stand_ins((value.start, value.stop, value.step), originals))
        if type(value) not in ARRAY_TYPES:
            if not isinstance(value, list | tuple):
                return value
            items = [self._stand_ins(item, originals) for item in value]
            return items if isinstance(value, list) else tuple(items)
        self.saw_tensor |= type(value) is Tensor
        tracer = pending(value)
        if tracer is None:
            tracer = self.segment.input_for(value, partial(self.journal.label, value))
        originals[id(tracer)] = value
        return tracer

    def _deferred(self, result: Any, originals: dict[int, Any]) -> Any:
        if type(result) in (list, tuple):
            return type(result)(self._deferred(item, originals) for item in result)
        if not isinstance(result, Tracer):
            return result
        if id(result) in originals:
            return originals[id(result)]
        deferred = Deferred(result, self._value_for)
        self.segment.owed[id(deferred)] = self.alive[id(deferred)] = deferred
        return deferred

    def _is_stale_alias(self, array: Real | Deferred) -> bool:
        if (tracer := pending(array)) is None:
            return self.segment.is_stale_alias(array)
        home = self.segment.home_of(tracer)
        return home is not None and self.segment.is_stale_alias(home.array)

    # Loops

    def _cut_long_graph(self) -> None:
        """Cut at the same instruction each time, so that the pieces of a loop are one and the same graph."""
        frame = users_frame()
        place = (frame.f_code, frame.f_lasti) if frame else None
        if self._cut_at in (None, place) or len(self.segment.recording.nodes) > 2 * MAX_NODES:
            self._cut_at = place
            self.fall_back("long loop", "it runs in pieces, each a graph")

    def _not_worth_tracing(self, operation: Operation, arrays: list[Any]) -> str:
        if self._is_small_write(operation):
            self._small_writes += 1
            if self._small_writes > MAX_SMALL_WRITES:
                return "many small writes into a large array are faster in NumPy"
        if self.executions.different_graphs >= MAX_GRAPHS:
            return "the cell has made too many different graphs"
        is_looping = self._cut_at or self.executions.runs >= LOOPING_AFTER_RUNS
        if not is_looping or any(type(array) is Deferred for array in arrays):
            return ""
        if operation.function is operator.getitem and 2 * _selected(*operation.arguments) <= arrays[0].size:
            # As an input of its own, one row or batch is like the next, and they share a graph.
            return "a part of an array is taken directly in a long loop"
        is_small = all(array.size < SMALL_ARRAY for array in arrays)
        return "a long loop over small arrays is faster in NumPy" if is_small else ""

    def _is_small_write(self, operation: Operation) -> bool:
        if not operation.writes or type(target := resolved(operation.arguments[0])) not in ARRAY_TYPES:
            return False
        tracer = pending(target)
        whole = target.size if tracer is None else math.prod(tracer.memory.node.shape)
        if whole < SMALL_ARRAY:
            return False
        part = (
            _selected(target, operation.arguments[1])
            if operation.function is operator.setitem
            else target.size
        )
        return bool(8 * part < whole)

    def _run_aside(self, operation: Operation, arrays: list[Any], reason: str) -> Thunk:
        """Run an operation in NumPy, and leave the graph so far pending unless the two have memory in common."""
        targets = [array for leaf in walk(operation.targets) if type(array := resolved(leaf)) in REAL_TYPES]
        if any(type(array) is Deferred or self.segment.is_stale(array) for array in arrays) or any(
            map(self.segment.reads, targets)
        ):
            return self.run_now(operation, reason)
        self._list(operation.name, reason)
        self.journal.before_writing(targets)
        return self._thunk(operation)


# NumPy hands these no tracer of its own accord.
_WITHOUT_DISPATCH = (np.array, np.asarray, np.asanyarray, np.take, np.full_like)


def _selected(array: Any, key: Any) -> int:
    """Return how many elements an index of integers and slices selects. Any other index counts as all."""
    if not any(type(leaf) in ARRAY_TYPES for leaf in walk(key)):
        with suppress(IndexError, TypeError, ValueError):
            return int(np.broadcast_to(False, array.shape)[key].size)
    return int(array.size)
