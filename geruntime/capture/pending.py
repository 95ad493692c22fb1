"""The array work that a running cell or function has deferred, and the values that wait for it."""

import math
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from weakref import WeakValueDictionary

from geruntime.capture.deferred import Deferred, pending, settle
from geruntime.capture.delivery import View, in_axis_order, storage_order
from geruntime.capture.records import CellOptions
from geruntime.capture.segment import Input, Real, Segment, on_host, overlap, unused_name
from geruntime.core.tensor import Tensor
from geruntime.graph import table
from geruntime.graph.attention import Attention
from geruntime.graph.dims import NO_SIZES
from geruntime.graph.host import HostCall
from geruntime.graph.ir import Graph, Node
from geruntime.graph.op import Kind
from geruntime.graph.reference import evaluate, evaluate_all
from geruntime.graph.reference_ops import Array
from geruntime.tracing.aliasing import Memory
from geruntime.tracing.selections import Selection
from geruntime.tracing.trace import Check, Trace
from geruntime.tracing.tracer import Tracer

# NumPy computes this many elements in about the time that tracing one operation takes.
SMALL_ARRAY = 1 << 16
# A product's multiply-add is this many times cheaper than an elementwise op's element.
_PRODUCT_SPEED = 8
# What a sort or an FFT takes for each element, in such elements.
_HOST_COST = 32
_FREE = (Kind.LOAD, Kind.VIEW)


def work_of(nodes: Iterable[Node]) -> int:
    """Estimate the work of some nodes, in elements of a cheap op."""
    total = 0
    for node in nodes:
        if isinstance(node.op, Attention):
            total += (
                (_elements(node) + _elements(node.inputs[0]))
                * NO_SIZES(node.inputs[1].shape[-2])
                // _PRODUCT_SPEED
            )
        elif node.op.kind is Kind.MATMUL:
            total += _elements(node) * NO_SIZES(node.inputs[0].shape[-1]) // _PRODUCT_SPEED
        elif isinstance(node.op, HostCall):
            total += _HOST_COST * sum(map(_elements, node.inputs))
        elif node.op.kind not in _FREE:
            operands = node.inputs[1:] if isinstance(node.op, table.UpdateSlice) else (node, *node.inputs)
            is_reduction = node.op.kind is Kind.REDUCE
            total += _elements(operands[is_reduction]) * max(node.op.cost // 2, 1)
    return total


def _elements(node: Node) -> int:
    return math.prod(NO_SIZES.shape(node.shape))


class _ProvingTrace(Trace):
    """Decides each check at once, since Python may not go on past an op that raises."""

    def __init__(self, arrays: Mapping[int, Input], options: CellOptions) -> None:
        super().__init__()
        self._arrays, self._options = arrays, options

    def admit(self, node: Node, *, may_fail: bool) -> None:
        try:
            self._decide(node, may_fail=may_fail)
        except BaseException:
            del self.nodes[self.nodes.index(node) :]
            raise

    def _decide(self, call: Node, *, may_fail: bool) -> None:
        if call.op.binds:  # which Python may ask for at any time
            self.refuse("the shape of the result depends on values")
        if self._options.strict or self._options.name:
            if may_fail:
                self._value_of(call)
        elif may_fail:
            self.refuse("whether it raises depends on the values")
        elif not any(node.op.kind not in _FREE for node in self.nodes[: self.nodes.index(call)]):
            self.refuse("NumPy makes this call in any case, and nothing is pending before it")

    def _value_of(self, wanted: Node) -> Any:
        needed = _with_ancestors(wanted)
        values = {item.node: _as_array(item.array) for item in self._arrays.values() if item.node in needed}
        for node in self.nodes:
            if node in needed and node not in values:
                compute: Any = evaluate_all if node.has_results else evaluate
                values[node] = compute(node, [values[source] for source in node.inputs], NO_SIZES)
        return values[wanted]

    def check(self, check: Check) -> None:
        needed = _with_ancestors(check.value)
        floats = [node for node in needed if node.dtype.kind not in "biu" or node.has_results]
        copied = sum(_elements(node) for node in needed if isinstance(node.op, table.Update))
        if not self._options.strict and work_of(floats) + copied > SMALL_ARRAY:
            self.refuse("whether it raises depends on values that are not computed yet")
        found, size = self._value_of(check.value), NO_SIZES(check.size)
        if not check.holds(found):
            raise check.fault.error(found[(found < -size) | (found >= size)].flat[0], size, self.origin)
        # A Model will meet other values. And writes are made in place only after what is known to have been checked.
        if self._options.name or any(item.is_written for item in self._arrays.values()):
            super().check(check)


def _with_ancestors(node: Node) -> set[Node]:
    found, waiting = {node}, [node]
    while waiting:
        new = set(waiting.pop().inputs) - found
        found |= new
        waiting += new
    return found


def _as_array(array: Real) -> Array:
    return array.to("cpu").numpy() if isinstance(array, Tensor) else array


class PendingWork(Segment):
    """A segment whose results Deferreds wait for."""

    def __init__(self, options: CellOptions) -> None:
        inputs: dict[int, Input] = {}
        super().__init__(_ProvingTrace(inputs, options), has_own_floats=options.has_own_floats)
        self.inputs = inputs
        # Weak, because only the values that the code still holds need computing.
        self.live_out: WeakValueDictionary[int, Deferred] = WeakValueDictionary()
        self.work = 0
        # For each integer that says where a view lies.
        self._positions: dict[Node, Memory] = {}

    def apply(
        self, name: str, function: Callable[..., Any], arguments: Any, keywords: Mapping[str, Any]
    ) -> Any:
        result = super().apply(name, function, arguments, keywords)
        if isinstance(result, Selection):  # which Python may ask for at any time
            self.trace.refuse("the shape of a masked selection depends on values")
        return result

    def tracer_of(self, value: Any) -> Tracer | None:
        """Return the tracer of a value that the graph computes: a deferred one, or an array that it writes."""
        item = self.inputs.get(id(value))
        return item.tracer if item and item.is_written else pending(value)

    def is_stale_alias(self, value: Real | Deferred) -> bool:
        """Tell whether a write went to another array on the same memory, which the graph cannot follow."""
        if not (written := self.written):
            return False
        arrays: list[Any] = [value]
        if (tracer := pending(value)) is not None:
            arrays = [item.array for item in self.inputs.values() if item.tracer.memory is tracer.memory]
        return any(
            item.array is not array and overlap(array, item.array) for array in arrays for item in written
        )

    def hoarded_bytes(self) -> int:
        """Return the size of the inputs that Python would have freed by now."""
        # One reference is the Input's, and one the argument's.
        unused = (item.array for item in self.inputs.values() if sys.getrefcount(item.array) <= 2)
        return sum(array.nbytes for array in unused)

    def named_values(self, namespace: Mapping[str, Any]) -> dict[str, Tracer]:
        """Return the variables whose values the graph computes, in the order first assigned."""
        names = [*self.trace.names(), *namespace]
        return {name: tracer for name in names if (tracer := self.tracer_of(namespace.get(name))) is not None}

    def owed_memories(self, named: Mapping[str, Tracer]) -> dict[str, Memory]:
        """Return each new memory that needs computing, under the name that the graph's output is to have."""
        fed = {item.tracer.memory for item in self.inputs.values()}
        names = {tracer.memory: "result" for _, tracer in self.waiting() if tracer.memory not in fed}
        # A variable that shows the whole memory names it better than a view does.
        for name, tracer in sorted(named.items(), key=lambda pair: bool(pair[1].chain.links))[::-1]:
            if tracer.memory in names:
                names[tracer.memory] = f"{name}.base" if tracer.chain.links else name
        for node in (node for _, tracer in self.waiting() for node in tracer.chain.positions):
            names[self._positions.setdefault(node, Memory(node))] = "position"
        memories: dict[str, Memory] = {}
        for memory in dict.fromkeys([*(tracer.memory for tracer in named.values()), *names]):
            if memory in names:
                memories[unused_name(names[memory], memories)] = memory
        return memories

    def waiting(self) -> list[tuple[Deferred, Tracer]]:
        """Return the Deferreds that are still held."""
        return [(x, tracer) for x in self.live_out.values() if (tracer := pending(x)) is not None]

    def stored(self, memory: Memory) -> Node:
        """Return the node to compute for a memory."""
        return self.trace.transpose(memory.node, storage_order(memory))

    def fed_graph(self, outputs: Mapping[str, Node], order: Iterable[int]) -> tuple[Graph, dict[str, Real]]:
        """Return the graph with these outputs, and its feeds. The arrays whose ids are in `order` come first."""
        self.write_in_place()
        graph = self.graph(outputs, [self.inputs[key].node for key in order if key in self.inputs])
        arrays = {item.node: item.array for item in self.inputs.values()}
        return graph, {name: arrays[node] for name, node in graph.inputs.items()}

    def deliver(self, homes: Mapping[Memory, Real]) -> None:
        """Give every deferred value its array, once the graph has run."""
        homes = {**homes, **{item.tracer.memory: on_host(item.array) for item in self.inputs.values()}}
        for deferred, tracer in self.waiting():
            positions = (homes[self._positions[node]] for node in tracer.chain.positions)
            settle(deferred, View.of(tracer)(homes[tracer.memory], NO_SIZES, *positions))

    def home_of(self, memory: Memory, stored: Any) -> Real:
        """Return the array for a memory, given the graph's output. Only a Tensor's stays on the device."""
        is_tensor = any(isinstance(x, Tensor) for x, tracer in self.waiting() if tracer.memory is memory)
        stored = stored if is_tensor or not isinstance(stored, Tensor) else _as_array(stored)
        home: Real = in_axis_order(storage_order(memory), stored)
        return home
