"""Gives the values between kernels their offsets in one block of memory. The planner owns no memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from geruntime.compiler.geometry import CACHE_LINE
from geruntime.compiler.launches import Launch
from geruntime.compiler.program import Buffer, Jump, KernelInstruction, Space, Swap
from geruntime.core.integers import round_up


@dataclass(frozen=True, slots=True)
class Order:
    """What is known about when launches run: the streams, and the events between them, as vector clocks."""

    streams: Sequence[int]
    # For each launch and stream: one more than the number of that stream's last launch that is surely over by then.
    finished: Sequence[Sequence[int]]

    @classmethod
    def serial(cls, count: int) -> "Order":
        """Return the order of launches that run one after another."""
        return cls([0] * count, [(number,) for number in range(count)])

    def precedes(self, earlier: int, later: int) -> bool:
        """Tell whether launch `earlier` has always finished by the time launch `later` starts."""
        return earlier < self.finished[later][self.streams[earlier]]


@dataclass(eq=False, slots=True)
class Allocation:
    """A buffer's place in the arena, and the launches that use it."""

    buffer: Buffer
    nbytes: int
    launches: list[int] = field(default_factory=list)
    offset: int = 0
    # The dying input that it is written over.
    replaces: "Allocation | None" = None
    # Why it is not written over an input, where its kernel would have allowed that.
    refusal: str = ""

    @property
    def name(self) -> str:
        """The name of the value."""
        return self.buffer.node.name


@dataclass(frozen=True, slots=True)
class MemoryPlan:
    """Where a plan's intermediate values live."""

    allocations: dict[Buffer, Allocation]
    arena_bytes: int
    # The most that is ever live at once when launches run one after another: no arena can be smaller.
    peak_live_bytes: int
    # For each subgraph, the small arena that each thread has for the slice that it is working on.
    private: dict[Launch, "MemoryPlan"] = field(default_factory=dict)

    @property
    def unshared_bytes(self) -> int:
        """What the values would take if each had memory of its own."""
        return sum(allocation.nbytes for allocation in self.allocations.values())


def plan_arena(
    launches: Sequence[Launch], order: Order, size_of: Callable[[Buffer], int], *, reuse: bool, in_place: bool
) -> MemoryPlan:
    """Place the arena buffers of `launches`."""
    shared = {
        buffer: size_of(buffer)
        for launch in launches
        for buffer in launch.writes
        if buffer.space is Space.ARENA
    }
    plan = _place(launches, order, shared, reuse, in_place)
    for launch in launches:
        if len(launch.instructions) > 1:
            slabs = {buffer: size_of(buffer) // launch.slices for buffer in launch.private}
            members = [Launch([instruction]) for instruction in launch.instructions]
            plan.private[launch] = _place(members, Order.serial(len(members)), slabs, reuse, in_place)
    return plan


def _place(
    launches: Sequence[Launch], order: Order, nbytes: dict[Buffer, int], reuse: bool, in_place: bool
) -> MemoryPlan:
    allocations: dict[Buffer, Allocation] = {}
    for number, launch in enumerate(launches):
        for buffer in dict.fromkeys(launch.writes + launch.reads):
            if buffer in nbytes:
                if buffer not in allocations:
                    allocations[buffer] = Allocation(buffer, round_up(nbytes[buffer], CACHE_LINE))
                allocations[buffer].launches.append(number)
    swapped = _share_swapped_lifetimes(launches, allocations)
    _hold_through_loops(launches, allocations)
    if reuse and in_place:
        fixed = {buffer: x for buffer, x in allocations.items() if x not in swapped}
        _overwrite_dying_inputs(launches, order, fixed)

    # Values that follow one another in the same bytes are placed as one.
    chain_of: dict[Allocation, list[Allocation]] = {}
    for allocation in allocations.values():
        chain_of[allocation] = chain_of[allocation.replaces] if allocation.replaces else []
        chain_of[allocation].append(allocation)
    chains = [chain for allocation, chain in chain_of.items() if not allocation.replaces]
    sizes = [chain[0].nbytes for chain in chains]
    users = [[launch for allocation in chain for launch in allocation.launches] for chain in chains]

    change = [0] * (len(launches) + 1)
    for size, numbers in zip(sizes, users, strict=True):
        change[min(numbers)] += size
        change[max(numbers) + 1] -= size
    offsets = _best_fit(sizes, users, order) if reuse and chains else list(accumulate(sizes, initial=0))
    for chain, offset in zip(chains, offsets, strict=False):
        for allocation in chain:
            allocation.offset = offset
    end = max((allocation.offset + allocation.nbytes for allocation in allocations.values()), default=0)
    return MemoryPlan(allocations, end, max(accumulate(change)))


def _share_swapped_lifetimes(
    launches: Sequence[Launch], allocations: dict[Buffer, Allocation]
) -> set[Allocation]:
    """Keep buffers that swap their addresses for as long as any of them is used, and return them."""
    rings: dict[Allocation, frozenset[Allocation]] = {}
    for launch in launches:
        if isinstance(launch.instructions[0], Swap):
            pair = [allocations[buffer] for buffer in launch.writes]
            ring = frozenset(pair).union(*(rings.get(allocation, ()) for allocation in pair))
            rings |= dict.fromkeys(ring, ring)
    for ring in set(rings.values()):
        users = sorted({number for allocation in ring for number in allocation.launches})
        for allocation in ring:
            allocation.launches = list(users)
    return set(rings)


def _hold_through_loops(launches: Sequence[Launch], allocations: dict[Buffer, Allocation]) -> None:
    """Keep what is there before a loop, and used in it, until its back edge."""
    starts: dict[Jump | None, int] = {}
    for number, launch in enumerate(launches):
        if isinstance(jump := launch.instructions[0], Jump):
            starts[jump] = number
            for allocation in allocations.values() if jump.is_back_edge else ():
                if allocation.launches[0] <= starts[jump.target] < allocation.launches[-1] < number:
                    allocation.launches.append(number)


def _overwrite_dying_inputs(
    launches: Sequence[Launch], order: Order, allocations: dict[Buffer, Allocation]
) -> None:
    replaced: set[Allocation] = set()
    for number, launch in enumerate(launches):
        instruction = launch.instructions[0]
        for output, source in (
            instruction.in_place
            if isinstance(instruction, KernelInstruction) and len(launch.instructions) == 1
            else ()
        ):
            new, old = allocations.get(output), allocations.get(source)
            if new is None or old is None or new.replaces or old in replaced:
                continue
            if new is old or new.launches[0] < number:  # it is carried, or another branch writes it too
                continue
            later = next(
                (
                    user
                    for user in reversed(old.launches)
                    if user != number and not order.precedes(user, number)
                ),
                None,
            )
            if later is None:
                new.replaces, new.refusal = old, ""
                replaced.add(old)
            else:
                reader = launches[later].instructions[0].node.name
                new.refusal = f"{new.name} does not overwrite {old.name}: {reader} still reads it"


def _best_fit(sizes: list[int], users: list[list[int]], order: Order) -> list[int]:
    """Place the largest first, each in the tightest gap among those that may be live at the same time."""
    streams = len(order.finished[0])
    born = np.array(
        [
            [min(order.finished[launch][s] for launch in launches) for s in range(streams)]
            for launches in users
        ]
    )
    dies = np.zeros_like(born)
    for index, launches in enumerate(users):
        for launch in sorted(launches):
            dies[index, order.streams[launch]] = launch + 1
    ranking = sorted(range(len(sizes)), key=lambda index: -sizes[index])
    born, dies = born[ranking], dies[ranking]
    starts, ends = np.zeros((2, len(sizes)), np.int64)
    offsets = [0] * len(sizes)
    for rank, index in enumerate(ranking):
        is_apart = (dies[:rank] <= born[rank]).all(1) | (dies[rank] <= born[:rank]).all(1)
        offsets[index] = _tightest_gap(starts[:rank][~is_apart], ends[:rank][~is_apart], sizes[index])
        starts[rank], ends[rank] = offsets[index], offsets[index] + sizes[index]
    return offsets


def _tightest_gap(starts: NDArray[np.int64], ends: NDArray[np.int64], size: int) -> int:
    by_start = starts.argsort(kind="stable")
    floors = np.concatenate([[0], np.maximum.accumulate(ends[by_start])])
    room = starts[by_start] - floors[:-1]
    (fitting,) = (room >= size).nonzero()
    return int(floors[fitting[room[fitting].argmin()]] if fitting.size else floors[-1])
