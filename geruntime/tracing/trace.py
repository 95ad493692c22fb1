"""The state of one trace: the graph so far, the user's current line, and the names that values were given."""

import operator
import sys
import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from pathlib import Path
from traceback import walk_stack
from types import CodeType, FrameType
from typing import Any, NoReturn

import numpy as np

from geruntime.core.dtypes import INT64, as_dtype
from geruntime.core.errors import GeIndexError, UnsupportedError
from geruntime.graph import table
from geruntime.graph.bounds import Bounds, is_within
from geruntime.graph.builder import Builder
from geruntime.graph.dims import NO_SIZES, Dim, Shape, Sizes
from geruntime.graph.faults import Fault
from geruntime.graph.ir import Node, Origin, Requirement
from geruntime.graph.reference_ops import Array

# Cython names its frames' files from the root of the source tree.
_OWN_FOLDERS = (f"{Path(__file__).parents[1]}/", "geruntime/")
_LIBRARIES = (*_OWN_FOLDERS, f"{Path(np.__file__).parent}/")

ANOTHER_TRACE = "this traced value belongs to another trace, or to one that has ended"

_current: ContextVar["Trace | None"] = ContextVar("trace", default=None)


class TraceError(UnsupportedError):
    """The traced code did something that a graph cannot express."""


class ConversionError(TraceError):
    """NumPy wanted a traced array's elements, as it does when one indexes a plain array."""


@dataclass(frozen=True, slots=True)
class Check:
    """A demand that only values can decide: each element of `value`, which is int64, indexes an axis of `size`."""

    value: Node
    size: Dim
    fault: Fault

    def holds(self, values: Array, sizes: Sizes = NO_SIZES) -> bool:
        """Tell whether the check passes on these elements."""
        size = sizes(self.size)
        return not values.size or bool(-size <= values.min() and values.max() < size)


def as_int(value: Any) -> int:
    """Return an axis or a size, which NumPy takes no truth value for."""
    if type(value) is bool:
        raise TypeError("an integer is required, not a bool")
    return operator.index(value)


def current_trace() -> "Trace | None":
    """Return the trace that the calling code runs in, if any."""
    return _current.get()


def is_library_file(filename: str) -> bool:
    """Tell whether a frame from this file is geruntime's or NumPy's, and so of no interest to a user."""
    return filename.startswith(_LIBRARIES)


def is_own_file(filename: str) -> bool:
    """Tell whether a frame from this file is geruntime's."""
    return filename.startswith(_OWN_FOLDERS)


def users_frame() -> FrameType | None:
    """Return the innermost frame that is neither geruntime's nor NumPy's."""
    frame: FrameType | None = sys._getframe(1)
    while frame and is_library_file(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def origin_of(call: str, frame: FrameType | None) -> Origin:
    """Return the origin of a call that `frame` is making."""
    if frame is None:
        return Origin(call)
    return Origin(call, scope=frame.f_code.co_qualname, file=frame.f_code.co_filename, line=frame.f_lineno)


@cache
def is_supported(dtype: np.dtype[Any]) -> bool:
    """Tell whether a graph can hold values of this NumPy dtype."""
    try:
        return bool(as_dtype(dtype).numpy == dtype)
    except TypeError:
        return False


class Trace(Builder):
    """A builder that traced code adds to."""

    def __init__(self, watched: CodeType | None = None) -> None:
        """Values are named after the local variables of the function whose code is `watched`."""
        super().__init__()
        self.variables: dict[object, Node] = {}
        # Of the integers whose ops do not show them.
        self.bounds: dict[Node, Bounds] = {}
        # Where each mask is true, and each size that a value has given, by the list of nodes that it is good for.
        self.positions: dict[Hashable, tuple[Node, list[Node]]] = {}
        self.sizes: dict[Hashable, Dim] = {}
        # The sizes that are 1 in every run that gets this far. Miniatures of operands must agree on them.
        self.ones: set[Dim] = {1}
        self._equals: defaultdict[Dim, list[Dim]] = defaultdict(list)
        self.has_selections = False
        # Whether a handler is at work. The NumPy calls that it makes are part of the user's.
        self.is_composing = False
        self._watched = watched
        self._frame: FrameType | None = None
        self._history: dict[str, list[Node]] = {}
        self._copies: dict[int, Node] = {}

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Make this the current trace."""
        token = _current.set(self)
        try:
            yield
            self._note_locals()
        except (TypeError, ValueError) as error:
            if isinstance(error.__cause__, TraceError):  # as NumPy reports one from `plain[0] = traced`
                raise error.__cause__.with_traceback(error.__traceback__) from None
            raise
        finally:
            self._frame = None
            _current.reset(token)

    def enter(self, call: str) -> None:
        """Attribute the nodes and errors that follow to `call`, on the line that the user's code is at."""
        if self.is_composing:
            return
        frame = users_frame()
        self.origin = origin_of(call, frame)
        if _current.get() is not self:
            self.refuse(ANOTHER_TRACE)
        while frame and self._watched and not self._frame:
            if frame.f_code is self._watched:
                self._frame = frame
            frame = frame.f_back
        self._note_locals()

    def refuse(self, reason: str) -> NoReturn:
        """Raise the error for a call that cannot be traced."""
        self.fail(reason, TraceError)

    def warn(self, warning: Warning) -> None:
        """Warn as NumPy would of this call, on the user's line."""
        frames = takewhile(
            lambda frame: is_library_file(frame[0].f_code.co_filename), walk_stack(sys._getframe())
        )
        warnings.warn(warning, stacklevel=len(list(frames)) + 1)

    def axis(self, axis: int, rank: int) -> int:
        """Return any integer that NumPy takes as an axis, counted from the front."""
        return super().axis(as_int(axis), rank)

    def check(self, check: Check) -> None:
        """Have every run of the graph raise unless `check` holds. An op calls this before it writes anything."""
        super().check_indices(check.value, check.size, check.fault)

    def defer(self, dim: Dim, allowed: Shape, message: str, details: tuple[Dim | Shape, ...]) -> None:
        """Leave a demand to the run."""
        super().defer(dim, allowed, message, details)
        if len(allowed) == 1:
            self.note_equal(dim, allowed[0])

    def note_equal(self, a: Dim, b: Dim) -> None:
        """Take note that a run fails here unless two sizes are equal. A body may never run, so it tells nothing."""
        if self.is_in_body or any(isinstance(size, int) and size != 1 for size in (a, b)):
            return
        self._equals[a].append(b)
        self._equals[b].append(a)
        pending = [size for size in (a, b) if size in self.ones]
        while pending:
            self.ones.add(size := pending.pop())
            pending += self._equals.pop(size, ())

    def require_in_range(self, dim: Dim, allowed: Dim, message: str, *details: Dim | Shape) -> None:
        """Insist on what only sizes can decide, and NumPy has an IndexError for."""
        if dim == allowed:
            return
        if self._has_bound_size([dim, allowed, *details]):
            self.defer(dim, (allowed,), message, details)
        else:
            self.requirements.setdefault(
                Requirement(dim, (allowed,), message, details, self.origin, GeIndexError)
            )

    def admit(self, node: Node, *, may_fail: bool) -> None:
        """Take note of a host task or a binding of a size that has just been added, or take it back and refuse."""

    def check_indices(self, indices: Node, size: Dim, fault: Fault = Fault.INDEX) -> None:
        """Insist that these int64 values all index an axis of `size`: now, if that can be decided."""
        if is_within(self.bounds, indices, -size, size - 1):
            return
        if isinstance(indices.op, table.Constant) and isinstance(size, int):
            values = indices.op.value
            raise fault.error(values[(values < -size) | (values >= size)][0], size, self.origin)
        self.check(Check(indices, size, fault))

    def forbid(self, condition: Node, fault: Fault) -> None:
        """Have every run raise in which any element of `condition` is true."""
        is_met = self.reduce(table.Max, condition, range(condition.rank))
        self.check(Check(self.cast(is_met, INT64), 1, fault))

    def copy_in(self, value: Any) -> Node:
        """Add a snapshot of an array as a constant. An unchanged array is copied once, however often it is used."""
        array: Array = np.asarray(value)
        if not is_supported(array.dtype.newbyteorder("=")):
            self.refuse(f"a {type(value).__name__} of {array.dtype} cannot be traced")
        array = array.astype(as_dtype(array.dtype.newbyteorder("=")).numpy, copy=False)
        earlier = self._copies.get(id(value)) if array.ndim else None
        if earlier is None or not _holds(earlier, array):
            earlier = self._copies[id(value)] = self.constant(array.copy(order="C"))
        return earlier

    def note_name(self, name: str, node: Node) -> None:
        """Record that the Python name `name` now means `node`."""
        values = self._history.setdefault(name, [self.inputs[name]] if name in self.inputs else [])
        if not values or values[-1] is not node:
            values.append(node)

    def names(self) -> dict[str, Node]:
        """Return each name's last value, and its earlier ones as name.1, name.2 and so on."""
        last = {name: values[-1] for name, values in self._history.items()}
        earlier = {
            f"{name}.{number}": node
            for name, values in self._history.items()
            for number, node in enumerate(values[:-1], 1)
        }
        return last | earlier

    def _note_locals(self) -> None:
        for name, value in self._frame.f_locals.items() if self._frame else ():
            if isinstance(value, Traced) and value.builder is self:
                self.note_name(name, value.last_node)


class Traced:
    """A Python object that stands for a value of a trace."""

    __slots__ = ("builder", "last_node")

    def __init__(self, trace: Trace, node: Node) -> None:
        self.builder = trace  # `trace` is a method of arrays
        self.last_node = node

    def compact(self) -> None:
        """Become an array like any other, if it is a selection."""


def _holds(constant: Node, b: Array) -> bool:
    assert isinstance(constant.op, table.Constant)
    a = constant.op.value
    return a.dtype == b.dtype and a.shape == b.shape and a.tobytes() == b.tobytes()
