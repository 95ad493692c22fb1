"""Has each kernel judged by the vendor's compiler, and run on the CPU beside the reference engine."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.lib.stride_tricks import as_strided

from geruntime.compiler.program import Buffer
from geruntime.core.dtypes import BFLOAT16, FLOAT16, FLOAT32
from geruntime.core.errors import GeRuntimeError
from geruntime.devices.ascend.chip import Chip
from geruntime.devices.ascend.emulation import GUARD, build, launch
from geruntime.devices.ascend.kernels import VectorKernel
from geruntime.devices.ascend.tools import LLVM_HINT, LLVM_TOOLS, ToolError, Verdict, judge, llvm_tool
from geruntime.graph.dims import NO_SIZES, Sizes
from geruntime.graph.draws import Draw, Shuffle
from geruntime.graph.ir import Graph, Node
from geruntime.graph.op import Kind
from geruntime.graph.reference import each_value
from geruntime.graph.reference_ops import Array

# By the narrowest float in a kernel: a few of its roundings, or for float32 those of a long sum.
TOLERANCES = {FLOAT32: 1e-4, FLOAT16: 2**-8, BFLOAT16: 2**-5}


@dataclass(frozen=True, slots=True)
class KernelCheck:
    """What became of one kernel."""

    name: str
    symbol: str
    # The bytes of the Unified Buffer in our plan, and in the vendor's, which has 0 if it turned the kernel down.
    planned_bytes: int
    vendor_bytes: int
    # Its largest error on the CPU, if it ran there, and else why it did not.
    error: float | None = None
    not_run: str | None = None
    failure: str | None = None

    def __str__(self) -> str:
        if self.failure:
            return f"{self.name}: FAILED: {self.failure}"
        ran = (
            f"not run: {self.not_run}"
            if self.error is None
            else f"agrees on the CPU (error {self.error:.1e})"
        )
        return f"{self.name}: accepted with {self.vendor_bytes:,} bytes of the Unified Buffer; {ran}"


@dataclass(frozen=True, repr=False)
class Check:
    """What `plan.check()` did. Nothing in it ran on an NPU."""

    chip: Chip
    kernels: list[KernelCheck]

    @property
    def accepted(self) -> int:
        """How many kernels the vendor's compiler accepted."""
        return sum(x.vendor_bytes > 0 for x in self.kernels)

    @property
    def agreed(self) -> int:
        """How many ran on the CPU, and gave what the reference engine gives."""
        return sum(x.error is not None and not x.failure for x in self.kernels)

    @property
    def summary(self) -> str:
        """Both counts in a sentence, with the reasons why any kernel was not run."""
        reasons = "; ".join(dict.fromkeys(x.not_run for x in self.kernels if x.not_run))
        return (
            f"bishengir-compile accepted {self.accepted} of {len(self.kernels)} kernels for {self.chip.name}, "
            f"and {self.agreed} ran on the CPU and agreed with the reference engine"
            f"{f' (not run: {reasons})' if reasons else ''}. Nothing ran on an NPU."
        )

    def __repr__(self) -> str:
        return self.summary


class CheckError(GeRuntimeError):
    """A kernel was turned down, or gave a wrong result. `check` has what became of each."""

    check: Check


def check_kernels(
    chip: Chip,
    kernels: Sequence[VectorKernel],
    graph: Graph,
    feeds: Mapping[str, Array],
    sizes: Sizes,
    run: bool | None,
) -> Check:
    """Check each kernel on its own, with the inputs that the reference engine computes from `feeds`."""
    missing = [name for name in LLVM_TOOLS if not llvm_tool(name)]
    not_run = f"{', '.join(missing)} cannot be found; {LLVM_HINT}" if missing else None
    if run and not_run:
        raise GeRuntimeError(f"running a kernel on the CPU needs MLIR's and LLVM's tools, and {not_run}")
    if run is False:
        not_run = "run=False"
    elif any(isinstance(node.op, Draw | Shuffle) for node in graph.walk()):
        not_run = "computing the inputs would draw from the graph's generator"
    wanted = {node for kernel in kernels for node in _transferred(kernel).values()}
    wanted.update(*map(_terms, wanted.copy()))
    values = {} if not_run else {node: value for node, value in each_value(graph, feeds) if node in wanted}
    verdicts: dict[str, tuple[Path, Verdict]] = {}
    programs: dict[str, Path] = {}
    results = []
    with TemporaryDirectory() as root:
        for kernel in kernels:
            source = kernel.source
            if source not in verdicts:
                (folder := Path(root, str(len(verdicts)))).mkdir()
                verdicts[source] = folder, judge(chip, source, folder)
            folder, verdict = verdicts[source]
            result = KernelCheck(
                kernel.name, kernel.symbol, kernel.tiling.buffer.total_bytes, verdict.buffer_bytes
            )
            if verdict.error:
                result = replace(result, failure=f"bishengir-compile turned it down: {verdict.error}")
            elif not values.keys() >= set(_transferred(kernel).values()):
                result = replace(result, not_run=not_run or "a loop or a branch holds the kernel")
            else:
                try:
                    programs[source] = programs.get(source) or build(source, len(kernel.arguments), folder)
                    result = _compared(result, kernel, programs[source], values, sizes)
                except ToolError as error:
                    result = replace(result, failure=f"on the CPU, {error}")
            results.append(result)
    check = Check(chip, results)
    if failed := [str(x) for x in results if x.failure]:
        failure = CheckError("\n".join([check.summary, *failed]))
        failure.check = check
        raise failure
    return check


def _transferred(kernel: VectorKernel) -> dict[int, Node]:
    """Return the node of each load and store."""
    return {number: kernel.instruction.value_nodes[number] for number in kernel.instruction.ir.transfers}


def _terms(node: Node) -> tuple[Node, ...]:
    """Return the terms of a value that is a sum, or a pick from one. It keeps their roundings even if they cancel."""
    while node.op.kind is Kind.VIEW or node.op.name in ("absolute", "negative", "max", "min"):
        node = node.inputs[0]
    return node.inputs if node.op.name in ("add", "subtract", "sum") else ()


def _typical(x: Array) -> float:
    """Return the median size of the elements that are finite and not zero."""
    sizes = np.abs(x.astype(np.float64))
    sizes = sizes[np.isfinite(sizes) & (sizes != 0)]
    return float(np.median(sizes)) if sizes.size else 0.0


def _compared(
    result: KernelCheck, kernel: VectorKernel, program: Path, values: Mapping[Node, Array], sizes: Sizes
) -> KernelCheck:
    """Run a kernel. It must write the reference engine's values where it stores, and nothing anywhere else."""
    ir = kernel.tiling.program.ir
    before: dict[Buffer, Array] = {
        x: np.full(sizes(x.nbytes), GUARD, np.uint8).view(x.node.dtype.numpy) for x in kernel.arguments
    }
    expected: dict[Buffer, Array] = {}
    scales: dict[Buffer, float] = {}
    for number, node in _transferred(kernel).items():  # the loads come first
        (access,) = ir.instructions[number].accesses
        operand, flat = kernel.instruction.operands[access.operand], np.ravel(values[node])
        if ir.instructions[number].kind is Kind.LOAD:
            before[operand.buffer] = flat
            continue
        scales[operand.buffer] = min((_typical(values[term]) for term in _terms(node)), default=0)
        start = sizes(operand.offset) // flat.itemsize
        shape = [n if stride else 1 for n, stride in zip(kernel.tiling.extents, access.strides, strict=True)]
        strides = [stride * flat.itemsize for stride in NO_SIZES.shape(access.strides)]
        whole = expected.setdefault(operand.buffer, before[operand.buffer].copy())
        bits = f"u{flat.itemsize}"
        as_strided(whole.view(bits)[start:], shape, strides)[...] = as_strided(
            flat.view(bits)[start:], shape, strides
        )
    after = launch(program, kernel.tiling.cores, [before[x] for x in kernel.arguments])
    error, name = max(
        (_error(got, expected.get(x, before[x]), scales.get(x, 0)), x.node.name)
        for x, got in zip(kernel.arguments, after, strict=True)
    )
    tolerance = max(TOLERANCES.get(inst.dtype, 0) for inst in ir.instructions)
    failure = f"on the CPU, {name} differs from the reference engine's by {error:.1e}, where {tolerance:.1e} is allowed"
    return replace(result, error=error, failure=failure if error > tolerance else None)


@np.errstate(all="ignore")
def _error(got: Array, wanted: Array, scale: float) -> float:
    """Return the largest difference, relative to the wanted element plus a typical one, or `scale` if more."""
    if got.tobytes() == wanted.tobytes():
        return 0.0
    if wanted.dtype.kind in "biu":
        return math.inf
    # The least that a float16 can differ by is large beside its smallest values.
    floor = float(np.finfo(np.float16 if wanted.dtype == np.float16 else np.float32).tiny)
    got, wanted = got.astype(np.float64), wanted.astype(np.float64)
    typical = max(_typical(wanted), scale, floor)
    differs = (got != wanted) & ~(np.isnan(got) & np.isnan(wanted))
    errors = np.abs(got - wanted)[differs] / (np.abs(wanted[differs]) + typical)
    return float(np.nan_to_num(errors, nan=math.inf, posinf=math.inf).max(initial=0))
