"""Runs Python functions with stand-ins for their globals, closures and defaults. They need no source for that."""

import builtins
import dis
from collections.abc import Callable
from functools import lru_cache
from inspect import CO_GENERATOR
from itertools import pairwise
from types import CellType, CodeType, FunctionType
from typing import Any

from geruntime.capture.recording.declining import Verdict
from geruntime.capture.recording.guards import UNSAID
from geruntime.capture.recording.stand_ins import Held, held_by
from geruntime.capture.recording.steps import RunsCode
from geruntime.capture.recording.surroundings import Surroundings
from geruntime.graph.ir import Origin

_CO_COROUTINES = 0x380
_MISSING = object()


class _Globals(dict[str, Any]):
    """Answers each lookup afresh, so that it holds only what recorded code has assigned."""

    def __init__(self, look_up: Callable[[str], Any], own_builtins: dict[str, Any]) -> None:
        super().__init__(__builtins__=own_builtins)
        self._look_up = look_up

    def __missing__(self, name: str) -> Any:
        return self._look_up(name)


class Scopes:
    """The copies of functions that one recording runs, and the variables that those share."""

    def __init__(self, surroundings: Surroundings, verdict: Verdict, on_use: Callable[[], None]) -> None:
        self.has_loop = False
        self._surroundings, self._verdict, self._on_use = surroundings, verdict, on_use
        self._copies: dict[Held, FunctionType] = {}
        self._namespaces: dict[int, tuple[dict[str, Any], _Globals]] = {}
        # For each real cell: ours, its variable's name, and what it held at first.
        self._cells: dict[Held, tuple[CellType, str, Any]] = {}
        self._codes: list[CodeType] = []

    def copy_of(self, function: Held) -> FunctionType:
        """Return a function that does the same to stand-ins."""
        if function not in self._copies:
            self._copies[function] = self._copy(function)
        return self._copies[function]

    def _copy(self, function: Held) -> FunctionType:
        real, around = function.value, self._surroundings
        around.guards.expect(UNSAID, RunsCode, around.slot_of(function), real.__code__, real.__globals__)
        self.admit(real.__code__)
        cells = around.attribute(function, "__closure__") if real.__closure__ else ()
        closure = tuple(map(self._cell, map(held_by, cells), real.__code__.co_freevars))
        defaults = around.attribute(function, "__defaults__")
        copy = FunctionType(real.__code__, self.globals_for(real.__globals__), None, defaults, closure)
        if (
            real.__code__.co_kwonlyargcount
            and (by_name := around.attribute(function, "__kwdefaults__")) is not None
        ):
            copy.__kwdefaults__ = around.contents(held_by(by_name))
        return copy

    def admit(self, code: CodeType) -> None:
        """Note what `code` may do that no stand-in is told of."""
        operations = _operations(code)
        self._codes.append(code)
        self._surroundings.identity_matters |= "IS_OP" in operations or "CONTAINS_OP" in operations
        self.has_loop |= any("JUMP_BACKWARD" in operation for operation in operations)
        for operation, (call, reason) in _UNSEEN.items():
            if operation in operations:
                self._decline_at(lambda found: found.opname == operation, call, reason)  # noqa: B023
        if "PUSH_EXC_INFO" in operations and _has_bare_except(code):
            self._decline_at(
                lambda found: found.opname == "PUSH_EXC_INFO", "except", "it would catch anything"
            )
        if any(x.co_flags & CO_GENERATOR and "PUSH_EXC_INFO" in _operations(x) for x in _with_nested(code)):
            reason = "a generator's `try` or `with` may end at any time, when it is dropped"
            self._decline_at(lambda found: found.opname == "YIELD_VALUE", "yield", reason)
        if code.co_flags & _CO_COROUTINES:
            raise self._verdict.decline(code.co_name, "a coroutine cannot be compiled")

    def globals_for(self, namespace: dict[str, Any]) -> dict[str, Any]:
        """Return what stands for a module's globals."""
        if id(namespace) not in self._namespaces:
            look_up = lambda name: self._global(namespace, name)  # noqa: E731
            self._namespaces[id(namespace)] = namespace, _Globals(look_up, {"__import__": self._import})
        return self._namespaces[id(namespace)][1]

    def _global(self, namespace: dict[str, Any], name: str) -> Any:
        self._on_use()
        value = namespace.get(name, vars(builtins).get(name, _MISSING))
        if value is _MISSING:
            raise self._verdict.decline_for(name, NameError(f"name {name!r} is not defined"))
        return self._surroundings.global_named(namespace, name, value)

    def _import(self, name: str, namespace: Any, _: Any, names: Any, level: int) -> Any:
        real = next(real for real, ours in self._namespaces.values() if ours is namespace)
        try:
            return self._surroundings.wrap(__import__(name, real, None, names, level), name)
        except ImportError as error:
            raise self._verdict.decline_for("import", error) from None

    def _cell(self, real: Held, name: str) -> CellType:
        if real not in self._cells:
            try:
                value = self._surroundings.attribute(real, "cell_contents", label=name)
            except ValueError:
                raise self._verdict.decline(name, "the variable has no value yet") from None
            self._cells[real] = CellType(value), name, value
        return self._cells[real][0]

    def decline_assignments(self, *, but_in: dict[str, Any] | None = None) -> None:
        """Decline if a global or a closure's variable now means something else. `w -= g` leaves it as it was."""
        changed = [name for cell, name, value in self._cells.values() if cell.cell_contents is not value]
        for real, ours in self._namespaces.values():
            assigned = [] if real is but_in else [name for name in ours if name != "__builtins__"]
            changed += [
                name for name in assigned if name not in real or ours[name] is not self._global(real, name)
            ]
        for name in changed:
            self._decline_at(
                lambda found: found.opname in ("STORE_GLOBAL", "STORE_DEREF") and found.argval == name,  # noqa: B023
                name,
                "it assigns a variable outside the function",
            )

    def _decline_at(self, is_culprit: Callable[[dis.Instruction], bool], call: str, reason: str) -> None:
        for code in (inner for outer in reversed(self._codes) for inner in _with_nested(outer)):
            for found in filter(is_culprit, dis.get_instructions(code)):
                line = (found.positions and found.positions.lineno) or code.co_firstlineno
                origin = Origin(call, scope=code.co_qualname, file=code.co_filename, line=line)
                raise self._verdict.decline_at(origin, reason)

    def close(self) -> None:
        """Let go of the functions and their variables."""
        for table in (self._copies, self._namespaces, self._cells):
            table.clear()


_PATTERN = ("match", "a pattern of a class, a sequence or a mapping cannot be compiled")
_UNSEEN = {
    "LOAD_BUILD_CLASS": ("class", "a class statement cannot be compiled"),
    "DELETE_GLOBAL": ("del", "it deletes a global"),
    "DELETE_DEREF": ("del", "it deletes a closure's variable"),
    **dict.fromkeys(("MATCH_CLASS", "MATCH_SEQUENCE", "MATCH_MAPPING"), _PATTERN),
}


def _with_nested(code: CodeType) -> list[CodeType]:
    inner = (item for item in code.co_consts if isinstance(item, CodeType))
    return [code, *(nested for item in inner for nested in _with_nested(item))]


def _has_bare_except(code: CodeType) -> bool:
    """Tell whether some code has `except:`, which could catch a recording's end, again and again."""
    names = (found.opname for inner in _with_nested(code) for found in dis.get_instructions(inner))
    return ("PUSH_EXC_INFO", "POP_TOP") in pairwise(names)


@lru_cache(maxsize=256)
def _operations(code: CodeType) -> frozenset[str]:
    return frozenset(found.opname for inner in _with_nested(code) for found in dis.get_instructions(inner))
