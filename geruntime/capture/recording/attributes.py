"""What `owner.name` means to recorded code: read by a guard, traced, or run as a property on stand-ins."""

import operator
from collections.abc import Callable
from enum import Enum
from functools import partial
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from geruntime.capture.deferred import METADATA, OPERATORS
from geruntime.capture.holders import class_attribute
from geruntime.capture.operations import Method, Operation
from geruntime.capture.recording import kinds
from geruntime.capture.recording.arrays import Arrays
from geruntime.capture.recording.declining import Verdict, own_way
from geruntime.capture.recording.sources import Sources
from geruntime.capture.recording.stand_ins import Held, StandIn, held_by, peek
from geruntime.capture.recording.surroundings import Surroundings
from geruntime.core.tensor import Tensor
from geruntime.graph import dims
from geruntime.runtime.model import Model
from geruntime.runtime.session import Variable
from geruntime.tracing.tracer import Tracer

CHANGES_STATE = "it changes an object that outlives the call"
_MISSING = object()


class Parent(NamedTuple):
    """What `super()` gives."""

    after: type
    instance: Any


class Attributes:
    """The attributes of all that one recording has reached or made."""

    def __init__(self, around: Surroundings, sources: Sources, arrays: Arrays, verdict: Verdict) -> None:
        self._around, self._sources, self._arrays, self._verdict = around, sources, arrays, verdict

    def get(self, owner: Held, name: str) -> Any:
        """Return `owner.name`."""
        value = owner.value
        if name == "__class__":
            return self._around.wrap(real_type(owner))
        if type(value) is Parent:
            classes = real_type(held_by(value.instance)).__mro__
            return self.of_class(held_by(value.instance), name, classes[classes.index(value.after) + 1 :])
        if self._arrays.is_array(value):
            return self._of_array(owner, name)
        if owner.varies or (kinds.is_data(value) and not isinstance(value, type)) or type(value) is np.ufunc:
            return self._of_value(owner, name)
        if type(value) in kinds.CONTAINERS:
            return self._of_container(owner, name)
        if isinstance(value, ModuleType | type):
            is_library = kinds.is_numeric_library(value)
            if isinstance(value, type) and not is_library and not issubclass(value, Enum):
                self._require_plain(type(value), name, class_attribute(value, name))
                if type(class_attribute(type(value), name)) is property:
                    raise self._verdict.decline(name, f"{value.__name__} computes this attribute")
            return self._around.attribute(owner, name, is_constant=is_library)
        return self._of_object(owner, name)

    def _of_array(self, array: Held, name: str) -> Any:
        value = array.value
        if type(value) is Variable:
            if name in ("shape", "dtype"):
                return self._around.wrap(getattr(value, name))
            if name == "assign":
                return partial(self._call_method, array, name, is_traceable=True)
            content = self._arrays.evaluate("value", operator.attrgetter("value"), StandIn(array))
            return content if name == "value" else getattr(content, name)
        if name in METADATA:
            return self._metadata(value, name)
        found = getattr(value.__class__ if isinstance(value, Tracer) else np.ndarray, name, _MISSING)
        if found is _MISSING or (not callable(found) and name.startswith("__")):
            if found is not _MISSING or hasattr(real_type(array), name):
                raise self._verdict.decline(name, "this attribute of an array cannot be traced")
            raise AttributeError(f"{real_type(array).__name__!r} object has no attribute {name!r}")
        if callable(found):
            return partial(self._call_method, array, name)
        if name in ("base", "flags", "strides"):
            raise self._verdict.decline(name, "this attribute of an array cannot be traced")
        return self._arrays.evaluate(name, operator.attrgetter(name), StandIn(array))

    def _metadata(self, value: Any, name: str) -> Any:
        if not self._sources.has(value):
            return self._arrays.wrap(getattr(value, name))
        source = self._sources[value]
        if name == "shape":
            return tuple(map(self._around.size, source.shape))
        if name in ("size", "nbytes"):
            scale = source.array.dtype.itemsize if name == "nbytes" else 1
            return self._around.size(dims.product(source.shape) * scale)
        dtype = getattr(source.array.dtype, "numpy", source.array.dtype)
        return self._around.wrap(
            {"ndim": len(source.shape), "dtype": dtype, "itemsize": dtype.itemsize}[name]
        )

    def _call_method(
        self, owner: Held, name: str, /, *arguments: Any, is_traceable: bool = False, **keywords: Any
    ) -> Any:
        if name[2:-2] in OPERATORS:
            return owner.listener.operate(name[2:-2], self._around.stand_in_of(owner), *arguments)
        if name in ("__copy__", "__deepcopy__"):
            name, arguments = "copy", ()
        operation = Operation.calling(Method(name), (StandIn(owner), *arguments), keywords)
        return self._arrays.compute(operation, is_operator=is_traceable)

    def _of_value(self, owner: Held, name: str) -> Any:
        found = getattr(owner.value, name)
        if callable(found) and not isinstance(found, type):
            return (
                self._around.wrap(found)
                if type(owner.value) is np.ufunc
                else partial(self._call_method, owner, name)
            )
        return self._arrays.evaluate(name, operator.attrgetter(name), StandIn(owner))

    def _of_container(self, container: Held, name: str) -> Any:
        getattr(container.value, name)  # for its AttributeError
        if name == "get":
            return partial(_get, self._around.stand_in_of(container))
        if name in kinds.READING_METHODS:
            return getattr(self._around.contents(container), name)

        def change(*arguments: Any, **keywords: Any) -> None:
            raise self._verdict.decline(name, CHANGES_STATE)

        return change

    def _of_object(self, owner: Held, name: str) -> Any:
        value, kind = owner.value, type(owner.value)
        if kinds.is_foreign_array(value):
            raise self._verdict.decline(name, own_way(value))
        found = class_attribute(kind, name)
        self._require_plain(kind, name, None)
        if type(found) is property:
            return self.of_class(owner, name)
        is_own = name in getattr(value, "__dict__", ())
        self._require_plain(kind, name, None if is_own and not hasattr(type(found), "__set__") else found)
        if not is_own and found is None and _has_hook(kind, "__getattr__"):
            raise self._verdict.decline(name, f"{kind.__name__} computes its attributes")
        if not owner.is_local:
            return self._around.attribute(owner, name)
        if is_own or type(found) is MemberDescriptorType or name in getattr(kind, "_fields", ()):
            return getattr(value, name)
        return vars(value) if name == "__dict__" else self.of_class(owner, name)

    def of_class(self, instance: Held, name: str, classes: tuple[type, ...] | None = None) -> Any:
        """Return what an instance inherits under `name`, from its own class or from the first of `classes`."""
        kind = type(instance.value)
        base = next((base for base in classes or kind.__mro__ if name in vars(base)), None)
        if base is None:
            if not classes and not hasattr(kind, name):  # which guards that the class still lacks it
                return self._around.attribute(held_by(self._around.wrap(kind)), name)
            raise AttributeError(f"{kind.__name__!r} object has no attribute {name!r}")
        raw, this = vars(base)[name], self._around.stand_in_of(instance)
        self._require_plain(kind, name, raw)
        if classes and type(raw) is classmethod:
            raise self._verdict.decline(name, "a parent's class method cannot be compiled")
        found = self._around.attribute(held_by(self._around.wrap(base if classes else kind)), name)
        if type(raw) is property:
            return found.fget(this)
        is_method = base is object or type(raw) is FunctionType or isinstance(raw, Model)
        return MethodType(found, this) if is_method and callable(raw) else found

    def special(self, subject: Any, name: str) -> Callable[..., Any] | None:
        """Return an object's special method, if that is written in Python."""
        value = peek(subject)
        if type(subject) is not StandIn or kinds.is_data(value) or self._arrays.is_array(value):
            return None
        found = class_attribute(type(value), f"__{name}__")
        if not issubclass(type(found), FunctionType | Model) or kinds.is_foreign_array(value):
            return None
        method: Callable[..., Any] = self.of_class(held_by(subject), f"__{name}__")
        return method

    def _require_plain(self, kind: type, name: str, found: Any) -> None:
        if _has_hook(kind, "__getattribute__") or _has_hook(type(found), "__get__"):
            raise self._verdict.decline(
                name, f"reading this attribute of a {kind.__name__} runs code of its own"
            )

    def set(self, owner: Held, name: str, *new: Any, is_raw: bool = False) -> None:
        """Assign an attribute, or without a new value, delete it. `object.__setattr__` does so `is_raw`."""
        value, kind = owner.value, type(owner.value)
        found = class_attribute(kind, name)
        is_plain = type(found) is MemberDescriptorType or not hasattr(type(found), "__set__")
        is_plain &= is_raw or not (_has_hook(kind, "__setattr__") or _has_hook(kind, "__delattr__"))
        if is_plain and owner.is_local and type(value) is not np.ndarray:
            (object.__setattr__ if new else object.__delattr__)(value, name, *new)
            return
        # `self.w -= g` ends by assigning what is there already.
        is_there = type(found) is MemberDescriptorType or name in getattr(value, "__dict__", ())
        if not (is_plain and new and is_there and is_same(self.get(owner, name), *new)):
            raise self._verdict.decline(name, CHANGES_STATE)


def is_same(old: Any, new: Any) -> bool:
    """Tell whether putting `new` in the place of `old` changes nothing."""
    return type(old) is StandIn and type(new) is StandIn and held_by(old) is held_by(new)


def real_type(held: Held) -> type:
    """Return the type that plain code would see."""
    kind: type = held.value.__class__ if isinstance(held.value, Tracer) else type(held.value)
    return Tensor if held.is_tensor else kind


def _get(mapping: Any, key: Any, default: Any = None, /) -> Any:
    return mapping[key] if operator.contains(mapping, key) else default


def _has_hook(kind: type, name: str) -> bool:
    return type(class_attribute(kind, name)) is FunctionType
