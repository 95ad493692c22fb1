"""The array work that becomes one graph, and the real arrays that it reads and writes."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain, count
from typing import Any, TypeAlias

import numpy as np

from geruntime.capture.float_errors import Handling, forbid_float_errors, handling
from geruntime.core.dtypes import as_dtype
from geruntime.core.tensor import Tensor
from geruntime.graph import table
from geruntime.graph.dims import NO_SIZES, Expr, Shape
from geruntime.graph.ir import Graph, Node, Origin
from geruntime.graph.reference_ops import Array
from geruntime.tracing.aliasing import Memory
from geruntime.tracing.creation import MAKERS
from geruntime.tracing.memory_order import element_strides
from geruntime.tracing.trace import Trace, is_supported
from geruntime.tracing.tracer import Tracer, dispatch
from geruntime.transfer import checks

Real: TypeAlias = Array | Tensor
REAL_TYPES = (np.ndarray, Tensor)

# NumPy does not hand these over to a tracer of its own accord.
_WITHOUT_DISPATCH = (*MAKERS, np.take)


def can_feed(array: Real) -> bool:
    """Tell whether a graph can take this array as it is."""
    if isinstance(array, Tensor):
        return array.storage_shape == array.shape
    return is_supported(array.dtype) and all(stride % array.itemsize == 0 for stride in array.strides)


def on_host(array: Real) -> Real:
    """Return an array over the same memory, unless that is a device's."""
    return array if isinstance(array, Tensor) and array.device != "cpu" else np.asarray(array)


def overlap(a: Real, b: Real) -> bool:
    """Tell whether two arrays may share memory."""
    a, b = on_host(a), on_host(b)
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return a.device == b.device and checks.overlap(a, b)
    return type(a) is type(b) and np.may_share_memory(a, b)


def may_overlap_itself(array: Array) -> bool:
    """Tell whether two elements of an array may lie in one place."""
    reach = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < reach:
            return array.size > 0
        reach += stride * (size - 1)
    return False


@dataclass(slots=True)
class Input:
    """A real array that the graph reads, and may write."""

    array: Real
    node: Node
    tracer: Tracer

    @property
    def is_written(self) -> bool:
        return self.tracer.memory.node is not self.node


class Segment:
    """A graph under construction."""

    def __init__(self, trace: Trace, *, has_own_floats: bool) -> None:
        """It `has_own_floats` under `precision=`, where NumPy's floating-point errors say nothing of it."""
        self.trace = trace
        self.inputs: dict[int, Input] = {}
        self._has_own_floats = has_own_floats

    @property
    def written(self) -> list[Input]:
        """The inputs that have been written so far."""
        return [item for item in self.inputs.values() if item.is_written]

    def input_for(self, array: Real, label: Callable[[], str], shape: Shape | None = None) -> Tracer:
        """Return the tracer that stands for a real array. Its `shape` may have dynamic axes."""
        if id(array) not in self.inputs:
            node = self.new_input(label(), array.dtype, array.shape if shape is None else shape)
            self._enter(array, node)
        return self.inputs[id(array)].tracer

    def constant_for(self, array: Array) -> Tracer:
        """Return the tracer that stands for an array which is the same on every run."""
        if id(array) not in self.inputs:
            self._enter(array, self.trace.constant(array.copy(order="C")))
        item = self.inputs[id(array)]
        if item.node.op.reference(NO_SIZES).tobytes() != array.tobytes():
            self.trace.refuse("NumPy has written into an array that the graph reads")
        return item.tracer

    def new_input(self, label: str, dtype: Any, shape: Shape) -> Node:
        """Add an input that is called by `label`, or nearly so."""
        name = unused_name(label, self.trace.inputs)
        self.trace.origin = Origin("input", name)
        node = self.trace.input(name, as_dtype(dtype), shape)
        node.name = name
        return node

    def _enter(self, array: Real, node: Node) -> None:
        memory = Memory(node, is_callers=True)
        if isinstance(host := on_host(array), np.ndarray):
            memory.strides = element_strides(host, node.shape)
            if not host.flags.writeable or may_overlap_itself(host):
                memory.protection = "the array is read-only, or overlaps itself"
        self.inputs[id(array)] = Input(array, node, Tracer(self.trace, memory))

    def apply(
        self, name: str, function: Callable[..., Any], arguments: Any, keywords: Mapping[str, Any]
    ) -> Any:
        """Trace a call on tracers. The trace must be open."""
        trace, first_new = self.trace, len(self.trace.nodes)
        errors = Handling.PRINTED if self._has_own_floats else handling()
        if errors is Handling.OBSERVED:
            trace.enter(name)
            trace.refuse("kernels report no floating-point errors, which np.errstate asks for here")
        if function in _WITHOUT_DISPATCH:
            keywords = {key: value for key, value in keywords.items() if key != "like"}
            result = dispatch(trace, name, function, *arguments, **keywords)
        else:
            result = function(*arguments, **keywords)
        if errors is Handling.RAISED:
            forbid_float_errors(trace, trace.nodes[first_new:])
        return result

    def is_stale(self, array: Real) -> bool:
        """Tell whether a write that has been traced, but not yet made, may change `array`."""
        return any(overlap(array, item.array) for item in self.written)

    def reads(self, array: Real) -> bool:
        """Tell whether the graph may read the memory of `array`."""
        return any(overlap(array, item.array) for item in self.inputs.values())

    def write_in_place(self) -> None:
        """Have the graph make its writes into the inputs' own memory."""
        written = (item for item in self.written if isinstance(item.node.op, table.Input))
        self.trace.updates.update({item.node: item.tracer.memory.node for item in written})

    def graph(self, outputs: Mapping[str, Node], order: Iterable[Node], also: Iterable[Node] = ()) -> Graph:
        """Return the graph with these outputs, and the inputs that they or `also` need, those in `order` first."""
        graph = self.trace.finish(outputs, self.trace.names())
        needed = {source for node in graph.nodes for source in node.inputs}.union(
            graph.results, graph.updates, also
        )
        needed.update(node for node in graph.inputs.values() if any(isinstance(x, Expr) for x in node.shape))

        def stays(node: Node) -> bool:
            return node in needed or not isinstance(node.op, table.Input)

        return replace(
            graph,
            nodes=tuple(filter(stays, graph.nodes)),
            inputs={node.name: node for node in filter(stays, chain(order, graph.inputs.values()))},
            aliases={name: node for name, node in graph.aliases.items() if stays(node)},
        )


def unused_name(name: str, taken: Mapping[str, Any]) -> str:
    """Return `name`, with a number after it if it is taken."""
    numbered = (f"{name}_{number}" for number in count(len(taken)))
    return next(option for option in chain([name], numbered) if option not in taken)
