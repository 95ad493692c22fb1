"""The arrays and numbers that a recorded graph is fed, and the guards on their types."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from geruntime.capture.recording.declining import BadOptionError, Verdict
from geruntime.capture.recording.guards import UNSAID
from geruntime.capture.recording.stand_ins import Held
from geruntime.capture.recording.steps import Attribute, IsApart, IsArray, Item
from geruntime.capture.recording.surroundings import Surroundings
from geruntime.capture.recording.trace import RecordedTrace
from geruntime.capture.segment import Real, Segment, can_feed, overlap
from geruntime.core.tensor import Tensor
from geruntime.graph import dims
from geruntime.graph.dims import Shape
from geruntime.graph.feeds import as_array
from geruntime.graph.ir import Node
from geruntime.runtime.plan import REACHED
from geruntime.tracing.aliasing import Memory
from geruntime.tracing.functions import Dynamic
from geruntime.tracing.memory_order import element_strides
from geruntime.tracing.tracer import Tracer

_IS_WRITEABLE = attrgetter("flags.writeable")


@dataclass(frozen=True, slots=True)
class Source:
    """An array from outside, as a graph takes it."""

    array: Real
    slot: int
    shape: Shape


class Sources:
    """The inputs of one recording."""

    def __init__(
        self,
        segment: Segment,
        trace: RecordedTrace,
        surroundings: Surroundings,
        verdict: Verdict,
        dynamic: Dynamic,
        device: str,
    ) -> None:
        self.segment, self._trace = segment, trace
        # Where a replay finds each input.
        self.slots: dict[Node, int] = {}
        # Where it finds the array to take views of, for the memory of each.
        self.homes: dict[Memory, int] = {}
        # The labels of the arrays that the caller passes, as opposed to those that the function reaches.
        self.parameters: frozenset[str] = frozenset()
        self._around, self._verdict, self._dynamic, self._device = surroundings, verdict, dynamic, device
        # By the id of what recorded code has reached, which may be a Tensor where the graph takes an array.
        self._arrays: dict[int, Source] = {}
        self._numbers: dict[Held, Tracer] = {}
        self._originals: dict[int, Any] = {}
        self._expected_axes: dict[int, Mapping[int, str]] = {}

    def has(self, value: Any) -> bool:
        """Tell whether `value` is an array from outside."""
        return id(value) in self._arrays

    def __getitem__(self, value: Any) -> Source:
        return self._arrays[id(value)]

    @property
    def largest(self) -> int:
        """The size of the largest array that was reached."""
        return max((source.array.size for source in self._arrays.values()), default=0)

    def expect_axes(self, array: Real, axes: Mapping[int, str]) -> None:
        """Say which axes vary of an array that is about to be admitted."""
        self._expected_axes[id(array)] = axes

    def takes(self, value: Any) -> bool:
        """Tell whether `value` is an array to us. On the CPU, another library's is not if it has arithmetic to keep."""
        kind = type(value)
        if kind in (np.ndarray, np.memmap, Tensor):
            return True
        names = ("__dlpack__", "__cuda_array_interface__")
        lends = any(inspect.getattr_static(value, name, None) is not None for name in names)
        keeps_arithmetic = hasattr(kind, "__add__") and (
            self._device == "cpu" or issubclass(kind, np.ndarray)
        )
        return lends and not keeps_arithmetic

    def admit(self, held: Held) -> None:
        """Guard the type of an array that recorded code has reached."""
        guards, array, slot = self._around.guards, held.value, self._around.slot_of(held)
        label, held.is_tensor = guards.labels[slot], type(array) is Tensor
        if type(array) is not np.ndarray:
            convert = _on_host_if_there if self._device == "cpu" or not held.is_tensor else _same
            array, slot = convert(array), guards.call(convert, slot, label=label)
        shape = self._shape(array, slot, self._dynamic.get(label) or self._expected_axes.get(id(array), {}))
        pattern = tuple(size if isinstance(size, int) else -1 for size in shape)
        if isinstance(array, Tensor):
            guards.expect_result(
                _tensor_type(pattern, array), partial(_tensor_type, pattern), slot, label=label
            )
        elif array.flags.c_contiguous or (array.flags.f_contiguous and -1 in pattern):
            guards.expect(
                array, IsArray, slot, array.dtype, pattern, "C" if array.flags.c_contiguous else "F"
            )
        else:
            guards.expect(array, IsArray, slot, array.dtype, pattern, () if -1 in pattern else array.strides)
            if -1 in pattern:
                layout = partial(element_strides, shape=shape)
                guards.expect_result(layout(array), layout, slot, label=f"the layout of {label}")
        if isinstance(array, np.ndarray) and not array.flags.writeable:  # so a write is declined
            guards.expect_result(False, _IS_WRITEABLE, slot, label=f"{label}.flags.writeable")
        self._arrays[id(held.value)] = Source(array, slot, shape)
        if -1 in pattern:  # or the graph could not know the size
            self.tracer_for(held)

    def _shape(self, array: Real, slot: int, axes: Mapping[int, str]) -> Shape:
        guards, shape = self._around.guards, list[dims.Dim](array.shape)
        name = guards.labels[slot]
        for axis, label in axes.items():
            if not -len(shape) <= axis < len(shape):
                error = BadOptionError(
                    f"dynamic= names axis {axis} of input {name!r}, whose shape is {array.shape}"
                )
                raise self._verdict.decline("dynamic=", "", error)
            shape[axis] = dims.symbol(label)
            if label not in self._around.axes:
                whole = guards.fill(name, Attribute, slot, "shape")
                self._around.axes[label] = array.shape[axis], guards.fill(label, Item, whole, axis)
        return tuple(shape)

    def tracer_for(self, held: Held) -> Tracer:
        """Return the tracer for a real array, or for a number that varies."""
        value = held.value
        if held.varies:
            return self._number(held)
        source = self._arrays.get(id(value))
        array = source.array if source else value
        if not (can_feed(array) or isinstance(array, Tensor)):
            raise self._verdict.decline(
                "input", f"a graph cannot hold an array of {array.dtype}, or in this layout"
            )
        if source is None:
            tracer = self.segment.constant_for(value)
        else:
            label = self._around.guards.labels[source.slot]
            tracer = self.segment.input_for(array, lambda: label, source.shape)
            node = self.segment.inputs[id(array)].node
            self.slots[node] = source.slot
            self.homes[tracer.memory] = (
                self._around.slot_of(held) if type(value) is np.memmap else source.slot
            )
            if label.partition("[")[0] not in self.parameters:
                node.origin = replace(node.origin, op_type=REACHED)
        self._originals[id(tracer)] = value
        return tracer

    def _number(self, held: Held) -> Tracer:
        if held not in self._numbers:
            slot = self._around.slot_of(held)
            node = self.segment.new_input(self._around.guards.labels[slot], np.asarray(held.value).dtype, ())
            tracer = self._numbers[held] = Tracer(self.segment.trace, Memory(node), is_scalar=True)
            tracer.is_weak, self.slots[node] = type(held.value) is float, slot
            if tracer.is_weak:
                self._trace.floats[node] = None
        return self._numbers[held]

    def original_of(self, tracer: Tracer) -> Any:
        """Return the real array that a tracer stands for, or else the tracer."""
        return self._originals.get(id(tracer), tracer)

    def guard_writes(self) -> None:
        """Check that each array which the graph writes may be written, and is no part of another that it uses."""
        guards, inputs = self._around.guards, list(self.segment.inputs.values())
        for item in self.segment.written:
            others = [other for other in inputs if other is not item]
            slot = self.slots.get(item.node)
            for other in others:
                if overlap(item.array, other.array):
                    if slot is not None and other.node in self.slots:
                        guards.expect_result(True, overlap, slot, self.slots[other.node])
                    reason = f"it is written, and shares memory with {other.node.name}"
                    raise self._verdict.decline_at(item.tracer.memory.node.origin, reason)
            if slot is not None and isinstance(item.array, np.ndarray):
                arrays = [x for x in others if x.node in self.slots and isinstance(x.array, np.ndarray)]
                guards.expect(UNSAID, IsApart, slot, tuple(self.slots[other.node] for other in arrays))

    def close(self) -> None:
        """Let go of the arrays."""
        for table in (self._arrays, self._numbers, self._originals, self.segment.inputs):
            table.clear()


def _same(tensor: Tensor) -> Tensor:
    return tensor


def _on_host_if_there(value: Any) -> Real:
    array = as_array("", value)
    return np.asarray(array) if isinstance(array, np.ndarray) or array.device == "cpu" else array


def _tensor_type(pattern: tuple[int, ...], tensor: Tensor) -> tuple[Any, ...]:
    shape = tuple(
        min(size, limit) if limit < 0 else size for size, limit in zip(tensor.shape, pattern, strict=True)
    )
    return tensor.dtype, tensor.device, tensor.readonly, shape
