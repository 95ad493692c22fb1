"""Strided copies, casts and layouts on a GPU. Each is a loop IR of a load, a conversion and a store."""

from collections.abc import Sequence
from functools import cache, lru_cache

from geruntime.codegen.source import KernelSource
from geruntime.compiler.loop_ir import Access, LoopInstruction, LoopIR
from geruntime.compiler.tile_layout import TileLayout
from geruntime.core.dtypes import DType, as_dtype
from geruntime.core.tensor import Tensor, empty
from geruntime.devices.cuda.calls import Conversion
from geruntime.devices.cuda.cases import cases_for
from geruntime.devices.cuda.commands import CommandList
from geruntime.devices.cuda.compiler import CudaCompiler
from geruntime.devices.cuda.dialect import emit_kernel
from geruntime.devices.cuda.driver import api, call
from geruntime.devices.cuda.kernel_call import KernelCall, Pointer
from geruntime.devices.cuda.tiling import choose_blocks
from geruntime.graph import dims
from geruntime.graph.dims import Dim, Sizes
from geruntime.graph.op import Kind
from geruntime.graph.reference_ops import is_narrow
from geruntime.transfer.layouts import TensorLayout, layout_of, subcopies

# An extent, and the strides of the destination and the source.
Axis = tuple[int, int, int]
# Shorter axes are built into a kernel, since they decide which axis its vectors run along.
LONG_AXIS = 8
MAX_PLANS = 1024


def _unsigned(size: int) -> DType:
    return as_dtype(f"uint{8 * size}")


def _merged(axes: Sequence[Axis]) -> list[Axis]:
    """Put axes in the destination's order, and join those that continue each other."""
    merged: list[Axis] = []
    for extent, to, source in sorted((axis for axis in axes if axis[0] != 1), key=lambda axis: -abs(axis[1])):
        if merged and merged[-1][1:] == (to * extent, source * extent):
            extent *= merged.pop()[0]
        merged.append((extent, to, source))
    return merged


def copy_ir(dst: DType, src: DType, saturate: bool, axes: Sequence[Axis]) -> tuple[LoopIR, Sizes]:
    """Return the loop IR of a copy whose strides count elements, with symbols for all that does not shape its code."""
    values: dict[str, int] = {}

    def named(label: str, value: int, *, is_literal: bool) -> Dim:
        values[label] = value
        return value if is_literal else dims.symbol(label)

    axes = axes or [(1, 1, 1)]
    extents = tuple(
        named(f"n{a}", x[0], is_literal=len(axes) > 1 and x[0] < LONG_AXIS) for a, x in enumerate(axes)
    )
    to, source = (
        tuple(named(f"s{side}{a}", x[side], is_literal=x[side] in (0, 1)) for a, x in enumerate(axes))
        for side in (1, 2)
    )
    instructions = [LoopInstruction(Kind.LOAD, src, accesses=(Access(0, source),))]
    if dst is not src or saturate:
        coded = _unsigned(dst.itemsize) if is_narrow(dst) else dst
        instructions.append(LoopInstruction(Kind.ELEMENTWISE, coded, Conversion(dst, saturate), (0,)))
    instructions.append(
        LoopInstruction(Kind.STORE, instructions[-1].dtype, None, (len(instructions) - 1,), (Access(1, to),))
    )
    return LoopIR(extents, frozenset(), tuple(instructions)), Sizes(values)


@cache
def copy_kernel(ir: LoopIR) -> tuple[list[TileLayout], KernelSource]:
    """Return the tiling cases and the source of a copy."""
    cases = cases_for(ir)
    return cases, emit_kernel(cases)


class Copier:
    """Plans and launches the copies of one GPU."""

    def __init__(self, compiler: CudaCompiler, processors: int) -> None:
        self._compiler = compiler
        self._processors = processors
        self._plan = lru_cache(MAX_PLANS)(self._new_plan)

    def copy(self, dst: Tensor, src: Tensor, saturate: bool, stream: int) -> list[Tensor]:
        """Queue a copy in the current context, and return the scratch tensors that it uses."""
        saturate = saturate and dst.dtype.kind in "fc"
        if dst.dtype is src.dtype and not saturate:
            if dst.is_dense and src.is_dense and dst.shape == src.shape:
                call(api.cuMemcpyDtoDAsync, dst.address, src.address, dst.nbytes, stream)
                return []
        elif not _is_aligned(src):  # Elements at odd addresses move as bytes, and are converted elsewhere.
            aligned = empty(src.shape, src.dtype, device=src.device)
            return [
                aligned,
                *self.copy(aligned, src, False, stream),
                *self.copy(dst, aligned, saturate, stream),
            ]
        elif not _is_aligned(dst):
            aligned = empty(dst.shape, dst.dtype, device=dst.device)
            return [
                aligned,
                *self.copy(aligned, src, saturate, stream),
                *self.copy(dst, aligned, False, stream),
            ]
        to, source = dst.address, src.address
        self._plan(layout_of(dst), layout_of(src), saturate, (to | source) % 8).replay([stream], [source, to])
        return []

    def _new_plan(self, dst: TensorLayout, src: TensorLayout, saturate: bool, low_bits: int) -> CommandList:
        commands = CommandList()
        for dst_offset, src_offset, axes in subcopies(dst, src):
            if dst.dtype is src.dtype and not saturate:
                launch = self.move([*axes, (dst.dtype.itemsize, 1, 1)], low_bits | dst_offset | src_offset)
            else:
                scaled = [
                    (n, to // dst.dtype.itemsize, source // src.dtype.itemsize) for n, to, source in axes
                ]
                launch = self._launch(*copy_ir(dst.dtype, src.dtype, saturate, _merged(scaled)))
            launch.add_to(commands, 0, [Pointer(0, src_offset), Pointer(1, dst_offset)])
        return commands

    def move(self, axes: Sequence[Axis], low_bits: int) -> KernelCall:
        """Plan to move bytes, in the widest words that the axes and the `low_bits` of the addresses allow."""
        merged = _merged(axes)
        run = next((axis for axis in merged if axis[1:] == (1, 1)), (1, 1, 1))
        rest = [axis for axis in merged if axis is not run]
        low_bits |= run[0] | 8
        for _, to, source in rest:
            low_bits |= to | source
        size = low_bits & -low_bits
        words = [*((n, to // size, source // size) for n, to, source in rest), (run[0] // size, 1, 1)]
        return self._launch(*copy_ir(_unsigned(size), _unsigned(size), False, _merged(words)))

    def _launch(self, ir: LoopIR, sizes: Sizes) -> KernelCall:
        cases, source = copy_kernel(ir)
        tiling = choose_blocks(cases, sizes, self._processors, has_cublas=False)
        data = [tiling.values[x] if isinstance(x, str) else sizes(x) for x in source.fields[tiling.key]]
        return KernelCall(self._compiler, source, tiling, [tiling.key, 0, *data])


def _is_aligned(tensor: Tensor) -> bool:
    unit = tensor.dtype.itemsize
    return tensor.address % min(unit, 8) == 0 and not any(stride % unit for stride in tensor.strides)
