"""Small objects that catch the syntax which cannot be rewritten as a call: attributes, targets and `with`."""

from collections.abc import Callable
from functools import partialmethod
from typing import Any, Protocol

from geruntime.capture.deferred import BINARY_OPERATORS
from geruntime.capture.operations import Thunk


class Hooks(Protocol):
    """What the Interpreter's parts call back."""

    def operate(self, name: str, first: Any, *others: Any) -> Thunk: ...
    def look(self, call: str, value: Any) -> Any: ...
    def iterate(self, values: Any) -> Any: ...
    def is_plain_iterable(self, values: Any) -> bool: ...
    def for_others(self, call: str, value: Any) -> Any: ...
    def get_attribute(self, value: Any, name: str) -> Any: ...
    def set_attribute(self, value: Any, name: str, *new: Any) -> None: ...


def _parts(proxy: "Owner") -> tuple[Hooks, Any]:
    parts: tuple[Hooks, Any] = object.__getattribute__(proxy, "parts")
    return parts


class Owner:
    """The `value` of `value.name`. Python has mangled a private name by the time that it gets here."""

    __slots__ = ("parts",)

    def __init__(self, hooks: Hooks, value: Any) -> None:
        object.__setattr__(self, "parts", (hooks, value))

    def __getattribute__(self, name: str) -> Any:
        hooks, value = _parts(self)
        return hooks.get_attribute(value, name)


class Place(Owner):
    """The `value` of a target `value[key]` or `value.name`. Only `+=` and its kin read from it."""

    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        hooks, value = _parts(self)
        return _OldValue(hooks, hooks.get_attribute(value, name))

    def __setattr__(self, name: str, new: Any) -> None:
        hooks, value = _parts(self)
        hooks.set_attribute(value, name, new)

    def __delattr__(self, name: str) -> None:
        hooks, value = _parts(self)
        hooks.set_attribute(value, name)

    def __getitem__(self, key: Any) -> Any:
        hooks, value = _parts(self)
        return _OldValue(hooks, hooks.operate("getitem", value, key)())

    def __setitem__(self, key: Any, new: Any) -> None:
        hooks, value = _parts(self)
        hooks.operate("setitem", value, key, new)()

    def __delitem__(self, key: Any) -> None:
        hooks, value = _parts(self)
        hooks.operate("delitem", value, key)()


class _OldValue:
    def __init__(self, hooks: Hooks, value: Any) -> None:
        self._hooks, self._value = hooks, value

    def _update(self, name: str, operand: Any) -> Any:
        return self._hooks.operate(name, self._value, operand)()


for _name in BINARY_OPERATORS:
    setattr(_OldValue, f"__i{_name}__", partialmethod(_OldValue._update, f"i{_name}"))


class Managed:
    """A context manager whose own code runs only after `flush`."""

    def __init__(self, manager: Any, flush: Callable[[], None]) -> None:
        self._manager, self._flush = manager, flush

    def __enter__(self) -> Any:
        self._flush()
        return self._manager.__enter__()

    def __exit__(self, *error: object) -> Any:
        try:
            self._flush()
        except BaseException as failure:
            if not self._manager.__exit__(type(failure), failure, failure.__traceback__):
                raise
            return True
        return self._manager.__exit__(*error)
