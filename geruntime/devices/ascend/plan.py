"""A model's plan for an Ascend chip: its vector kernels, the tasks that are not emitted, and the files to take away."""

import json
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from geruntime.compiler.arena import MemoryPlan, Order, plan_arena
from geruntime.compiler.launches import Launch
from geruntime.compiler.lowering import lower
from geruntime.compiler.options import NARROW_PASSES, Options
from geruntime.compiler.program import (
    Buffer,
    Instruction,
    Jump,
    KernelInstruction,
    Program,
    ReferenceInstruction,
    Space,
    Swap,
)
from geruntime.core.atomic_write import replacing
from geruntime.core.file_access import accessing
from geruntime.core.forks import cached_property
from geruntime.core.hooks import Displayable
from geruntime.devices.ascend.checking import Check, check_kernels
from geruntime.devices.ascend.chip import Chip, find_chip
from geruntime.devices.ascend.kernels import (
    KernelMaker,
    VectorKernel,
    fractal_shape,
    refuse_missing_dtypes,
    why_not_emitted,
)
from geruntime.devices.ascend.steps import NotEmitted
from geruntime.devices.ascend.tools import compile_arguments
from geruntime.graph import table
from geruntime.graph.convolution import Conv
from geruntime.graph.dims import Sizes
from geruntime.graph.ir import Graph, Node
from geruntime.graph.reference_ops import Array
from geruntime.graph.scatter import Scatter

# These lead to the CPU's own kernels.
CPU_PASSES = NARROW_PASSES | {"pack_weights", "block_channels", "thin_products", "split_batches", "nests"}


@dataclass(frozen=True, eq=False, slots=True)
class AscendTask:
    """One entry of the task list: a kernel, a copy for CANN's runtime, or work that is not emitted."""

    instruction: Instruction
    kernel: VectorKernel | None = None
    # Why it is not emitted.
    reason: str | None = None
    # For a matrix product, the shape of each operand in FRACTAL_NZ.
    fractal_shapes: tuple[tuple[int, ...], ...] = ()

    @property
    def name(self) -> str:
        """The name of the value that it gives."""
        return self.instruction.node.name

    @property
    def kind(self) -> str:
        """One of "kernel", "copy" and "not emitted"."""
        return "kernel" if self.kernel else "not emitted" if self.reason else "copy"

    @property
    def detail(self) -> str:
        """How it runs, or why it does not."""
        if self.kernel:
            tiling = self.kernel.tiling
            return f"{tiling.case} over {tiling.extents} in tiles of {tiling.tile}, on {tiling.cores} of the cores"
        operands = " by ".join(map(str, self.fractal_shapes))
        return f"{self.reason or 'a plain copy'}{f'; in FRACTAL_NZ, {operands}' if operands else ''}"

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name}: {self.detail}>"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AscendPlan(Displayable):
    """What a model would do on an Ascend chip for one set of inputs. It can be read, checked and saved, but not run."""

    chip: Chip
    program: Program
    sizes: Sizes
    tasks: list[AscendTask]
    memory: MemoryPlan
    # What `check` gives the reference engine.
    feeds: Mapping[str, Array]

    @property
    def graph(self) -> Graph:
        """The graph after the passes, whose nodes the kernels compute."""
        return self.program.graph

    @cached_property
    def kernels(self) -> list[VectorKernel]:
        """The vector kernels, in running order."""
        return [task.kernel for task in self.tasks if task.kernel]

    @property
    def notes(self) -> list[str]:
        """What is not emitted, and why."""
        return list(dict.fromkeys(f"{x.instruction.node.origin}: {x.detail}" for x in self.tasks if x.reason))

    def check(self, *, run: bool | None = None) -> Check:
        """Have the vendor's compiler judge each kernel, and run it on the CPU beside the reference engine.

        It runs them if MLIR's tools are installed, unless `run` says otherwise. If any kernel fails, it raises.
        """
        return check_kernels(self.chip, self.kernels, self.graph, self.feeds, self.sizes, run)

    def to_dict(self) -> dict[str, Any]:
        """Return the task list as plain data that `json.dumps` takes."""
        return {
            "target": self.chip.name,
            "memory_size": self.memory.arena_bytes,
            "inputs": list(self.graph.inputs),
            "outputs": list(self.graph.outputs),
            "tasks": list(map(self._task_record, self.tasks)),
        }

    def _task_record(self, task: AscendTask) -> dict[str, Any]:
        node = task.instruction.node
        record: dict[str, Any] = {"type": task.kind, "name": task.name, "origin": str(node.origin)}
        if task.kernel:
            record |= {"symbol": task.kernel.symbol, "block_dim": task.kernel.tiling.cores}
        elif task.reason:
            record |= {"op": node.op.name, "reason": task.reason}
        if task.fractal_shapes:
            record["fractal_nz"] = list(map(list, task.fractal_shapes))
        buffers = task.kernel.arguments if task.kernel else [x.buffer for x in task.instruction.operands]
        return record | {"arguments": [self._buffer_record(x, x in task.instruction.writes) for x in buffers]}

    def _buffer_record(self, buffer: Buffer, is_written: bool) -> dict[str, Any]:
        node, program = buffer.node, self.program
        record: dict[str, Any] = {"name": node.name, "space": buffer.space.value, "written": is_written}
        if buffer in self.memory.allocations:
            record["offset"] = self.memory.allocations[buffer].offset
        elif buffer.space in (Space.INPUT, Space.OUTPUT):
            record["index"] = (program.inputs if buffer.space is Space.INPUT else program.outputs).index(
                buffer
            )
        return record | {"dtype": node.dtype.name, "shape": list(self.sizes.shape(node.shape))}

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write each kernel, tiling.json, tasks.json and build.sh, which finishes the build where CANN is installed."""
        kernels = {kernel.symbol: kernel for kernel in self.kernels}
        commands = [shlex.join(["bishengir-compile", *compile_arguments(self.chip, x)]) for x in kernels]
        script = [
            "#!/bin/sh",
            "# Needs CANN's hivmc on the PATH.",
            "set -e",
            'cd "$(dirname "$0")"',
            *commands,
        ]
        files = {f"{symbol}.mlir": kernel.source for symbol, kernel in kernels.items()} | {
            "tiling.json": json.dumps({k: _tiling_record(x) for k, x in kernels.items()}, indent=1) + "\n",
            "tasks.json": json.dumps(self.to_dict(), indent=1) + "\n",
            "build.sh": "\n".join(script) + "\n",
        }
        with accessing(Path(folder, "tasks.json"), "write") as file:
            file.parent.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            with replacing(file.with_name(name)) as draft:
                draft.write_text(text)

    def __repr__(self) -> str:
        left = sum(task.reason is not None for task in self.tasks)
        return f"<Plan for {self.chip.name}: {len(self.kernels)} kernels, {left} tasks not emitted>"


def _tiling_record(kernel: VectorKernel) -> dict[str, Any]:
    tiling, buffer = kernel.tiling, kernel.tiling.buffer
    return {
        "case": tiling.case.value,
        "extents": tiling.extents,
        "tile": tiling.tile,
        "units": tiling.units,
        "block_dim": tiling.cores,
        "blocks": [
            {"name": x.name, "bytes": size, "slots": x.slots} for x, size in buffer.slot_bytes.items()
        ],
        "temporary_bytes": buffer.reserved_bytes,
        "buffer_bytes": buffer.total_bytes,
    }


def _takes_whole(node: Node) -> bool:
    """Keep as one task what would decompose into no vector work."""
    return isinstance(node.op, Scatter | Conv)


def plan_for(
    target: str, graph: Graph, options: Options, feeds: Mapping[str, Array], sizes: Sizes
) -> AscendPlan:
    """Plan a graph for a target, and for dense inputs of these sizes."""
    chip = find_chip(target)
    options = replace(options, disabled=options.disabled | CPU_PASSES, takes_whole=_takes_whole)
    *_, (_, optimised) = options.stages(graph)
    refuse_missing_dtypes(chip, optimised)
    program = lower(optimised, lambda node: not why_not_emitted(chip, node), options)
    maker = KernelMaker(chip, sizes)

    def task(instruction: Instruction) -> AscendTask:
        node = instruction.node
        match instruction:
            case KernelInstruction():
                try:
                    return AscendTask(instruction, maker.make(instruction))
                except NotEmitted as refusal:
                    return AscendTask(instruction, reason=str(refusal))
            case ReferenceInstruction():
                operands = node.inputs if isinstance(node.op, table.MatMul) else ()
                shapes = tuple(fractal_shape(x, sizes) for x in operands)
                return AscendTask(
                    instruction, None, why_not_emitted(chip, node) or "it runs on the host", shapes
                )
            case Jump() | Swap():
                return AscendTask(instruction, reason="the host steers a loop or a branch")
        return AscendTask(instruction)

    launches = [Launch([instruction]) for instruction in program.instructions]
    reuse, in_place = ("memory_reuse" not in options.disabled), ("in_place" not in options.disabled)
    order = Order.serial(len(launches))
    memory = plan_arena(launches, order, lambda x: sizes(x.nbytes), reuse=reuse, in_place=in_place)
    tasks = list(map(task, program.instructions))
    return AscendPlan(chip=chip, program=program, sizes=sizes, tasks=tasks, memory=memory, feeds=feeds)
