"""Records one call of a function."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from traceback import walk_tb
from typing import Any

from geruntime.capture.float_errors import NUMPYS_STATE, handling
from geruntime.capture.holders import is_users_file
from geruntime.capture.loops.callees import looping_lines
from geruntime.capture.recording.declining import Declined, RaisedInPython
from geruntime.capture.recording.guards import ARGUMENTS, KEYWORDS, UNSAID, Guards, Reason
from geruntime.capture.recording.recorder import TOO_LONG, Recorder, Settings
from geruntime.capture.recording.results import Results
from geruntime.capture.recording.steps import HandlesFloatErrors, HasLength, Item, Step
from geruntime.graph.ir import Graph, Origin
from geruntime.tracing.functions import name_outputs, positional_names
from geruntime.tracing.trace import TraceError, current_trace


@dataclass(frozen=True, slots=True)
class Conditions:
    """The guards under which a call goes the way that a recorded one went."""

    steps: tuple[Step, ...]
    reasons: tuple[Reason, ...]
    slot_count: int
    # Whether they also let calls pass that might go another way.
    are_partial: bool = False


@dataclass(frozen=True, slots=True)
class Recording:
    """A call that is one graph and nothing else."""

    conditions: Conditions
    graph: Graph
    # The same with an output for each array in the result, even if that is a view or an argument.
    flat_graph: Graph
    # The slots of the graph's inputs and outputs, and the steps that lead from there to the slot of the result.
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    finish: tuple[Step, ...]
    result: int


@dataclass(frozen=True, slots=True)
class Refusal:
    """A call that is not."""

    conditions: Conditions
    declined: Declined
    # What was seen up to there, which tells whether an interpreter would pay.
    largest_array: int
    has_large_operation: bool
    has_loop: bool
    is_in_loop: bool


def record(
    function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any], settings: Settings
) -> Recording | Refusal:
    """Find out what a call would do, and do none of it."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    name = getattr(function, "__name__", "call")
    end = (
        Origin("return", scope=name, file=code.co_filename, line=code.co_firstlineno)
        if code
        else Origin(name)
    )
    with closing(Recorder(settings, code)) as recorder:
        guards = recorder.around.guards
        try:
            with recording(recorder, end):
                given, named = _reach_arguments(recorder, function, arguments, keywords)
                if not settings.has_own_floats:
                    slot = guards.new_slot("the handling of floating-point errors")
                    guards.expect(UNSAID, HandlesFloatErrors, slot, handling, NUMPYS_STATE)
                returned = recorder.around.reach(function, guards.constant(function, name))(*given, **named)
                recorder.segment.trace.enter("return")
                recorder.scopes.decline_assignments()
                results = Results(recorder, returned, end)
                recorder.sources.guard_writes()
                recorder.around.guard_identities()
                return _finished(recorder, results)
        except Declined as declined:
            seen = (
                recorder.sources.largest,
                recorder.arrays.tally.has_large_operation,
                recorder.scopes.has_loop,
                declined.reason == TOO_LONG or _is_in_loop(declined),
            )
            bare = Declined(declined.origin, declined.reason, declined.cause)  # whose frames hold nothing
            return Refusal(conditions_of(guards), bare, *seen)


def _is_in_loop(declined: Declined) -> bool:
    frames = (x for x in walk_tb(declined.__traceback__) if is_users_file(x[0].f_code.co_filename))
    return any(line in looping_lines(frame.f_code) for frame, line in frames)


@contextmanager
def recording(recorder: Recorder, end: Origin) -> Iterator[None]:
    """Run code on a recorder's stand-ins. Whatever goes wrong, it raises Declined."""
    try:
        with recorder.segment.trace.opened():
            yield
    except Exception as error:
        frames = [x for x in walk_tb(error.__traceback__) if is_users_file(x[0].f_code.co_filename)]
        for frame, line in frames[-1:]:
            end = Origin("raise", scope=frame.f_code.co_qualname, file=frame.f_code.co_filename, line=line)
        if isinstance(error, TraceError):  # as from a selection that is returned
            recorder.verdict.decline_at(
                recorder.segment.trace.origin, str(error).partition("): ")[2], error.with_traceback(None)
            )
        recorder.verdict.decline_at(
            end, f"it raised {type(error).__name__} as it was traced", RaisedInPython()
        )
    if recorder.verdict.declined:
        raise recorder.verdict.declined


def conditions_of(guards: Guards) -> Conditions:
    """Take the steps that have been written so far."""
    return Conditions(*guards.take(), len(guards.labels))


def argument_slots(
    guards: Guards, function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> list[tuple[Any, int]]:
    """Guard the form of a call, and return each argument and then each keyword's value, with its slot."""
    guards.expect(arguments, HasLength, ARGUMENTS, len(arguments))
    guards.expect(keywords, HasLength, KEYWORDS, len(keywords))
    if len(keywords) > 1:  # a function may see their order
        guards.expect_result(tuple(keywords), tuple, KEYWORDS, label="the order of the keywords")
    named = zip(positional_names(function), enumerate(arguments), strict=False)
    return [
        *((value, guards.fill(name, Item, ARGUMENTS, position)) for name, (position, value) in named),
        *((value, guards.fill(name, Item, KEYWORDS, name)) for name, value in keywords.items()),
    ]


def _reach_arguments(
    recorder: Recorder, function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    guards = recorder.around.guards
    slots = argument_slots(guards, function, arguments, keywords)
    recorder.sources.parameters = frozenset(guards.labels[slot].partition("[")[0] for _, slot in slots)
    seen = [recorder.around.reach(value, slot) for value, slot in slots]
    return seen[: len(arguments)], dict(zip(keywords, seen[len(arguments) :], strict=True))


def _finished(recorder: Recorder, results: Results) -> Recording:
    guards, segment, slots = recorder.around.guards, recorder.segment, recorder.sources.slots
    if segment.trace.variables:  # which belong to the graph of `ge.trace`, if that is who calls
        guards.expect_result(None, current_trace)
    steps, reasons = guards.take()
    result = results.write_steps()
    segment.write_in_place()
    slots |= {narrow: slots[wide] for wide, narrow in recorder.trace.floats.items() if narrow}
    nodes, names = [node for node, _ in results.outputs], segment.trace.names()
    outputs, flat = (name_outputs(group, names, segment.trace.inputs) for group in (nodes, results.nodes))
    graph = segment.graph(outputs, sorted(slots, key=slots.__getitem__), also=results.nodes)
    return Recording(
        Conditions(steps, reasons, len(guards.labels)),
        graph,
        graph if nodes == results.nodes else replace(graph, outputs=flat),
        tuple(slots[node] for node in graph.inputs.values()),
        tuple(slot for _, slot in results.outputs),
        guards.take()[0],
        result,
    )
