"""Lets a function that is written in graph ops be called from traced code and from plain code alike."""

from collections.abc import Callable
from typing import Any

from geruntime.graph.ir import Node
from geruntime.graph.reference import run_reference
from geruntime.tracing.arguments import Traceable
from geruntime.tracing.handlers import handles
from geruntime.tracing.recording import Recording, current_recording
from geruntime.tracing.tracer import Tracer, dispatch

_BUILD = object()
handles(_BUILD)(lambda recording, build, *operands: build(recording))


def traceable(call: str, build: Callable[[Recording], Node], *operands: Any) -> Any:
    """Add what `build` adds to the trace that the operands belong to. If none is traced, compute it now."""
    for operand in operands:
        if isinstance(operand, Tracer):
            return dispatch(operand.recording, call, _BUILD, build, *operands)
        if isinstance(operand, Traceable) and (recording := current_recording()):
            return dispatch(recording, call, _BUILD, build, *operands)
    recording = Recording()
    with recording.opened():
        recording.enter(call)
        graph = recording.finish({"result": build(recording)})
    return run_reference(graph, {})["result"][()]
