"""Traces a call as a host task. A rule gives the results' shapes, and a rehearsal their dtypes and memory order."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import wraps
from itertools import pairwise
from typing import Any

import numpy as np

from geruntime.core.dtypes import DType, as_dtype
from geruntime.graph.dims import Dim, Shape
from geruntime.graph.host import Number, call_host
from geruntime.graph.ir import Node
from geruntime.graph.routines import Routine, allowed
from geruntime.tracing.arguments import dtype_argument, holds_tracer, lift
from geruntime.tracing.composing import bound_arguments, in_miniature
from geruntime.tracing.handlers import Handler, handles
from geruntime.tracing.results import rehearsed
from geruntime.tracing.trace import Trace, is_supported
from geruntime.tracing.tracer import Tracer

_CONSTANTS = (type(None), bool, int, float, complex, str)


def on_host(
    *functions: Any,
    fails_by: Sequence[str] | None = None,
    trial: Mapping[str, Callable[[Any], Any]] | None = None,
) -> Callable[[Handler], Handler]:
    """Register a rule that takes a function's arguments, and gives the shape of its result, or a list of shapes.

    `fails_by` names the only arguments whose values can make the call raise. `trial` says what a rehearsal is to make
    of the arguments that a miniature does not suit.
    """

    def register(rule: Handler) -> Handler:
        for function in functions:
            handles(function)(hosted(function, rule, fails_by, trial))
        return rule

    return register


def hosted(
    function: Any,
    rule: Callable[..., Any],
    fails_by: Sequence[str] | None = None,
    trial: Mapping[str, Callable[[Any], Any]] | None = None,
) -> Callable[..., Any]:
    """Return the handler that `on_host` registers."""

    @wraps(rule)
    def handler(trace: Trace, *arguments: Any, **keywords: Any) -> Any:
        bound = bound_arguments(rule, trace, arguments, keywords)
        given, named, values = bound.args[1:], bound.kwargs, bound.arguments
        shapes = rule(trace, *given, **named)
        may_fail = fails_by is None or holds_tracer([values.get(name) for name in fails_by])
        # A result may be an argument, as the edges of a histogram are.
        same: dict[int, Tracer] = {}
        for name, value in values.items():
            small = in_miniature(value)
            values[name] = trial[name](small) if trial and name in trial and value is not None else small
            pairs = zip(_parts(values[name]), _parts(value), strict=False)
            same |= {id(x): own for x, own in pairs if isinstance(own, Tracer) and type(x) is np.ndarray}
        model = rehearse(function, *bound.args[1:], **bound.kwargs)
        routine = allowed(f"{function.__module__}.{function.__name__}")
        return call_like(trace, routine, model, shapes, given, named, may_fail=may_fail, same=same)

    return handler


def rehearse(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Make a call on miniatures. What it would warn of is theirs, or else is for the real call to say."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return function(*arguments, **keywords)


def call_like(
    trace: Trace,
    routine: Routine,
    model: Any,
    shapes: Shape | list[Shape],
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    *,
    may_fail: bool,
    same: Mapping[int, Tracer] | None = None,
) -> Any:
    """Add a host task, and return its results as `model` has them: a rehearsal's result."""
    dtypes = [np.asarray(part).dtype for part in _parts(model)]
    if not all(map(is_supported, dtypes)):
        trace.refuse("a graph cannot hold what this call gives")
    types = list(zip(map(as_dtype, dtypes), shapes if isinstance(shapes, list) else [shapes], strict=True))
    if [np.ndim(part) for part in _parts(model)] != [len(shape) for _, shape in types]:
        trace.refuse("this call cannot be traced on empty arrays")
    given, named = _plain(trace, arguments), {key: _plain(trace, value) for key, value in keywords.items()}
    nodes = call_host(trace, routine, types, *given, **named)
    call = nodes[0].inputs[0]
    trace.admit(call, may_fail=may_fail or any(0 in x.shape for x in call.inputs))
    return _shaped_like(trace, model, iter(nodes), same or {})


def new_size(trace: Trace) -> Dim:
    """Return a size that the next host task is to bind."""
    if trace.is_in_body:
        trace.refuse("within a loop, the size of this result cannot depend on values")
    return trace.new_size()


def shape_of(trace: Trace, value: Any) -> Shape:
    """Return the shape of anything that NumPy takes as an array."""
    return lift(trace, value).shape


def note_paired(trace: Trace, *arrays: Any, rank: int | None = None) -> None:
    """Take note that a routine fails unless these agree in shape, or else along their first `rank` axes."""
    for a, b in pairwise(shape_of(trace, x)[:rank] for x in arrays if x is not None):
        if len(a) == len(b):
            for sizes in zip(a, b, strict=True):
                trace.note_equal(*sizes)


def _parts(model: Any) -> list[Any]:
    return [part for item in model for part in _parts(item)] if isinstance(model, list | tuple) else [model]


def _shaped_like(trace: Trace, model: Any, nodes: Iterator[Node], same: Mapping[int, Tracer]) -> Any:
    if isinstance(model, list | tuple):
        return getattr(model, "_make", type(model))(
            [_shaped_like(trace, item, nodes, same) for item in model]
        )
    result = rehearsed(trace, next(nodes), lambda: model, as_array=isinstance(model, np.ndarray))
    result.is_weak = type(model) in _CONSTANTS
    return same.get(id(model), result)


def _plain(trace: Trace, value: Any) -> Any:
    """Return an argument as `call_host` takes it."""
    if type(value) in _CONSTANTS:
        return value
    if isinstance(value, Tracer) and value.is_weak:
        return Number(value.node)
    if isinstance(value, list | tuple | range):
        return (tuple if isinstance(value, tuple) else list)(_plain(trace, item) for item in value)
    if isinstance(value, type | np.dtype | DType):
        return dtype_argument(trace, value)
    if not (isinstance(value, Tracer | Node | np.generic) or hasattr(value, "__array__")):
        trace.refuse(f"a {type(value).__name__} cannot be an argument of this call")
    return lift(trace, value)
