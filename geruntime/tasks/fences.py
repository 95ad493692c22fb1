"""Which bytes of its workspace each task may touch. Under AddressSanitizer, the executor poisons all the others."""

from array import array
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain

from geruntime.graph.dims import Sizes
from geruntime.tasks.definitions import (
    InstructionTask,
    KernelTask,
    PrebuiltTask,
    Region,
    SubgraphTask,
    SwapTask,
    Task,
)

# An offset from the start of the arena, and a size.
ByteRange = tuple[int, int]


def fence_table(
    tasks: Sequence[Task], sizes: Sizes, scratches: Sequence[int], tile_bytes: int
) -> "array[int]":
    """Return where each task's ranges begin in the table, where the last one's end, and then the ranges.

    `scratches` has the offset of each worker's tiles, which its private values follow after `tile_bytes`.
    """
    # A buffer that is swapped may lie where any other such does.
    swapped = {x for task in tasks if isinstance(task, SwapTask) for x in _ranges(task, sizes, (), 0)}
    own = [set(_ranges(task, sizes, scratches, tile_bytes)) for task in tasks]
    ranges = [list(chain.from_iterable(x | swapped if x & swapped else x)) for x in own]
    return array("q", chain(accumulate(map(len, ranges), initial=len(tasks) + 1), *ranges))


def _ranges(task: Task, sizes: Sizes, scratches: Sequence[int], tile_bytes: int) -> Iterator[ByteRange]:
    if isinstance(task, SubgraphTask):
        yield from ((scratch + tile_bytes, task.private_bytes) for scratch in scratches)
        for member in task.members:
            yield from _ranges(member, sizes, scratches, tile_bytes)
    if isinstance(task, InstructionTask):
        for operand, address in zip(task.instruction.operands, task.addresses, strict=False):
            if address.region is Region.ARENA:
                yield address.offset - sizes(operand.offset), sizes(operand.buffer.nbytes)
    if isinstance(task, PrebuiltTask):
        yield from ((scratch, task.instruction.tile_bytes) for scratch in scratches)
    if isinstance(task, KernelTask):
        yield from ((scratch, task.tiling.tile_bytes) for scratch in scratches)
        for workspace in task.addresses[len(task.instruction.operands) :]:
            yield workspace.offset, task.tiling.workspace_bytes
