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


class IntegerKernels(NamedTuple):
    """One build of the products of bytes."""

    instruction_set: str
    # A block of sums in registers.
    rows: int
    vectors: int
    # What the processor needs besides, for an instruction that adds four products of bytes to each 32-bit sum.
    dot_flags: tuple[str, ...] = ()
    # Whether that takes both operands as signed.
    is_signed: bool = False

    @property
    def settings(self) -> list[str]:
        """What gives bytes.c and rounded.c their geometry and their instruction."""
        lanes = INSTRUCTION_SETS[self.instruction_set].register_bytes // 4
        values = {"GE_LANES": lanes, "DOT_ROWS": self.rows, "DOT_VECTORS": self.vectors}
        values |= {"DOT_PRODUCT": bool(self.dot_flags), "SIGNED_DOT": self.is_signed}
        return [f"-D{name}={value:d}" for name, value in values.items()]


INTEGER_KERNELS = {
    "baseline": IntegerKernels("baseline", 2, 4),
    "avx2": IntegerKernels("avx2", 5, 2),
    "avx_vnni": IntegerKernels("avx2", 6, 2, ("-mavxvnni",)),
    "avx512": IntegerKernels("avx512", 6, 2),
    "avx512_vnni": IntegerKernels("avx512", 6, 4, ("-mavx512vnni",)),
    "neon": IntegerKernels("neon", 3, 4),
    "neon_dot": IntegerKernels("neon", 6, 4, ("-march=armv8.2-a+dotprod",), is_signed=True),
}
