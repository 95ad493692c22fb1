"""What `if x`, `len(x)`, `for ... in x` and Python's other protocols mean to recorded code."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from geruntime.capture.recording import kinds
from geruntime.capture.recording.arrays import Arrays
from geruntime.capture.recording.attributes import Attributes
from geruntime.capture.recording.declining import Verdict, own_way
from geruntime.capture.recording.operators import Operators
from geruntime.capture.recording.stand_ins import Held, peek
from geruntime.capture.recording.surroundings import Surroundings

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs, "bool": bool, "complex": complex, "contains": operator.contains, "divmod": divmod, "float": float,
    "format": format, "hash": hash, "index": operator.index, "int": int, "iter": iter, "len": len, "next": next,
    "repr": repr, "reversed": reversed, "round": round, "str": str,
}  # fmt: skip
# These may return a stand-in. Python insists on a real result of the others.
_ARITHMETIC = ("abs", "divmod", "round")
_TEXT = ("format", "repr", "str")
_SYNTAX = {"bool": "if", "contains": "in", "enter": "with", "iter": "iteration", "next": "iteration"}


class Protocols:
    """The protocols of one recording."""

    def __init__(
        self,
        around: Surroundings,
        arrays: Arrays,
        attributes: Attributes,
        operators: Operators,
        verdict: Verdict,
    ) -> None:
        self._around, self._arrays, self._attributes = around, arrays, attributes
        self._operators, self._verdict = operators, verdict

    def follow(self, name: str, subject: Held, *others: Any) -> Any:
        """Return what the special method of this name does."""
        value, stand_in = subject.value, self._around.stand_in_of(subject)
        if name == "exit" and others[0] is TypeError:  # which a stand-in may have caused
            raise self._verdict.decline("with", "it may catch a TypeError")
        if method := self._attributes.special(stand_in, name):
            return method(*others)
        if name == "len" and not hasattr(type(value), "__len__") and not self._arrays.is_array(value):
            raise TypeError  # `list` asks, and goes on
        if name not in _FUNCTIONS:
            raise self._verdict.decline(_SYNTAX.get(name, name), own_way(value))
        if self._arrays.is_array(value):
            return self._of_array(name, subject, *others)
        if kinds.is_container(value):
            return self._of_container(name, subject, *others)
        if kinds.is_data(value):
            if name in ("float", "complex", "index", "hash"):
                return _FUNCTIONS[name](self._around.pin(subject))
            return self._arrays.evaluate(name, _FUNCTIONS[name], stand_in, *others)
        if name == "hash" and (kinds.is_singular(value) or vars(object)["__hash__"] is type(value).__hash__):
            self._around.identity_matters = True
            return hash(value)
        if name == "bool" and not hasattr(type(value), "__bool__"):
            return not hasattr(type(value), "__len__") or self.follow("len", subject) > 0
        raise self._verdict.decline(_SYNTAX.get(name, name), own_way(value))

    def _of_array(self, name: str, array: Held, *others: Any) -> Any:
        stand_in: Any = self._around.stand_in_of(array)
        if name == "len":
            return operator.index(length_of(stand_in))
        if name in ("iter", "reversed"):
            return map(partial(operator.getitem, stand_in), _FUNCTIONS[name](range(len(stand_in))))
        # How an array is printed may change from call to call.
        if name in _TEXT or (name not in _ARITHMETIC and self._arrays.is_traced(array)):
            raise self._verdict.decline(_SYNTAX.get(name, name), "it needs the values of an array")
        result = self._arrays.evaluate(name, _FUNCTIONS[name], stand_in, *others)
        return result if name in _ARITHMETIC else peek(result)

    def _of_container(self, name: str, container: Held, *others: Any) -> Any:
        value = container.value
        if name in ("len", "bool") and not container.is_local:
            answer = _FUNCTIONS[name](value)
            self._around.guards.expect_result(answer, _FUNCTIONS[name], self._around.slot_of(container))
            return answer
        if name == "contains" and isinstance(value, dict | set | frozenset):
            return self._operators.contains(container, self._around.pinned(*others))
        if name in _TEXT and type(value) not in (list, dict):
            raise self._verdict.decline(name, own_way(value))
        return _FUNCTIONS[name](self._around.contents(container), *others)


def length_of(array: Any) -> Any:
    """Return the length of an array's stand-in, which is one itself if the axis is dynamic."""
    if not (shape := array.shape):
        raise TypeError("len() of unsized object")
    return shape[0]
