"""Plans the memory inside one kernel: which tiles share a block. The rules are those of the Graph Engine's AutoFuse.

The planner hands out blocks, not addresses. Their sizes follow from the tile sizes, which each shape chooses.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, IntEnum, StrEnum, auto


class Level(IntEnum):
    """How much of a tile a tensor spans. Live ranges of one level waste little of a shared block."""

    SCALAR = 0
    MEDIUM = 1
    LARGEST = 2


class BlockKind(StrEnum):
    """What a block was opened for."""

    COPY_IN = auto()
    COPY_OUT = auto()
    LOOP_TEMPORARY = auto()
    TEMPORARY = auto()
    CALC = auto()

    @property
    def is_queue(self) -> bool:
        """Whether it stands between the kernel and global memory."""
        return self in (BlockKind.COPY_IN, BlockKind.COPY_OUT)


class Unit(Enum):
    """The part of the machine that runs a node."""

    LOAD = auto()
    COMPUTE = auto()
    STORE = auto()


@dataclass(eq=False, slots=True)
class TileTensor:
    """Values that cannot stay in registers."""

    purpose: str
    # Bytes for each point of the tile's `axes`.
    itemsize: int
    axes: tuple[int, ...]
    level: Level = Level.LARGEST
    # For a temporary that has to outlast the turns of a loop.
    loop_axis: int | None = None


@dataclass(eq=False, slots=True)
class TileNode:
    """One moment of a kernel: a transfer, or a pass over the tile."""

    unit: Unit
    inputs: Sequence[TileTensor] = ()
    outputs: Sequence[TileTensor] = ()
    temporaries: Sequence[TileTensor] = ()
    loop_axes: frozenset[int] = frozenset()
    allows_in_place: bool = False
    is_reduction: bool = False
    no_reuse_inputs: bool = False
    no_reuse_outputs: Sequence[int] = ()


@dataclass(eq=False, slots=True)
class LiveRange:
    """Tensors that move into a block together: one on top of another, or side by side if they are loads."""

    tensors: list[TileTensor]
    kind: BlockKind
    start: int
    end: float
    loop_axes: frozenset[int]
    is_reusable: bool = True
    can_reuse: bool = True

    @property
    def level(self) -> Level:
        """The level of its largest tensor."""
        return max(tensor.level for tensor in self.tensors)

    @property
    def is_side_by_side(self) -> bool:
        """Whether each tensor has bytes of its own."""
        return self.kind is BlockKind.COPY_IN

    def overlaps(self, other: "LiveRange") -> bool:
        """Tell whether the two may not share a block. What is never freed shares with nobody."""
        return math.inf in (self.end, other.end) or (self.start <= other.end and other.start <= self.end)

    def absorb(self, other: "LiveRange") -> None:
        """Take in the tensors of `other`."""
        self.tensors += other.tensors
        self.start, self.end = min(self.start, other.start), max(self.end, other.end)
        self.loop_axes |= other.loop_axes
        if other.kind is BlockKind.COPY_OUT:
            self.kind = other.kind
        if (self.is_reusable, self.can_reuse) != (other.is_reusable, other.can_reuse):
            self.is_reusable = self.can_reuse = False


@dataclass(eq=False, slots=True)
class Block:
    """A stretch of tile memory. Queues and plain buffers are numbered separately."""

    kind: BlockKind
    number: int
    # The Graph Engine's buf_num: how many tiles it holds at once.
    slots: int
    live_ranges: list[LiveRange] = field(default_factory=list)

    @property
    def name(self) -> str:
        """What generated code calls it."""
        return f"{'queue' if self.kind.is_queue else 'buffer'}{self.number}"

    @property
    def level(self) -> Level:
        """The level of its largest live range."""
        return max(live_range.level for live_range in self.live_ranges)

    def is_free_for(self, newcomer: LiveRange) -> bool:
        """Tell whether `newcomer` would disturb nobody."""
        return all(
            live_range.is_reusable and not live_range.overlaps(newcomer) for live_range in self.live_ranges
        )


def plan_tiles(nodes: Sequence[TileNode], *, queue_slots: int, loads_whole_rows: bool = False) -> list[Block]:
    """Return the blocks for the tensors of `nodes`, which are in running order."""
    readers: defaultdict[TileTensor, list[int]] = defaultdict(list)
    for time, node in enumerate(nodes):
        for tensor in node.inputs:
            readers[tensor].append(time)
    live_ranges = _describe(nodes, readers, loads_whole_rows)
    _group(nodes, readers, live_ranges)
    ordered = sorted(dict.fromkeys(live_ranges.values()), key=lambda live_range: live_range.start)
    blocks: list[Block] = []

    def settle(live_range: LiveRange, candidates: list[Block]) -> Block:
        if candidates and live_range.can_reuse:
            block = min(candidates, key=lambda block: abs(block.level - live_range.level))
        else:
            number = sum(block.kind.is_queue == live_range.kind.is_queue for block in blocks)
            block = Block(live_range.kind, number, queue_slots if live_range.kind.is_queue else 1)
            blocks.append(block)
        block.live_ranges.append(live_range)
        return block

    def free(kind: BlockKind, live_range: LiveRange) -> list[Block]:
        return [block for block in blocks if block.kind is kind and block.is_free_for(live_range)]

    for kind in (BlockKind.COPY_IN, BlockKind.COPY_OUT):
        previous = None
        for live_range in (live_range for live_range in ordered if live_range.kind is kind):
            # Leaving the block just used alone lets its transfer overlap the next computation.
            candidates = free(kind, live_range)
            has_plenty = sum(block.kind is kind for block in blocks) > 2
            others = [block for block in candidates if block is not previous]
            previous = settle(live_range, others or (candidates if has_plenty else []))
    for time, node in enumerate(nodes):
        for tensor in node.temporaries:
            if tensor.loop_axis is None:
                live_range = LiveRange([tensor], BlockKind.TEMPORARY, time, time, node.loop_axes)
                settle(live_range, free(BlockKind.TEMPORARY, live_range)[:1])
            else:
                settle(LiveRange([tensor], BlockKind.LOOP_TEMPORARY, time, math.inf, node.loop_axes), [])
    for live_range in (live_range for live_range in ordered if live_range.kind is BlockKind.CALC):
        lent = [block for block in blocks if block.kind.is_queue and _may_borrow(live_range, block)]
        settle(live_range, free(BlockKind.TEMPORARY, live_range) or free(BlockKind.CALC, live_range) + lent)
    return blocks


def _describe(
    nodes: Sequence[TileNode], readers: dict[TileTensor, list[int]], loads_whole_rows: bool
) -> dict[TileTensor, LiveRange]:
    """Give each tensor a live range of its own."""
    live_ranges = {}
    after_reduction = False
    for time, node in enumerate(nodes):
        after_reduction |= node.is_reduction and not loads_whole_rows
        for position, tensor in enumerate(node.outputs):
            users = [nodes[reader] for reader in readers[tensor]]
            kind = BlockKind.COPY_IN if node.unit is Unit.LOAD else BlockKind.CALC
            if kind is BlockKind.CALC and any(user.unit is Unit.STORE for user in users):
                kind = BlockKind.COPY_OUT
            is_pinned = position in node.no_reuse_outputs or any(user.no_reuse_inputs for user in users)
            is_reusable = not (is_pinned or after_reduction or (kind is BlockKind.CALC and not tensor.axes))
            can_reuse = not (is_pinned or (node.is_reduction and kind is BlockKind.COPY_OUT))
            end = max(readers[tensor], default=time) if is_reusable else math.inf
            loop_axes = node.loop_axes.union(*(user.loop_axes for user in users))
            live_ranges[tensor] = LiveRange([tensor], kind, time, end, loop_axes, is_reusable, can_reuse)
    return live_ranges


def _group(
    nodes: Sequence[TileNode], readers: dict[TileTensor, list[int]], live_ranges: dict[TileTensor, LiveRange]
) -> None:
    """Join the loads that only one node reads, and put results on top of inputs that die for them."""

    def join(host: TileTensor, guest: TileTensor) -> None:
        live_ranges[host].absorb(live_ranges[guest])
        live_ranges[guest] = live_ranges[host]

    for node in nodes:
        private = [x for x in dict.fromkeys(node.inputs) if len(set(readers[x])) == 1]
        dying = [x for x in private if live_ranges[x].is_reusable]
        loads = [x for x in dying if live_ranges[x].kind is BlockKind.COPY_IN]
        for load in loads[1:]:
            join(loads[0], load)
        if not node.allows_in_place or len(node.outputs) != 1 or set(private) != set(node.inputs):
            continue
        (result,) = node.outputs
        hosts = [x for x in dying if x not in loads]
        is_same_width = all(x.itemsize == result.itemsize for x in private)
        if hosts and is_same_width and readers[result] and live_ranges[result].can_reuse:
            join(min(hosts, key=lambda x: (abs(x.level - result.level), -x.level)), result)


def _may_borrow(live_range: LiveRange, queue: Block) -> bool:
    """Tell whether a computed value may live in a queue between its transfers."""
    transfers = [other for other in queue.live_ranges if other.kind.is_queue]
    return (
        queue.is_free_for(live_range)
        and len(live_range.loop_axes) == 1
        and all(
            other.end < live_range.start and other.loop_axes == live_range.loop_axes for other in transfers
        )
        and (live_range.level is Level.SCALAR or queue.level is Level.LARGEST)
    )
