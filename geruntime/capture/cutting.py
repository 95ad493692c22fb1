"""Says when the interpreter's graph is long enough, and which operations are better left to NumPy."""

import operator
from contextlib import suppress
from typing import Any

import numpy as np

from geruntime.capture.deferred import Deferred
from geruntime.capture.holders import walk
from geruntime.capture.operations import ARRAY_TYPES, Operation
from geruntime.capture.pending import SMALL_ARRAY, PendingWork
from geruntime.capture.records import CellOptions
from geruntime.tracing.trace import users_frame

# A loop of up to this many trips is straight-line code.
MAX_UNROLLED = 8
# Past this many nodes the graph runs, and the next one begins. A cell that is to be a Model is kept whole longer.
MAX_NODES = 600
MAX_NODES_OF_A_MODEL = 6000
# Stop waits for pending work, so there is never more than about a second of it: twice this, as `work_of` counts.
MAX_WORK = 10**9
# Nor do graphs keep more than twice this of the arrays that Python would have freed.
MAX_HOARDED_BYTES = 8 << 20
# Each input costs a kernel an argument, and the card a box.
MAX_OPERANDS = 64

MANY_OPERANDS = f"NumPy joins more than {MAX_OPERANDS} values"
SMALL_WORK = "NumPy is quicker on small arrays"


class Cutting:
    """The limits of one run of a cell, or of one interpreted call."""

    def __init__(self, options: CellOptions) -> None:
        self._may_cut = not options.strict
        # NumPy would compute in full precision.
        self._may_skip = self._may_cut and not options.has_own_floats
        self._max_nodes = MAX_NODES_OF_A_MODEL if options.name else MAX_NODES
        self._skips_small_work = options.skips_small_work
        self._cut_at: tuple[object, int] | None = None

    def should_cut(self, work: PendingWork) -> bool:
        """Tell whether to end the graph here. Cuts fall on one instruction, so that a loop's pieces are alike."""
        nodes = len(work.trace.nodes)
        fullness = max(
            nodes / self._max_nodes, work.work / MAX_WORK, work.hoarded_bytes() / MAX_HOARDED_BYTES
        )
        if not self._may_cut or fullness <= 1:
            return False
        frame = users_frame()
        place = (frame.f_code, frame.f_lasti) if frame else (None, 0)
        if self._cut_at in (None, place) or fullness > 2:
            self._cut_at = place
        return self._cut_at == place

    def reason_not_to_look(self, operation: Operation) -> str:
        """Return why NumPy would have finished before an operation's operands were looked through, or ""."""
        has_long_list = any(type(x) is list and len(x) > MAX_OPERANDS for x in operation.arguments)
        return MANY_OPERANDS if has_long_list and self._skips_small_work else ""

    def reason_not_to_trace(self, operation: Operation, arrays: list[Any], work: PendingWork) -> str:
        """Return why an operation on these arrays is not worth tracing, or ""."""
        if not self._may_skip or not arrays or any(type(array) is Deferred for array in arrays):
            return ""
        if len(arrays) > MAX_OPERANDS:
            return MANY_OPERANDS
        if not self._skips_small_work or not _is_small(operation, arrays):
            return ""
        is_awaited = any(map(work.is_stale, arrays)) or (operation.writes and work.reads(arrays[0]))
        return "" if is_awaited else SMALL_WORK


def _is_small(operation: Operation, arrays: list[Any]) -> bool:
    """Tell whether an operation has small operands and, as far as broadcasting shows, a small result."""
    sizes = [array.size for array in arrays]
    if operation.function in (operator.getitem, operator.setitem):
        return max([_selected(*operation.arguments[:2]), *sizes[1:]]) < SMALL_ARRAY
    with suppress(ValueError):
        sizes += [np.prod(np.broadcast_shapes(*(array.shape for array in arrays)))] if arrays[1:] else []
    return bool(max(sizes) < SMALL_ARRAY)


def _selected(array: Any, key: Any) -> int:
    """Return how many elements an index of integers and slices selects. Any other index counts as all."""
    if array.size >= SMALL_ARRAY and not any(type(leaf) in ARRAY_TYPES for leaf in walk(key)):
        with suppress(IndexError, TypeError, ValueError):
            return int(np.broadcast_to(False, array.shape)[key].size)
    return int(array.size)
