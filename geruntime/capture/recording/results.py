"""Writes the steps that make a call's result from its graph's outputs, in the containers that the function used."""

from collections import Counter, OrderedDict, deque
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from geruntime.capture.delivery import View, in_axis_order, storage_order
from geruntime.capture.holders import attributes_in
from geruntime.capture.recording import kinds
from geruntime.capture.recording.recorder import Recorder
from geruntime.capture.recording.stand_ins import Held, StandIn, held_by
from geruntime.capture.recording.surroundings import pack
from geruntime.capture.segment import overlap
from geruntime.core.tensor import tensor
from geruntime.graph import table
from geruntime.graph.dims import NO_SIZES
from geruntime.graph.ir import Node, Origin
from geruntime.tracing.aliasing import MAY_BE_A_VIEW, Memory
from geruntime.tracing.tracer import Tracer

_SEQUENCES = (list, tuple, set, frozenset)


class Results:
    """What one recorded call has returned."""

    def __init__(self, recorder: Recorder, returned: Any, origin: Origin) -> None:
        self._recorder, self._origin, self._returned = recorder, origin, returned
        self._guards = recorder.around.guards
        # The nodes that the graph has to give, and the slot for each.
        self.outputs: list[tuple[Node, int]] = []
        self._slots: dict[int, int] = {}
        self._homes: dict[Memory, int] = {}
        arrays = [held for held in self._leaves(returned) if recorder.arrays.is_array(held.value)]
        self._tracers = {held: self._tracer(held) for held in arrays}
        # Each array in the result, in order.
        self.nodes = [self._tracers[held].node for held in arrays]
        self._readers = Counter(tracer.memory for tracer in self._tracers.values())
        self._decline_lost_sharing([held.value for held in self._tracers if held.is_local])

    def _tracer(self, held: Held) -> Tracer:
        if isinstance(held.value, Tracer):
            return held.value
        if type(held.value) is np.ndarray or self._recorder.sources.has(held.value):
            return self._recorder.sources.tracer_for(held)
        variable: Tracer = held.value.value
        return variable

    def _decline_lost_sharing(self, constants: list[Any]) -> None:
        if any(overlap(a, b) for at, a in enumerate(constants) for b in constants[:at]):
            raise self._recorder.verdict.decline_at(
                self._origin, "it returns constant arrays that share memory"
            )
        if not all(array.flags.forc and array.flags.writeable for array in constants):
            raise self._recorder.verdict.decline_at(self._origin, "it returns a view of a constant array")
        protections = [item.tracer.memory.protection for item in self._recorder.segment.inputs.values()]
        if MAY_BE_A_VIEW in protections and any(
            memory.protection == MAY_BE_A_VIEW for memory in self._readers
        ):
            raise self._recorder.verdict.decline_at(self._origin, MAY_BE_A_VIEW)

    def _parts(self, value: Any) -> list[Any] | None:
        """Return what a container or an object that the call has made holds, and None for anything else."""
        if (
            type(value) is StandIn
            and held_by(value).is_local
            and type(made := held_by(value).value) is not np.ndarray
        ):
            return [*(made if isinstance(made, tuple) else ()), *attributes_in(made).values()]
        if type(value) in (dict, OrderedDict):
            return [part for pair in value.items() for part in pair]
        if type(value) is slice:
            return [value.start, value.stop, value.step]
        return list(value) if type(value) in (*_SEQUENCES, deque) else None

    def _leaves(self, value: Any) -> Iterator[Held]:
        if (parts := self._parts(value)) is not None:
            for part in parts:
                yield from self._leaves(part)
        elif type(value) is StandIn:
            yield held_by(value)
        elif not (kinds.is_data(value) or kinds.is_transparent(value)):
            raise self._recorder.verdict.decline_at(self._origin, f"it returns a {type(value).__name__}")

    def write_steps(self) -> int:
        """Add the steps, and return the slot that has the result after them."""
        return self._slot(self._returned)

    def _slot(self, value: Any) -> int:
        key = id(held_by(value)) if type(value) is StandIn else id(value)
        if key not in self._slots:
            self._slots[key] = self._build(value)
        return self._slots[key]

    def _build(self, value: Any) -> int:
        if (parts := self._parts(value)) is not None:
            return self._guards.call(_maker(value), *map(self._slot, parts))
        if type(value) is not StandIn:
            return self._guards.constant(value)
        held = held_by(value)
        if held.is_local or isinstance(held.value, Tracer):
            slot = self._array(self._tracers[held])
            return self._guards.call(tensor, slot) if held.is_tensor else slot
        return self._recorder.around.slot_of(held)

    def _array(self, tracer: Tracer) -> int:
        memory, view = tracer.memory, View.of(tracer)
        extents = (size for link in tracer.chain.links for size in link.op.symbolic_dims)
        if any(map(self._recorder.arrays.depends_on_values, extents)):
            if memory in self._recorder.sources.homes or self._readers[memory] > 1 or view.chain.is_read_only:
                raise self._recorder.verdict.decline_at(
                    self._origin, "it returns a view whose shape depends on values"
                )
            return self.output(tracer.node)
        if (home := self._recorder.sources.homes.get(memory)) is None:
            is_reshaped = all(isinstance(link.op, table.Reshape) for link in tracer.chain.links)
            is_whole = (
                self._readers[memory] == 1
                and is_reshaped
                and not memory.strides
                and not view.chain.is_read_only
            )
            if is_whole and not tracer.is_weak and tracer.is_scalar == (not tracer.ndim):
                return self.output(tracer.node)
            home = self._home(memory)
        if not (view.chain.links or view.is_view or view.is_scalar):
            return home
        sizes = (
            self._recorder.around.sizes_slot()
            if self._recorder.around.axes
            else self._guards.constant(NO_SIZES)
        )
        return self._guards.call(view, home, sizes, *map(self.output, tracer.chain.positions))

    def _home(self, memory: Memory) -> int:
        if memory not in self._homes:
            order = storage_order(memory)
            slot = self.output(self._recorder.segment.trace.transpose(memory.node, order))
            is_as_stored = memory.node.rank and order == sorted(order)
            self._homes[memory] = (
                slot if is_as_stored else self._guards.call(partial(in_axis_order, order), slot)
            )
        return self._homes[memory]

    def output(self, node: Node) -> int:
        """Have the graph give a node, and return its slot."""
        self.outputs.append((node, self._guards.new_slot(node.name)))
        return self.outputs[-1][1]


def _maker(value: Any) -> Any:
    """Return the function that makes something like `value` of its parts."""
    kind = type(value)
    if kind is StandIn:
        made = held_by(value).value
        return partial(_instance, type(made), tuple(attributes_in(made)))
    if kind is deque:
        return partial(pack, partial(deque, maxlen=value.maxlen))
    return slice if kind is slice else partial(pack if kind in _SEQUENCES else _mapping, kind)


def _mapping(kind: type, *parts: Any) -> Any:
    return kind(zip(parts[::2], parts[1::2], strict=True))


def _instance(kind: Any, names: tuple[str, ...], *parts: Any) -> Any:
    items = len(parts) - len(names)
    instance = tuple.__new__(kind, parts[:items]) if issubclass(kind, tuple) else kind.__new__(kind)
    for name, part in zip(names, parts[items:], strict=True):
        object.__setattr__(instance, name, part)
    return instance
