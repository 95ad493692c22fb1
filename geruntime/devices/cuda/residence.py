"""What the plans of one graph share on a GPU."""

from collections.abc import Sequence

from geruntime.codegen.source import KernelSource
from geruntime.core.memory import Allocator
from geruntime.core.tensor import Tensor, allocate
from geruntime.devices.cuda.gpu import Gpu
from geruntime.graph.reference_ops import Array
from geruntime.transfer.batch import to_device

ARENA_ALIGNMENT = 256


class Residence:
    """A graph's kernels, its constants and an arena."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.tf32 = False
        self.sources: dict[str, KernelSource] = {}
        # By the identity of the array, which each entry keeps alive.
        self._constants: dict[int, tuple[Array, Tensor]] = {}
        self._arena: Tensor | None = None

    def constants(self, arrays: Sequence[Array]) -> list[Tensor]:
        """Return a program's constants on the GPU. The graph's programs for other strides share them."""
        if new := {id(array): array for array in arrays if id(array) not in self._constants}:
            copies = to_device(list(new.values()), self.gpu.name, allocator=self.gpu.allocator)
            self._constants.update(zip(new, zip(new.values(), copies, strict=True), strict=True))
        return [self._constants[id(array)][1] for array in arrays]

    def arena(self, size: int, allocator: Allocator | None) -> Tensor:
        """Return at least `size` aligned bytes. Runs follow each other on the default stream, so one serves all."""
        if self._arena is None or self._arena.nbytes < size:
            self._arena = None
            whole = allocate(size + ARENA_ALIGNMENT, "uint8", allocator, self.gpu.name)
            self._arena = whole[-whole.address % ARENA_ALIGNMENT :]
        return self._arena
