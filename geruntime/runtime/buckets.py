"""One plan for a range of sizes: tiles and an arena with room to spare, and the limits within which they serve.

A result's bits never depend on the bucket. Tiles decide the order of a sum only in a kernel that has several tiling
cases, so such a kernel is tiled again for each call's sizes, just as an exact plan would tile it.
"""

import math
from collections.abc import Callable, Iterator, Sequence, Set
from functools import cache
from typing import TypeAlias

from geruntime.compiler import cases
from geruntime.compiler.launches import make_launches
from geruntime.compiler.loop_ir import LoopIR
from geruntime.compiler.nests import MAX_NEST_WORK, Works
from geruntime.compiler.program import Buffer
from geruntime.compiler.tiling import Tiling
from geruntime.devices.backend import Runner
from geruntime.graph import dims
from geruntime.graph.dims import Dim, Sizes
from geruntime.graph.ir import Graph
from geruntime.graph.limits import shape_violation
from geruntime.runtime.kernels import Kernels
from geruntime.tasks.patcher import Patcher
from geruntime.tasks.task_def import ModelTaskDef

# A capacity is twice the size, and at least this for an extent and for a buffer.
MIN_EXTENT = 16
MIN_BYTES = 1 << 16
# Beyond this much, what is spare is an eighth: such a run takes far longer than planning it.
MAX_DOUBLED = 1 << 24
# Tiles for much more would leave threads idle.
MAX_SHRINKAGE = 3

# A dimension, and the least and the greatest value that it may have.
Limit: TypeAlias = tuple[Dim, int, int]
_LOWEST, _HIGHEST = -(2**63), 2**63 - 1


class _Capacities(Sizes):
    """Gives for each dimension the most that the bucket takes, and notes that as a limit.

    Each has its own, since a dimension such as n - m or n % 4 is not largest where the symbols are.
    """

    def __init__(self, sizes: Sizes, varying: Set[str]) -> None:
        super().__init__(sizes.values)
        self._sizes, self._varying = sizes, varying
        self._capacities: dict[Dim, int] = {}

    def varies(self, dim: Dim) -> bool:
        return not isinstance(dim, int) and not self._varying.isdisjoint(dims.symbols_in(dim))

    def __call__(self, dim: Dim, least: int = MIN_EXTENT) -> int:
        if dim not in self._capacities:
            size = self._sizes(dim)
            spare = max(min(size, MAX_DOUBLED), size // 8)
            self._capacities[dim] = max(size + spare, least) if self.varies(dim) else size
        return self._capacities[dim]

    def room_for(self, buffer: Buffer) -> int:
        return self(buffer.nbytes, MIN_BYTES)

    def limits(self) -> list[Limit]:
        return [(dim, _LOWEST, capacity) for dim, capacity in self._capacities.items() if self.varies(dim)]


def varying_symbols(graph: Graph, before: Sizes | None, sizes: Sizes) -> set[str]:
    """Return the symbols that a new bucket leaves open: the sizes that have just changed, and with them any strides.

    A size of 0 or 1 stays fixed, since work on one row is tiled unlike any other.
    """
    values, given = sizes.values, graph.given_labels
    changed = {
        label for label in given if before and values[label] > 1 and values[label] != before.values[label]
    }
    return changed and changed | (values.keys() - given)


def plan_bucket(
    graph: Graph,
    kernels: Kernels,
    loops: Sequence[Works],
    sizes: Sizes,
    varying: Set[str],
    threads: int,
    new_executor: Callable[[ModelTaskDef], Runner],
) -> Patcher | None:
    """Plan for these sizes and for others near them in the `varying` symbols, unless those could be past a limit."""
    capacities = _Capacities(sizes, varying)
    if any(shape_violation(capacities.shape(shape)) for shape in graph.dynamic_shapes):
        return None
    retiled = {
        ir: kernels.tiling(ir, sizes, threads)
        for ir in kernels.cases
        if _may_change_order(kernels, ir, capacities, threads)
    }

    @cache
    def tile(ir: LoopIR, threads: int) -> Tiling:
        return retiled.get(ir) or kernels.tiling(ir, capacities, threads)

    def retile(ir: LoopIR, sizes: Sizes) -> Tiling | None:
        tiling, first = kernels.tiling(ir, sizes, threads), retiled[ir]
        return (
            tiling
            if tiling.key == first.key and tiling.workspace_bytes <= 2 * first.workspace_bytes
            else None
        )

    # A subgraph's slices have to divide its extents.
    launches = make_launches(kernels.program, sizes, tile, threads, subgraphs=False)
    for launch in launches:
        if launch.workspace:
            launch.workspace.nbytes *= 2
    first = kernels.schedule(launches, sizes, threads, capacities.room_for, {}).task_def
    limits = [
        *capacities.limits(),
        *_symbol_limits(graph, sizes, varying),
        *_graph_limits(graph, loops, sizes),
    ]
    return Patcher(
        first,
        varies=capacities.varies,
        limits=limits,
        retiled=retiled,
        retile=retile,
        new_executor=new_executor,
    )


def _may_change_order(kernels: Kernels, ir: LoopIR, capacities: _Capacities, threads: int) -> bool:
    """Tell whether some sizes in the bucket might give a kernel another case or other parts than others do."""
    first, *others = kernels.cases[ir]
    if not others or not any(map(capacities.varies, [*ir.extents, *(x.size for x in ir.instructions)])):
        return False
    length = math.prod(capacities(ir.extents[axis]) for axis in ir.inner)
    is_short = bool(ir.inner) and length < (
        cases.MIN_SPLIT_COLUMN if first.schedule.is_across else cases.MIN_SPLIT_ROW
    )
    return not is_short or kernels.tiling(ir, capacities, threads).key > 0


def _symbol_limits(graph: Graph, sizes: Sizes, varying: Set[str]) -> Iterator[Limit]:
    for label, size in sizes.values.items():
        if label not in varying:
            yield dims.symbol(label), size, size
        elif label in graph.given_labels:
            yield dims.symbol(label), 2 if size <= MIN_EXTENT else size // MAX_SHRINKAGE, _HIGHEST


def _graph_limits(graph: Graph, loops: Sequence[Works], sizes: Sizes) -> Iterator[Limit]:
    """Yield what keeps the graph's requirements met, and each loop the nest or the kernels that it is."""
    for fact in graph.requirements:
        yield fact.dim - next(x for x in fact.allowed if sizes(x) == sizes(fact.dim)), 0, 0
    for dim in {dim for shape in graph.dynamic_shapes for dim in shape}:
        yield dim, 0, _HIGHEST
    for works in loops:
        if sizes(largest := max(works, key=sizes, default=0)) > MAX_NEST_WORK:
            yield largest, MAX_NEST_WORK + 1, _HIGHEST
        else:
            yield from ((work, _LOWEST, MAX_NEST_WORK) for work in works)
