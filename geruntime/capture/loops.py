"""Keeps a loop from costing far more with `%%npu` than without: tracing unrolls it, and is not free."""

import math
import operator
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from geruntime.capture.deferred import Deferred, pending, resolved
from geruntime.capture.executing import Executions
from geruntime.capture.holders import ATOMS, walk
from geruntime.capture.operations import ARRAY_TYPES, Operation
from geruntime.capture.pending import SMALL_ARRAY, PendingWork
from geruntime.capture.records import CellOptions
from geruntime.graph.dims import NO_SIZES
from geruntime.graph.reference_ops import Array
from geruntime.tracing.trace import users_frame

# Past this many nodes the graph runs, and the next one begins. A cell that is to be a Model is kept whole longer.
MAX_NODES = 600
MAX_NODES_OF_A_MODEL = 6000
# Once this many graphs have run, the cell is taken to be looping, and tracing has to pay for itself.
LOOPING_AFTER_RUNS = 4
# Stop waits for pending work, so there is never more than about a second of it: twice this, as `work_of` counts.
MAX_WORK = 10**9
# Nor do graphs keep more than twice this of the arrays that Python would have freed.
MAX_HOARDED_BYTES = 8 << 20
# Each input costs a kernel an argument, and the card a box.
MAX_OPERANDS = 64
# Each different graph costs a compile. After this many, NumPy finishes the cell.
MAX_GRAPHS = 24
# NumPy makes a small write sooner than it is traced, so only the first few into large arrays are.
MAX_SMALL_WRITES = 8

_INTEGERS = frozenset(kind for kind in ATOMS if kind is int or issubclass(kind, np.integer))


class LoopPolicy:
    """Says when a graph is long enough, and which operations are better left to NumPy."""

    def __init__(self, executions: Executions, options: CellOptions) -> None:
        self._executions = executions
        self._may_cut = not options.strict
        # NumPy would compute in full precision.
        self._may_skip = self._may_cut and not options.has_own_floats
        self._max_nodes = MAX_NODES_OF_A_MODEL if options.name else MAX_NODES
        # What NumPy does is missing from a Model.
        self._is_model = bool(options.name)
        self._skips_small_arrays = options.skips_small_arrays
        self._long_loops = 0
        self._is_entering_loop = self._has_outgrown = False
        self._small_writes = 0
        self._cut_at: tuple[object, int] | None = None

    @property
    def is_looping(self) -> bool:
        has_run_often = self._executions.runs >= LOOPING_AFTER_RUNS and not self._is_model
        return self._has_outgrown or bool(self._long_loops) or has_run_often

    def is_long(self, steps: range) -> bool:
        """Tell whether a loop is sure to outgrow a graph, so that no start need be made at unrolling it."""
        return self._may_skip and not self._is_model and bool(steps[MAX_NODES:])

    @contextmanager
    def long_loop(self) -> Iterator[None]:
        """Take the cell to be looping meanwhile. What is pending runs before the loop's first operation."""
        self._long_loops, self._is_entering_loop = self._long_loops + 1, True
        try:
            yield
        finally:
            self._long_loops, self._is_entering_loop = self._long_loops - 1, False

    def should_cut(self, work: PendingWork) -> bool:
        """Tell whether to end the graph here. Cuts fall on one instruction, so that a loop's pieces are alike."""
        nodes = len(work.trace.nodes)
        if self._is_entering_loop:
            self._is_entering_loop = False
            return nodes > 0
        fullness = max(
            nodes / self._max_nodes, work.work / MAX_WORK, work.hoarded_bytes() / MAX_HOARDED_BYTES
        )
        if not self._may_cut or fullness <= 1:
            return False
        self._has_outgrown |= nodes > self._max_nodes
        frame = users_frame()
        place = (frame.f_code, frame.f_lasti) if frame else (None, 0)
        if self._cut_at in (None, place) or fullness > 2:
            self._cut_at = place
        return self._cut_at == place

    def reason_not_to_trace(self, operation: Operation, arrays: list[Any]) -> str:
        """Return why an operation on these arrays is not worth tracing, or ""."""
        if not self._may_skip:
            return ""
        if len(arrays) > MAX_OPERANDS and not any(type(array) is Deferred for array in arrays):
            return f"NumPy joins more than {MAX_OPERANDS} arrays"
        if _is_small_write(operation):
            self._small_writes += 1
            if self._small_writes > MAX_SMALL_WRITES:
                return "NumPy makes the many small writes into a large array"
        if len(self._executions.graphs) >= MAX_GRAPHS:
            return f"NumPy finishes the cell, after {MAX_GRAPHS} different graphs"
        if any(type(array) is Deferred for array in arrays):
            return ""
        are_small = all(array.size < SMALL_ARRAY for array in arrays)
        if not self.is_looping:
            return "NumPy is quicker on small arrays" if are_small and self._skips_small_arrays else ""
        # As an input of its own, one row or batch is like the next, and they share a graph.
        is_part = (
            operation.function is operator.getitem and 2 * _selected(*operation.arguments) <= arrays[0].size
        )
        return "NumPy takes over the slicing and the small arrays" if is_part or are_small else ""


def is_small(value: Any) -> bool:
    """Tell at a glance whether `value` is a number, a small array of numbers or a plain index."""
    kind = type(value)
    if kind is np.ndarray:
        return bool(value.size < SMALL_ARRAY)
    return kind in ATOMS or kind is slice or (kind is tuple and all(map(is_small, value)))


def picks_little(array: Array, key: Any) -> bool:
    """Tell at a glance whether a plain index picks an element, a row or a small part."""
    if type(key) in _INTEGERS or (type(key) is tuple and _INTEGERS.issuperset(map(type, key))):
        return True
    return is_small(key) and (array.size < SMALL_ARRAY or is_small(array[key]))


def _is_small_write(operation: Operation) -> bool:
    if not operation.writes or type(target := resolved(operation.arguments[0])) not in ARRAY_TYPES:
        return False
    tracer = pending(target)
    whole: int = target.size if tracer is None else math.prod(NO_SIZES.shape(tracer.memory.node.shape))
    if whole < SMALL_ARRAY:
        return False
    key = operation.arguments[1] if operation.function is operator.setitem else ...
    return 8 * _selected(target, key) < whole


def _selected(array: Any, key: Any) -> int:
    """Return how many elements an index of integers and slices selects. Any other index counts as all."""
    if not any(type(leaf) in ARRAY_TYPES for leaf in walk(key)):
        with suppress(IndexError, TypeError, ValueError):
            return int(np.broadcast_to(False, array.shape)[key].size)
    return int(array.size)
