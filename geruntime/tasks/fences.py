"""Which bytes of its workspace each task may touch. Under AddressSanitizer, the executor poisons all the others."""

from array import array
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain

from geruntime.graph.dims import Sizes
from geruntime.tasks.definitions import KernelTask, Region, SubgraphTask, Task, WorkTask

# An offset from the start of the arena, and a size.
Window = tuple[int, int]


def window_table(
    tasks: Sequence[Task], sizes: Sizes, scratches: Sequence[int], tile_bytes: int
) -> "array[int]":
    """Return where each task's windows begin in the table, where the last one's end, and then the windows.

    `scratches` has the offset of each worker's tiles, which its private values follow after `tile_bytes`.
    """
    windows = [list(chain.from_iterable(_windows(task, sizes, scratches, tile_bytes))) for task in tasks]
    return array("q", chain(accumulate(map(len, windows), initial=len(tasks) + 1), *windows))


def _windows(task: Task, sizes: Sizes, scratches: Sequence[int], tile_bytes: int) -> Iterator[Window]:
    if isinstance(task, SubgraphTask):
        yield from ((scratch + tile_bytes, task.private_bytes) for scratch in scratches)
        for member in task.members:
            yield from _windows(member, sizes, scratches, tile_bytes)
    if isinstance(task, WorkTask):
        for port, address in zip(task.work.ports, task.addresses, strict=False):
            if address.region is Region.ARENA:
                yield address.offset - sizes(port.offset), sizes(port.buffer.nbytes)
    if isinstance(task, KernelTask):
        yield from ((scratch, task.tiling.tile_bytes) for scratch in scratches)
        for workspace in task.addresses[len(task.work.ports) :]:
            yield workspace.offset, task.tiling.workspace_bytes
