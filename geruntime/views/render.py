"""Finds the view of an object. The `_repr_html_` and `_repr_pretty_` methods come here through the hook table."""

from collections.abc import Callable
from typing import Any

from geruntime.analysis.compare import Comparison
from geruntime.analysis.profile import Profile
from geruntime.analysis.tuning import Tuned
from geruntime.core.tensor import Tensor
from geruntime.graph.ir import Graph
from geruntime.runtime.model import Model
from geruntime.runtime.plan import Plan
from geruntime.views.comparison import comparison_html, comparison_text
from geruntime.views.markup import panel
from geruntime.views.plan import (
    graph_html,
    graph_text,
    model_html,
    model_text,
    plan_html,
    plan_text,
    signature,
)
from geruntime.views.tasks import profile_html, tasks_text
from geruntime.views.tensor import tensor_html
from geruntime.views.tuning import tuning_html, tuning_text
from geruntime.views.units import count, format_seconds


def _profile_html(profile: Profile) -> str:
    return panel("Profile", signature(profile.plan.graph), profile_html(profile))


def _profile_text(profile: Profile) -> str:
    head = f"Profile: {count(len(profile.tasks), 'task')} in {format_seconds(profile.seconds)}"
    return f"{head}\n{tasks_text(profile.plan, profile)}"


_VIEWS: dict[type, tuple[Callable[[Any], str], Callable[[Any], str]]] = {
    Tensor: (tensor_html, repr),
    Graph: (graph_html, graph_text),
    Model: (model_html, model_text),
    Plan: (plan_html, plan_text),
    Tuned: (tuning_html, tuning_text),
    Comparison: (comparison_html, comparison_text),
    Profile: (_profile_html, _profile_text),
}


def _views_of(subject: object) -> tuple[Callable[[Any], str], Callable[[Any], str]]:
    return next(views for kind, views in _VIEWS.items() if isinstance(subject, kind))


def html(subject: object) -> str:
    """Return a self-contained fragment of HTML."""
    return str(_views_of(subject)[0](subject))


def text(subject: object) -> str:
    """Return about a screen of plain text."""
    return _views_of(subject)[1](subject)
