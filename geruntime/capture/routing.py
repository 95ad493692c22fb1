"""Decides how a `jit` function serves each kind of call: by a replay, by the interpreter, or as it was written."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from types import CodeType
from typing import Any, NoReturn, TypeVar

import numpy as np

from geruntime.capture.cutting import MAX_UNROLLED
from geruntime.capture.holders import walk
from geruntime.capture.instrument import instrumented_function
from geruntime.capture.interpreted_calls import interpret, lines_of
from geruntime.capture.loops.hooks import Loops
from geruntime.capture.models import Models
from geruntime.capture.pending import SMALL_ARRAY
from geruntime.capture.recording.calls import (
    Conditions,
    Recording,
    Refusal,
    argument_slots,
    conditions_of,
    record,
)
from geruntime.capture.recording.declining import BadOptionError, Declined, RaisedInPython
from geruntime.capture.recording.guards import Guards, Reason
from geruntime.capture.recording.recorder import TOO_LONG, Settings
from geruntime.capture.recording.routes import Replay, Route
from geruntime.capture.recording.steps import HasType, Is
from geruntime.capture.records import CallRun, CellOptions, Fallback
from geruntime.capture.repaying import why_python_is_quicker
from geruntime.capture.segment import REAL_TYPES
from geruntime.core.errors import GeIndexError, GeTypeError, GeValueError, UnsupportedError
from geruntime.graph.ir import Origin
from geruntime.graph.op import Kind
from geruntime.runtime.definition import Definition, PythonFunction
from geruntime.runtime.model import Model
from geruntime.runtime.session import variables_of
from geruntime.tracing.trace import TraceError

AnyRoute = TypeVar("AnyRoute", bound=Route)

MAX_ROUTES = 64
# Guards that only lead to Python must cost little.
MAX_GUARDS_FOR_PYTHON = 48
# A route that looks at the arguments' types alone serves this many calls before the function is recorded again.
FIRST_PATIENCE = 4096
# A loop is compiled if Python would take this long over it: less than in a cell, since calls come again.
WORTH_SECONDS = 0.0003
# A loop over layers, whose items no graph could hold, is unrolled up to here: once it has been declined, or at once by
# a strict function, which has no second try.
MAX_LAYERS = 64
MAX_UNROLLED_FOR_A_PLAN = 1000
# A run that raises one of these has written nothing, and Python can make the call instead.
_RECOVERABLE = (GeIndexError, GeTypeError, GeValueError, UnsupportedError)


@dataclass(slots=True)
class Account:
    """What a route knows beyond what a call needs."""

    run: CallRun
    reasons: tuple[Reason, ...] = ()
    # Of a replay: the model with one output for each array in the result.
    flat_model: Model | None = None
    # Of a route that has given the interpreter up: when it did, and the account of the calls since.
    hereafter: tuple[int, CallRun] | None = None
    # Of a route whose loops may be compiled.
    loops: Loops | None = None


class Routing:
    """The routes of one function, in the order to try them."""

    def __init__(self, definition: Definition, source: PythonFunction, models: Models) -> None:
        self.routes: tuple[Route, ...] = ()
        self._function, self._strict, self._models = source.function, source.strict, models
        precision, device = definition.options.precision, definition.device
        # Python would ignore these options.
        self._needs_graphs = precision is not None or device != "cpu"
        self._settings = Settings(
            device=device,
            has_own_floats=precision is not None,
            must_trace=source.strict or self._needs_graphs or definition.session is not None,
            dynamic=source.dynamic,
        )
        self._options = CellOptions(device=device, precision=precision)
        is_eager = source.strict or self._needs_graphs
        self._loops = Loops(models.model_of, 0 if is_eager else WORTH_SECONDS, strict=source.strict)
        # Python would not see to a session's variables.
        self._may_stage = precision is None and definition.session is None
        self._refused: set[Origin] = set()
        self._patience = FIRST_PATIENCE

    def replay_for(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Replay:
        """Return the route for a call that has to be one graph."""
        for route in self.routes:
            if isinstance(route, Replay) and route.attempt(arguments, keywords)[0] < 0:
                return route
        settings = replace(self._settings, must_trace=True, most_trips=MAX_UNROLLED_FOR_A_PLAN)
        outcome = record(self._function, arguments, keywords, settings)
        if isinstance(outcome, Refusal):
            way_out = (
                "`%npu profile f(x)` times any call"
                if outcome.is_in_loop
                else "move that out of the function"
            )
            raise outcome.declined.as_error(f"Only a call that is one graph has a plan; {way_out}")
        return self._keep(self._replay(outcome), "")

    def new_route(self, arguments: tuple[Any, ...], keywords: dict[str, Any], last: Route | None) -> Route:
        """Return the route for a call that none of those so far takes."""
        why = _what_changed(last, arguments, keywords)
        unused = [route for route in self.routes if not route.last_used]
        if not self._strict and len(self.routes) >= MAX_ROUTES and 2 * len(unused) > MAX_ROUTES:
            self.routes = tuple(route for route in self.routes if route.last_used)
            pays = _largest_array(arguments, keywords) >= SMALL_ARRAY
            run = CallRun(why_plain="nearly every call needed a trace of its own")
            return self._keep(
                self._direct(self._by_types(arguments, keywords), run, arguments, keywords, interprets=pays),
                why,
            )
        stages = self._may_stage and self._looping_form(arguments, keywords) is not self._function
        most_trips = MAX_LAYERS if self._strict or self._loops.are_all_declined else MAX_UNROLLED
        settings = replace(self._settings, most_trips=most_trips if stages else None)
        outcome = record(self._function, arguments, keywords, settings)
        if isinstance(outcome, Refusal):
            if isinstance(outcome.declined.cause, BadOptionError):
                raise outcome.declined.cause
            if stages and outcome.is_in_loop and (self._strict or not self._loops.are_all_declined):
                return self._keep(self._looping(outcome, arguments, keywords), why)
            if self._strict:
                return self._refusing(outcome.declined)
            if self._settings.dynamic:  # it may be the sizes that cannot vary
                outcome = record(self._function, arguments, keywords, replace(settings, dynamic={}))
        if isinstance(outcome, Refusal):
            return self._keep(self._after_refusal(outcome, arguments, keywords), why)
        graph = outcome.graph
        why_plain = "" if self._settings.must_trace else why_python_is_quicker(graph)
        has_work = graph.updates or any(node.op.kind is not Kind.LOAD for node in graph.nodes)
        if self._strict or (has_work and not why_plain):
            return self._keep(self._replay(outcome), why)
        why_plain = why_plain or ("" if stages else "it computes no array")
        conditions = self._for_python(outcome.conditions, Origin(), arguments, keywords)
        return self._keep(
            self._direct(conditions, CallRun(why_plain=why_plain), arguments, keywords),
            why,
        )

    def _keep(self, route: AnyRoute, why: str) -> AnyRoute:
        route.account.run = replace(route.account.run, why_traced=why)
        others = sorted((x for x in self.routes if x.remaining), key=lambda other: -other.last_used)
        # A replay comes first, since the guards of the others may say less.
        self.routes = tuple(
            sorted([route, *others[: MAX_ROUTES - 1]], key=lambda x: not isinstance(x, Replay))
        )
        return route

    def _replay(self, recording: Recording) -> Replay:
        model, conditions = self._models.recorded(recording.graph), recording.conditions
        flat = (
            model if recording.flat_graph is recording.graph else self._models.recorded(recording.flat_graph)
        )
        return Replay(
            conditions.steps,
            conditions.slot_count,
            self._function,
            Account(CallRun(compiled=lines_of([recording.graph])), conditions.reasons, flat),
            model=model,
            inputs=recording.inputs,
            outputs=recording.outputs,
            finish=recording.finish,
            result=recording.result,
            # Variables change all or not at all, which Python would not see to.
            recoverable=() if self._strict or variables_of(recording.graph) else _RECOVERABLE,
        )

    def _refusing(self, declined: Declined) -> Route:
        if not isinstance(declined.cause, RaisedInPython):
            raise declined.as_error()

        def raise_for_real(*arguments: Any, **keywords: Any) -> NoReturn:
            self._function(*arguments, **keywords)
            raise declined.as_error()

        return passing(raise_for_real, _said(declined))

    def _looping_form(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Return the function with its loops rewritten, or as it is if it has none."""
        return self._loops.callee(self._function, (*arguments, *keywords.values()))

    def _looping(self, refusal: Refusal, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Route:
        """Return the route for a call whose loops are compiled one by one. If none can be, it is recorded whole."""
        conditions = self._by_types(arguments, keywords, lapses=refusal.declined.reason == TOO_LONG)
        interprets = refusal.has_large_operation and not self._strict
        return self._direct(conditions, CallRun(), arguments, keywords, interprets=interprets)

    def _after_refusal(self, refusal: Refusal, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Route:
        declined, conditions = refusal.declined, refusal.conditions
        run = CallRun(why_plain=_said(declined))
        # An error, which other arguments of these types may not meet.
        if declined.cause and not isinstance(declined.cause, TraceError):
            return self._direct(conditions, run, arguments, keywords)
        if self._settings.has_own_floats and not self._has_source():
            raise declined.as_error(
                "To keep precision= around it, define the function in a file or a notebook"
            )
        largest = max(refusal.largest_array, _largest_array(arguments, keywords))
        # The interpreter is slow over a loop of small operations. A function that is given no array may make any.
        may_crawl = refusal.has_loop or declined.reason == TOO_LONG
        pays = refusal.has_large_operation or (not may_crawl and not 0 < largest < SMALL_ARRAY)
        return self._direct(
            self._for_python(conditions, declined.origin, arguments, keywords),
            run,
            arguments,
            keywords,
            interprets=pays,
        )

    def _direct(
        self,
        conditions: Conditions,
        run: CallRun,
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
        *,
        interprets: bool = False,
    ) -> Route:
        function = self._looping_form(arguments, keywords) if self._may_stage else self._function
        account = Account(run, conditions.reasons, loops=self._loops)
        if function is not self._function:
            conditions = _while_unchanged(conditions, self._function)
            account.reasons = conditions.reasons
        route = Route(conditions.steps, conditions.slot_count, function, account)
        if conditions.are_partial:
            route.remaining, self._patience = self._patience, min(2 * self._patience, 1 << 20)
        if (interprets or self._needs_graphs) and self._has_source():
            route.function = partial(self._interpret, route, function)
        return route

    @property
    def _code(self) -> CodeType | None:
        return getattr(inspect.unwrap(self._function), "__code__", None)

    def _has_source(self) -> bool:
        return self._code is None or instrumented_function(self._code) is not None

    def _interpret(self, route: Route, plain: Any, /, *arguments: Any, **keywords: Any) -> Any:
        result, run, pays = interpret(
            self._function, arguments, keywords, filename=getattr(self._code, "co_filename", ""), options=self._options,
            compiled=self._models.interpreted, loops=self._loops,
        )  # fmt: skip
        account, earlier = route.account, route.account.run
        account.run = replace(
            run, why_plain="" if run.compiled else earlier.why_plain, why_traced=earlier.why_traced
        )
        if not (pays or self._needs_graphs):
            why = (
                earlier.why_plain and f"{earlier.why_plain}, and compiling the rest does not pay at this size"
            )
            later = replace(earlier, why_plain=why) if run.compiled else earlier
            route.function, account.hereafter = plain, (route.last_used, later)
        return result

    def _for_python(
        self, conditions: Conditions, cause: Origin, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Conditions:
        """Return a recording's own guards, unless they are many, or others have led to the same place before."""
        if cause in self._refused or len(conditions.steps) > MAX_GUARDS_FOR_PYTHON:
            return self._by_types(arguments, keywords)
        self._refused.add(cause)
        return conditions

    def _by_types(
        self, arguments: tuple[Any, ...], keywords: dict[str, Any], *, lapses: bool = False
    ) -> Conditions:
        """Return guards on the arguments' types, on those that are switches, and on the rough size of arrays."""
        guards = Guards()
        if lapses and not self._strict:
            guards.expect_result(
                False, partial(getattr, self._loops, "are_all_declined"), label="its loops' verdict"
            )
        for value, slot in argument_slots(guards, self._function, arguments, keywords):
            guards.expect(
                value, *((Is, slot, value) if type(value) is bool else (HasType, slot, type(value)))
            )
            if type(value) is np.ndarray:
                guards.expect_result(
                    _size_class(value), _size_class, slot, label=f"the size class of {guards.labels[slot]}"
                )
        return replace(conditions_of(guards), are_partial=True)


def _while_unchanged(conditions: Conditions, function: Any) -> Conditions:
    """Add a guard that a function is still what its rewritten form was made from."""
    plain, guards = getattr(function, "__func__", function), Guards()
    code, defaults, by_name = plain.__code__, plain.__defaults__, plain.__kwdefaults__

    def is_same() -> bool:
        return plain.__code__ is code and plain.__defaults__ is defaults and plain.__kwdefaults__ is by_name

    guards.labels = [""] * conditions.slot_count
    guards.expect_result(True, is_same, label="the function")
    steps, reasons = guards.take()
    return Conditions(
        conditions.steps + steps, conditions.reasons + reasons, len(guards.labels), conditions.are_partial
    )


def passing(function: Callable[..., Any], why: str) -> Route:
    """Return a route for one call."""
    return Route((), 2, function, Account(CallRun(why_plain=why)))


def _said(declined: Declined) -> str:
    return str(Fallback(declined.origin, declined.origin.line, declined.reason))


def _size_class(array: Any) -> int:
    return int(array.size // SMALL_ARRAY).bit_length()


def _largest_array(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> int:
    found = walk([arguments, keywords], skips_long=True)
    return max((item.size for item in found if type(item) in REAL_TYPES), default=0)


def _what_changed(route: Route | None, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> str:
    """Return why the route of the call before does not take this one."""
    position, slots = route.attempt(arguments, keywords) if route else (-1, [])
    if route is None or position < 0:
        return ""
    reason: Reason = route.account.reasons[position]
    return reason.given(slots[route.guards[position].slot])
