"""Decides, for each operation of a cell, whether it joins the graph or runs now, and when the graph must run."""

from collections.abc import Iterable, Iterator
from functools import partial
from traceback import walk_tb
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from geruntime.capture.deferred import Deferred, pending, resolved
from geruntime.capture.executing import Executions
from geruntime.capture.holders import CONTAINERS, may_run_users_code, walk, with_values
from geruntime.capture.journal import Journal
from geruntime.capture.loops import LoopPolicy
from geruntime.capture.operations import ARRAY_TYPES, Operation, Thunk, done, is_inert
from geruntime.capture.records import CellOptions, Fallback
from geruntime.capture.segment import REAL_TYPES, Segment, can_feed
from geruntime.core.errors import GeError, GeRuntimeError
from geruntime.core.tensor import Tensor
from geruntime.graph import table
from geruntime.graph.ir import Origin
from geruntime.tracing.indexing import VIEW_BY_VALUE
from geruntime.tracing.trace import TraceError, origin_of, users_frame
from geruntime.tracing.tracer import Tracer, dispatch

NO_TRACED_FORM = "this call cannot be traced"
NEEDS_VALUES = "it needs the values"
UNKNOWN_CODE = "it may use any array"

_LOOP = "loop"
_OPAQUE_CONTAINERS = CONTAINERS - {list, tuple}
# NumPy does not hand these over to a tracer of its own accord.
_WITHOUT_DISPATCH = (np.array, np.asarray, np.asanyarray, np.take)


class Scheduler:
    """The state of one run of a cell."""

    def __init__(self, journal: Journal, filename: str, options: CellOptions) -> None:
        self.journal = journal
        self.segment = Segment()
        self.executions = Executions(journal, options)
        self.fallbacks: dict[Origin | str, Fallback] = {}
        self.alive: WeakValueDictionary[int, Deferred] = WeakValueDictionary()
        self.assigned: set[str] = set()
        self.saw_tensor = False
        # How many `try` blocks the cell is in.
        self.catching = 0
        # Set while the cell loops and no graph is pending: small arrays may go to NumPy without a word to us.
        self.is_resting = False
        self._last_fault: tuple[Origin, GeError] | None = None
        # Why the cell cannot be the one graph that it has to be. To catch that is to mean something else.
        self._refusal: TraceError | None = None
        self._runs_filled_in = 0
        self._is_open = True
        self._filename = filename
        self._options = options
        self._loops = LoopPolicy(self.executions, options)

    def submit(self, operation: Operation) -> Thunk:
        """Trace an operation that has a traced form, if its operands allow and it is worth it."""
        leaves = list(walk([*operation.arguments, *operation.keywords.values()]))
        if not self._is_open or not all(map(is_inert, leaves)):
            return self.run_now(operation, UNKNOWN_CODE)
        arrays = _arrays_among(leaves)
        if not arrays:
            return self._thunk(operation)
        if not _OPAQUE_CONTAINERS.isdisjoint(map(type, leaves)):
            return self.run_now(
                operation, "arrays can be traced in a list or a tuple, but in no other container"
            )
        if not all(can_feed(array) for array in arrays if type(array) in REAL_TYPES):
            return self.run_now(operation, "a graph cannot hold an array of this dtype or layout")
        if not self._options.must_trace and any(
            type(x) is np.ndarray and x.size == 1 for x in operation.targets
        ):
            return self.run_now(operation, "Python may read an array of one element as a number at any time")
        if self._loops.should_cut(len(self.segment.trace.nodes)):
            self.fall_back(_LOOP, "it runs as several graphs")
            return self.submit(operation)
        if reason := self._loops.reason_not_to_trace(operation, arrays):
            return self._run_aside(operation, arrays, reason)
        if "raise" in np.geterr().values():
            return self.run_now(operation, "kernels raise no floating-point errors")
        if self.segment.written and any(map(self.segment.is_stale_alias, arrays)):
            self.fall_back(operation.name, "the array shares memory with another that the cell has written")
        try:
            return done(self._trace(operation))
        except Exception as error:
            if self._options.must_trace:
                self._refusal = error if isinstance(error, TraceError) else self._refusal
                raise
            # NumPy has the last word, also on what is an error.
            reason = str(error).removeprefix(f"{self.segment.trace.origin}: ")
            if isinstance(error, GeError) and not isinstance(error, TraceError):
                self._last_fault = self.segment.trace.origin, error.with_traceback(None)
        return self.run_now(operation, reason)

    def run_now(self, operation: Operation, reason: str, *, reaches_further: bool = False) -> Thunk:
        """Prepare for an operation to run on real arrays. One that `reaches_further` may use any at all."""
        is_quiet = not (self.alive or self.segment.inputs or self._options.name or self._options.must_trace)
        leaves = list(walk([operation.arguments, operation.keywords], skips_long=is_quiet))
        if reaches_further := reaches_further or not all(map(is_inert, leaves)):
            leaves += walk(operation.function, skips_long=is_quiet)
        if _arrays_among(leaves):
            self.fall_back(operation.name, reason)
            self.journal.before_writing(_arrays_among(leaves if reaches_further else walk(operation.targets)))
        elif reaches_further:
            self.flush_for(operation.name)
        is_due = reaches_further and self.alive and self._runs_filled_in < self.executions.runs
        # Such code is not rewritten, and may read any variable.
        if is_due and any(map(may_run_users_code, leaves)):
            self._runs_filled_in = self.executions.runs
            self.journal.fill_in_values()
        return self._thunk(operation)

    def counted(self, steps: range) -> Iterable[int]:
        """Return the steps of a loop. While a long one lasts, the cell is looping."""
        return self._long_loop(steps) if self._loops.is_long(steps) else steps

    def _long_loop(self, steps: range) -> Iterator[int]:
        try:
            with self._loops.long_loop():
                yield from steps
        finally:
            self.is_resting &= self._loops.is_looping

    def flush_for(self, call: str) -> None:
        """Run the graph so far, if there is one, because code that we cannot see into is about to run."""
        if self.segment.live_out or self.segment.written:
            self.fall_back(call, UNKNOWN_CODE)

    def fall_back(self, call: str, reason: str) -> None:
        """Run the graph so far, because `call` cannot be part of it. Then every array is real and up to date."""
        if not self._is_open:
            return
        if self._options.must_trace:
            where = origin_of(call, users_frame())
            self._refusal = TraceError(f"{where}: {reason}, and the cell has to be one graph")
            raise self._refusal
        if self.segment.inputs or self.segment.live_out:
            self.executions.run(self.segment, is_whole=not self.fallbacks)
            self.segment = Segment()
            variables = self.journal.namespace
            variables.update({name: resolved(x) for name, x in variables.items() if type(x) is Deferred})
        self._list(call, reason)

    def finish(self) -> None:
        """Run the cell's last graph."""
        if self._refusal:
            raise self._refusal
        self.executions.run(self.segment, is_whole=not self.fallbacks, is_last=True)

    def diagnosis_of(self, error: BaseException) -> GeError | None:
        """Return the tracer's account of the fault that NumPy then raised `error` for. It says more."""
        if self._last_fault is None:
            return None
        origin, diagnosis = self._last_fault
        places = [(frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__)]
        return (
            diagnosis if isinstance(diagnosis, type(error)) and (origin.file, origin.line) in places else None
        )

    def close(self) -> None:
        """Let go of the cell's arrays. A generator that outlives the cell goes on in plain NumPy."""
        self._is_open, self._last_fault, self._refusal, self.segment = False, None, None, Segment()
        self.executions.close()
        self.journal.close()

    def _run_aside(self, operation: Operation, arrays: list[Any], reason: str) -> Thunk:
        """Run an operation in NumPy, and leave the graph so far pending unless the two have memory in common."""
        needs_graph = any(type(array) is Deferred or self.segment.is_stale(array) for array in arrays)
        if needs_graph or any(map(self.segment.reads, _arrays_among(walk(operation.targets)))):
            self.fall_back(_LOOP, reason)
        else:
            self._list(_LOOP, reason)
        self.journal.before_writing(_arrays_among(walk(operation.targets)))
        self.is_resting = self._loops.is_looping and not self.segment.inputs
        return self._thunk(operation)

    def _thunk(self, operation: Operation) -> Thunk:
        parts: list[Any] = [operation.function, operation.arguments, operation.keywords]
        function, arguments, keywords = with_values(parts) if self.alive else parts
        return partial(function, *arguments, **keywords)

    def _list(self, call: str, reason: str) -> None:
        frame = users_frame()
        origin = origin_of(call, frame)
        key = reason if call == _LOOP else origin
        if key not in self.fallbacks:
            while frame and frame.f_code.co_filename != self._filename:
                frame = frame.f_back
            self.fallbacks[key] = Fallback(origin, frame.f_lineno if frame else 0, reason)
        elif call != _LOOP:
            self.fallbacks[key].count += 1

    def _value_for(self, call: str, deferred: Deferred) -> Any:
        """Answer a Deferred that has reached code which was not rewritten."""
        if type(resolved(deferred)) in ARRAY_TYPES:
            self.fall_back(call, NEEDS_VALUES)
        if pending(deferred) is not None:
            raise GeRuntimeError("this array was never computed: its cell failed, or was run with --no-run")
        return resolved(deferred)

    def _trace(self, operation: Operation) -> Any:
        self.is_resting = False
        trace = self.segment.trace
        originals: dict[int, Any] = {}
        arguments = self._stand_ins(operation.arguments, originals)
        keywords = {key: self._stand_ins(value, originals) for key, value in operation.keywords.items()}
        first_new = len(trace.nodes)
        with trace.opened():
            if operation.function in _WITHOUT_DISPATCH:
                result = dispatch(trace, operation.name, operation.function, *arguments, **keywords)
            else:
                result = operation.function(*arguments, **keywords)
        self.segment.note_writes()
        if not self._options.must_trace:
            if isinstance(result, Tracer) and result.memory.protection == VIEW_BY_VALUE:
                trace.refuse("the view that an integer selects depends on its value")
            if isinstance(result, Tracer) and result.is_weak:
                trace.refuse("Python computes with its own complex numbers, and may raise")
            if self.catching and any(isinstance(node.op, table.Gather) for node in trace.nodes[first_new:]):
                trace.refuse("an index out of range has to raise inside the try block")
        return self._deferred(result, originals, is_tensor=operation.gives_tensor)

    def _stand_ins(self, value: Any, originals: dict[int, Any]) -> Any:
        """Return `value` with tracers for its arrays, and note in `originals` which each stands for."""
        value = resolved(value)
        if type(value) is slice:
            return slice(*self._stand_ins((value.start, value.stop, value.step), originals))
        if isinstance(value, list | tuple):
            items = [self._stand_ins(item, originals) for item in value]
            return items if isinstance(value, list) else tuple(items)
        if type(value) not in ARRAY_TYPES:
            return value
        self.saw_tensor |= type(value) is Tensor
        tracer = pending(value)
        if tracer is None:
            tracer = self.segment.input_for(value, partial(self.journal.label, value))
        originals[id(tracer)] = value
        return tracer

    def _deferred(self, result: Any, originals: dict[int, Any], *, is_tensor: bool = False) -> Any:
        if type(result) in (list, tuple):
            return type(result)(self._deferred(item, originals) for item in result)
        if not isinstance(result, Tracer):
            return result
        if id(result) in originals:
            return originals[id(result)]
        deferred = Deferred(result, self._value_for, is_tensor=is_tensor)
        self.segment.live_out[id(deferred)] = self.alive[id(deferred)] = deferred
        return deferred


def _arrays_among(values: Iterable[Any]) -> list[Any]:
    return [array for value in values if type(array := resolved(value)) in ARRAY_TYPES]
