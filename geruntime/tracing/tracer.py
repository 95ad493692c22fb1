"""The stand-in for an array that traced code computes with."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from geruntime.graph import dims
from geruntime.graph.dims import Dim, Shape
from geruntime.graph.ir import Node
from geruntime.tracing.aliasing import MAY_BE_A_VIEW, Memory, ViewChain
from geruntime.tracing.handlers import HANDLERS, call_handler
from geruntime.tracing.trace import ConversionError, Trace, Traced, TraceError

# Among the handlers: an operator whose operands are all Python's own numbers, and the size of a dynamic axis.
PYTHON_OPERATOR, DYNAMIC_SIZE = object(), object()

_NEEDS_VALUE = "a traced array has no value while the graph is being built"
_PYTHON_TYPES: dict[str, type] = {"b": bool, "i": int, "f": float, "c": complex}
_OWN_VIEW = ViewChain()


def dispatch(trace: Trace, call: str, function: object, /, *arguments: Any, **keywords: Any) -> Any:
    """Trace `function`, which the user knows as `call`."""
    trace.enter(call)
    result = call_handler(trace, function, *arguments, **keywords)
    return Tracer(trace, Memory(result), is_scalar=not result.rank) if isinstance(result, Node) else result


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Tracer, *arguments: Any, **keywords: Any) -> Any:
        return dispatch(self.builder, function.__name__, function, self, *arguments, **keywords)

    return method


def _refusal(call: str, reason: str, error: type[TraceError] = TraceError) -> Callable[..., NoReturn]:
    def method(self: Tracer, *arguments: Any, **keywords: Any) -> NoReturn:
        self.builder.enter(call)
        self.builder.fail(reason, error)

    return method


def _refused_attribute(name: str, reason: str) -> property:
    return property(_refusal(name, reason), _refusal(name, reason))


def _needs_value(call: str, advice: str) -> Callable[..., NoReturn]:
    return _refusal(call, f"{_NEEDS_VALUE}; {advice}")


def _operator(ufunc: np.ufunc, *, reflected: bool = False) -> Callable[..., Any]:
    name = ufunc.__name__

    def method(self: Tracer, *others: Any) -> Any:
        operands = (*others, self) if reflected else (self, *others)
        if self.is_scalar:
            if ufunc is np.multiply and isinstance(others[0], list | tuple):
                _refusal("*", "a list or a tuple cannot be repeated by a traced number; use np.tile")(self)
            if _gives_python_number(*operands):
                return dispatch(self.builder, name, PYTHON_OPERATOR, ufunc, *operands)
            if ufunc is np.power and isinstance(others[0], int | float | np.generic):
                return dispatch(self.builder, name, operator.pow, *operands)
        keywords = {} if reflected or self.is_scalar else _as_operator(ufunc)
        return dispatch(self.builder, name, np.ufunc, ufunc, *operands, **keywords)

    return method


def _as_operator(ufunc: np.ufunc) -> dict[str, bool]:
    """Return the keywords that mark an array's operator, if that has shortcuts which its ufunc lacks."""
    return {"is_operator": True} if ufunc is np.power else {}


def _gives_python_number(first: Any, *others: Any) -> bool:
    """Tell whether Python carries out an operator itself. To a complex on its left, np.float64 is just a float."""
    return is_weak(first) and all(
        is_weak(other) or (isinstance(first, complex) and isinstance(other, float)) for other in others
    )


def _operators(ufunc: np.ufunc) -> tuple[Callable[..., Any], Callable[..., Any], Callable[..., Any]]:
    """Return the methods behind `a + b`, `b + a` and `a += b`."""

    def in_place(self: Tracer, other: Any) -> Any:
        if self.is_scalar:
            return NotImplemented  # A scalar is immutable: Python falls back to `a = a + b`.
        return self.__array_ufunc__(ufunc, "__call__", self, other, out=(self,), **_as_operator(ufunc))

    return _operator(ufunc), _operator(ufunc, reflected=True), in_place


def is_weak(value: Any) -> bool:
    """Tell whether `value` is, or stands for, a Python number, which adapts to the dtype of an array."""
    return value.is_weak if isinstance(value, Tracer) else type(value) in _PYTHON_TYPES.values()


class Tracer(Traced):
    """An array of known dtype and shape whose elements are not known yet. Using it adds nodes to a graph."""

    __slots__ = ("_seen", "chain", "is_scalar", "is_view", "is_weak", "memory", "selected")

    def __new__(cls, *arguments: Any, is_scalar: bool = False) -> Any:
        return object.__new__(Scalar if is_scalar and cls is Tracer else cls)

    def __init__(self, trace: Trace, memory: Memory, /, *, is_scalar: bool = False) -> None:
        super().__init__(trace, memory.node)
        self.memory = memory
        self.chain = _OWN_VIEW
        self.is_scalar = is_scalar
        self.is_view = self.is_weak = False
        self._seen: Node | None = memory.node

    @property
    def node(self) -> Node:
        """The value that the array holds now, after every write to it or to an alias."""
        memory = self.memory
        if memory.source is not None:
            memory.node = self.builder.copy_in(memory.source)
        if self._seen is not memory.node:
            self.last_node = self.chain.read(self.builder, memory)[-1]
            self._seen = memory.node
        return self.last_node

    def forget_node(self) -> None:
        """Have the next use read the memory afresh."""
        self._seen = None

    @property
    def steps(self) -> Shape:
        """The strides that NumPy would have given the array, in elements."""
        strides = self.chain.strides if self.chain.link else self.memory.strides
        return strides or dims.dense_strides(self.last_node.shape)

    def viewed(self, derive: Callable[[Node], Node], *, is_read_only: bool = False) -> Tracer:
        """Return what the view ops that `derive` adds make of this array. It shares memory where NumPy's would."""
        parent = self.node
        node = derive(parent)
        if self.is_scalar:
            return Tracer(self.builder, Memory(node), is_scalar=not node.rank)
        if (chain := self.chain.extended(self.steps, parent, node, is_read_only=is_read_only)) is None:
            return self.copied(node)
        view = Tracer(self.builder, self.memory)
        view.last_node, view.chain, view.is_view = node, chain, True
        return view

    def copied(self, node: Node) -> Tracer:
        """Return a reshape of this array that is not known to be a view. At some dynamic sizes, it still may be."""
        if all(isinstance(size, int) for size in (*self.last_node.shape, *self.steps, *node.shape)):
            return Tracer(self.builder, Memory(node))
        self.memory.protection = self.memory.protection or MAY_BE_A_VIEW
        return Tracer(self.builder, Memory(node, MAY_BE_A_VIEW))

    def write(self, value: Node) -> None:
        """Overwrite the array with `value`, cast and broadcast."""
        value = self.builder.broadcast_to(
            self.builder.cast(value, self.last_node.dtype), self.last_node.shape
        )
        self.chain.write(self.builder, self.memory, value)
        self.last_node, self._seen = value, self.memory.node

    def __repr__(self) -> str:
        return f"<traced {self.last_node.dtype}{dims.format_shape(self.last_node.shape)}>"

    def __format__(self, spec: str) -> str:
        return _needs_value("format", "return it, and format the result")(self) if spec else repr(self)

    # What NumPy's arrays tell about themselves

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What isinstance sees, so that traced code takes the branch that it would take on the value."""
        if self.is_weak:
            return _PYTHON_TYPES[self.last_node.dtype.kind]
        return self.dtype.type if self.is_scalar else np.ndarray

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(self._size, self.last_node.shape))

    @shape.setter
    def shape(self, shape: Any) -> None:
        _refusal("shape", "it cannot be assigned in traced code; write a = a.reshape(...)")(self)

    @property
    def size(self) -> Any:
        return self._size(dims.product(self.last_node.shape))

    @property
    def ndim(self) -> int:
        return self.last_node.rank

    @property
    def dtype(self) -> np.dtype[Any]:
        native = self.last_node.dtype.numpy
        return native.newbyteorder() if self.memory.is_swapped else native

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        _refusal("dtype", "it cannot be assigned in traced code; astype converts the numbers")(self)

    @property
    def itemsize(self) -> int:
        return self.last_node.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    def _size(self, dim: Dim) -> Any:
        return dim if isinstance(dim, int) else HANDLERS[DYNAMIC_SIZE](self.builder, dim)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Tracer]:
        if not self.ndim:
            raise TypeError("iteration over a 0-d array")
        return (self[index] for index in range(len(self)))

    def __copy__(self, memo: object = None) -> Any:
        return self if self.is_scalar else np.copy(self)

    __deepcopy__ = __copy__

    # NumPy's protocols

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> Any:
        if method == "__call__":
            return dispatch(self.builder, ufunc.__name__, np.ufunc, ufunc, *operands, **keywords)
        return dispatch(self.builder, f"{ufunc.__name__}.{method}", (ufunc, method), *operands, **keywords)

    def __array_function__(
        self,
        function: Callable[..., Any],
        types: object,
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
    ) -> Any:
        return dispatch(self.builder, function.__name__, function, *arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        kind = self.__class__
        if name.startswith("_") or not hasattr(kind, name):
            label = kind.__name__ if self.is_weak else f"numpy.{kind.__name__}"
            raise AttributeError(f"{label!r} object has no attribute {name!r}")
        if getattr(np.ndarray, name, None) in HANDLERS:
            return _method(getattr(np.ndarray, name)).__get__(self)
        refuse = _refusal(
            name, "this attribute of an array cannot be traced; use it on the function's result"
        )
        return refuse.__get__(self) if callable(getattr(kind, name)) else refuse(self)

    T = property(_method(np.transpose))
    mT = property(_method(np.matrix_transpose))
    real = property(
        _method(np.real), _refusal("real", "it cannot be assigned in traced code; write a.real[...] = b")
    )
    imag = property(
        _method(np.imag), _refusal("imag", "it cannot be assigned in traced code; write a.imag[...] = b")
    )
    flat = _refused_attribute("flat", "the flat iterator cannot be traced; use a.reshape(-1)")
    __getitem__ = _method(operator.getitem)
    __setitem__ = _method(operator.setitem)
    __delitem__ = _refusal("del", "elements of an array cannot be deleted; join the slices that stay")
    __contains__ = _needs_value("in", "use np.any")
    __hash__ = None  # type: ignore[assignment]

    __array__ = _refusal(
        "conversion to a NumPy array",
        f"{_NEEDS_VALUE}; give np.array or np.asarray a traced like=, as in np.asarray(table, like=ids)[ids]",
        ConversionError,
    )
    __bool__ = _refusal("if", f"{_NEEDS_VALUE}, so Python cannot branch on it; use np.where")
    __int__ = __index__ = _needs_value("int", "use astype, or pass a Python int as a constant argument")
    __float__ = __complex__ = _needs_value(
        "float", "use NumPy's functions for those of math, and store it in an array from np.empty_like"
    )

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(np.remainder)
    _power, __rpow__, __ipow__ = _operators(np.power)
    __lshift__, __rlshift__, __ilshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(np.right_shift)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __eq__ = _operator(np.equal)
    __ne__ = _operator(np.not_equal)
    __lt__ = _operator(np.less)
    __le__ = _operator(np.less_equal)
    __gt__ = _operator(np.greater)
    __ge__ = _operator(np.greater_equal)
    __neg__ = _operator(np.negative)
    __pos__ = _operator(np.positive)
    __abs__ = _operator(np.absolute)
    __invert__ = _operator(np.invert)

    def __pow__(self, exponent: Any) -> Any:
        # NumPy's shortcut, which shows in the dtype of a boolean array's square.
        is_square = type(exponent) is int and exponent == 2 and not self.is_scalar
        return np.square(self) if is_square else self._power(exponent)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self


class Scalar(Tracer):
    """A NumPy scalar, or if it `is_weak`, a Python number. It is no container, whoever asks."""

    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        if name in {"__len__", "__iter__", "__contains__", "__setitem__"}:
            raise AttributeError(name)
        return object.__getattribute__(self, name)

    __len__ = __iter__ = __contains__ = None  # type: ignore[assignment]
    __hash__ = _needs_value("hash", "compare it with == and join the results with |")  # type: ignore[assignment]
    __round__ = _needs_value("round", "use np.round")
    __ceil__ = __floor__ = __trunc__ = _needs_value("math", "use np.ceil or np.floor, and on sizes, //")
