"""Lets a function that is written in graph ops be called from traced code and from plain code alike."""

from collections.abc import Callable
from typing import Any

from geruntime.graph.ir import Node
from geruntime.graph.reference import run_reference
from geruntime.tracing.arguments import Traceable
from geruntime.tracing.handlers import handles
from geruntime.tracing.trace import Trace, current_trace
from geruntime.tracing.tracer import Tracer, dispatch

_BUILD = object()
handles(_BUILD)(lambda trace, build, *operands: build(trace))


def traceable(call: str, build: Callable[[Trace], Node], *operands: Any) -> Any:
    """Add what `build` adds to the trace that the operands belong to. If none is traced, compute it now."""
    for operand in operands:
        if isinstance(operand, Tracer):
            return dispatch(operand.builder, call, _BUILD, build, *operands)
        if isinstance(operand, Traceable) and (trace := current_trace()):
            return dispatch(trace, call, _BUILD, build, *operands)
    trace = Trace()
    with trace.opened():
        trace.enter(call)
        graph = trace.finish({"result": build(trace)})
    return run_reference(graph, {})["result"][()]
