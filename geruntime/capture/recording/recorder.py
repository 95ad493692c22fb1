"""Decides what each use of a stand-in means: operators, Python's protocols, and calls."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from types import CodeType, FunctionType, MethodDescriptorType
from typing import Any

import numpy as np

from geruntime.capture.deferred import BINARY_OPERATORS, OPERATORS
from geruntime.capture.holders import class_attribute, is_plain_tuple
from geruntime.capture.operations import WRITING_OPERATORS, Operation
from geruntime.capture.recording import kinds
from geruntime.capture.recording.arrays import Arrays, NamingTrace
from geruntime.capture.recording.attributes import CHANGES_STATE, Attributes, Parent, is_same, real_type
from geruntime.capture.recording.declining import Verdict, own_way
from geruntime.capture.recording.scopes import Scopes
from geruntime.capture.recording.sources import Sources
from geruntime.capture.recording.stand_ins import Held, StandIn, held_by, peek
from geruntime.capture.recording.surroundings import Surroundings
from geruntime.capture.segment import Segment
from geruntime.runtime.definition import PythonFunction
from geruntime.runtime.introspection import definition_of
from geruntime.runtime.model import Model
from geruntime.runtime.session import Variable
from geruntime.tracing.functions import Dynamic
from geruntime.tracing.trace import users_frame
from geruntime.tracing.tracer import Tracer

# Where Python may take over, a recording ends at this many uses of stand-ins, nodes, or operations on one element.
MAX_USES = 50_000
MAX_NODES = 6000
MAX_SCALAR_OPERATIONS = 256
TOO_LONG = "its loops are too long to unroll"

_PROTOCOLS: dict[str, Callable[..., Any]] = {
    "abs": abs, "bool": bool, "complex": complex, "contains": operator.contains, "divmod": divmod, "float": float,
    "format": format, "hash": hash, "index": operator.index, "int": int, "iter": iter, "len": len, "next": next,
    "repr": repr, "reversed": reversed, "round": round, "str": str,
}  # fmt: skip
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
# The first argument of BINARY_OP that means `a += b` or its kin.
_IN_PLACE = 13


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    """What a recording is for."""

    device: str
    has_own_floats: bool
    # Whether nothing else could do the work, so that no graph is too long.
    must_trace: bool
    has_float_inputs: bool = True
    dynamic: Dynamic = field(default_factory=dict)


class Recorder:
    """The listener of one recording's stand-ins. Values are named after the variables of the code that is `watched`."""

    def __init__(self, settings: Settings, watched: CodeType | None) -> None:
        self.verdict = Verdict()
        self.around = Surroundings(self, self.verdict, has_float_inputs=settings.has_float_inputs)
        self.segment = Segment(NamingTrace(watched), has_own_floats=settings.has_own_floats)
        self.sources = Sources(self.segment, self.around, self.verdict, settings.dynamic, settings.device)
        self.arrays = Arrays(self.around, self.sources, self.verdict)
        self.scopes = Scopes(self.around, self.verdict, self._count_use)
        self._attributes = Attributes(self.around, self.sources, self.arrays, self.verdict)
        self._settings = settings
        self._uses = 0
        self._builtins: dict[Any, Callable[..., Any]] = {
            type: self._type, len: self._len, super: self._super, object.__setattr__: self._set_raw,
            isinstance: lambda value, kind: issubclass(peek(self._type(value)), self._classes(kind)),
            issubclass: lambda kind, bases: issubclass(peek(kind), self._classes(bases)),
            callable: lambda value: callable(peek(value)),
            object.__init__: lambda instance: None,
        }  # fmt: skip

    def _count_use(self) -> None:
        if self.verdict.declined:
            raise self.verdict.declined
        self._uses += 1
        if not self._settings.must_trace and (
            self._uses > MAX_USES
            or len(self.segment.trace.nodes) > MAX_NODES
            or self.arrays.tally.scalar_operations > MAX_SCALAR_OPERATIONS
        ):
            raise self.verdict.decline("loop", TOO_LONG)

    def admit_array(self, held: Held) -> None:
        self.sources.admit(held)

    def is_operand(self, value: Any) -> bool:
        return kinds.is_data(value) or self.is_array(value)

    def is_array(self, value: Any) -> bool:
        return (
            type(value) is np.ndarray or issubclass(type(value), Tracer | Variable) or self.sources.has(value)
        )

    def get_attribute(self, owner: Held, name: str) -> Any:
        self._count_use()
        return self._attributes.get(owner, name)

    def set_attribute(self, owner: Held, name: str, *new: Any) -> None:
        self._count_use()
        self._attributes.set(owner, name, *new)

    # Operators

    def operate(self, name: str, *operands: Any) -> Any:
        self._count_use()
        first, *others = operands
        values = [peek(operand) for operand in operands]
        deciding = values[:1] if name.endswith("item") else values
        if any(map(self.is_array, deciding)) and not self._own_method(first, name):
            if name == "delitem":
                raise self.verdict.decline("del", "elements of an array cannot be deleted")
        elif self._own_method(first, name) or (others and not all(map(self._is_plain, deciding))):
            return self._operate_on_objects(name, first, *others)
        elif any(map(_is_container, deciding)):
            return self._operate_on_containers(name, first, *others)
        operation = Operation(name, OPERATORS[name], operands, writes=name in WRITING_OPERATORS)
        return self.arrays.compute(operation, is_operator=True)

    def _is_plain(self, value: Any) -> bool:
        return self.is_operand(value) or _is_container(value)

    def _own_method(self, subject: Any, name: str) -> Callable[..., Any] | None:
        """Return an object's special method, if that is written in Python."""
        value = peek(subject)
        if type(subject) is not StandIn or self.is_operand(value) or kinds.is_foreign_array(value):
            return None
        if not issubclass(type(class_attribute(type(value), f"__{name}__")), FunctionType | Model):
            return None
        method: Callable[..., Any] = self._attributes.of_class(held_by(subject), f"__{name}__")
        return method

    def _operate_on_objects(self, name: str, first: Any, *others: Any) -> Any:
        plain = name[1:] if name[1:] in BINARY_OPERATORS else name
        attempts = [(first, own, others) for own in dict.fromkeys([name, plain])]
        if plain in BINARY_OPERATORS or plain in _MIRRORED:
            left, right = type(peek(first)), type(peek(others[0]))
            mirrored = (others[0], _MIRRORED.get(plain, f"r{plain}"), (first,))
            attempts.insert(name != plain if left is not right and issubclass(right, left) else 2, mirrored)
        for subject, own, rest in attempts:
            if (method := self._own_method(subject, own)) and (result := method(*rest)) is not NotImplemented:
                return result
        if name == "ne" and any(self._own_method(x, "eq") for x in (first, *others)):
            return not self.operate("eq", first, *others)
        objects = [value for value in map(peek, (first, *others)) if not self._is_plain(value)]
        if name in ("eq", "ne") and all(class_attribute(type(x), "__eq__") is object.__eq__ for x in objects):
            self.scopes.asks_identity = True
            return (peek(first) is peek(others[0])) == (name == "eq")
        raise self.verdict.decline(name, own_way(objects[0]))

    def _operate_on_containers(self, name: str, first: Any, *others: Any) -> Any:
        if type(first) is not StandIn:
            frame = users_frame()
            # A list asks its right operand first, and through the same method for `+=` as for `+`.
            if frame and name in BINARY_OPERATORS and frame.f_code.co_code[frame.f_lasti + 1] >= _IN_PLACE:
                name = f"i{name}"
        elif name in ("getitem", "setitem") and type(others[0]) is not slice and not held_by(first).is_local:
            container, key = held_by(first), self.around.pinned(others[0])
            is_there = (
                self._contains(container, key)
                if isinstance(container.value, dict) and key not in container.value
                else True
            )
            if name == "getitem" and is_there:
                return self.around.item(container, key)
            if name == "getitem" and type(container.value) is dict:
                raise KeyError(key)
            if not is_there or not is_same(self.around.item(container, key), others[1]):
                raise self.verdict.decline(name, CHANGES_STATE)
            return None
        elif name in WRITING_OPERATORS and type(peek(first)) in kinds.CONTAINERS:
            raise self.verdict.decline(name, CHANGES_STATE)
        return OPERATORS[name](*map(self._as_python_has_it, (first, *others)))

    def _as_python_has_it(self, operand: Any) -> Any:
        if type(operand) is not StandIn:
            return operand
        held = held_by(operand)
        return self.around.contents(held) if _is_container(held.value) else self.around.pin(held)

    def _contains(self, container: Held, key: Any) -> bool:
        found, guards = key in container.value, self.around.guards
        guards.expect_result(found, operator.contains, self.around.slot_of(container), guards.constant(key))
        return found

    # Protocols

    def follow_protocol(self, name: str, subject: Held, *others: Any) -> Any:
        value, stand_in = subject.value, self.around.stand_in_of(subject)
        if type(value) is np.errstate and subject.slot is None and name in ("enter", "exit"):
            return getattr(value, f"__{name}__")(*others)
        self._count_use()
        if method := self._own_method(stand_in, name):
            return method(*others)
        if name in _PROTOCOLS and self.is_array(value):
            return self._protocol_of_array(name, subject, *others)
        if name in _PROTOCOLS and _is_container(value):
            return self._protocol_of_container(name, subject, *others)
        if name in ("float", "complex", "index", "hash") and kinds.is_data(value):
            return _PROTOCOLS[name](self.around.pin(subject))
        if name in _PROTOCOLS and kinds.is_data(value):
            return self.arrays.evaluate(name, _PROTOCOLS[name], stand_in, *others)
        if name == "hash" and type(value).__hash__ is object.__hash__:
            self.scopes.asks_identity = True
            return hash(value)
        if name == "bool" and not hasattr(type(value), "__bool__"):
            return bool(len(stand_in)) if hasattr(type(value), "__len__") else True
        if name == "len" and not hasattr(type(value), "__len__"):
            raise TypeError  # `list` asks first, and goes on
        call = {"enter": "with", "iter": "iteration", "next": "iteration"}.get(name, name)
        raise self.verdict.decline(call, own_way(value))

    def _protocol_of_array(self, name: str, array: Held, *others: Any) -> Any:
        stand_in: Any = self.around.stand_in_of(array)
        if name == "len":
            return operator.index(self._len(stand_in))
        if name in ("iter", "reversed"):
            return map(partial(operator.getitem, stand_in), _PROTOCOLS[name](range(len(stand_in))))
        if name in ("abs", "divmod") or not self.arrays.is_traced(array):
            result = self.arrays.evaluate(name, _PROTOCOLS[name], stand_in, *others)
            return result if name in ("abs", "divmod", "round") else peek(result)
        raise self.verdict.decline("if" if name == "bool" else name, "it needs the values of an array")

    def _protocol_of_container(self, name: str, container: Held, *others: Any) -> Any:
        if name in ("len", "bool") and not container.is_local:
            answer = _PROTOCOLS[name](container.value)
            self.around.guards.expect_result(answer, _PROTOCOLS[name], self.around.slot_of(container))
            return answer
        if name == "contains" and isinstance(container.value, dict | set | frozenset):
            return self._contains(container, self.around.pinned(others[0]))
        if name in ("repr", "str", "format") and type(container.value) not in (list, dict):
            raise self.verdict.decline(name, own_way(container.value))
        return _PROTOCOLS[name](self.around.contents(container), *others)

    # Calls

    def call(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        self._count_use()
        held = held_by(function)
        value = held.value
        if kinds.is_followed(value):
            return self.scopes.copy_of(held)(*arguments, **keywords)
        if type(value) is partial:
            return function.func(*function.args, *arguments, **(function.keywords | keywords))
        if issubclass(type(value), Model):
            return self._inlined(held)(*arguments, **keywords)
        if builtin := next((ours for real, ours in self._builtins.items() if real is value), None):
            return builtin(*arguments, **keywords)
        if type(value) is MethodDescriptorType and value.__objclass__ is np.ndarray:
            return getattr(arguments[0], value.__name__)(*arguments[1:], **keywords)
        if isinstance(value, type) and kinds.is_record_class(value):
            return self._construct(function, arguments, keywords)
        if method := self._own_method(function, "call"):
            return method(*arguments, **keywords)
        return self.arrays.compute(Operation.calling(value, arguments, keywords))

    def _inlined(self, model: Held) -> Any:
        definition = definition_of(model.value)
        if not isinstance(definition.source, PythonFunction) or not definition.may_join(
            self._settings.device
        ):
            name = getattr(model.value, "__name__", "model")
            raise self.verdict.decline(name, "it is a model with options of its own, and runs apart")
        return self.around.attribute(
            model, "__wrapped__", label=self.around.guards.labels[self.around.slot_of(model)]
        )

    def _construct(self, stand_in: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        kind = peek(stand_in)
        if type(class_attribute(kind, "__init__")) is not FunctionType:
            instance = kind(*arguments, **keywords)
            if issubclass(kind, tuple):  # which may have been given defaults
                return self.around.local(
                    tuple.__new__(
                        kind,
                        [self._default(stand_in, instance, x, arguments, keywords) for x in kind._fields],
                    )
                )
            return self.around.local(instance)
        instance = self.around.local(kind.__new__(kind))
        stand_in.__init__(instance, *arguments, **keywords)
        return instance

    def _default(
        self, kind: Any, instance: Any, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        is_given = name in keywords or name in instance._fields[: len(arguments)]
        return getattr(instance, name) if is_given else kind._field_defaults[name]

    def _type(self, value: Any, *more: Any) -> Any:
        if more:
            raise self.verdict.decline("type", "a class cannot be made in a graph")
        return self.around.wrap(real_type(held_by(value)) if type(value) is StandIn else type(value))

    def _classes(self, kind: Any) -> Any:
        return tuple(map(self._classes, kind)) if type(kind) is tuple else peek(kind)

    def _len(self, value: Any) -> Any:
        if type(value) is not StandIn or not self.is_array(peek(value)):
            return len(value)
        if not (shape := value.shape):
            raise TypeError("len() of unsized object")
        return shape[0]

    def _super(self, *arguments: Any) -> Any:
        if not arguments and (frame := users_frame()):
            arguments = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
        return self.around.stand_in(Parent(peek(arguments[0]), arguments[1]))

    def _set_raw(self, owner: Any, name: str, new: Any) -> None:
        self._attributes.set(held_by(owner), name, new, is_raw=True)

    def close(self) -> None:
        """Let go of all that the recording has reached."""
        self.verdict.declined = None
        for part in (self.scopes, self.sources, self.around):
            part.close()


def _is_container(value: Any) -> bool:
    return type(value) in kinds.CONTAINERS or is_plain_tuple(type(value))
