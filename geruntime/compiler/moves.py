"""Gets values into and out of loops and branches with as few copies as it can.

Lowering asks for a move of each value into the buffer that a loop carries it in, and of each output of a body into
its destination. A move is dropped if the two buffers can be one, and else is a swap of their addresses. Only a value
that is still needed where it lies is copied.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from geruntime.compiler.program import Buffer, Instruction, KernelInstruction, Operand, Space, Swap, copy


@dataclass(slots=True)
class Move:
    """An output of a body, and where it has to be when the body ends."""

    source: Buffer
    destination: Buffer


class Block:
    """The instructions of a graph or a body, with those of all the bodies within it."""

    def __init__(
        self, instructions: list[Instruction], exits: Sequence[Move] = (), borrowed: Collection[Buffer] = ()
    ) -> None:
        """It must leave the `borrowed` buffers as they are."""
        self._instructions, self._exits, self._borrowed = instructions, exits, borrowed
        self._uses: defaultdict[Buffer, set[int]] = defaultdict(set)
        for number, instruction in enumerate(instructions):
            for operand in instruction.operands:
                self._uses[operand.buffer].add(number)

    def settled(self, entries: Collection[Instruction]) -> list[Instruction]:
        """Return the instructions, less the needless copies among `entries` and to outputs, and then the exits."""
        kept = [
            instruction
            for number, instruction in enumerate(self._instructions)
            if not ((instruction in entries and self._take_over(number)) or self._carry_in_output(number))
        ]
        for move in self._exits:
            self._compute_in_destination(move)
        return kept + self._swaps_and_copies()

    def _owns(self, buffer: Buffer) -> bool:
        return buffer.space is Space.ARENA and buffer not in self._borrowed

    def _is_output(self, buffer: Buffer) -> bool:
        return any(move.source is buffer for move in self._exits)

    def _take_over(self, number: int) -> bool:
        """Carry a value in the buffer that it is in, if nothing needs it there after this copy."""
        source, carried = (operand.buffer for operand in self._instructions[number].operands)
        is_free = self._owns(source) and max(self._uses[source]) == number and not self._is_output(source)
        if is_free:
            self._rename(carried, source)
        return is_free

    def _carry_in_output(self, number: int) -> bool:
        """Carry a value in the graph's output that this instruction copies it to, unless its address is swapped."""
        instruction = self._instructions[number]
        if type(instruction) is not Instruction or instruction.writes[0].space is not Space.OUTPUT:
            return False
        source, output = (operand.buffer for operand in instruction.operands)
        users = [self._instructions[other] for other in self._uses[source]]
        is_free = (
            self._owns(source)
            and source.nbytes == output.nbytes
            and not any(isinstance(x, Swap) for x in users)
        )
        if is_free:
            self._rename(source, output)
        return is_free

    def _compute_in_destination(self, move: Move) -> None:
        """Have an output written over the destination's old value, if that is dead by then."""
        source, destination = move.source, move.destination
        is_local = self._owns(source) and all(other.destination is not source for other in self._exits)
        if not is_local or self._is_output(destination):
            return
        born, dies = min(self._uses[source]), max(self._uses[destination], default=-1)
        first = self._instructions[born]
        pairs = first.in_place if isinstance(first, KernelInstruction) else ()
        if dies < born or (dies == born and (source, destination) in pairs):
            for instruction in map(self._instructions.__getitem__, self._uses[source]):
                instruction.overwrites |= dies >= 0 and source in instruction.writes
            self._rename(source, destination)

    def _rename(self, old: Buffer, new: Buffer) -> None:
        def renamed(buffer: Buffer) -> Buffer:
            return new if buffer is old else buffer

        self._uses[new] |= self._uses[old]
        for instruction in map(self._instructions.__getitem__, self._uses.pop(old)):
            instruction.operands = tuple(replace(x, buffer=renamed(x.buffer)) for x in instruction.operands)
            if isinstance(instruction, KernelInstruction):
                instruction.in_place = tuple((renamed(a), renamed(b)) for a, b in instruction.in_place)
        for move in self._exits:
            move.source = renamed(move.source)

    def _swaps_and_copies(self) -> list[Instruction]:
        """Make the moves as if all at once. A value is swapped into its first destination, and copied from there."""
        placed = {move.source for move in self._exits if move.source is move.destination}
        holders = {move.source: move.source for move in self._exits}
        swaps: list[Instruction] = []
        left = []
        for move in self._exits:
            if move.source in placed or not self._owns(move.source):
                left.append(move)
                continue
            placed.add(move.source)
            a, b = holders[move.source], move.destination
            if a is not b:
                swaps.append(Swap(b.node, (Operand(a, is_output=True), Operand(b, is_output=True)), True))
                holders = {value: {a: b, b: a}.get(holder, holder) for value, holder in holders.items()}
        ends = [(holders[move.source], move.destination) for move in left]
        return swaps + [copy(b.node, a, b, overwrites=True) for a, b in ends if a is not b]
