"""Finds the view of an object. The `_repr_html_` and `_repr_pretty_` methods come here through the hook table."""

from collections.abc import Callable
from typing import Any

from geruntime.analysis.compare import Comparison
from geruntime.analysis.line_times import LineProfile
from geruntime.analysis.nans import NanSource
from geruntime.analysis.profile import Profile
from geruntime.analysis.statistics import statistics
from geruntime.analysis.tuning import Tuned
from geruntime.core.tensor import Tensor
from geruntime.devices.ascend.plan import AscendPlan
from geruntime.graph.ir import Graph
from geruntime.runtime.model import Model
from geruntime.runtime.plan import Plan
from geruntime.views.ascend import ascend_html, ascend_text
from geruntime.views.comparison import comparison_html, comparison_text
from geruntime.views.markup import Html, with_text_form
from geruntime.views.nans import nan_html, nan_text
from geruntime.views.plan import (
    graph_html,
    graph_text,
    model_html,
    model_text,
    plan_html,
    plan_text,
)
from geruntime.views.tensor import tensor_html, tensor_text
from geruntime.views.times import line_profile_html, line_profile_text, profile_html, profile_text
from geruntime.views.tuning import tuning_html, tuning_text

_VIEWS: dict[type, tuple[Callable[[Any], str], Callable[[Any], str]]] = {
    Tensor: (tensor_html, repr),
    Graph: (graph_html, graph_text),
    Model: (model_html, model_text),
    Plan: (plan_html, plan_text),
    AscendPlan: (ascend_html, ascend_text),
    Tuned: (tuning_html, tuning_text),
    Comparison: (comparison_html, comparison_text),
    Profile: (profile_html, profile_text),
    LineProfile: (line_profile_html, line_profile_text),
    NanSource: (nan_html, nan_text),
}


def _views_of(subject: object) -> tuple[Callable[[Any], str], Callable[[Any], str]]:
    return next(views for kind, views in _VIEWS.items() if isinstance(subject, kind))


def html(subject: object) -> str:
    """Return a self-contained fragment of HTML."""
    return str(_views_of(subject)[0](subject))


def notebook_html(subject: object) -> str:
    """Return HTML that still reads well once a notebook has sanitised it."""
    if isinstance(subject, Tensor):
        stats = statistics(subject)
        return str(with_text_form(tensor_html(subject, stats=stats), tensor_text(subject, stats=stats)))
    return str(with_text_form(Html(html(subject)), text(subject)))


def text(subject: object) -> str:
    """Return about a screen of plain text."""
    return _views_of(subject)[1](subject)
