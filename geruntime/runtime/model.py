"""Models: compiled graphs that can be called."""

from __future__ import annotations

import inspect
import os
from collections.abc import Hashable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, overload

from geruntime.compiler.options import Options
from geruntime.compiler.weights import with_stored_weights
from geruntime.core.descriptors import GeTensor
from geruntime.core.device import get_device
from geruntime.core.errors import GeTypeError, GeValueError
from geruntime.core.forks import fork_safe_lock
from geruntime.core.hooks import Displayable, hook
from geruntime.core.tensor import Tensor
from geruntime.graph.descriptions import DeclaredFamily, describe, input_types, output_types
from geruntime.graph.feeds import as_array, coerce_feeds, name_arguments
from geruntime.graph.ir import Graph, GraphFamily
from geruntime.onnx import family_of, from_onnx
from geruntime.runtime.binding import Inputs, Outputs, bound, written_inputs, written_slots
from geruntime.runtime.compiled import Compiled, PatchedPlan
from geruntime.runtime.definition import Definition, PythonFunction
from geruntime.runtime.pickling import reduce_model
from geruntime.runtime.plan import Plan
from geruntime.runtime.recent import Recent
from geruntime.runtime.session import Session
from geruntime.runtime.staged import FinishedRun, Staged
from geruntime.tasks.dispatch import Dispatcher, as_returned
from geruntime.tasks.executor import Workspaces

if TYPE_CHECKING:
    from geruntime.devices.ascend.plan import AscendPlan

# How many graphs a model keeps compiled: one for each kind of arguments, and for each set of fetched values.
MAX_GRAPHS = 64
NO_CONSTANTS = (
    "weights= and compute= need constant weights, and the arrays that a jit function reaches are inputs; "
    "geruntime.trace copies them in: use geruntime.compile(geruntime.trace(fn, *arguments), weights=...)"
)
# `inspect` would find none for a compiled `__call__`.
_SIGNATURE = inspect.signature(lambda *inputs, out=None, **named_inputs: None)


class Model(Dispatcher, Displayable):
    """A graph compiled for a device, or a function that is traced and compiled as it is called.

    `model(*inputs, out=None)` runs it, and returns its one output or a tuple of them. `out` gives arrays to write
    them into. Given only NumPy arrays it returns NumPy arrays, and given any Tensor it returns Tensors. Several
    threads may call it at once.
    """

    # What the views show: the plan that was last run or asked for.
    _last_plan: Plan | PatchedPlan | FinishedRun | None

    def __init__(
        self, definition: Definition, workspaces: dict[Session | None, Workspaces] | None = None
    ) -> None:
        """Models that are given one dict of `workspaces` share their arenas."""
        self._definition = definition
        self._graphs: Recent[Hashable, Compiled] = Recent(MAX_GRAPHS)
        self._workspaces = {} if workspaces is None else workspaces
        # What has given graphs: the source, or for feeds that an imported graph does not take, its model's family.
        self._family: GraphFamily | None = None
        # The inputs of the cell that made it, where no variable holds them.
        self._kept_inputs: list[Any] = []
        self.__signature__ = _SIGNATURE

    @property
    def inputs(self) -> dict[str, GeTensor]:
        """A GeTensor with no data for each input, by name and in order. An axis that varies is -1.

        A `jit` function describes its latest call, and so has none before the first.
        """
        return {name: describe(*entry) for name, entry in input_types(self._described()).items()}

    @property
    def outputs(self) -> dict[str, GeTensor]:
        """The same for its outputs."""
        return {name: describe(*entry) for name, entry in output_types(self._described()).items()}

    def run(self, feeds: Mapping[str, Any], *, fetch: str | Iterable[str] = ()) -> dict[str, Any]:
        """Run on inputs given by name. Return the outputs by name, followed by the values that `fetch` names.

        Any value can be fetched, even from inside a fused kernel. It comes from a plan of its own, so the outputs
        are bit for bit what they are without it.
        """
        source = self._definition.source
        if (
            not fetch
            and type(feeds) is dict
            and isinstance(source, Graph)
            and len(feeds) == len(source.inputs)
        ):
            results = self._take_shortcut(tuple(map(feeds.get, source.inputs)))
            if results is not None:
                return dict(zip(source.outputs, results, strict=True))
        compiled = self._compiled(feeds)
        self._note_call(feeds)
        graph = compiled.graph
        names = tuple(
            name
            for name in dict.fromkeys([fetch] if isinstance(fetch, str) else fetch or ())
            if name not in graph.outputs
        )
        with _exclusive(compiled):
            fetched = []
            if names:  # first, since the run proper may assign variables
                side = self._graphs.get((graph, names), lambda: self._compile(graph.computing(names)))
                fetched = self._execute(side, feeds)
            results = self._execute(compiled, feeds, leaves_shortcut=True)
            return dict(zip([*graph.outputs, *names], results + fetched, strict=True))

    @overload
    def plan(self, feeds: Mapping[str, Any], *, target: None = None) -> Plan: ...
    @overload
    def plan(self, feeds: Mapping[str, Any], *, target: str) -> AscendPlan: ...
    def plan(self, feeds: Mapping[str, Any], *, target: str | None = None) -> Plan | AscendPlan:
        """Return the kernels, the memory plan and the tasks for inputs like these, without running anything.

        Where a size depends on values, it has to compute that size, and the plan holds for it alone. With a
        `target`, such as "ascend910b1", the plan is for that chip, whatever the model's device.
        """
        if target is not None:
            return self._plan_for(target, feeds)
        plan = self._last_plan = self._plan(feeds)
        return plan

    def profile(self, feeds: Mapping[str, Any], *, fp: str | None = None, bp: str | None = None) -> Any:
        """Run several times, and return a Profile of each task's time. Variables keep their values.

        `fp` and `bp` name the nodes that begin and end the measured span, in place of the first to read an input and
        the last to write an output.
        """
        compiled = self._planner(feeds)
        inputs = self._inputs(compiled, feeds)
        inputs.protect(written_slots(compiled.graph))
        plan = compiled.new_plan(inputs.shapes, inputs.strides, (fp, bp))
        outputs = Outputs(plan.task_def, [], None, compiled.allocator, compiled.device)
        with _exclusive(compiled):
            variables = [variable._storage.copy() for variable in compiled.variables]
        return hook("profile")(plan, bound(plan.task_def, inputs.place() + outputs.tensors + variables))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the graph, the options and the weights to a file for `load_model`, whole or not at all."""
        with fork_safe_lock():  # late, since JSON and safetensors would add 10 ms to every first result
            from geruntime.runtime.model_files import write_model
        write_model(self._definition, path)

    def __reduce__(self) -> Any:
        return reduce_model(self)

    def __repr__(self) -> str:
        source, device = self._definition.source, self._definition.device
        if isinstance(source, Graph):
            return f"<Model on {device}: ({', '.join(source.inputs)}) -> {', '.join(source.outputs)}>"
        return f"<Model on {device}: compiled when called>"

    def _described(self) -> Graph | DeclaredFamily:
        """Return what `inputs` and `outputs` describe."""
        source = self._definition.source
        if isinstance(source, Graph | DeclaredFamily):
            return source
        return self._last_plan.source if self._last_plan else Graph((), {}, {})

    def _call(self, /, *arguments: Any, **keywords: Any) -> Any:
        source = self._definition.source
        out = (
            keywords.pop("out") if "out" in keywords and "out" not in input_types(self._described()) else None
        )
        if isinstance(source, Graph):
            feeds = name_arguments(list(source.inputs), arguments, keywords)
        else:
            assert isinstance(source, GraphFamily)
            feeds = source.name_arguments(*arguments, **keywords)
        self._note_call(feeds)
        return as_returned(self._execute(self._compiled(feeds), feeds, out, leaves_shortcut=True))

    def _compile(self, graph: Graph) -> Compiled:
        if any(node.op.binds for node in graph.nodes):
            return Staged(
                graph, self._definition, self._workspaces, partial(Model, workspaces=self._workspaces)
            )
        return Compiled(graph, self._definition, self._workspaces)

    def _compiled(self, feeds: Mapping[str, Any]) -> Compiled:
        if not isinstance(feeds, Mapping):
            raise GeTypeError(f"feeds must be a dict of arrays by input name, not {type(feeds).__name__}")
        source = self._definition.source
        if isinstance(source, Graph):
            compiled = self._graphs.get(source, lambda: self._compile(source))
            if not (source.onnx and feeds) or _takes(compiled, feeds):
                return compiled
            if (family := self._family or family_of(source)) is None:
                return compiled
        else:
            assert isinstance(source, GraphFamily)
            family = source
        compiled = self._graphs.get(family.key(feeds), lambda: self._compile(family.specialize(feeds)))
        self._family = family
        return compiled

    def _planner(self, feeds: Mapping[str, Any]) -> Compiled:
        compiled = self._compiled(feeds)
        return compiled.at(self._own_feeds(compiled, feeds))

    def _plan(self, feeds: Mapping[str, Any]) -> Plan:
        compiled = self._planner(feeds)
        inputs = self._inputs(compiled, feeds)
        return compiled.plan(inputs.shapes, inputs.strides)

    def _plan_for(self, target: str, feeds: Mapping[str, Any]) -> AscendPlan:
        compiled = self._planner(feeds)
        graph, given = compiled.graph, coerce_feeds(compiled.graph, self._own_feeds(compiled, feeds))
        arrays = [x.to("cpu").to_format("ND").numpy() if isinstance(x, Tensor) else x for x in given]
        sizes = compiled.sizes_for(tuple(array.shape for array in arrays))
        named = dict(zip(graph.inputs, arrays, strict=True))
        plan: AscendPlan = hook("plan_for")(target, graph, self._definition.options, named, sizes)
        return plan

    def _own_feeds(self, compiled: Compiled, feeds: Mapping[str, Any]) -> Mapping[str, Any]:
        if self._family:  # the other feeds have gone into choosing the graph
            return {name: value for name, value in feeds.items() if name in compiled.graph.inputs}
        return feeds

    def _inputs(self, compiled: Compiled, feeds: Mapping[str, Any]) -> Inputs:
        arrays = coerce_feeds(compiled.graph, self._own_feeds(compiled, feeds))
        return Inputs(arrays, compiled.device, reads_views=compiled.reads_views)

    def _execute(
        self, compiled: Compiled, feeds: Mapping[str, Any], out: Any = None, *, leaves_shortcut: bool = False
    ) -> list[Any]:
        if isinstance(compiled, Staged):
            with _exclusive(compiled):
                results, self._last_plan = compiled.execute(self._own_feeds(compiled, feeds), out)
            return results
        inputs = self._inputs(compiled, feeds)
        as_numpy = inputs.are_on_host and not any(isinstance(value, Tensor) for value in feeds.values())
        if compiled.graph.updates:
            inputs.write_into(written_inputs(compiled.graph, feeds))
        plan = self._last_plan = compiled.runnable(inputs.shapes, inputs.strides)
        outputs = Outputs(plan.task_def, inputs.tensors, out, compiled.allocator, compiled.device)
        variables = [variable._storage for variable in compiled.variables]
        tensors = bound(plan.task_def, inputs.place() + outputs.tensors + variables)
        with _exclusive(compiled):
            plan.executor.run(tensors)
        inputs.finish()
        if leaves_shortcut and as_numpy and not variables:
            self._leave_shortcut(compiled, plan, feeds)
        return outputs.finish(as_numpy=as_numpy)

    def _leave_shortcut(self, compiled: Compiled, plan: Plan | PatchedPlan, feeds: Mapping[str, Any]) -> None:
        """Let later calls skip Python, if any arguments that the plan can bind call for this same graph."""
        source = self._definition.source
        if not isinstance(source, Graph) or len(feeds) != len(compiled.graph.inputs):
            return
        if list(compiled.graph.inputs) != list(source.inputs)[: len(feeds)]:
            return
        if isinstance(plan, Plan):
            self._add_shortcut(plan.executor.call, plan)
        elif compiled is self._compiled({}):  # at other sizes, another of a family might be called for
            self._add_shortcut(plan.patcher.call, plan)


def _takes(compiled: Compiled, feeds: Mapping[str, Any]) -> bool:
    """Tell whether the feeds have the names and the shapes that a graph asks for."""
    names = compiled.graph.inputs
    if feeds.keys() != names.keys() or any(value is None for value in feeds.values()):
        return False
    shapes = tuple(as_array(name, feeds[name]).shape for name in names)
    try:
        compiled.sizes_for(shapes)
    except GeValueError:
        return False
    return True


def _exclusive(compiled: Compiled) -> AbstractContextManager[object]:
    """Return what keeps others away from the variables that a graph uses."""
    return compiled.session._lock if compiled.session and compiled.variables else nullcontext()


def compile(
    graph: Graph | GraphFamily | Model | str | os.PathLike[str],
    *,
    device: str | None = None,
    precision: Any = None,
    weights: Any = None,
    compute: Any = None,
    keep: str | Iterable[str] = (),
    disable: str | Iterable[str] = (),
    tf32: bool = False,
    streams: int | None = None,
    session: Session | None = None,
) -> Model:
    """Compile a graph from `trace`, `from_onnx` or `from_torch`, the ONNX file at a path, or a Model's graph anew.

    `device` is the session's if there is one, and else "cpu". `disable` names passes to leave out. `streams` forces
    independent branches onto that many streams. `tf32` lets a GPU multiply float32 matrices in TensorFloat-32.

    `precision` is "float16" or "bfloat16", which every float node then rounds to, or "float8_e4m3fn",
    "float8_e5m2" or "hifloat8", for the operands of matrix products and convolutions. Inputs and outputs keep their
    dtypes.

    `weights` is "bfloat16", "float16", "int8" or "int4", in which products' weights and embedding tables then stay.
    With `compute="int8"`, products round both operands to 8 bits, and sum them as integers.

    `keep` exempts nodes from all three, by their name or their value's, by op type, or by a glob over scopes.
    """
    if isinstance(graph, str | os.PathLike):
        graph = from_onnx(graph)
    if isinstance(graph, Model) and not isinstance(source := graph._definition.source, PythonFunction):
        if graph._definition.options.weights or graph._definition.options.compute:
            raise GeValueError(
                "this model holds only narrow weights; give the graph that it was compiled from"
            )
        graph = source
    if not isinstance(graph, Graph | GraphFamily):
        raise GeTypeError(
            f"compile takes a graph or an ONNX file's path, not {type(graph).__name__}; jit takes a function"
        )
    choices = {"precision": precision, "weights": weights, "compute": compute, "keep": keep, "tf32": tf32}
    definition = define(graph, device=device, session=session, disable=disable, streams=streams, **choices)
    # Rebound, so that a graph which only this call holds dies before packing begins.
    if isinstance(graph, Graph):
        graph = with_stored_weights(definition.options.quantized(graph))
        definition = replace(definition, source=graph)
    model = Model(definition)
    if isinstance(graph, Graph):
        model._compiled({}).compile_for_dense_inputs()
    return model


def define(
    source: Graph | GraphFamily | PythonFunction,
    *,
    device: str | None = None,
    session: Session | None = None,
    **options: Any,
) -> Definition:
    """Check the options of `compile`, and return the definition of a model."""
    if session is not None and not isinstance(session, Session):
        raise GeTypeError(f"session must be a geruntime.Session, not {type(session).__name__}")
    name = get_device(device or (session.device if session else "cpu")).name
    if session and session.device != name:
        raise GeValueError(f"the session is on {session.device}, so the model cannot be on {name}")
    checked = Options.checked(**options)
    if isinstance(source, PythonFunction) and (checked.weights or checked.compute):
        raise GeValueError(NO_CONSTANTS)
    return Definition(source, checked, name, session)


def load_model(path: str | os.PathLike[str], *, device: str | None = None) -> Model:
    """Compile the model that `Model.save` wrote, for `device` or else the one that it was on.

    Nothing in the file is run as code. An op of your own must be registered first. Variables start from their
    saved values, in a session of their own.
    """
    with fork_safe_lock():
        from geruntime.runtime.model_files import reading_model
    with reading_model(path, device) as (source, options):
        return compile(source, **options)
