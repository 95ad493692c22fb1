"""What a call means to recorded code: of a Python function, a class, a built-in, or a library's function."""

import copy
from abc import ABCMeta
from collections.abc import Callable
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType
from typing import Any

import numpy as np

from geruntime.capture.holders import class_attribute
from geruntime.capture.operations import Operation
from geruntime.capture.recording import kinds
from geruntime.capture.recording.arrays import Arrays
from geruntime.capture.recording.attributes import Attributes, Parent, real_type
from geruntime.capture.recording.declining import Verdict
from geruntime.capture.recording.protocols import length_of
from geruntime.capture.recording.scopes import Scopes
from geruntime.capture.recording.stand_ins import Held, StandIn, held_by, peek
from geruntime.capture.recording.surroundings import Surroundings
from geruntime.runtime.definition import PythonFunction
from geruntime.runtime.introspection import definition_of
from geruntime.runtime.model import Model
from geruntime.tracing.trace import users_frame


class Callees:
    """The calls of one recording, which is for `device`."""

    def __init__(
        self,
        around: Surroundings,
        arrays: Arrays,
        attributes: Attributes,
        scopes: Scopes,
        verdict: Verdict,
        device: str,
    ) -> None:
        self._around, self._arrays, self._attributes = around, arrays, attributes
        self._scopes, self._verdict, self._device = scopes, verdict, device
        # The built-ins that would see through a stand-in, by their ids.
        self._builtins: dict[int, Callable[..., Any]] = {
            id(callable): self._callable,
            id(isinstance): self._isinstance,
            id(issubclass): self._issubclass,
            id(len): self._len,
            id(object.__init__): self._initialize_nothing,
            id(object.__setattr__): self._set_raw,
            id(super): self._super,
            id(tuple.__new__): self._new_tuple,
            id(type): self._type,
        }

    def call(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Return the result of calling a stand-in."""
        value = peek(function)
        if (value is copy.copy or value is copy.deepcopy) and self._arrays.is_array(peek(arguments[0])):
            return self._around.wrap(np.copy)(arguments[0]) if arguments[0].ndim else arguments[0].copy()
        if callee := self._callee(function):
            return callee(*arguments, **keywords)
        return self._arrays.compute(Operation.calling(value, arguments, keywords))

    def _callee(self, function: Any) -> Callable[..., Any] | None:
        """Return what does the same to stand-ins, or None for a library's function."""
        value, kind = peek(function), type(peek(function))
        if kinds.is_followed(value):
            return self._scopes.copy_of(held_by(function))
        if kind is partial:
            return partial(function.func, *function.args, **function.keywords)
        if issubclass(kind, Model):
            return self._inlined(held_by(function))
        if kind is MethodDescriptorType and value.__objclass__ is np.ndarray:
            return lambda array, *arguments, **keywords: getattr(array, value.__name__)(
                *arguments, **keywords
            )
        if (
            kind is BuiltinFunctionType
            and held_by(function).slot is not None
            and not kinds.is_singular(value)
        ):
            # A method that was bound outside, such as `weights.dot`.
            method: Callable[..., Any] = getattr(function.__self__, function.__name__)
            return method if type(method) is not StandIn or held_by(method).slot is None else None
        if issubclass(kind, type) and kinds.is_record_class(value):
            return partial(self._construct, function)
        return self._builtins.get(id(value)) or self._attributes.special(function, "call")

    def _inlined(self, model: Held) -> Callable[..., Any]:
        definition, name = definition_of(model.value), getattr(model.value, "__name__", "model")
        if not isinstance(definition.source, PythonFunction) or not definition.may_join(self._device):
            raise self._verdict.decline(name, "it is a model with options of its own, and runs apart")
        function: Callable[..., Any] = self._around.attribute(model, "__wrapped__", label=name)
        return function

    def _construct(self, stand_in: Any, /, *arguments: Any, **keywords: Any) -> Any:
        kind = peek(stand_in)
        if issubclass(kind, tuple):
            given = dict(zip(kind._fields, arguments, strict=False)) | keywords
            kind(*arguments, **keywords)  # for its errors
            items = [
                given[name] if name in given else stand_in._field_defaults[name] for name in kind._fields
            ]
            return self._new_tuple(stand_in, items)
        if type(class_attribute(kind, "__init__")) is not FunctionType:
            return self._around.local(kind(*arguments, **keywords))
        instance = self._around.local(kind.__new__(kind))
        stand_in.__init__(instance, *arguments, **keywords)
        return instance

    # Built-ins

    def _type(self, value: Any) -> Any:
        return self._around.wrap(real_type(held_by(value)) if type(value) is StandIn else type(value))

    def _isinstance(self, value: Any, classes: Any) -> bool:
        return self._issubclass(self._type(value), classes)

    def _issubclass(self, kind: Any, classes: Any) -> bool:
        if type(classes) is tuple:
            return any(self._issubclass(kind, one) for one in classes)
        hooks = [
            class_attribute(type(peek(classes)), name) for name in ("__instancecheck__", "__subclasscheck__")
        ]
        if type(peek(classes)) is not ABCMeta and FunctionType in map(type, hooks):
            raise self._verdict.decline("isinstance", "the class decides by code of its own")
        return issubclass(peek(kind), peek(classes))

    def _callable(self, value: Any) -> bool:
        return callable(peek(value))

    def _len(self, value: Any) -> Any:
        return length_of(value) if self._arrays.is_array(peek(value)) else len(value)

    def _super(self, *arguments: Any) -> Any:
        if not arguments and (frame := users_frame()):
            arguments = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
        return self._around.stand_in(Parent(peek(arguments[0]), arguments[1]))

    def _new_tuple(self, kind: Any, items: Any) -> Any:
        return tuple(items) if kind is tuple else self._around.local(tuple.__new__(peek(kind), items))

    def _set_raw(self, owner: Any, name: str, new: Any) -> None:
        self._attributes.set(held_by(owner), name, new, is_raw=True)

    def _initialize_nothing(self, instance: Any) -> None:
        pass
