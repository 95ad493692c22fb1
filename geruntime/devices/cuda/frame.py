"""The function that is being written for one tiling case, as one thread of a block sees it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from geruntime.codegen import vocabulary
from geruntime.codegen.frame import Frame
from geruntime.compiler.tile_layout import TileLayout
from geruntime.devices.cuda.cases import TARGET, fetched, tile_width


class ThreadFrame(Frame):
    """Loops step by the threads along their axis. An axis that is `pinned` gives a thread one point, and no loop."""

    index_type = "ge_index"

    def __init__(self, layout: TileLayout) -> None:
        super().__init__(layout, TARGET)
        self.fetched = fetched(self.schedule)
        self._pinned: set[int] = set()
        self._homes: dict[int, list[str]] = {}

    def define(self, number: int, expression: str, note: str, *, depth: int | None = None) -> None:
        super().define(number, expression, note, depth=depth)
        self._homes[number] = self._scopes[self._value_depths[number]]

    def is_known(self, number: int) -> bool:
        """Tell whether the value of an instruction is still in scope."""
        return any(scope is self._homes.get(number) for scope in self._scopes)

    def spans(self, unit: str) -> None:
        """Write the tile's share of each axis."""
        self.write(f"uint32_t digits = {unit};")
        for axis in [*sorted(self.ir.inner, reverse=True), *reversed(self.ir.outer)]:
            extent = self.field(f"extent{axis}", self.ir.extents[axis])
            span = f"{{0, {extent}}}"
            if axis not in self.ir.inner or self.schedule.case.is_split:
                span = (
                    f"ge_next_span(&digits, {self.field(f'count{axis}')}, {extent}, {self.tile_size(axis)})"
                )
            self.write(f"const ge_span span{axis} = {span};")

    def pin(self, axes: Sequence[int], *, is_shared: bool) -> None:
        """Give the thread its point along `axes`. One past the tile's end is not `live`, and shadows its start."""
        if is_shared:
            self.write(*(f"const ge_index own{axis} = {self._start(axis)};" for axis in axes))
            self.write(f"const bool live = {' && '.join(f'own{a} < span{a}.end' for a in axes) or 'true'};")
        for axis in axes:
            self.write(
                f"const ge_index i{axis} = {f'live ? own{axis} : ' if is_shared else ''}span{axis}.begin;"
            )
            self._enter(axis)
        self._pinned.update(axes)

    @contextmanager
    def nest(self, axes: Sequence[int], *, counts: bool = True, unrolled: bool = False) -> Iterator[None]:
        """Loop over the thread's share of the tile. If it `counts`, `at` is the offset of the current slot."""
        axes = [axis for axis in axes if axis not in self._pinned]
        slot = self.schedule.lanes * max((x.itemsize for x in self.layout.kept.values()), default=0)
        with ExitStack() as loops:
            for axis in axes:
                start = f", at = threadIdx.x * {slot}" if counts and slot and axis == axes[0] else ""
                advance = f", at += blockDim.x * {slot}" if counts and slot and axis == axes[-1] else ""
                jump = self.field(f"threads{axis}") + self._in_lanes(axis)
                header = f"i{axis} = {self._start(axis)}{start}; i{axis} < span{axis}.end; i{axis} += {jump}{advance}"
                loops.enter_context(self.block(f"GE_ROLLED for (ge_index {header})"))
                self._enter(axis)
            yield

    @contextmanager
    def lockstep(self, axes: Sequence[int]) -> Iterator[None]:
        """Loop as `nest` does, but give every thread the same turns, so that a team may shuffle in each."""
        *others, axis = (axis for axis in axes if axis not in self._pinned)
        span, jump = f"span{axis}", self.field(f"threads{axis}") + self._in_lanes(axis)
        header = f"GE_ROLLED for (ge_index turn = 0; turn < {span}.end - {span}.begin; turn += {jump})"
        self.write("const bool has_row = live;")
        with self.nest(others), self.block(header):
            self.write(
                f"const ge_index own{axis} = {self._start(axis)} + turn;",
                f"const bool live = has_row && own{axis} < {span}.end;",
                f"const ge_index i{axis} = live ? own{axis} : {span}.begin;",
            )
            self._enter(axis)
            yield

    def _in_lanes(self, axis: int) -> str:
        return " * GE_LANES" if axis == self.schedule.vector_axis else ""

    def _start(self, axis: int) -> str:
        thread = f"ge_thread_along({self.field(f'bit{axis}')}, {self.field(f'threads{axis}')})"
        return f"span{axis}.begin + {self._declare(f'thread{axis}', 'const ge_index', thread)}{self._in_lanes(axis)}"

    def _enter(self, axis: int) -> None:
        self._axis_depths[axis] = len(self._scopes) - 1
        if axis == self.schedule.vector_axis and self.lane_count == "n":
            self.write(f"const int n = ge_least(span{axis}.end - i{axis}, GE_LANES);")

    def slot(self, number: int) -> str:
        """Return the address of the current slot of a kept value."""
        return self.tile_pointer(f"kept{number}", "char", self.layout.kept[number]) + " + at"

    def keep(self, number: int) -> None:
        if number in self.layout.kept:
            self.write(f"ge_keep({self.slot(number)}, v{number});")

    def recall(self, number: int) -> None:
        dtype = self.ir.instructions[number].dtype
        if number in self.fetched:
            slot = f"ge_fetched<{dtype.itemsize}>({self.slot(number)})"
            self.define(number, f"ge_load_{dtype.name}({slot}, {self.lane_count})", "load", depth=-1)
        elif number in self.layout.kept:
            value = f"*(ge_{vocabulary.register(dtype)} *)({self.slot(number)})"
            self.define(number, value, "from an earlier sweep", depth=-1)

    def queued_tile(self, number: int) -> str:
        """Return the transposed tile of instruction `number` in the current `slot` of its queue."""
        tensor = self.layout.staged[number]
        block = next(
            b for b in self.layout.blocks for live_range in b.live_ranges if tensor in live_range.tensors
        )
        return f"{self.staged_tile(number)} + slot * {self.field(f'{block.name}_slot')} / {tensor.itemsize}"

    def staged_address(self, number: int) -> str:
        row, column = (f"i{a} - span{a}.begin" for a in (self.schedule.vector_axis, self.schedule.cross_axis))
        return f"ge_in_tile<{tile_width(self.layout)}>({self.queued_tile(number)}, {row}, {column})"

    def team(self) -> str:
        """Return the threads that share this one's reductions."""
        return self._declare(
            "team", "const ge_team", f"{{{self.field('team_stride')}, {self.field('team_size')}}}"
        )

    def product(self) -> str:
        """Return where cuBLAS leaves the matrix product."""
        assert self.ir.product is not None
        element = vocabulary.element(self.ir.instructions[self.ir.product].dtype)
        self._operand_names[self.operand_count] = "product"
        return self._declare("product", f"const {element} *const", f"launch->operands[{self.operand_count}]")
