"""The instruction sets that kernels are built for. setup.py reads this file too, so it imports nothing of ours."""

from typing import NamedTuple


class InstructionSet(NamedTuple):
    """What the prebuilt kernels and the generated ones are compiled for."""

    register_bytes: int
    registers: int
    flags: tuple[str, ...] = ()

    @property
    def block_vectors(self) -> int:
        """The width of a product's block of sums, which with its six rows fills three quarters of the registers."""
        return self.registers // 8

    def product_flags(self, itemsize: int) -> list[str]:
        """Return what gives product.c its geometry, for elements of `itemsize` bytes."""
        return [f"-DGE_LANES={self.register_bytes // itemsize}", f"-DBLOCK_VECTORS={self.block_vectors}"]


_AVX2 = ("-mavx2", "-mfma", "-mf16c")

INSTRUCTION_SETS = {
    "baseline": InstructionSet(16, 16),
    "avx2": InstructionSet(32, 16, _AVX2),
    "avx512": InstructionSet(64, 32, (*_AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl")),
    "neon": InstructionSet(16, 32),
}
