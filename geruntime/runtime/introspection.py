"""What the later layers may know of a model, beyond what users see."""

from collections.abc import Mapping
from typing import Any

from geruntime.runtime.definition import Definition
from geruntime.runtime.model import Model
from geruntime.runtime.plan import Plan
from geruntime.runtime.staged import FinishedRun


def definition_of(model: Model) -> Definition:
    """Return what a model was made from."""
    return model._definition


def last_plan_of(model: Model) -> Plan | None:
    """Return the plan that a model last ran or was asked for."""
    return last.plan if isinstance(last := model._last_plan, FinishedRun) else last


def peek_plan(model: Model, feeds: Mapping[str, Any]) -> Plan:
    """Return what `model.plan` would, and leave the model's last plan as it is."""
    return model._plan(feeds)


def example_feeds_of(model: Model) -> Mapping[str, Any] | None:
    """Return the inputs that the views may compute a model's values from, if it has been left some."""
    return model._example_feeds


def set_example_feeds(model: Model, feeds: Mapping[str, Any]) -> None:
    """Leave a model inputs for the views."""
    model._example_feeds = feeds


def run_into(model: Model, feeds: Mapping[str, Any], out: Any) -> list[Any]:
    """Run a model with `out=`, even if it has an input of that name."""
    return model._execute(model._compiled(feeds), feeds, out)
