"""One operation that a cell asks for, and what is known about the function behind it."""

import dataclasses
import operator
import random
from collections.abc import Callable
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, Self

import numpy as np

from geruntime.capture.deferred import BINARY_OPERATORS, Deferred
from geruntime.capture.holders import ATOMS, CONTAINERS, is_plain_tuple
from geruntime.capture.pending import SMALL_ARRAY
from geruntime.capture.segment import REAL_TYPES
from geruntime.core.dtypes import DType
from geruntime.core.tensor import Tensor
from geruntime.tracing import ops, softmaxes, user_ops
from geruntime.tracing.creation import COMPUTED
from geruntime.tracing.handlers import HANDLERS

ARRAY_TYPES = frozenset({*REAL_TYPES, Deferred})
WRITING_OPERATORS = frozenset({"setitem", "delitem", *(f"i{name}" for name in BINARY_OPERATORS)})

# What the user's frame calls to finish an operation.
Thunk = Callable[[], Any]

_CONTAINER_METHODS = frozenset(
    {"append", "appendleft", "clear", "copy", "get", "insert", "items", "keys", "pop", "popleft", "setdefault",
     "update", "values"}
)  # fmt: skip
_STRUCTURAL = frozenset({callable, dict, hasattr, isinstance, len, partial, slice, super, SimpleNamespace})
_SELF_CONTAINED_MODULES = frozenset({"builtins", "cmath", "math", "ml_dtypes", "numpy", "random", "_random"})
REACHING_BUILTINS = frozenset({breakpoint, dir, eval, exec, globals, locals, vars, __import__})
# Of those modules' objects, these hold no array. A masked array or a memoryview does.
_SELF_CONTAINED_OWNERS = (np.ufunc, np.dtype, np.random.Generator, np.random.RandomState, random.Random)
_WRITING_FUNCTIONS = frozenset(
    {"at", "byteswap", "copyto", "fill", "fill_diagonal", "nan_to_num", "nditer", "numpy", "partition", "place", "put",
     "put_along_axis", "putmask", "setfield", "shuffle", "sort"}
)  # fmt: skip
_BOUND_TYPES = frozenset({BuiltinFunctionType, MethodType})
_FUNCTION_TYPES = (BuiltinFunctionType, FunctionType, MethodType, np.ufunc, type(np.sum), type)


@dataclasses.dataclass(slots=True)
class Operation:
    """A call, an operator, an index or an attribute."""

    name: str
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any] = dataclasses.field(default_factory=dict)
    # Whether it may change its first argument.
    writes: bool = False

    @classmethod
    def calling(cls, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Self:
        """Describe a call. An array whose method it is becomes the first argument."""
        name = getattr(function, "__name__", type(function).__name__)
        owner = _owner(function)
        if type(owner) in REAL_TYPES:
            function, arguments = Method(name), (owner, *arguments)
        # np.sort and np.partition give copies, unlike the methods.
        writes = name in _WRITING_FUNCTIONS and function is not np.sort and function is not np.partition
        return cls(name, softmaxes.traced_softmax(function) or function, arguments, keywords, writes)

    @property
    def targets(self) -> list[Any]:
        """The arguments that it may write."""
        outputs = self.arguments[self.function.nin :] if isinstance(self.function, np.ufunc) else ()
        return [*self.arguments[: self.writes], *outputs, self.keywords.get("out")]

    @property
    def computes_long_array(self) -> bool:
        """Whether it is np.hanning or its kin, on a size that repays a kernel."""
        size = self.arguments[0] if self.arguments else None
        return type(size) is int and size >= SMALL_ARRAY and any(self.function is x for x in COMPUTED)

    @property
    def gives_tensor(self) -> bool:
        """Whether its result is a Tensor. NumPy's functions and operators make arrays of Tensors."""
        return self.is_a_tensors_own and isinstance(self.arguments[0], Tensor)

    @property
    def is_a_tensors_own(self) -> bool:
        """Whether it is a method, an attribute or an index that a Tensor has too."""
        is_member = isinstance(self.function, Method | operator.attrgetter) and hasattr(Tensor, self.name)
        return is_member or self.function is operator.getitem


class Method:
    """An array's method, by name: it applies to a tracer as it does to the array."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, array: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if type(array) is Tensor and not hasattr(Tensor, self.__name__):
            array = np.asarray(array)
        return getattr(array, self.__name__)(*arguments, **keywords)


def done(value: Any) -> Thunk:
    """Return the thunk of an operation that is already carried out."""
    return lambda: value


def _owner(function: Any) -> Any:
    return function.__self__ if type(function) in _BOUND_TYPES else None


def has_traced_form(call: Operation) -> bool:
    """Tell whether making this call on tracers can add to a graph."""
    function = call.function
    if isinstance(function, Method):
        return getattr(np.ndarray, function.__name__, None) in HANDLERS
    if not isinstance(function, _FUNCTION_TYPES):
        return False
    if function in (np.asarray, np.asanyarray) and any(isinstance(item, Tensor) for item in call.arguments):
        return False
    is_ours = getattr(function, "__module__", None) in (ops.__name__, user_ops.__name__, softmaxes.__name__)
    if (owner := _owner(function)) is not None and not isinstance(owner, ModuleType):
        return isinstance(owner, np.ufunc)
    if isinstance(function, np.ufunc):
        return is_self_contained(function)
    return is_ours or function in HANDLERS or function is abs


def only_holds(function: Any) -> bool:
    """Tell whether `function` only stores or inspects its arguments, and reads no array's elements."""
    if type(_owner(function)) in CONTAINERS:
        return function.__name__ in _CONTAINER_METHODS
    if isinstance(function, type) and dataclasses.is_dataclass(function):
        factories = {type(field.default_factory) for field in dataclasses.fields(function)}
        runs_code = hasattr(function, "__post_init__") or FunctionType in factories
        return not runs_code and _is_generated(function.__init__)
    if isinstance(function, type) and issubclass(function, tuple):
        return _is_generated(function.__new__)
    return isinstance(function, BuiltinFunctionType | type) and function in _STRUCTURAL


def _is_generated(method: Any) -> bool:
    """Tell whether a constructor is the one that `dataclass` or `namedtuple` wrote."""
    return type(method) is FunctionType and method.__code__.co_filename == "<string>"


def is_self_contained(function: Any) -> bool:
    """Tell whether `function` can reach no array but those among its arguments."""
    if isinstance(function, Method):
        return True
    owner = _owner(function)
    if owner is None or isinstance(owner, ModuleType):
        if not isinstance(function, _FUNCTION_TYPES) or function in REACHING_BUILTINS:
            return False
        # From np.frompyfunc.
        if isinstance(function, np.ufunc) and function.ntypes == 1 and "O" in function.types[0]:
            return False
        module = getattr(function, "__module__", None) or type(function).__module__
    elif isinstance(owner, type):
        module = owner.__module__
    elif type(owner) in ATOMS or isinstance(owner, _SELF_CONTAINED_OWNERS):
        module = type(owner).__module__
    else:
        return False
    return module.partition(".")[0] in _SELF_CONTAINED_MODULES


def is_inert(value: Any) -> bool:
    """Tell whether handing `value` to NumPy or to a built-in runs nobody else's code."""
    if type(value) in ARRAY_TYPES:
        return type(value) is not np.ndarray or not value.dtype.hasobject
    if isinstance(value, tuple):
        return is_plain_tuple(type(value))
    if isinstance(value, np.generic):
        return not isinstance(value, np.void)  # a record is a view
    return (
        type(value) in ATOMS
        or type(value) in CONTAINERS
        or isinstance(value, slice | type | np.dtype | DType)
    )
