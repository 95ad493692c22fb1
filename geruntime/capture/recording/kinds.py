"""Sorts the functions and objects that recorded code may meet."""

import builtins
import collections
import enum
import functools
import itertools
import operator
from types import (
    BuiltinFunctionType,
    FunctionType,
    GenericAlias,
    MethodDescriptorType,
    ModuleType,
    SimpleNamespace,
    UnionType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from geruntime.capture.holders import class_attribute, is_plain_tuple, is_users_object
from geruntime.capture.operations import is_self_contained
from geruntime.core.dtypes import DType
from geruntime.runtime.model import Model
from geruntime.runtime.session import Session, Variable
from geruntime.tracing.arguments import has_own_arithmetic
from geruntime.tracing.softmaxes import traced_softmax
from geruntime.tracing.trace import is_library_file

# Recorded code gets these as they are: Python's own values, which cannot change.
LITERALS = frozenset({type(None), type(...), type(NotImplemented), bool, int, str, bytes})
# Outside the call, these are read through a copy that holds stand-ins.
CONTAINERS = frozenset(
    {list, dict, set, frozenset, collections.OrderedDict, collections.defaultdict, collections.deque}
)
READING_METHODS = frozenset({"copy", "count", "get", "index", "items", "keys", "values"})

# These use their arguments only through special methods, and so work on stand-ins.
_TRANSPARENT = (
    *(
        getattr(builtins, name)
        for name in (
            "abs", "all", "any", "bin", "bool", "chr", "complex", "delattr", "dict", "divmod", "enumerate", "filter",
            "format", "frozenset", "getattr", "hasattr", "hex", "iter", "list", "map", "max", "min", "next", "oct",
            "ord", "pow", "range", "repr", "reversed", "round", "set", "setattr", "slice", "sorted", "str", "sum",
            "tuple", "zip",
        )
    ),
    *(value for name, value in vars(itertools).items() if not name.startswith("_")),
    *(getattr(operator, name) for name in operator.__all__),
    collections.OrderedDict, collections.defaultdict, collections.deque, functools.partial, functools.reduce,
    # A stand-in may cause a TypeError of its own. With its bases left out, no `except` clause can name one.
    *(
        value
        for value in vars(builtins).values()
        if isinstance(value, type) and issubclass(value, Exception) and not issubclass(TypeError, value)
    ),
)  # fmt: skip
_TRANSPARENT_IDS = frozenset(map(id, _TRANSPARENT))

# What NumPy has that reads or changes more than its arguments.
_IMPURE_NAMES = frozenset(
    {"array2string", "array_repr", "array_str", "datetime64",
     "dump", "frombuffer", "fromfile", "fromregex", "genfromtxt", "get_printoptions", "getbufsize",
     "geterr", "geterrcall", "info", "load", "loadtxt", "memmap", "open_memmap", "printoptions", "resize", "save",
     "savetxt", "savez", "savez_compressed", "set_printoptions", "setbufsize", "seterr", "seterrcall", "setflags",
     "show", "show_config", "show_runtime", "tofile"}
)  # fmt: skip
_IMPURE_MODULES = ("numpy.random", "numpy.testing", "random", "_random", "builtins")
_HEAP_TYPE = 1 << 9
_VALUE_MODULES = frozenset({"datetime", "decimal"})
_VALUE_CLASSES = frozenset({"Decimal", "date", "datetime", "time", "timedelta", "timezone"})
_SINGULAR = (ModuleType, type, enum.Enum, np.ufunc, type(np.sum), np.dtype, DType, Model, Session, Variable)
# What never changes, and runs no code but NumPy's and Python's.
_DATA = (
    float, complex, range, np.number, np.bool_, np.dtype, DType, type, np.finfo, np.iinfo, np.errstate, UnionType,
    GenericAlias,
)  # fmt: skip


def is_transparent(value: Any) -> bool:
    """Tell whether recorded code may have the real thing of a built-in function or class."""
    return id(value) in _TRANSPARENT_IDS


def is_followed(value: Any) -> bool:
    """Tell whether `value` is a Python function that is itself run on stand-ins."""
    return (
        type(value) is FunctionType
        and not is_library_file(value.__code__.co_filename)
        and not traced_softmax(value)
    )


def is_singular(value: Any) -> bool:
    """Tell whether `value` is known by its identity. A route then keeps it alive, which it must not do to data."""
    if type(value) is BuiltinFunctionType:
        return value is tuple.__new__ or isinstance(value.__self__, ModuleType | None)
    if type(value) is FunctionType:
        return not is_followed(value)
    if type(value) in (MethodDescriptorType, WrapperDescriptorType):
        return True
    return issubclass(type(value), _SINGULAR) or type(value) is np.bool_ or _is_index_trick(value)


def is_numeric_library(owner: Any) -> bool:
    """Tell whether a module or a class is NumPy's or `math`, whose floats are constants."""
    name = owner.__name__ if isinstance(owner, ModuleType) else owner.__module__
    return str(name).partition(".")[0] in ("numpy", "math", "cmath")


def is_number(value: Any) -> bool:
    """Tell whether `value` is a number that a graph takes as an input, so that another needs no other graph."""
    kind = type(value)
    return kind is float or (issubclass(kind, np.generic) and kind is value.dtype.type and _is_numeric(value))


def _is_numeric(scalar: np.generic) -> bool:
    return scalar.dtype.kind in "iufc" or type(scalar).__module__ == "ml_dtypes"


def is_value(value: Any) -> bool:
    """Tell whether `value` is a date, a time or a Decimal, which a replay computes with again."""
    return type(value).__module__ in _VALUE_MODULES and type(value).__name__ in _VALUE_CLASSES


def is_foreign_array(value: Any) -> bool:
    """Tell whether `value` is a masked array, a column, a quantity or the like, whose code is not worth following."""
    return has_own_arithmetic(value) and not is_users_object(value) and hasattr(type(value), "__array__")


def is_data(value: Any) -> bool:
    """Tell whether handing `value` to NumPy or to Python's operators runs nobody else's code."""
    kind = type(value)
    if kind is np.ndarray:
        return not value.dtype.hasobject
    if issubclass(kind, float | complex | np.number):
        return kind.__module__ in ("builtins", "numpy")
    if issubclass(kind, enum.Enum):
        return type(value._value_) in (*LITERALS, float) and not _has_methods(kind)
    is_known = kind in LITERALS or issubclass(kind, _DATA) or _is_index_trick(value)
    return is_known or is_number(value) or is_value(value)


def _has_methods(kind: type[enum.Enum]) -> bool:
    own = (item for base in kind.__mro__ if base.__module__ != "enum" for item in vars(base).values())
    return any(type(x) is property or (type(x) is FunctionType and x.__module__ != "enum") for x in own)


def _is_index_trick(value: Any) -> bool:
    """Tell whether `value` is np.s_, np.mgrid or one of their kin."""
    return any(value is trick for trick in (np.s_, np.index_exp, np.r_, np.c_, np.mgrid, np.ogrid))


def is_container(value: Any) -> bool:
    """Tell whether `value` is one of Python's containers, or a named tuple."""
    return type(value) in CONTAINERS or is_plain_tuple(type(value))


def is_pure(function: Any) -> bool:
    """Tell whether a library's function does nothing but compute from its arguments."""
    if function is float or function is int or getattr(function, "__self__", None) in (float, int):
        return True
    module = getattr(function, "__module__", None) or ""
    owner = type(getattr(function, "__self__", None)).__module__
    is_impure = module.startswith(_IMPURE_MODULES) or owner.startswith(_IMPURE_MODULES[:-1])
    return is_self_contained(function) and not is_impure and function.__name__ not in _IMPURE_NAMES


def is_record_class(kind: type) -> bool:
    """Tell whether all the state of such an object is in its attributes, and all its behaviour in Python."""
    bases = [base for base in kind.__mro__ if base not in (object, tuple, SimpleNamespace)]
    creates = class_attribute(kind, "__new__")
    return (
        all(base.__flags__ & _HEAP_TYPE for base in bases)
        and not kind.__module__.startswith(("numpy", "geruntime"))
        and class_attribute(type(kind), "__call__") is class_attribute(type, "__call__")
        and class_attribute(kind, "__del__") is None
        and (hasattr(kind, "_fields") or creates in (object.__new__, SimpleNamespace.__new__))
    )
