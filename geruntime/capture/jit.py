"""`ge.jit`: a Python function that is compiled as it is called."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import takewhile
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from geruntime.capture.models import Models
from geruntime.capture.pickling import reduce_function, undecorated
from geruntime.capture.recording.routes import Replay, Route, Router
from geruntime.capture.records import CallRun
from geruntime.capture.reloading import allow_autoreload
from geruntime.capture.routing import Account, Routing, passing
from geruntime.core.errors import GeTypeError, GeValueError, MissingArgumentError
from geruntime.core.forks import cached_property
from geruntime.graph.ir import Graph
from geruntime.runtime.definition import Definition, PythonFunction
from geruntime.runtime.introspection import definition_of, last_plan_of, peek_plan, run_into
from geruntime.runtime.model import Model, define
from geruntime.runtime.plan import Plan
from geruntime.tasks.dispatch import as_returned
from geruntime.tracing.functions import Dynamic, checked_dynamic, positional_names, signature_of
from geruntime.tracing.trace import TraceError, current_trace

if TYPE_CHECKING:
    from geruntime.devices.ascend.plan import AscendPlan


class JitFunction(Router, Model):
    """A function that returns, writes, prints and raises what it did undecorated, with its array work compiled."""

    def __init__(self, definition: Definition, models: Models | None = None) -> None:
        super().__init__(definition)
        assert isinstance(definition.source, PythonFunction)
        self._source = definition.source
        self._routing = Routing(definition, self._source, models or Models(definition))
        self._routes: tuple[Route, ...] = ()
        self._last_route: Route | None = None
        allow_autoreload(JitFunction)
        del self.__signature__  # the function lends its own
        functools.update_wrapper(self, self._source.function, updated=())

    def run(self, feeds: Mapping[str, Any], *, fetch: str | Iterable[str] = ()) -> dict[str, Any]:
        """Run on arguments given by name. Return the result's arrays by name, and the values that `fetch` names."""
        model, inputs = self._bind(feeds)
        return model.run(inputs, fetch=fetch)

    @overload
    def plan(self, feeds: Mapping[str, Any], *, target: None = None) -> Plan: ...
    @overload
    def plan(self, feeds: Mapping[str, Any], *, target: str) -> AscendPlan: ...
    def plan(self, feeds: Mapping[str, Any], *, target: str | None = None) -> Plan | AscendPlan:
        """Return the kernels, the memory plan and the tasks for arguments like these, without running anything."""
        model, inputs = self._bind(feeds, is_noted=target is None)
        return model.plan(inputs, target=target)

    def profile(self, feeds: Mapping[str, Any], *, fp: str | None = None, bp: str | None = None) -> Any:
        """Run several times, and return a Profile of each task's time. Variables and arrays keep their values."""
        model, inputs = self._bind(feeds)
        return model.profile(inputs, fp=fp, bp=bp)

    def _bind(self, feeds: Mapping[str, Any], *, is_noted: bool = True) -> tuple[Model, dict[str, Any]]:
        """Return the model of a call that is one graph, and its inputs: arguments, and what the function reaches."""
        arguments, keywords = self._as_call(feeds)
        route = self._routing.replay_for(arguments, keywords)
        self._routes, self._last_route = self._routing.routes, route if is_noted else self._last_route
        return _flat_model(route, arguments, keywords)

    def _as_call(self, feeds: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if not isinstance(feeds, Mapping):
            raise GeTypeError(f"feeds must be a dict of arrays by input name, not {type(feeds).__name__}")
        if missing := [name for name in required_names(self) if name not in feeds]:
            raise MissingArgumentError(f"input {missing[0]!r} is missing: expected an array, got nothing")
        keywords = dict(feeds)
        leading = list(takewhile(feeds.__contains__, positional_names(self._source.function)))
        arguments = tuple(map(keywords.pop, leading))
        try:
            signature_of(self._source.function, follow_wrapped=False).bind(*arguments, **keywords)
        except TypeError as error:
            raise GeTypeError(f"cannot call the function with these feeds: {error}") from None
        return arguments, keywords

    @property
    def _last_plan(self) -> Plan | None:  # type: ignore[override]
        return run.plan if (run := last_call_of(self)) else None

    def _plan(self, feeds: Mapping[str, Any]) -> Plan:
        return peek_plan(*self._bind(feeds, is_noted=False))

    def _new_route(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Route, list[Any]]:
        function = self._source.function
        if "out" in keywords and not self._takes_out:
            return passing(self._call_into, ""), []
        if trace := current_trace():
            if not self._definition.may_join(self._definition.device):
                trace.enter(getattr(function, "__name__", "jit"))
                trace.refuse(
                    "its precision= would be lost in this graph; give that to compile, and call __wrapped__"
                )
            return passing(function, "it joined the graph of ge.trace"), []
        route = self._route_for(arguments, keywords)
        position, slots = route.attempt(arguments, keywords)
        if position >= 0 and self._source.strict:
            raise TraceError(
                f"{route.account.reasons[position].label} changes even while the function is traced"
            )
        return (route, slots) if position < 0 else (passing(function, "what it read changed meanwhile"), [])

    def _route_for(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Route:
        route = self._routing.new_route(arguments, keywords, self._last_route)
        self._routes = self._routing.routes
        return route

    @cached_property
    def _takes_out(self) -> bool:
        """Whether `out=` is the function's own. A decorator's `**kwargs` takes what the function within does."""
        signatures = [signature_of(self._source.function, follow_wrapped=x).parameters for x in (False, True)]
        kinds = [parameter.kind for parameter in signatures[1].values()]
        return any("out" in names for names in signatures) or inspect.Parameter.VAR_KEYWORD in kinds

    def _call_into(self, /, *arguments: Any, out: Any, **keywords: Any) -> Any:
        if out is not None and not current_trace():
            fitting = (route for route in self._routes if route.attempt(arguments, keywords)[0] < 0)
            route = self._last_route = next(fitting, None) or self._route_for(arguments, keywords)
            if isinstance(route, Replay):
                model, inputs = _flat_model(route, arguments, keywords)
                return as_returned(run_into(model, inputs, out))
        result = self(*arguments, **keywords)
        return result if out is None else _copied_into(out, result)

    def __reduce__(self) -> Any:
        return reduce_function(self)

    @cached_property
    def _undecorated(self) -> Any:
        return undecorated(vars(self)["__wrapped__"])

    def __repr__(self) -> str:
        head = f"<jit function {getattr(self, '__name__', '')} on {self._definition.device}"
        lines = run.summary() if (run := last_call_of(self)) else ["not called yet"]
        return f"{head}: {'; '.join(lines)}>"


def last_call_of(function: JitFunction) -> CallRun | None:
    """Return the account of a function's last call, if there was one."""
    if (route := function._last_route) is None:
        return None
    account: Account = route.account
    if not isinstance(route, Replay):
        when, later = account.hereafter or (route.last_used, account.run)
        run, loops = (
            account.run if when == route.last_used else later,
            account.loops.account() if account.loops else (),
        )
        return replace(run, loops=loops, plan=run.plan or next((x.plan for x in loops if x.plan), None))
    if route.failure:
        return replace(account.run, compiled=(), why_plain=route.failure)
    return replace(
        account.run, plan=last_plan_of(route.model) or last_plan_of(account.flat_model or route.model)
    )


def last_models_of(function: JitFunction) -> tuple[Model, Model] | None:
    """If the last call was one graph, return the model that ran it, and the one that `run` and `plan` use."""
    route = function._last_route
    return (
        (route.model, route.account.flat_model) if isinstance(route, Replay) and not route.failure else None
    )


def model_for(function: JitFunction, feeds: Mapping[str, Any]) -> tuple[Model, dict[str, Any]]:
    """Return the model of a call that is one graph, and its inputs."""
    return function._bind(feeds, is_noted=False)


def graph_for(function: JitFunction, feeds: Mapping[str, Any]) -> tuple[Graph, dict[str, Any]]:
    """Return the graph of a call, and its inputs."""
    model, inputs = model_for(function, feeds)
    return _graph_of(model), inputs


def required_names(function: JitFunction) -> list[str]:
    """Return the parameters that have no default."""
    parameters = signature_of(function._source.function).parameters.values()
    return [
        p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]


def _flat_model(
    route: Replay, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[Model, dict[str, Any]]:
    model, (_, slots) = route.account.flat_model, route.attempt(arguments, keywords)
    return model, {
        name: slots[slot] for name, slot in zip(_graph_of(model).inputs, route.inputs, strict=True)
    }


def _graph_of(model: Model) -> Graph:
    graph = definition_of(model).source
    assert isinstance(graph, Graph)
    return graph


def _copied_into(out: Any, result: Any) -> Any:
    targets, values = (list(x) if isinstance(x, tuple | list) else [x] for x in (out, result))
    wanted, given = ([(np.shape(x), getattr(x, "dtype", None)) for x in group] for group in (values, targets))
    if wanted != given:
        raise GeValueError(f"out= must hold arrays of these shapes and dtypes: {wanted}; got {given}")
    for target, value in zip(targets, [np.copy(value) for value in values], strict=True):
        target[...] = value
    return targets[0] if len(targets) == 1 else tuple(targets)


@overload
def jit(
    fn: Callable[..., Any], /, *, dynamic: Dynamic | None = None, strict: bool = False, **options: Any
) -> Model: ...
@overload
def jit(
    *, dynamic: Dynamic | None = None, strict: bool = False, **options: Any
) -> Callable[[Callable[..., Any]], Model]: ...
def jit(
    fn: Callable[..., Any] | None = None,
    /,
    *,
    dynamic: Dynamic | None = None,
    strict: bool = False,
    **options: Any,
) -> Any:
    """Compile a NumPy function as it is called, without changing what it does. It takes the options of `compile`.

    What cannot be compiled runs as Python, or with `strict`, raises. A later call skips Python unless something that
    the function read has changed: a shape, a dtype, a constant or a helper. Sizes along `dynamic` axes may change.
    """
    if fn is None:
        return functools.partial(jit, dynamic=dynamic, strict=strict, **options)
    if not callable(fn):
        raise GeTypeError(f"expected a function to compile, got {type(fn).__name__}")
    axes, parameters = checked_dynamic(dynamic), signature_of(fn).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    for name in axes:
        if name.partition("[")[0].partition(".")[0] not in parameters and not takes_any:
            raise GeValueError(
                f"dynamic= names {name!r}, but the function's parameters are {list(parameters)}"
            )
    return JitFunction(define(PythonFunction(fn, axes, bool(strict)), **options))
