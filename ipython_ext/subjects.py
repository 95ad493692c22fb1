"""Works out which model an expression means, and which inputs to show it on."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import geruntime as ge
from geruntime.analysis.profile import Profile
from geruntime.capture.jit import JitFunction, last_call_of, last_models_of, required_names
from geruntime.runtime.introspection import definition_of, last_inputs_of, last_plan_of, peek_plan, was_called
from geruntime.views.text import clip
from geruntime.views.units import format_extents

MAX_DESCRIBED = 4
GONE = "the inputs of its last call are gone"


@dataclass(frozen=True, slots=True)
class Subject:
    """As much as is known of the model that an expression means."""

    graph: ge.Graph | None = None
    plan: ge.Plan | None = None
    model: ge.Model | None = None
    feeds: Mapping[str, Any] | None = None
    # A sentence on where the feeds came from, or why there are none.
    inputs: str = ""


def describe_inputs(source: str, feeds: Mapping[str, Any]) -> str:
    """Return a sentence that says which inputs a view is of."""
    parts = [
        f"{clip(name, 32)} {getattr(x, 'dtype', type(x).__name__)} {format_extents(getattr(x, 'shape', ()))}"
        for name, x in list(feeds.items())[:MAX_DESCRIBED]
    ]
    more = f", and {len(feeds) - MAX_DESCRIBED:,} more" * (len(feeds) > MAX_DESCRIBED)
    return f"Inputs: {source} ({', '.join(parts)}{more})." if parts else "It has no inputs."


def subject_of(value: object, variables: Mapping[str, Any]) -> Subject | None:
    """Return what the value of an expression means, or None if it is no model."""
    match value:
        case Profile():
            return Subject(plan=value.plan, inputs=value.inputs)
        case ge.Plan():
            return Subject(plan=value)
        case ge.Graph():
            return subject_of(ge.compile(value), variables)
        case (ge.Graph() as graph, Mapping() as feeds):
            return subject_of((ge.compile(graph), feeds), variables)
        case (ge.Model() as model, Mapping() as feeds):
            return _on(model, feeds, "those given")
        case JitFunction() if last_call_of(value):
            return _function_as_last_called(value)
        case ge.Model():
            return _as_last_called(value, value) if was_called(value) else _on_variables(value, variables)
    return None


def _on(model: ge.Model, feeds: Mapping[str, Any], source: str) -> Subject:
    return Subject(_graph_of(model), peek_plan(model, feeds), model, feeds, describe_inputs(source, feeds))


def _as_last_called(called: ge.Model, model: ge.Model) -> Subject:
    if (feeds := last_inputs_of(called)) is not None:
        return _on(model, feeds, "those of its last call")
    return Subject(_graph_of(model), last_plan_of(called), model, inputs=f"Shown as last called; {GONE}.")


def _function_as_last_called(function: JitFunction) -> Subject:
    if models := last_models_of(function):
        subject = _as_last_called(*models)
        return replace(subject, plan=subject.plan or last_plan_of(function))
    inputs = "Its last call was not one graph, and this is the largest. For times, give %npu profile a call."
    return Subject(plan=last_plan_of(function), model=function, inputs=inputs)


def _on_variables(model: ge.Model, variables: Mapping[str, Any]) -> Subject:
    """Lend a model that was never called the variables that have its inputs' names, if they fit any plan of its."""
    names = required_names(model) if isinstance(model, JitFunction) else list(model.inputs)
    last = last_plan_of(model)
    with suppress(Exception):  # A traced function may raise anything, given the wrong arguments.
        subject = _on(model, {name: variables[name] for name in names}, "the variables of these names")
        if last in (None, subject.plan):
            return subject
    return Subject(_graph_of(model), last, model)


def _graph_of(model: ge.Model) -> ge.Graph | None:
    return source if isinstance(source := definition_of(model).source, ge.Graph) else None
