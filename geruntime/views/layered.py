"""Places the boxes of an acyclic graph in layers, after Sugiyama, Tagawa and Toda.

Positions are along the flow and across it, so the same layout serves a drawing that runs down or to the right.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate, pairwise
from statistics import fmean

LAYER_GAP = 30
BOX_GAP = 14
LANE_GAP = 8
SWEEPS = 4

Point = tuple[float, float]


@dataclass(eq=False, slots=True)
class Slot:
    """The room in one layer for a box, or for a lane through which edges pass."""

    length: float
    breadth: float
    layer: int
    # Of its middle.
    along: float = 0
    across: float = 0
    before: list[Slot] = field(default_factory=list)
    after: list[Slot] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Arrangement:
    """Where everything goes."""

    boxes: list[Slot]
    # Each runs straight, bends between two layers, and runs straight again; and whether it then meets a box.
    links: list[tuple[tuple[Point, Point, Point, Point], bool]]
    length: float
    breadth: float


@lru_cache(maxsize=16)  # a cell is run again, and a widget drawn again on each click
def lay_out(extents: tuple[Point, ...], needs: tuple[tuple[int, ...], ...]) -> Arrangement:
    """Place boxes, given each one's length and breadth, and the earlier ones that it has an edge from."""
    readers: list[list[int]] = [[] for _ in extents]
    boxes: list[Slot] = []
    for number, (extent, sources) in enumerate(zip(extents, needs, strict=True)):
        boxes.append(Slot(*extent, layer=max((boxes[source].layer + 1 for source in sources), default=0)))
        for source in sources:
            readers[source].append(number)
    for number in reversed(range(len(boxes))):  # as late as can be, where that shortens edges
        if len(readers[number]) > len(needs[number]):
            boxes[number].layer = min(boxes[reader].layer for reader in readers[number]) - 1

    layers: list[list[Slot]] = [[] for _ in range(max((box.layer + 1 for box in boxes), default=0))]
    for box, own in zip(boxes, readers, strict=True):
        # All the edges from one box share a lane, so a mask that every layer reads is one line.
        lane = [
            box,
            *(Slot(0, 0, n) for n in range(box.layer + 1, max((boxes[r].layer for r in own), default=0))),
        ]
        for first, second in [
            *pairwise(lane),
            *((lane[boxes[r].layer - box.layer - 1], boxes[r]) for r in own),
        ]:
            first.after.append(second)
            second.before.append(first)
        for slot in lane:
            layers[slot.layer].append(slot)
    _arrange(layers)
    return _measured(boxes, layers)


def _arrange(layers: list[list[Slot]]) -> None:
    """Sweep to and fro, moving each slot towards its neighbours in the layer just visited."""
    for layer in layers:
        _pack(layer, dict.fromkeys(layer, 0.0))
    for sweep in range(2 * SWEEPS + 1):
        for layer in layers[:: -1 if sweep % 2 else 1]:
            wanted = {}
            for slot in layer:
                neighbours = slot.after if sweep % 2 else slot.before
                # Like goes with like: boxes line up in a spine, and lanes run straight beside it.
                alike = [x for x in neighbours if bool(x.length) == bool(slot.length)] or neighbours
                wanted[slot] = fmean(x.across for x in alike) if alike else slot.across
            layer.sort(key=wanted.__getitem__)
            _pack(layer, wanted)


def _pack(layer: list[Slot], wanted: dict[Slot, float]) -> None:
    """Put slots as near their wishes as their order and breadths allow, by pooling adjacent violators."""
    gaps = (
        (a.breadth + b.breadth) / 2 + (BOX_GAP if a.length or b.length else LANE_GAP)
        for a, b in pairwise(layer)
    )
    offsets = list(accumulate(gaps, initial=0.0))
    pools: list[tuple[float, float, int]] = []
    for slot, offset in zip(layer, offsets, strict=False):
        weight = max(slot.breadth, 1) ** 2  # a small box gives way to a large one
        position, members = wanted[slot] - offset, 1
        while pools and pools[-1][0] > position:
            other, other_weight, others = pools.pop()
            position = (position * weight + other * other_weight) / (weight + other_weight)
            weight, members = weight + other_weight, members + others
        pools.append((position, weight, members))
    positions = (position for position, _, members in pools for _ in range(members))
    for slot, position, offset in zip(layer, positions, offsets, strict=False):
        slot.across = position + offset


def _measured(boxes: list[Slot], layers: list[list[Slot]]) -> Arrangement:
    slots = [slot for layer in layers for slot in layer]
    least = min((slot.across - slot.breadth / 2 for slot in slots), default=0)
    lengths = [max((slot.length for slot in layer), default=0) for layer in layers]
    starts = list(accumulate((length + LAYER_GAP for length in lengths), initial=0.0))
    for slot in slots:
        slot.across -= least
        slot.along = starts[slot.layer] + lengths[slot.layer] / 2
    links = []
    for slot in slots:
        slot.before.sort(key=lambda source: source.across)
        spacing = min(12, slot.breadth / (len(slot.before) + 1))
        for position, source in enumerate(slot.before):
            port = slot.across + (position - (len(slot.before) - 1) / 2) * spacing
            points = (
                (source.along + source.length / 2, source.across),
                (starts[slot.layer] - LAYER_GAP, source.across),
                (starts[slot.layer], port),
                (slot.along - slot.length / 2, port),
            )
            links.append((points, bool(slot.length)))
    breadth = max((slot.across + slot.breadth / 2 for slot in slots), default=0)
    return Arrangement(boxes, links, max(starts[-1] - LAYER_GAP, 0), breadth)
