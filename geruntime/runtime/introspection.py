"""What the later layers may know of a model, beyond what users see."""

from collections.abc import Iterable, Mapping
from itertools import takewhile
from typing import Any
from weakref import ref

from geruntime.compiler.options import pass_names
from geruntime.graph.ir import Graph
from geruntime.runtime.definition import Definition
from geruntime.runtime.model import Model
from geruntime.runtime.plan import Plan


def definition_of(model: Model) -> Definition:
    """Return what a model was made from."""
    return model._definition


def last_plan_of(model: Model) -> Plan | None:
    """Return the plan that a model last ran or was asked for."""
    return last if isinstance(last := model._last_plan, Plan | None) else last.plan


def peek_plan(model: Model, feeds: Mapping[str, Any]) -> Plan:
    """Return what `model.plan` would, and leave the model's last plan as it is."""
    return model._plan(feeds)


def numbers_graph_of(model: Model, feeds: Mapping[str, Any]) -> Graph:
    """Return the graph for these feeds with the roundings that the model's options ask for, and no other pass."""
    compiled = model._compiled(feeds)
    passes, stages = pass_names(), compiled.options.stages(compiled.graph)
    graphs: list[Graph] = [graph for _, graph in takewhile(lambda stage: stage[0] not in passes, stages)]
    return graphs[-1]


def was_called(model: Model) -> bool:
    """Tell whether a model has been given inputs to run on."""
    return model._last_inputs is not None


def last_inputs_of(model: Model) -> dict[str, Any] | None:
    """Return the inputs of a model's last call, if it remembers them and all are alive."""
    held = model._last_inputs
    if not isinstance(held, dict | list):
        return None
    named = held if isinstance(held, dict) else dict(zip(model.inputs, held, strict=True))
    feeds = {name: value() if isinstance(value, ref) else value for name, value in named.items()}
    is_gone = (x is ... or (x is None and named[name] is not None) for name, x in feeds.items())
    return None if any(is_gone) else feeds


def note_call(model: Model, feeds: Mapping[str, Any], *, keep: Iterable[Any] = ()) -> None:
    """Let `feeds` count as the inputs of a model's last call, and keep some of them alive."""
    model._note_call(feeds)
    model._kept_inputs = list(keep)


def run_into(model: Model, feeds: Mapping[str, Any], out: Any) -> list[Any]:
    """Run a model with `out=`, even if it has an input of that name."""
    return model._execute(model._compiled(feeds), feeds, out)
