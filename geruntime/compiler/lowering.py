"""Turns a graph into a program: a kernel for each fusion group, jumps around bodies, and the copies of results."""

from collections.abc import Callable, Collection, Sequence

from geruntime.compiler.attention_kernel import AttentionGroup
from geruntime.compiler.buffers import Buffers, new_buffer
from geruntime.compiler.fusion import fuse
from geruntime.compiler.groups import Group
from geruntime.compiler.in_place import Writes, plan_writes, updated_operands
from geruntime.compiler.kernel_writer import write_kernel
from geruntime.compiler.loop_ir import LoopIR
from geruntime.compiler.moves import Block, Move
from geruntime.compiler.nests import constants_in, size_bound_in, suits_a_nest
from geruntime.compiler.options import Options
from geruntime.compiler.pointwise import pointwise
from geruntime.compiler.program import (
    Buffer,
    Instruction,
    Jump,
    NestInstruction,
    Operand,
    Program,
    ReferenceInstruction,
    Space,
    copy,
)
from geruntime.compiler.strides import Pattern, behind_views, strided_buffers
from geruntime.graph import table
from geruntime.graph.control import If, Loop, Result, results_of
from geruntime.graph.ir import Graph, Node
from geruntime.graph.op import Kind


def lower(
    graph: Graph, supports: Callable[[Node], bool], options: Options, patterns: Sequence[Pattern] = ()
) -> Program:
    """Return the program for a graph that the passes have finished with, and for inputs with such strides."""
    strided = strided_buffers(graph, patterns)
    scope = _Scope(behind_views(graph, strided), (), supports, options, irs={})
    writes, graph, buffers = scope.writes, scope.writes.graph, scope.buffers
    buffers.of_node |= strided
    copies: list[Instruction] = []

    outputs = []
    for node in graph.outputs.values():
        outputs.append(new_buffer(node, Space.OUTPUT))
        source = writes.home(node)
        is_carried = isinstance(source.op, Result) and source.inputs[0].bodies
        if source.op.kind is Kind.LOAD or is_carried or source in buffers.of_node:
            copies.append(copy(node, buffers[source], outputs[-1]))
        else:
            buffers.of_node[source] = outputs[-1]

    # A variable that is not written in place changes last and by a plain copy, so that
    # a run that fails leaves it as it was.
    commits = []
    for variable, value in graph.updates.items():
        new = buffers[value]
        if new is buffers[variable]:  # written in place
            continue
        if new.space is Space.VARIABLE:
            new = new_buffer(value, Space.ARENA)
            copies.append(copy(value, buffers[value], new))
        commits.append(copy(variable, new, buffers[variable], overwrites=True))

    instructions = [*scope.instructions(), *copies, *commits]
    if scope.entries:
        instructions = Block(instructions).settled(scope.entries)
    inputs = [buffers[node] for node in graph.inputs.values()]
    variables = [buffers[node] for node in graph.nodes if isinstance(node.op, table.Variable)]
    return Program(graph, instructions, inputs, outputs, variables, scope.refusals)


class _Scope:
    """Lowers the nodes of a graph, or of one body."""

    def __init__(
        self,
        graph: Graph,
        owned: Collection[Node],
        supports: Callable[[Node], bool],
        options: Options,
        irs: dict[LoopIR, LoopIR],
    ) -> None:
        """It may write over the `owned` inputs. Equal loop IRs become one object, which is quick to look up."""
        self._supports, self._options, self._irs = supports, options, irs
        self.writes: Writes = plan_writes(graph, owned=owned, enabled="in_place" not in options.disabled)
        self.buffers = Buffers(self.writes, "pack_weights" not in options.disabled)
        self.refusals: dict[Node, str] = {}
        # The copies of values into the buffers that loops and branches update.
        self.entries: set[Instruction] = set()
        self._results = results_of(self.writes.graph)

    def instructions(self) -> list[Instruction]:
        fusion = fuse(self.writes, self._supports, enabled="fusion" not in self._options.disabled)
        self.refusals |= fusion.refusals | self.writes.refusals
        instructions: list[Instruction] = []
        for item in fusion.groups:
            if isinstance(item, AttentionGroup):
                instructions += item.instructions(self.buffers)
            elif isinstance(item, Group):
                kernel = write_kernel(item, self.buffers)
                kernel.ir = self._irs.setdefault(kernel.ir, kernel.ir)
                instructions.append(kernel)
            elif item.bodies:
                instructions += self._holder(item)
            elif not isinstance(item.op, Result):
                instructions.append(self._reference(item, self._results.get(item, [item])))
        return instructions

    def _reference(self, node: Node, values: Sequence[Node]) -> Instruction:
        operands = (
            *(Operand(self.buffers[source]) for source in node.inputs),
            *(Operand(self.buffers[value], is_output=True) for value in values),
        )
        return ReferenceInstruction(node, operands, overwrites=node in self.writes.homes)

    def _holder(self, node: Node) -> list[Instruction]:
        is_nest = isinstance(node.op, Loop) and self._is_nest(node)
        if not is_nest and (binder := size_bound_in(node)):
            self.refusals[node] = (
                f"{node.name} runs on the reference engine: kernels cannot have the size that {binder.name} binds"
            )
            return [self._reference(node, self._results[node])]
        condition, *operands = (self.buffers[source] for source in node.inputs)
        results = [self.buffers[result] for result in self._results[node]]
        updated = updated_operands(node)
        entries = []
        for index, position in updated.items():
            entries.append(copy(results[index].node, operands[position], results[index]))
            operands[position] = results[index]
        self.entries.update(entries)
        if is_nest:
            given = [condition, *operands, *map(self.buffers.__getitem__, constants_in(node))]
            nest = NestInstruction(
                node, tuple(Operand(x, is_output=x in results) for x in given), overwrites=True
            )
            return [*entries, nest]
        lay_out = self._branch if isinstance(node.op, If) else self._loop
        return entries + lay_out(node, Jump(node, (Operand(condition),)), operands, results)

    def _is_nest(self, loop: Node) -> bool:
        assert isinstance(loop.op, Loop)
        is_pointwise = "pointwise_loops" not in self._options.disabled and pointwise(loop.op)
        if "nests" in self._options.disabled:
            reason = "nests are disabled"
        elif not (is_pointwise or suits_a_nest(loop, self._options.small)):
            reason = "its arrays are large"
        elif not self._options.takes_whole(loop):
            reason = "the device cannot write all of it as one function"
        else:
            return True
        self.refusals[loop] = f"{loop.name} runs as kernels with a back edge: {reason}"
        return False

    def _loop(
        self, node: Node, enter: Jump, operands: list[Buffer], results: list[Buffer]
    ) -> list[Instruction]:
        (body,) = node.bodies
        go_on = new_buffer(body.results[0], Space.ARENA)
        enter.target = repeat = Jump(node, (Operand(go_on),), target=enter, is_back_edge=True)
        return [enter, *self._body(body, operands, [go_on, *results]), repeat]

    def _branch(
        self, node: Node, test: Jump, operands: list[Buffer], results: list[Buffer]
    ) -> list[Instruction]:
        then, otherwise = (self._body(body, operands, results) for body in node.bodies)
        join = Jump(node, ())
        join.target = join
        test.target = skip = Jump(node, (), target=join) if otherwise else join
        return [test, *then, skip, *otherwise, join] if otherwise else [test, *then, join]

    def _body(self, body: Graph, operands: list[Buffer], destinations: list[Buffer]) -> list[Instruction]:
        given = dict(zip(body.inputs.values(), operands, strict=True))
        owned = {node for node, buffer in given.items() if buffer in destinations}
        scope = _Scope(body, owned, self._supports, self._options, self._irs)
        scope.buffers.of_node |= given
        instructions = scope.instructions()
        self.refusals |= scope.refusals
        outputs = zip(scope.writes.graph.results, destinations, strict=True)
        exits = [Move(scope.buffers[value], destination) for value, destination in outputs]
        return Block(instructions, exits, set(operands).difference(destinations)).settled(scope.entries)
