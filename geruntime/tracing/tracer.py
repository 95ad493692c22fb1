"""The stand-in for an array that traced code computes with."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from geruntime.core.dtypes import INT64
from geruntime.graph import dims, table
from geruntime.graph.dims import Dim, Expr, Shape
from geruntime.graph.ir import Node
from geruntime.tracing.aliasing import Memory, ViewChain
from geruntime.tracing.handlers import HANDLERS, call_handler
from geruntime.tracing.memory_order import axis_order, ordered_strides
from geruntime.tracing.trace import ConversionError, Trace, Traced, TraceError

_NEEDS_VALUE = "a traced array has no value while the graph is being built"
_MAY_BE_A_VIEW = "whether this reshaped array is a view or a copy depends on a dynamic size; call .copy()"
_PYTHON_TYPES: dict[str, type] = {"b": bool, "i": int, "f": float, "c": complex}
# In Python, True + True is 2, 2 ** -1 is a float, and 1 << 64 does not wrap.
_UNLIKE_PYTHON = {("b", np.add), ("b", np.invert), ("i", np.power), ("i", np.left_shift)}


def dispatch(trace: Trace, call: str, function: object, /, *arguments: Any, **keywords: Any) -> Any:
    """Trace `function`, which the user knows as `call`."""
    trace.enter(call)
    result = call_handler(trace, function, *arguments, **keywords)
    return laid_out_like(trace, result) if isinstance(result, Node) else result


def laid_out_like(trace: Trace, node: Node, *operands: Any) -> Tracer:
    """Return `node` as a scalar, or a new array whose axes lie in memory in the order that its operands' do."""
    result = Tracer(trace, Memory(node), is_scalar=not node.rank)
    tracers = [operand for operand in operands if isinstance(operand, Tracer) and operand.ndim <= node.rank]
    if node.rank > 1 and any(tracer.memory.strides or tracer.chain.links for tracer in tracers):
        order = axis_order(node.rank, [(tracer.last_node.shape, tracer.steps) for tracer in tracers])
        if order != sorted(order):
            result.memory.strides = ordered_strides(node.shape, order)
    return result


def new_array(trace: Trace, node: Node, *operands: Any) -> Tracer:
    """Return `node` as an array laid out like `operands`, even if it has no axes."""
    array = laid_out_like(trace, node, *operands)
    array.is_scalar = False
    return array


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Tracer, *arguments: Any, **keywords: Any) -> Any:
        return dispatch(self.trace, function.__name__, function, self, *arguments, **keywords)

    return method


def _refusal(call: str, advice: str = "", error: type[TraceError] = TraceError) -> Callable[..., NoReturn]:
    def method(self: Tracer, *arguments: Any, **keywords: Any) -> NoReturn:
        self.trace.enter(call)
        self.trace.fail(_NEEDS_VALUE + advice, error)

    return method


def _operator(ufunc: np.ufunc, *, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Tracer, *others: Any) -> Any:
        operands = (*others, self) if reflected else (self, *others)
        if ufunc is np.multiply and self.is_scalar and isinstance(others[0], list | tuple):
            self.trace.enter("*")
            self.trace.refuse("a list or a tuple cannot be repeated by a traced number; use np.tile")
        result = self.__array_ufunc__(ufunc, "__call__", *operands)
        result.is_weak = _gives_python_number(*operands)
        may_differ = result.is_weak and isinstance(operands[-1], Tracer)
        if may_differ and (result.dtype.kind, ufunc) in _UNLIKE_PYTHON:
            self.trace.refuse("Python's result is not that of int64 or bool here; compute with floats")
        return result

    return method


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
        return self.__array_ufunc__(ufunc, "__call__", self, other, out=(self,))

    return _operator(ufunc), _operator(ufunc, reflected=True), in_place


def is_weak(value: Any) -> bool:
    """Tell whether `value` is, or stands for, a Python number, which adapts to the dtype of an array."""
    return value.is_weak if isinstance(value, Tracer) else type(value) in _PYTHON_TYPES.values()


class Tracer(Traced):
    """An array of known dtype and shape whose elements are not known yet. Using it adds nodes to a graph."""

    __slots__ = ("_seen", "chain", "is_scalar", "is_view", "is_weak", "memory")

    def __init__(self, trace: Trace, memory: Memory, *, is_scalar: bool = False) -> None:
        super().__init__(trace, memory.node)
        self.memory = memory
        self.chain = ViewChain()
        self.is_scalar = is_scalar
        self.is_view = self.is_weak = False
        self._seen = memory.node

    @property
    def node(self) -> Node:
        """The value that the array holds now, after every write to it or to an alias."""
        if self._seen is not self.memory.node:
            self.last_node = self.chain.read(self.trace, self.memory)[-1]
            self._seen = self.memory.node
        return self.last_node

    @property
    def steps(self) -> Shape:
        """The strides that NumPy would have given the array, in elements."""
        strides = self.chain.strides(self.memory)
        assert strides is not None
        return strides

    def viewed(self, derive: Callable[[Node], Node], *, is_read_only: bool = False) -> Tracer:
        """Return what the view ops that `derive` adds make of this array. It shares memory where NumPy's would."""
        parent = self.node
        node = derive(parent)
        chain = self.chain.extended(parent, node, is_read_only=is_read_only)
        if self.is_scalar:
            return laid_out_like(self.trace, node)
        if isinstance(node.op, table.Reshape) and chain.strides(self.memory) is None:
            if all(isinstance(size, int) for size in parent.shape):
                return Tracer(self.trace, Memory(node))
            self.memory.protection = self.memory.protection or _MAY_BE_A_VIEW
            return Tracer(self.trace, Memory(node, _MAY_BE_A_VIEW))
        view = Tracer(self.trace, self.memory)
        view.last_node, view.chain, view.is_view = node, chain, True
        return view

    def write(self, value: Node) -> None:
        """Overwrite the array with `value`, cast and broadcast."""
        value = self.trace.broadcast_to(self.trace.cast(value, self.last_node.dtype), self.last_node.shape)
        self.chain.write(self.trace, self.memory, value)
        self.last_node, self._seen = value, self.memory.node

    def __repr__(self) -> str:
        return f"<traced {self.last_node.dtype}{dims.format_shape(self.last_node.shape)}>"

    def __format__(self, spec: str) -> str:
        return _refusal("format")(self) if spec else repr(self)

    # What NumPy's arrays tell about themselves

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What isinstance sees, so that traced code takes the branch that it would take on the value."""
        if self.is_weak:
            return _PYTHON_TYPES[self.last_node.dtype.kind]
        return self.dtype.type if self.is_scalar else np.ndarray

    @property
    def shape(self) -> tuple[int | DynamicSize, ...]:
        return tuple(_size(self.trace, size) for size in self.last_node.shape)

    @property
    def size(self) -> int | DynamicSize:
        return _size(self.trace, dims.product(self.last_node.shape))

    @property
    def ndim(self) -> int:
        return self.last_node.rank

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.last_node.dtype.numpy

    @property
    def itemsize(self) -> int:
        return self.last_node.dtype.itemsize

    @property
    def nbytes(self) -> int | DynamicSize:
        return self.size * self.itemsize

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Tracer]:
        return (self[index] for index in range(len(self)))

    def __copy__(self, memo: object = None) -> Any:
        return self if self.is_scalar else np.copy(self)

    __deepcopy__ = __copy__

    # NumPy's protocols

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> Any:
        if method == "__call__":
            return dispatch(self.trace, ufunc.__name__, np.ufunc, ufunc, *operands, **keywords)
        return dispatch(self.trace, f"{ufunc.__name__}.{method}", (ufunc, method), *operands, **keywords)

    def __array_function__(
        self,
        function: Callable[..., Any],
        types: object,
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
    ) -> Any:
        return dispatch(self.trace, function.__name__, function, *arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
        if getattr(np.ndarray, name) not in HANDLERS:
            self.trace.enter(name)
            self.trace.refuse("this attribute of an array cannot be traced")
        return _method(getattr(np.ndarray, name)).__get__(self)

    T = property(_method(np.transpose))
    mT = property(_method(np.matrix_transpose))
    real = property(_method(np.real))
    __getitem__ = _method(operator.getitem)
    __setitem__ = _method(operator.setitem)
    __round__ = _refusal("round", "; use np.round")
    __divmod__ = _refusal("divmod", "; use // and %")
    __contains__ = _refusal("in", "; use np.any")
    __hash__ = None  # type: ignore[assignment]

    __array__ = _refusal(
        "conversion to a NumPy array",
        "; give np.array or np.asarray a traced like=, as in np.asarray(table, like=ids)[ids]",
        ConversionError,
    )
    __bool__ = _refusal("if", ", so Python cannot branch on it; use np.where")
    __int__ = __index__ = _refusal("int")
    __float__ = _refusal("float")
    __complex__ = _refusal("complex")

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


def _size(trace: Trace, dim: Dim) -> int | DynamicSize:
    return DynamicSize(trace, dim) if isinstance(dim, Expr) else dim


def _size_operators(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Return the methods behind `n + 1` and `1 + n`, which stay sizes while both operands are integers."""

    def define(method_name: str) -> Callable[..., Any]:
        def method(self: DynamicSize, other: Any) -> Any:
            if type(other) is not int and not isinstance(other, DynamicSize):
                return getattr(Tracer, method_name)(self, other)
            return _size(self.trace, getattr(self.dim, method_name)(as_dim(other)))

        return method

    return define(f"__{name}__"), define(f"__r{name}__")


class DynamicSize(Tracer):
    """The size of a dynamic axis. It is a Python int to arithmetic and to shapes, but has no value to branch on."""

    __slots__ = ("dim",)

    def __init__(self, trace: Trace, dim: Expr) -> None:
        super().__init__(trace, Memory(trace.scalar(dim, INT64)), is_scalar=True)
        self.dim = dim
        self.is_weak = True

    def __repr__(self) -> str:
        return repr(self.dim)

    def __index__(self) -> NoReturn:
        self.trace.enter("int")
        self.trace.refuse(
            f"the size {self.dim} is dynamic, so it has no value while the graph is being built"
        )

    def __neg__(self) -> int | DynamicSize:
        return _size(self.trace, -self.dim)

    __int__ = __index__
    __add__, __radd__ = _size_operators("add")
    __sub__, __rsub__ = _size_operators("sub")
    __mul__, __rmul__ = _size_operators("mul")
    __floordiv__, __rfloordiv__ = _size_operators("floordiv")
    __mod__, __rmod__ = _size_operators("mod")


def as_dim(size: Any) -> Dim:
    """Return an integer or a dynamic size as a dimension."""
    return size.dim if isinstance(size, DynamicSize) else operator.index(size)
