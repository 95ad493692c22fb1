"""The part of a cell that becomes one graph: its real inputs, and the deferred values that are live out of it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain, count
from typing import Any, TypeAlias, cast
from weakref import WeakValueDictionary

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from geruntime.capture.deferred import Deferred, pending, settle
from geruntime.core.dtypes import as_dtype
from geruntime.core.tensor import Tensor
from geruntime.graph import table
from geruntime.graph.dims import NO_SIZES
from geruntime.graph.ir import Graph, Node, Origin
from geruntime.graph.reference_ops import Array
from geruntime.tracing.aliasing import Memory
from geruntime.tracing.memory_order import axis_order, element_strides
from geruntime.tracing.trace import Trace, is_supported
from geruntime.tracing.tracer import Tracer

Real: TypeAlias = Array | Tensor
REAL_TYPES = (np.ndarray, Tensor)


def can_feed(array: Real) -> bool:
    """Tell whether a graph can take this array as it is."""
    if isinstance(array, Tensor):
        return array.storage_shape == array.shape
    return is_supported(array.dtype) and all(stride % array.itemsize == 0 for stride in array.strides)


def _on_host(array: Real) -> Real:
    return array if isinstance(array, Tensor) and array.device != "cpu" else np.asarray(array)


def overlap(a: Real, b: Real) -> bool:
    """Tell whether two arrays may share memory."""
    a, b = _on_host(a), _on_host(b)
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        return type(a) is type(b)  # the addresses of a device's memory are not ours to see
    return np.may_share_memory(a, b)


def _may_overlap_itself(array: Array) -> bool:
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

    def __init__(self) -> None:
        self.trace = Trace()
        self.inputs: dict[int, Input] = {}
        self.written: list[Input] = []
        # Weak, because only the values that the cell still holds need computing.
        self.live_out: WeakValueDictionary[int, Deferred] = WeakValueDictionary()

    def input_for(self, array: Real, label: Callable[[], str]) -> Tracer:
        """Return the tracer that stands for a real array."""
        if id(array) not in self.inputs:
            name = _unused(label(), self.trace.inputs)
            self.trace.origin = Origin("input", name)
            node = self.trace.input(name, as_dtype(array.dtype), array.shape)
            node.name, memory = name, Memory(node)
            if isinstance(host := _on_host(array), np.ndarray):
                memory.strides = element_strides(host)
                if not host.flags.writeable or _may_overlap_itself(host):
                    memory.protection = "the array is read-only, or overlaps itself"
            self.inputs[id(array)] = Input(array, node, Tracer(self.trace, memory))
        return self.inputs[id(array)].tracer

    def tracer_of(self, value: Any) -> Tracer | None:
        """Return the tracer of a value that the graph computes: a deferred one, or an array that it writes."""
        item = self.inputs.get(id(value))
        return item.tracer if item and item.is_written else pending(value)

    def note_writes(self) -> None:
        """Bring `written` up to date."""
        self.written = [item for item in self.inputs.values() if item.is_written]

    def is_stale(self, array: Real) -> bool:
        """Tell whether a write that has been traced, but not yet made, may change `array`."""
        return any(overlap(array, item.array) for item in self.written)

    def is_stale_alias(self, value: Real | Deferred) -> bool:
        """Tell whether such a write went to another array on the same memory, which the graph cannot follow."""
        arrays: list[Any] = [value]
        if (tracer := pending(value)) is not None:
            arrays = [item.array for item in self.inputs.values() if item.tracer.memory is tracer.memory]
        return any(
            item.array is not array and overlap(array, item.array)
            for array in arrays
            for item in self.written
        )

    def reads(self, array: Real) -> bool:
        """Tell whether the graph may read the memory of `array`."""
        return any(overlap(array, item.array) for item in self.inputs.values())

    def named_values(self, namespace: Mapping[str, Any]) -> dict[str, Tracer]:
        """Return the variables whose values the graph computes, in the order first assigned."""
        names = [*self.trace.names(), *namespace]
        return {name: tracer for name in names if (tracer := self.tracer_of(namespace.get(name))) is not None}

    def owed_memories(self, named: Mapping[str, Tracer]) -> dict[str, Memory]:
        """Return each memory that needs computing, under the name that the graph's output is to have."""
        fed = {item.tracer.memory for item in self.inputs.values()}
        tracers = [tracer for deferred in self.live_out.values() if (tracer := pending(deferred)) is not None]
        names = {tracer.memory: "result" for tracer in tracers if tracer.memory not in fed}
        names |= {item.tracer.memory: item.node.name for item in self.written}
        # A variable that shows the whole memory names it better than a view does.
        for name, tracer in sorted(named.items(), key=lambda pair: bool(pair[1].chain.links))[::-1]:
            if tracer.memory in names:
                names[tracer.memory] = f"{name}.base" if tracer.chain.links else name
        memories: dict[str, Memory] = {}
        for memory in dict.fromkeys([*(tracer.memory for tracer in named.values()), *names]):
            if memory in names:
                memories[_unused(names[memory], memories)] = memory
        return memories

    def stored(self, memory: Memory) -> Node:
        """Return the node to compute for a memory: its axes in the order that NumPy would store them."""
        return self.trace.transpose(memory.node, self._storage_order(memory))

    def _storage_order(self, memory: Memory) -> list[int]:
        is_fed = any(item.tracer.memory is memory for item in self.written)
        layouts = [(memory.node.shape, memory.strides)] if memory.strides and not is_fed else []
        return axis_order(memory.node.rank, layouts)

    def graph(self, outputs: Mapping[str, Node], order: Iterable[int]) -> tuple[Graph, dict[str, Real]]:
        """Return the graph with these outputs, and its feeds. The arrays whose ids are in `order` come first."""
        graph = self.trace.finish(outputs, self.trace.names())
        read = {source for node in graph.nodes for source in node.inputs}.union(outputs.values())
        keys = dict.fromkeys([*(key for key in order if key in self.inputs), *self.inputs])
        used = {item.node.name: item for key in keys if (item := self.inputs[key]).node in read}
        nodes = tuple(node for node in graph.nodes if not isinstance(node.op, table.Input) or node in read)
        graph = replace(
            graph,
            nodes=nodes,
            inputs={name: item.node for name, item in used.items()},
            aliases={
                name: node
                for name, node in graph.aliases.items()
                if not isinstance(node.op, table.Input) or node in read
            },
        )
        return graph, {name: item.array for name, item in used.items()}

    def deliver(self, results: Mapping[Memory, Real]) -> None:
        """Make the graph's writes, and give every deferred value its array."""
        homes = {item.tracer.memory: _on_host(item.array) for item in self.inputs.values()}
        for memory, result in results.items():
            if memory not in homes:
                array, axes = _on_host(result), np.argsort(self._storage_order(memory)).tolist()
                homes[memory] = array if axes == sorted(axes) else array.transpose(axes)
        for item in self.written:
            item.array[...] = results[item.tracer.memory]
        for deferred in list(self.live_out.values()):
            if (tracer := pending(deferred)) is not None:
                settle(deferred, _seen_through(tracer, homes[tracer.memory]))


def _seen_through(tracer: Tracer, array: Any) -> Any:
    for link in tracer.chain.links:
        if isinstance(array, Tensor) and isinstance(link.op, table.Broadcast | table.Slide):
            array = array.numpy()  # only NumPy has such views
        if isinstance(link.op, table.Slide):  # whose meaning is a copy
            array = sliding_window_view(array, cast(int, link.shape[-1]), link.op.axis)
        else:
            array = link.op.reference(NO_SIZES, array)
    if tracer.is_scalar:
        number = (array.numpy() if isinstance(array, Tensor) else array)[()]
        return number.item() if tracer.is_weak else number
    view = array[...] if tracer.is_view else array
    if tracer.chain.is_read_only and isinstance(view, np.ndarray):
        view.flags.writeable = False
    return view


def _unused(name: str, taken: Mapping[str, Any]) -> str:
    numbered = (f"{name}_{number}" for number in count(len(taken)))
    return next(option for option in chain([name], numbered) if option not in taken)
