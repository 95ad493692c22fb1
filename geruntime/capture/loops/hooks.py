"""What code with rewritten loops calls."""

import sys
import weakref
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import chain, repeat
from types import CodeType, FunctionType, MethodType
from typing import Any

from geruntime.capture.holders import is_users_file
from geruntime.capture.loops.callees import may_loop
from geruntime.capture.loops.comprehensions import SUM
from geruntime.capture.loops.rewriting import (
    EFFECTS,
    EXHAUSTED,
    LOOPS,
    Rewritten,
    switch_for,
    with_constants,
    with_hooked_loops,
)
from geruntime.capture.loops.sites import TOO_SMALL, Shared, Site, endings
from geruntime.capture.loops.staging import Stager
from geruntime.capture.loops.variants import Variant
from geruntime.capture.operations import done
from geruntime.capture.records import GraphRun, LoopRun
from geruntime.graph.ir import Graph
from geruntime.runtime.introspection import last_plan_of
from geruntime.runtime.model import Model
from geruntime.tracing.staging.sources import Combined, LoopSource, combined, is_sequence
from geruntime.tracing.staging.staged import Declined
from geruntime.tracing.trace import TraceError, origin_of

# Stands for the sequence of a `while`.
NO_SEQUENCE = object()
SLOWER = "it was slower when it was compiled"
FAILS = "its first trips needed Python, as for an error or an integer past 64 bits"
_STRICT = "Leave out strict=True to have it run as Python"


class Loops:
    """The loops of one cell or one `jit` function, and of its helpers."""

    def __init__(self, model_of: Callable[[Graph], Model], worth: float, *, strict: bool = False) -> None:
        """A loop is compiled if Python would take `worth` seconds. With `strict`, one that cannot be raises."""
        self._model_of, self._strict = model_of, strict
        self._declines: list[bool] = []
        self._shared = Shared(worth, partial(_note_decline, self._declines, strict))
        self._sites: dict[LoopSource, Site] = {}
        # By the id of a function's code, which hashes slowly: that code, and its twin if it may loop.
        self._twins: dict[int, tuple[CodeType, CodeType | None]] = {}

    def bound(self, rewritten: Rewritten, filename: str, constants: Mapping[str, Any] = {}) -> CodeType:
        """Return rewritten code that reports here. The collector cannot see into code, so it holds us weakly."""
        switches = {switch_for(x.loop): self.site(x).switch for x in rewritten.sources.values()}
        own = {LOOPS: weakref.ref(self), SUM: sum, **rewritten.sources, **switches}
        return with_constants(rewritten.code, own | dict(constants), filename)

    def site(self, source: LoopSource) -> Site:
        """Return what is known of a loop."""
        site = self._sites.get(source)
        return site or self._sites.setdefault(
            source, Site(source, Stager(source, self._model_of, strict=self._strict), self._shared)
        )

    # The hooks

    def trips(self, source: LoopSource, sequence: Any = NO_SEQUENCE) -> Any:
        """`for ... in sequence`, and `while`"""
        site = self._sites.get(source) or self.site(source)
        if sequence is NO_SEQUENCE:
            sequence = None
            if site.skips:
                site.skips -= 1
                return chain(repeat((), site.few), chain.from_iterable(site.chunks(sys._getframe(1), None)))
        elif not is_sequence(sequence):
            site.decline(not_a_sequence(sequence))
            return chain.from_iterable(site.rest(sequence)) if site.has_hooks else sequence
        elif site.skips and len(sequence) <= site.few:
            site.skips -= 1
            return sequence
        return chain.from_iterable(site.chunks(sys._getframe(1), sequence))

    @staticmethod
    def combined(function: Any, /, *arguments: Any, **keywords: Any) -> Callable[[], Any]:
        """`enumerate(...)`, `zip(...)` or `reversed(...)` in the head of a `for`"""
        sequence = combined(function, *arguments, **keywords)
        return (
            partial(function, *map(opened, arguments), **keywords)
            if sequence is NotImplemented
            else done(sequence)
        )

    @staticmethod
    def note_exhausted() -> None:
        """In the `else` of a loop, which Python also comes to if a graph has left the loop another way."""
        vars(endings).setdefault("latest", EXHAUSTED)

    @staticmethod
    def ending() -> int | None:
        """After a loop: how it has ended, or None if by Python's own `break`."""
        ending: int | None = vars(endings).pop("latest", None)
        return ending

    def callee(self, function: Any, arguments: Iterable[Any] = ()) -> Any:
        """`function(...)`. Return the same function with its loops rewritten, if it may have any."""
        plain = function.__func__ if type(function) is MethodType else function
        if type(plain) is not FunctionType:
            if self._strict and any(function is effect for effect in EFFECTS):
                where = origin_of(function.__name__, sys._getframe(1))
                raise TraceError(f"{where}: only Python can make this call. {_STRICT}")
            return function
        known = self._twins.get(id(plain.__code__)) or self._new_twin(function, plain, arguments)
        if known[1] is None:
            return function
        twin = FunctionType(known[1], plain.__globals__, None, plain.__defaults__, plain.__closure__)
        twin.__kwdefaults__ = plain.__kwdefaults__
        return twin if plain is function else MethodType(twin, function.__self__)

    def _new_twin(
        self, function: Any, plain: FunctionType, arguments: Iterable[Any]
    ) -> tuple[CodeType, CodeType | None]:
        code, twin = plain.__code__, None
        if is_users_file(code.co_filename) and may_loop(function, arguments):
            rewritten = with_hooked_loops(code)
            twin = rewritten and self.bound(rewritten, code.co_filename)
        return self._twins.setdefault(id(code), (code, twin))

    # Accounts

    @property
    def are_all_declined(self) -> bool:
        """Whether some loop has been declined, and none compiled."""
        return bool(self._declines) and not any(site.stager.variants for site in self._sites.values())

    def begin_account(self) -> dict[Variant, GraphRun]:
        """Forget which loops have been entered, and return where each graph that runs from now on is noted."""
        for site in self._sites.values():
            site.is_entered, site.skips = False, 0
        self._twins.clear()
        self._shared.graphs = {}
        return self._shared.graphs

    def end_account(self) -> None:
        """Let go of the graphs' feeds."""
        self._shared.graphs = None

    def account(self) -> tuple[LoopRun, ...]:
        """Return what has become of each loop that was entered, unless it is part of a compiled one."""
        return tuple(_account_of(x) for x in self._sites.values() if x.is_entered and not _is_within_graph(x))


def opened(value: Any) -> Any:
    """Return Python's own iterator for what `combined` has given, and any other value as it is."""
    return iter(value) if type(value) is Combined else value


def not_a_sequence(value: Any) -> str:
    """Return why a loop over `value` is not compiled."""
    return f"only Python can step through this {type(value).__name__}; loop over a range, an array or a list"


def _note_decline(declines: list[bool], strict: bool, declined: Declined) -> None:
    declines[:] = [True]
    if strict:
        raise TraceError(f"{declined.origin}: {declined.reason}. {_STRICT}") from None


def _is_within_graph(site: Site) -> bool:
    seen = {site}
    while site.around and site.around not in seen:
        seen.add(site := site.around)
        if site.compiled_trips:
            return True
    return False


def _account_of(site: Site) -> LoopRun:
    origin, verdict = site.source.origin, site.verdict
    if isinstance(verdict, Variant) and not site.compiled_trips and site.is_in_debt():
        return LoopRun(origin, SLOWER)
    if isinstance(verdict, Variant):
        cause, reason = next(iter(verdict.staged.detours), (None, "" if site.compiled_trips else FAILS))
        return LoopRun(origin, reason, cause, bool(site.compiled_trips), last_plan_of(verdict.model))
    return (
        LoopRun(origin, reason=verdict.reason, cause=verdict.origin)
        if verdict
        else LoopRun(origin, TOO_SMALL)
    )
