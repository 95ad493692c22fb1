"""Sessions, and the variables that live in them from run to run."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from geruntime.core.device import get_device
from geruntime.core.dtypes import DType, as_dtype
from geruntime.core.errors import GeTypeError, GeValueError
from geruntime.core.forks import fork_safe_lock
from geruntime.core.memory import Allocator
from geruntime.core.tensor import Tensor, allocate, as_tensor, copy_elements
from geruntime.graph import table
from geruntime.graph.ir import Graph
from geruntime.tracing.aliasing import Memory
from geruntime.tracing.arguments import Traceable
from geruntime.tracing.promotion import convert
from geruntime.tracing.trace import Trace, current_trace
from geruntime.tracing.tracer import Tracer

_session_ids = itertools.count(1)
# NumPy writes a result only into its own kind of dtype, or a later one.
_KINDS = "buifc"


class Session:
    """A device, an allocator and the variables that its models share. Two sessions share nothing.

    The allocator serves the variables, and the arenas and outputs of the models compiled with this session.
    """

    def __init__(self, *, device: str = "cpu", allocator: Allocator | None = None) -> None:
        if allocator is not None and not isinstance(allocator, Allocator):
            raise GeTypeError(f"allocator must be a geruntime.Allocator, not {type(allocator).__name__}")
        self.device = get_device(device).name
        self.allocator = allocator
        self.id = next(_session_ids)
        # Held while variables are read or written, so that each run sees them all from one moment.
        self._lock = fork_safe_lock()

    def variable(self, array: Any) -> Variable:
        """Return a variable that starts as a copy of `array`."""
        source = as_tensor(array, "a variable's value")
        storage = allocate(source.shape, source.dtype, self.allocator, self.device)
        copy_elements(storage, source.to(self.device))
        return Variable(self, storage)

    def __reduce__(self) -> tuple[Any, ...]:
        # An allocator manages one process's memory, so it stays behind.
        return functools.partial(Session, device=self.device), ()

    def __repr__(self) -> str:
        return f"Session(device={self.device!r})"


def _values_of(item: Any) -> Any:
    if isinstance(item, list | tuple):
        return type(item)(map(_values_of, item))
    return item.value if isinstance(item, Variable) else item


class Variable(Traceable, NDArrayOperatorsMixin):
    """An array in a session's memory. Traced code reads it like any array, and its assignments last beyond the run."""

    __hash__ = object.__hash__

    def __init__(self, session: Session, storage: Tensor) -> None:
        self.session = session
        self._storage = storage

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape, which never changes."""
        return self._storage.shape

    @property
    def dtype(self) -> DType:
        """The dtype, which never changes."""
        return self._storage.dtype

    @property
    def value(self) -> Any:
        """A read-only copy of the present value; in traced code, the value at this point of each run."""
        if trace := current_trace():
            return self._traced(trace)
        with self.session._lock:
            snapshot = self._storage.copy().numpy()
        snapshot.flags.writeable = False
        return snapshot

    def assign(self, value: Any) -> None:
        """Give the variable a new value of its shape. In traced code, that happens when a run has succeeded."""
        trace = current_trace()
        if trace:
            trace.enter("assign")
            new: Any = convert(trace, value, self.dtype)
        else:
            new = np.asanyarray(_values_of(value))  # a mask stays, to be refused
        if new.shape not in (self.shape, ()):
            raise GeValueError(
                f"cannot assign a value of shape {new.shape} to a variable of shape {self.shape}"
            )
        if trace:
            self._traced(trace)
            trace.updates[trace.variables[id(self)]] = trace.broadcast_to(new, self.shape)
            return
        with self.session._lock:
            self._storage[...] = new

    def _traced(self, trace: Trace) -> Tracer:
        if id(self) not in trace.variables:
            trace.variables[id(self)] = trace.add(table.Variable(self))
        node = trace.variables[id(self)]
        return Tracer(trace, Memory(trace.updates.get(node, node), "a variable is written by .assign()"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.value, dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> Any:
        (out, *_) = keywords.get("out") or [None]
        if not isinstance(out, Variable):
            return getattr(ufunc, method)(*_values_of(operands), **keywords)
        del keywords["out"]
        result = getattr(ufunc, method)(*_values_of(operands), **keywords)
        if _KINDS.index(as_dtype(result.dtype).kind) > _KINDS.index(out.dtype.kind):
            raise GeTypeError(
                f"{ufunc.__name__} gives {result.dtype}, which a variable of {out.dtype} cannot hold; "
                "use .assign() to convert it"
            )
        out.assign(result)
        return out

    def __array_function__(
        self,
        function: Callable[..., Any],
        types: object,
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
    ) -> Any:
        return function(*_values_of(arguments), **{name: _values_of(item) for name, item in keywords.items()})

    def __getitem__(self, key: Any) -> Any:
        return self.value[key]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'Variable' object has no attribute {name!r}")
        return getattr(self.value, name)

    def __reduce__(self) -> tuple[Any, ...]:
        with self.session._lock:
            return Session.variable, (self.session, self._storage.copy())

    def __bool__(self) -> bool:
        return bool(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __repr__(self) -> str:
        return f"Variable({self.dtype}, shape={self.shape})"


def variables_of(graph: Graph) -> list[Variable]:
    """Return the variables that a graph uses, in the order of its nodes."""
    return [cast(Variable, node.op.variable) for node in graph.nodes if isinstance(node.op, table.Variable)]
