"""Records a cell, for `%%npu --no-run`."""

import ast
import copy
from contextlib import closing
from types import CodeType
from typing import Any

from geruntime.capture.recording.calls import recording
from geruntime.capture.recording.declining import Declined
from geruntime.capture.recording.recorder import Recorder, Settings
from geruntime.capture.recording.stand_ins import Held, leaves, map_leaves, peek
from geruntime.capture.records import CellOptions
from geruntime.capture.segment import Real
from geruntime.core.errors import GeValueError
from geruntime.graph.ir import Graph, Origin
from geruntime.tracing.tracer import Tracer

_RESULT = "<result>"


class _CellRecorder(Recorder):
    """Nothing is replayed, so a cell may also print constants, and draw them from a copy of a generator."""

    def __init__(self, settings: Settings, watched: CodeType) -> None:
        super().__init__(settings, watched)
        self._copies: dict[Held, Any] = {}

    def call(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        real = peek(function)
        is_draw = str(getattr(real, "__module__", "")).startswith("numpy.random")
        if not (is_draw or real is print) or any(map(self.arrays.is_traced, leaves((arguments, keywords)))):
            return super().call(function, arguments, keywords)
        arguments, keywords = map_leaves(self._harmless, (arguments, keywords))
        return self.around.wrap(real(*arguments, **keywords))

    def _harmless(self, held: Held) -> Any:
        if held not in self._copies and not self.is_operand(held.value):
            self._copies[held] = copy.deepcopy(held.value)
        return self._copies.get(held, held.value)


def record_cell(
    cell: ast.Module, namespace: dict[str, Any], filename: str, flags: int, options: CellOptions
) -> tuple[Graph, dict[str, Real]]:
    """Return the graph from the notebook's arrays to what the cell would assign, and its feeds."""
    body = list(cell.body)
    if body and isinstance(last := body[-1], ast.Expr):
        body[-1] = ast.copy_location(ast.Assign([ast.Name(_RESULT, ast.Store())], last.value), last)
    code = compile(
        ast.fix_missing_locations(ast.Module(body, [])), filename, "exec", flags, dont_inherit=True
    )
    settings = Settings(device=options.device, has_own_floats=True, must_trace=True, has_float_inputs=False)
    with closing(_CellRecorder(settings, code)) as recorder:
        variables, segment = recorder.scopes.globals_for(namespace), recorder.segment
        try:
            with recording(recorder, Origin("cell")):
                recorder.scopes.admit(code)
                exec(code, variables)
                result = peek(variables.pop(_RESULT, None))
                recorder.scopes.decline_assignments(but_in=namespace)
                recorder.sources.guard_writes()
        except Declined as declined:
            raise declined.as_error("Move it to another cell, or leave out --no-run") from None
        written = {id(item.array): item.tracer for item in segment.written}
        values = {name: written.get(id(peek(value)), peek(value)) for name, value in variables.items()}
        values |= {
            item.node.name: item.tracer for item in segment.written if item.node in recorder.sources.slots
        }
        computed = {name: value.node for name, value in values.items() if isinstance(value, Tracer)}
        if missing := set(options.outputs or ()) - computed.keys():
            raise GeValueError(
                f"-o names {min(missing)!r}, which the cell does not compute from the notebook's arrays"
            )
        outputs = {name: computed[name] for name in options.outputs or computed}
        if not outputs and not isinstance(result, Tracer):
            raise GeValueError("the cell computes no array, so there is nothing to compile")
        slots = recorder.sources.slots
        graph = segment.graph(outputs or {"result": result.node}, sorted(slots, key=slots.__getitem__))
        arrays = {item.node: item.array for item in segment.inputs.values()}
        return graph, {name: arrays[node] for name, node in graph.inputs.items()}
