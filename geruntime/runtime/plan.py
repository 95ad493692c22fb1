"""A plan: everything that a model does for one set of input shapes, open to inspection."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from geruntime.codegen.source import KernelSource, Nest
from geruntime.compiler.arena import MemoryPlan
from geruntime.compiler.launches import Launch
from geruntime.compiler.loop_ir import LoopIR
from geruntime.compiler.options import Options
from geruntime.compiler.program import Jump, KernelInstruction, NestInstruction, Program, ReferenceInstruction
from geruntime.compiler.tiling import Tiling
from geruntime.core.dtypes import FLOAT32, FLOAT64
from geruntime.core.forks import cached_property
from geruntime.core.hooks import Displayable
from geruntime.devices.backend import Runner
from geruntime.graph import table
from geruntime.graph.dims import Sizes
from geruntime.graph.draws import Draw, Shuffle
from geruntime.graph.host import HostCall
from geruntime.graph.ir import Graph, Node
from geruntime.graph.op import Kind
from geruntime.runtime.absorbed import absorbing_kernel
from geruntime.tasks.definitions import Task
from geruntime.tasks.executor import Executor
from geruntime.tasks.streams import StreamPlan
from geruntime.tasks.task_def import ModelTaskDef

# The origin of an input that a `jit` function finds for itself, in a global, a closure or an attribute.
REACHED = "reached input"


def _viewed(node: Node) -> Node:
    while node.op.kind is Kind.VIEW:
        node = node.inputs[0]
    return node


_HOST_CALLS = HostCall, Draw, Shuffle, table.Solve


@dataclass(frozen=True, eq=False, repr=False)
class Kernel:
    """A fused kernel, as it runs in one plan."""

    instruction: KernelInstruction
    tiling: Tiling
    generated: KernelSource

    @property
    def name(self) -> str:
        """The name of the last value that it computes."""
        return self.instruction.node.name

    @property
    def source(self) -> str:
        """Its generated source. The variable vN there holds the value of `instruction.value_nodes[N]`."""
        return self.generated.text

    @property
    def nodes(self) -> list[Node]:
        """The nodes that it computes or stores, in order."""
        pairs = zip(self.instruction.value_nodes, self.instruction.ir.instructions, strict=True)
        return list(dict.fromkeys(node for node, inst in pairs if inst.kind is not Kind.LOAD))

    def __repr__(self) -> str:
        ops = ", ".join(node.op.name for node in self.nodes)
        return f"<kernel {self.name}: {self.tiling.layout.schedule.case} over {self.tiling.extents}: {ops}>"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Plan(Displayable):
    """The kernels, the memory plan and the tasks of a model for one set of input shapes."""

    # The graph before the passes.
    source: Graph
    options: Options
    program: Program
    sources: Mapping[LoopIR, KernelSource]
    # The loops that run as one function each.
    nests: Mapping[NestInstruction, Nest]
    sizes: Sizes
    launches: list[Launch]
    streams: StreamPlan
    memory: MemoryPlan
    task_def: ModelTaskDef
    executor: Runner
    session_id: int

    @property
    def graph(self) -> Graph:
        """The graph after the passes, whose nodes the kernels compute."""
        return self.program.graph

    @property
    def tasks(self) -> list[Task]:
        """The task list."""
        return self.task_def.tasks

    @cached_property
    def kernels(self) -> list[Kernel]:
        """The fused kernels, in running order."""
        return [
            Kernel(instruction, tiling, self.sources[instruction.ir])
            for launch in self.launches
            for instruction, tiling in zip(launch.instructions, launch.tilings, strict=False)
            if isinstance(instruction, KernelInstruction)
        ]

    @property
    def reference_nodes(self) -> list[Node]:
        """The nodes that generated code does not cover, and that the reference engine computes."""
        return [x for x in self._evaluated() if not (isinstance(x.op, _HOST_CALLS) or x.op.binds)]

    @property
    def host_nodes(self) -> list[Node]:
        """The calls into NumPy or another library."""
        return [x for x in self._evaluated() if isinstance(x.op, _HOST_CALLS)]

    def _evaluated(self) -> list[Node]:
        return [x.node for x in self.program.instructions if isinstance(x, ReferenceInstruction)]

    @property
    def notes(self) -> list[str]:
        """What makes this plan slower than it might be."""
        slow = [
            f"{node.origin}: {node.op}{'' if node.bodies else f' on {node.dtype}'} runs on the reference engine"
            for node in self.reference_nodes
        ]
        slow += [
            f"{x.node.origin}: the host reads the condition of this {x.node.op} from the device each time"
            for x in self.program.instructions
            if isinstance(x, Jump) and not isinstance(self.executor, Executor)
        ]
        slow += [
            f"{x.node.origin}: this loop runs on the host, as one function, with its arrays copied there and back"
            for x in self.nests
            if not isinstance(self.executor, Executor)
        ]
        slow += [
            f"{node.origin}: {node.op} runs on the host, with its arrays copied there and back"
            for node in self.host_nodes
            if not isinstance(self.executor, Executor)
        ]
        slow += [
            f"{node.origin}: a size depends on values, so what follows is planned for each size that it takes"
            for node in self.graph.nodes
            if node.op.binds
        ]
        widenings = (
            node
            for node in self.graph.walk()
            if isinstance(node.op, table.Cast) and (node.inputs[0].dtype, node.dtype) == (FLOAT32, FLOAT64)
            if node.origin.op_type not in ("astype", "Cast", "CastLike")
        )
        slow += [
            f"{node.origin}: a float64 operand widens float32 {node.inputs[0].name}" for node in widenings
        ]
        strided, results = {x.node for x in self.program.inputs if x.strides}, set(self.graph.results)
        slow += [
            f"{x.node.name} is strided, and is copied whole for a reader that needs it dense"
            for x in self.program.instructions
            if strided.intersection(x.node.inputs) and x.node not in results
        ]
        slow += [
            f"{node.origin}: {weight.name} may change between calls, so it is not packed; ge.trace packs it once"
            for node in self.source.nodes
            if node.op.kind is Kind.MATMUL and (weight := _viewed(node.inputs[1])).origin.op_type == REACHED
        ]
        return list(dict.fromkeys(slow))

    def stages(self) -> dict[str, Graph]:
        """Return the graph as it came, under "source", and as each pass left it."""
        return dict(self.options.stages(self.source))

    def why(self, name: str) -> list[str]:
        """Return why a value is not fused, is not written in place, or does not reuse its input's memory.

        Of a loop, it says why that is not one function.
        """
        if kernel := absorbing_kernel(self.source.find(name), self.source, self.program):
            return [
                f"{name} is computed inside the {kernel.node.op} kernel {kernel.node.name}, and never stored"
            ]
        node = self.graph.names.get(self.source.find(name).name)
        if node is None:
            return [f"{name} was folded away, or nothing depends on it"]
        # By name, since a body is rewritten once more as it is lowered.
        refusals = {own.name: reason for own, reason in self.program.refusals.items()}
        while node.op.kind is Kind.VIEW and node.name not in refusals:
            node = node.inputs[0]
        arenas = [self.memory, *self.memory.private.values()]
        reuse = [x.refusal for arena in arenas for x in arena.allocations.values() if x.name == node.name]
        return [reason for reason in (refusals.get(node.name), *reuse) if reason]

    def to_dict(self) -> dict[str, Any]:
        """Return the Graph Engine's model task definition as plain data that `json.dumps` takes."""
        constants = {
            operand.buffer
            for instruction in self.program.instructions
            for operand in instruction.operands
            if operand.buffer.data is not None
        }
        return {
            "tasks": [task.to_dict() for task in self.tasks],
            "op_names": [task.op_name for task in self.tasks],
            "stream_num": self.streams.stream_count,
            "memory_size": self.memory.arena_bytes,
            "weight_size": sum(self.sizes(buffer.nbytes) for buffer in constants),
            "variable_size": sum(self.sizes(buffer.nbytes) for buffer in self.program.variables),
            "session_id": self.session_id,
            "zero_copy": [*self.graph.inputs, *self.graph.outputs],
        }

    def __repr__(self) -> str:
        counts = f"{len(self.kernels)} kernels, {len(self.tasks)} tasks"
        return f"<Plan: {counts}, an arena of {self.memory.arena_bytes:,} bytes>"
