"""Decides, for each operation, whether it joins the graph or runs now, and when the graph must run."""

import operator
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from geruntime.capture.cell_model import CellModel
from geruntime.capture.cutting import MAX_WORK, Cutting
from geruntime.capture.deferred import Deferred, pending, resolved
from geruntime.capture.executing import CompiledGraphs, Executions
from geruntime.capture.float_errors import Handling, handling
from geruntime.capture.holders import CONTAINERS, may_run_users_code, walk, with_values
from geruntime.capture.operations import ARRAY_TYPES, Operation, Thunk, done, is_inert
from geruntime.capture.pending import SMALL_ARRAY, PendingWork, work_of
from geruntime.capture.records import CellOptions, Fallback
from geruntime.capture.segment import REAL_TYPES, can_feed, overlap
from geruntime.capture.stopping import uninterrupted
from geruntime.capture.variables import Variables
from geruntime.core.errors import GeRuntimeError
from geruntime.core.tensor import Tensor
from geruntime.graph.dims import NO_SIZES
from geruntime.graph.ir import Origin
from geruntime.tracing.aliasing import Memory
from geruntime.tracing.trace import TraceError, origin_of, users_frame
from geruntime.tracing.tracer import Tracer

NO_TRACED_FORM = "this call cannot be traced"
NEEDS_VALUES = "it needs the values"
UNKNOWN_CODE = "it may use any array"

_LOOP = "loop"
_OPAQUE_CONTAINERS = CONTAINERS - {list, tuple}


class Scheduler:
    """The state of one run of a cell, or of one interpreted call."""

    def __init__(
        self, variables: Variables, filename: str, options: CellOptions, compiled: CompiledGraphs
    ) -> None:
        self.variables = variables
        self.work = PendingWork(options)
        self.executions = Executions(variables, options, compiled)
        self.model = CellModel(variables) if options.name else None
        self.fallbacks: dict[tuple[Origin, int] | str, Fallback] = {}
        self.alive: WeakValueDictionary[int, Deferred] = WeakValueDictionary()
        self._rests = 0
        # Why the cell cannot be the one graph that it has to be. To catch that is to mean something else.
        self._refusal: TraceError | None = None
        self._runs_filled_in = 0
        self.is_open = True
        self.filename = filename
        self.options = options
        self._cutting = Cutting(options)

    @property
    def is_resting(self) -> bool:
        """Whether nothing is pending, and nothing will be until some loop ends."""
        return self._rests > 0

    @property
    def is_pending(self) -> bool:
        """Whether a graph has been begun."""
        return bool(self.work.inputs or self.work.live_out)

    @contextmanager
    def resting(self) -> Iterator[None]:
        """Run the graph so far, and trace nothing meanwhile, so that code which is not rewritten may run."""
        self.flush()
        if self.alive:
            self.variables.fill_in_values(everywhere=True)
        self._rests += 1
        try:
            yield
        finally:
            self._rests -= 1

    def submit(self, operation: Operation) -> Thunk:
        """Trace an operation that has a traced form, if its operands allow and it is worth it."""
        if self._rests:
            return self._thunk(operation)
        if self._is_quiet and (reason := self._cutting.reason_not_to_look(operation)):
            return self._run_aside(operation, [], reason)
        leaves = list(walk([*operation.arguments, *operation.keywords.values()]))
        if not self.is_open or not all(map(is_inert, leaves)):
            return self.run_now(operation, UNKNOWN_CODE)
        arrays = _arrays_among(leaves)
        if not arrays and (not operation.computes_long_array or self.options.strict or self.model):
            return self._thunk(operation)
        if reason := self._obstacle(operation, leaves, arrays):
            return self.run_now(operation, reason)
        if self._cutting.should_cut(self.work):
            self.fall_back(_LOOP, "it runs as several graphs")
            return self.submit(operation)
        if reason := self._cutting.reason_not_to_trace(operation, arrays, self.work):
            return self._run_aside(operation, arrays, reason)
        if any(map(self.work.is_stale_alias, arrays)):
            self.fall_back(operation.name, "the array shares memory with another that has been written")
        try:
            return done(self._trace(operation))
        except Exception as error:
            if self.options.strict:
                self._refusal = error if isinstance(error, TraceError) else self._refusal
                raise
            # NumPy has the last word, also on what is an error.
            reason = str(error).removeprefix(f"{self.work.trace.origin}: ")
        return self.run_now(operation, reason)

    @property
    def _is_quiet(self) -> bool:
        """Whether nothing is pending, and nothing has to be traced."""
        return not (self.alive or self.work.inputs or self.options.name or self.options.strict)

    def _obstacle(self, operation: Operation, leaves: list[Any], arrays: list[Any]) -> str:
        """Return why an operation cannot be traced on these operands, or ""."""
        if not _OPAQUE_CONTAINERS.isdisjoint(map(type, leaves)):
            return "arrays can be traced in a list or a tuple, but in no other container"
        if not all(can_feed(array) for array in arrays if type(array) in REAL_TYPES):
            return "a graph cannot hold an array of this dtype or layout"
        if self.options.strict:
            return ""
        if any(type(x) is np.ndarray and x.size == 1 for x in operation.targets):
            return "Python may read an array of one element as a number at any time"
        raises = handling() is not Handling.PRINTED and not self.options.has_own_floats
        return "kernels raise no floating-point errors" if raises else ""

    def run_now(self, operation: Operation, reason: str, *, reaches_further: bool = False) -> Thunk:
        """Prepare for an operation to run on real arrays. One that `reaches_further` may use any at all."""
        is_quiet = self._is_quiet
        given = [operation.arguments, operation.keywords, *_arrays_among([operation.function])]
        leaves = list(walk(given, skips_long=is_quiet))
        if reaches_further := reaches_further or not all(map(is_inert, leaves)):
            leaves += walk(operation.function, skips_long=is_quiet)
        if arrays := _arrays_among(leaves):
            self.fall_back(operation.name, reason)
            self._note_leak(operation, arrays, reason)
        elif reaches_further:
            self.flush_for(operation.name)
        is_due = reaches_further and self.alive and self._runs_filled_in < self.executions.runs
        # Such code is not rewritten, and may read any variable.
        if is_due and any(map(may_run_users_code, leaves)):
            self._runs_filled_in = self.executions.runs
            self.variables.fill_in_values(everywhere=True)
        return self._thunk(operation)

    def resizing(self, operation: Operation) -> Thunk:
        """Prepare for `array.resize(...)`, which NumPy refuses while anything else refers to the array."""
        self.run_now(operation, NO_TRACED_FORM)
        array, *arguments = with_values(operation.arguments)
        self.variables.forget(array)
        for run in self.executions.graphs.values():
            run.feeds.update({name: x.copy() for name, x in run.feeds.items() if overlap(x, array)})
        return partial(array.resize, *arguments, **operation.keywords)

    def current(self, value: Any) -> Any:
        """Return what code gets when it reads a value. For a Model, a number that a graph gave is still traced."""
        value = resolved(value)
        if self.model is None or not isinstance(value, np.number) or not (node := self.model.node_of(value)):
            return value
        self.model.note_value(array := np.array(value), node)
        source = self.work.input_for(array, lambda: "number").node
        return self._deferred(Tracer(self.work.trace, Memory(source), is_scalar=True), {})

    def note_holder(self, holder: Any) -> None:
        """Note a container or an object that is about to be given a value."""
        if self.alive:
            self.variables.note_holder(holder)

    def flush_for(self, call: str) -> None:
        """Run the graph so far, if there is one, because code that we cannot see into is about to run."""
        if self.work.live_out or self.work.written:
            self.fall_back(call, UNKNOWN_CODE)

    def fall_back(self, call: str, reason: str) -> None:
        """Run the graph so far, because `call` cannot be part of it. Then every array is real and up to date."""
        if not self.is_open or self._rests:
            return
        if self.options.strict:
            where = origin_of(call, users_frame())
            self._refusal = TraceError(f"{where}: {reason}. Move it to another cell, or leave out --strict")
            raise self._refusal
        self.flush()
        self._list(call, reason)

    def flush(self, *, in_numpy: bool = False) -> None:
        """Run the graph so far. Stop may end its compile, after which it is still pending, but not its run."""
        if not self.is_pending:
            return
        self.variables.drop_unused_holders()
        in_numpy |= self.options.skips_small_work and self.work.work < SMALL_ARRAY and not self.work.written
        run = self.executions.prepare(self.work, in_numpy=in_numpy)
        # Only a cell that has to be one graph lets more work than this pend.
        with nullcontext() if self.options.strict and self.work.work > 2 * MAX_WORK else uninterrupted():
            live_out = self.model.add(self.work) if self.model else []
            run()
            self._start_afresh()
            self.variables.fill_in_values(everywhere=False)
            if self.model:
                self.model.note_results(live_out)

    def raise_refusal(self) -> None:
        """Raise again what a cell that has to be one graph has caught."""
        if self._refusal:
            raise self._refusal

    def close(self) -> None:
        """Let go of all arrays. A generator that outlives the run goes on in plain NumPy."""
        self.is_open, self._refusal, self.model = False, None, None
        self.executions.close()
        self._start_afresh()
        self.variables.close()

    def _start_afresh(self) -> None:
        self.work.inputs.clear()  # they and their trace form a cycle, which would keep the arrays
        self.work = PendingWork(self.options)

    def _run_aside(self, operation: Operation, arrays: list[Any], reason: str) -> Thunk:
        """Run an operation in NumPy, and leave the graph so far pending unless the two have memory in common."""
        needs_graph = any(type(array) is Deferred or self.work.is_stale(array) for array in arrays)
        if needs_graph or any(map(self.work.reads, _arrays_among(walk(operation.targets)))):
            self.flush()
        self.fallbacks.setdefault(reason, self._fallback(operation.name, reason))
        if self.model and any(map(self.model.depends_on_inputs, arrays)):
            self.model.obstacle = self.model.obstacle or str(self.fallbacks[reason])
        return self._thunk(operation)

    def _note_leak(self, operation: Operation, arrays: list[Any], reason: str) -> None:
        if self.model and any(map(self.model.depends_on_inputs, arrays)):
            self.model.leaks.append(self._fallback(operation.name, reason))
            for target in _arrays_among(walk(operation.targets)):
                self.model.note_write(target)

    def _thunk(self, operation: Operation) -> Thunk:
        parts: list[Any] = [operation.function, operation.arguments, operation.keywords]
        function, arguments, keywords = with_values(parts) if self.alive else parts
        return partial(operator.call, function, *arguments, **keywords)

    def _list(self, call: str, reason: str) -> None:
        fallback = self._fallback(call, reason)
        # A helper may be called from several of the cell's lines.
        key = reason if call == _LOOP else (fallback.origin, fallback.line)
        if key not in self.fallbacks:
            self.fallbacks[key] = fallback
        elif call != _LOOP:
            self.fallbacks[key].count += 1

    def _fallback(self, call: str, reason: str) -> Fallback:
        frame = users_frame()
        origin = origin_of(call, frame)
        while frame and frame.f_code.co_filename != self.filename:
            frame = frame.f_back
        return Fallback(origin, frame.f_lineno if frame else origin.line, reason)

    def _value_for(self, call: str, deferred: Deferred) -> Any:
        """Answer a Deferred that has reached code which was not rewritten."""
        if type(resolved(deferred)) in ARRAY_TYPES:
            self.fall_back(call, NEEDS_VALUES)
            self._note_leak(Operation(call, resolved, ()), [deferred], NEEDS_VALUES)
        if pending(deferred) is not None:
            raise GeRuntimeError(
                "this array was never computed: the graph of its cell was stopped, or failed"
            )
        return resolved(deferred)

    def _trace(self, operation: Operation) -> Any:
        trace = self.work.trace
        originals: dict[int, Any] = {}
        arguments = self._stand_ins(operation.arguments, originals)
        keywords = {key: self._stand_ins(value, originals) for key, value in operation.keywords.items()}
        first_new = len(trace.nodes)
        with trace.opened():
            result = self.work.apply(operation.name, operation.function, arguments, keywords)
        work = work_of(trace.nodes[first_new:])
        if isinstance(result, Tracer) and result.is_weak and not self.options.strict:
            trace.refuse("Python computes with its own complex numbers, and may raise")
        if isinstance(result, Tracer) and work > MAX_WORK and not self.options.strict:
            np.empty(NO_SIZES.shape(result.last_node.shape), result.dtype)  # which raises if NumPy would
        self.work.work += work
        stays_on_device = self.options.device != "cpu" and any(
            isinstance(x, Tensor) for x in originals.values()
        )
        return self._deferred(result, originals, is_tensor=operation.gives_tensor or stays_on_device)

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
        tracer = pending(value)
        if tracer is None:
            tracer = self.work.input_for(value, partial(self.variables.label, value))
        originals[id(tracer)] = value
        return tracer

    def _deferred(self, result: Any, originals: dict[int, Any], *, is_tensor: bool = False) -> Any:
        if isinstance(result, list | tuple):
            items = [self._deferred(item, originals, is_tensor=is_tensor) for item in result]
            return getattr(result, "_make", type(result))(items)
        if not isinstance(result, Tracer):
            return result
        if id(result) in originals:
            return originals[id(result)]
        deferred = Deferred(result, self._value_for, is_tensor=is_tensor)
        self.work.live_out[id(deferred)] = self.alive[id(deferred)] = deferred
        return deferred


def _arrays_among(values: Iterable[Any]) -> list[Any]:
    return [array for value in values if type(array := resolved(value)) in ARRAY_TYPES]
