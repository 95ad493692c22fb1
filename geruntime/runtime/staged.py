"""Runs a graph whose sizes depend on values: stage by stage, each a model of its own with plans of its own."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from geruntime.compiler.passes import graph_passes
from geruntime.compiler.staging import Stage, Staging
from geruntime.core.forks import cached_property
from geruntime.core.tensor import Tensor, as_tensor, zeros
from geruntime.graph.dims import Sizes
from geruntime.graph.feeds import coerce_feeds, with_bound_sizes
from geruntime.graph.ir import Graph, Node
from geruntime.graph.reference import evaluate, evaluate_all
from geruntime.graph.reference_ops import Array
from geruntime.runtime.binding import to_numpy, written_inputs
from geruntime.runtime.compiled import Compiled, Shapes
from geruntime.runtime.definition import Definition
from geruntime.runtime.plan import Plan
from geruntime.runtime.recent import Recent
from geruntime.runtime.session import Session
from geruntime.tasks.executor import Workspaces

Values: TypeAlias = dict[Node, Any]
# A Model, which takes its inputs by position.
Runner: TypeAlias = Callable[..., Any]


@dataclass(frozen=True)
class FinishedRun:
    """What a model keeps of its last run in stages, in place of a plan."""

    source: Graph
    compiled: "Staged"
    shapes: Shapes
    sizes: Sizes

    @cached_property
    def plan(self) -> Plan:
        """The plan of the whole graph, at the sizes of that run."""
        return self.compiled.knowing(self.sizes).new_plan(self.shapes, (None,) * len(self.shapes))


class Staged(Compiled):
    """A graph that binds sizes. Its own plans are for the views: all stages as one, at the sizes of one run."""

    def __init__(
        self,
        graph: Graph,
        definition: Definition,
        workspaces: dict[Session | None, Workspaces],
        model_of: Callable[[Definition], Runner],
    ) -> None:
        super().__init__(graph, definition, workspaces)
        disabled = definition.options.disabled.union(graph_passes(self.options.takes_whole))
        options = replace(
            definition.options, disabled=disabled, precision=None, keep=(), weights=None, compute=None
        )
        self._model_of: Callable[[Stage], Runner] = lambda stage: model_of(
            replace(definition, source=stage.graph, options=options)
        )
        self._staging = Staging(self._optimised)
        self._early = [(stage, self._model_of(stage)) for stage in self._staging.stages()]
        self._last: dict[bool, tuple[Stage, Runner]] = {}
        self._known: Sizes | None = None

    def compile_for_dense_inputs(self) -> None:
        """Leave it to the first call, since only that knows how large a later stage's arrays are."""

    def at(self, feeds: Mapping[str, Any]) -> Compiled:
        return self.knowing(self._run_early(feeds)[1])

    def knowing(self, sizes: Sizes) -> Compiled:
        """Return what plans for a run in which the symbols come out so."""
        knowing = copy(self)
        knowing._known, knowing._plans = sizes, Recent(1)
        return knowing

    def sizes_for(self, shapes: Shapes) -> Sizes:
        return self._known or super().sizes_for(shapes)

    def execute(self, feeds: Mapping[str, Any], out: Any) -> tuple[list[Any], FinishedRun]:
        """Return the outputs. Only the last stage writes to inputs and variables, so a run is all or nothing."""
        written_inputs(self.graph, feeds)
        values, sizes = self._run_early(feeds)
        graph = self._optimised
        shapes = tuple(values[node].shape for node in graph.inputs.values())
        values |= {node: feeds[name] for name, node in graph.inputs.items() if node in graph.updates}
        stage, model = self._last_stage(is_whole=out is not None)
        results = dict(zip(stage.graph.outputs, self._run(stage, model, values, sizes, out), strict=True))
        outputs = [results[name] if name in results else values[x] for name, x in graph.outputs.items()]
        as_numpy = not any(isinstance(value, Tensor) for value in feeds.values())
        given = [None] * len(outputs) if out is None else out if isinstance(out, tuple | list) else [out]
        finished = [
            self._finish(x, as_numpy) if own is None else own for x, own in zip(outputs, given, strict=True)
        ]
        return finished, FinishedRun(self.graph, self, shapes, sizes)

    def _finish(self, value: Any, as_numpy: bool) -> Any:
        if not as_numpy:
            return as_tensor(value if isinstance(value, Tensor) else np.asarray(value)).to(self.device)
        return to_numpy(value) if isinstance(value, Tensor) else value if value.ndim else value[()]

    def _last_stage(self, *, is_whole: bool) -> tuple[Stage, Runner]:
        """Unless it `is_whole`, it leaves out the outputs that have their arrays already."""
        if is_whole not in self._last:
            outputs = self._optimised.outputs
            ready = {node: name for name, node in outputs.items() if self._staging.is_early(node)}
            stage = self._staging.last({k: x for k, x in outputs.items() if is_whole or ready.get(x) != k})
            self._last[is_whole] = stage, self._model_of(stage)
        return self._last[is_whole]

    def _run_early(self, feeds: Mapping[str, Any]) -> tuple[Values, Sizes]:
        """Run all but the last stage, which changes nothing."""
        graph, arrays = self._optimised, coerce_feeds(self.graph, feeds)
        sizes = self.sizes_for(tuple(array.shape for array in arrays))
        values: Values = dict(zip(graph.inputs.values(), map(self._placed, arrays), strict=True))
        for (stage, model), binder in zip(self._early, self._staging.binders, strict=True):
            values.update(zip(stage.gives, self._run(stage, model, values, sizes), strict=True))
            operands = [_on_host(node, values, sizes) for node in binder.inputs]
            results = [_owned(x, operands) for x in evaluate_all(binder, operands, sizes)]
            sizes = with_bound_sizes(graph, sizes, binder, results if binder.has_results else results[0])
            values.update(zip(self._staging.values_of(binder), results, strict=True))
        return values, sizes

    def _placed(self, array: Array | Tensor) -> Array | Tensor:
        """Return an input as an array if it is on the host, since a model takes no Tensors from two places."""
        return array.to_format("ND").numpy() if isinstance(array, Tensor) and array.device == "cpu" else array

    def _run(
        self, stage: Stage, model: Runner, values: Values, sizes: Sizes, out: Any = None
    ) -> Sequence[Any]:
        if not stage.has_work:
            return ()
        shapes = [(sizes.values[label], 0) for label in stage.labels]
        # A Tensor among the inputs keeps the results on the device.
        empty = [
            np.empty(x, bool) if self.device == "cpu" else zeros(x, "bool", device=self.device)
            for x in shapes
        ]
        arguments = [*map(values.__getitem__, stage.reads), *empty]
        results = model(*arguments) if out is None else model(*arguments, out=out)
        return [results] if len(stage.gives) == 1 else results or ()


def _on_host(node: Node, values: Values, sizes: Sizes) -> Array:
    """Return a value that a stage has given, or else a constant or a view, which NumPy makes at no cost."""
    if node not in values:
        return evaluate(node, [_on_host(source, values, sizes) for source in node.inputs], sizes)
    return np.asarray(value.to("cpu") if isinstance(value := values[node], Tensor) else value)


def _owned(result: Array, operands: Sequence[Array]) -> Array:
    """Return a result as a dense array that a caller may be given."""
    is_shared = not result.flags.writeable or any(np.may_share_memory(result, x) for x in operands)
    return np.array(result, order="C", copy=is_shared or None)
