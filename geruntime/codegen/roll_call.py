"""The emitter for a roll, which reads its operand where it lies."""

from geruntime.codegen import vocabulary
from geruntime.codegen.api_call import registered
from geruntime.codegen.memory_calls import MemoryCall
from geruntime.codegen.source import indented


@registered("roll")
class RollCall(MemoryCall):
    """A plain load at a moved address. Only a vector that lies across a seam is read lane by lane."""

    def parse(self) -> None:
        super().parse()
        self.frame.include("roll.h")
        self.rolled = [*zip(self.inst.accesses[1:], self.inst.starts, strict=True)]

    def emit(self) -> None:
        frame, whole = self.frame, self.load_from(self.address())
        ends = zip(self.seams(), self.seams(f"({frame.lane_count} - 1)"), strict=True)
        tests = [f"({first} < {seam}) != ({last} < {seam})" for (first, seam), (last, _) in ends]
        if not tests:
            frame.define(self.number, whole, self.note)
            return
        register, picked = vocabulary.register(self.inst.dtype), f"picked{self.number}"
        one = f"ge_load_splat_{self.inst.dtype.name}({self.address('lane')})"
        each = f"{picked} = ge_select_{register}(ge_lane_numbers() == lane, {one}, {picked});"
        frame.write(
            f"ge_{register} {picked} = {{}};",
            f"if (GE_LIKELY(!({' || '.join(tests)}))) {picked} = {whole};",
            f"else GE_FOR_FIRST_LANES(lane, {frame.lane_count})",
            *indented([each]),
            depth=frame.depth_for(frame.ir.axes_of[self.number]),
        )
        frame.define(self.number, picked, self.note)

    def seams(self, lane: str = "0") -> list[tuple[str, str]]:
        """Return where a lane is along each rolled axis that vectors run along, and where its seam is."""
        return [
            (self._position(number, lane), self.frame.seam(walk.shifts[0]))
            for number, (walk, _) in enumerate(self.rolled)
            if walk.strides[self.vector_axis] != 0
        ]

    def _at(self, lane: str) -> dict[int, str]:
        return {} if lane == "0" else {self.vector_axis: f"(i{self.vector_axis} + {lane})"}

    def _position(self, number: int, lane: str) -> str:
        """Return where a lane is along one of the rolled axes."""
        walk, start = self.rolled[number]
        first = [self.frame.field(f"start{self.number}_{number}", start)] if start != 0 else []
        return " + ".join(first + self.frame.loop_terms(walk, self._at(lane))) or "0"

    def address(self, lane: str = "0") -> str:
        """Return a pointer to a lane's element."""
        frame, terms = self.frame, [self.frame.address(self.access, self._at(lane))]
        for number, (walk, _) in enumerate(self.rolled):
            (shift,) = walk.shifts
            step = f"ge_roll_step({self._position(number, lane)}, {frame.seam(shift)}, {frame.shift_sizes(shift)[0]})"
            terms.append(f"{step} * {frame.shift_sizes(shift)[1]}")
        return " + ".join(terms)
