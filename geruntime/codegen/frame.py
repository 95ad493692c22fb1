"""The function that is being written for one tiling case: its open scopes, operands and tiling data."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from geruntime.codegen import vocabulary
from geruntime.codegen.source import Field, indented
from geruntime.compiler.geometry import PANEL_COLUMNS
from geruntime.compiler.loop_ir import NO_OPERAND, Access, Shift
from geruntime.compiler.options import Target
from geruntime.compiler.schedule import Case
from geruntime.compiler.tile_buffers import TileTensor
from geruntime.compiler.tile_layout import TileLayout
from geruntime.core.dtypes import DType
from geruntime.graph.op import Kind

# Sizes up to this are written into the source, where they unroll loops and turn strides into shuffles. Larger
# ones are tiling data even when the graph fixes them, so that other graphs and shapes reuse the kernel.
LARGEST_LITERAL = 8

# A longer loop gains little from having no last, partial vector, and with one it serves every length. A reduction
# gains more than a map, since it has to mask that vector.
MAX_TAILLESS_MAP_ROW, MAX_TAILLESS_EXTENT = 1 << 9, 1 << 13


class Frame:
    """Collects statements, putting each in the outermost scope where all that it depends on is known."""

    index_type = "int64_t"

    def __init__(self, layout: TileLayout, target: Target) -> None:
        self.layout = layout
        self.schedule = layout.schedule
        self.ir = layout.schedule.ir
        self.target = target
        self.settings = {"GE_LANES": str(self.schedule.lanes)}
        self.includes: dict[str, None] = {}
        self.definitions: dict[str, None] = {}
        self.dtypes: set[DType] = set()
        self.fields: dict[str, Field] = {}
        # The loops that are unrolled in full wherever they stand.
        self.unrolled_axes: set[int] = set()
        self._declarations: dict[str, str] = {}
        self._shifts: dict[Shift, str] = {}
        self._scopes: list[list[str]] = [[]]
        self._axis_depths: dict[int, int] = {}
        self._value_depths: dict[int, int] = {}
        written = {self.ir.instructions[number].accesses[0].operand for number in self.ir.numbers(Kind.STORE)}
        operands = {x.operand: dtype for inst in self.ir.instructions for x, dtype in inst.typed_accesses}
        operands.pop(NO_OPERAND, None)
        self.operand_count = len(operands)
        self._operand_names = {
            operand: f"{'out' if operand in written else 'in'}{operand}" for operand in operands
        }
        for operand, dtype in sorted(operands.items()):
            pointer = f"{'' if operand in written else 'const '}{vocabulary.element(dtype)} *const"
            self._declare(self._operand_names[operand], pointer, f"launch->operands[{operand}]")

    def lines(self) -> list[str]:
        """Return the function's statements, once every scope is closed."""
        data = [f"{name} = launch->tiling[{position}]" for position, name in enumerate(self.fields, 2)]
        rows = [f"const {self.index_type} {', '.join(data[at : at + 3])};" for at in range(0, len(data), 3)]
        return [*rows, *self._declarations.values(), "", *self._scopes[0]]

    def include(self, header: str) -> None:
        """Make a header of ours available."""
        self.includes[f'"{header}"'] = None

    # Statements

    def write(self, *lines: str, depth: int = -1) -> None:
        """Append to the innermost scope, or to the one at `depth`."""
        self._scopes[depth] += lines

    def hoist(self, *lines: str, depth: int) -> None:
        """Append declarations to the scope at `depth`, unless an earlier sweep has left them there."""
        if lines[0] not in self._scopes[depth]:
            self.write(*lines, depth=depth)

    def depth_for(self, axes: Iterable[int] = (), instructions: Iterable[int] = ()) -> int:
        """Return the outermost scope in which the indices of `axes` and the values of `instructions` are known."""
        depths = [self._axis_depths[axis] for axis in axes] + [
            self._value_depths[inst] for inst in instructions
        ]
        return max(depths, default=0)

    def define(self, number: int, expression: str, note: str, *, depth: int | None = None) -> None:
        """Give instruction `number` its value, as far out as possible unless `depth` says where."""
        inst = self.ir.instructions[number]
        if depth is None:
            depth = self.depth_for(self.ir.axes_of[number], inst.arguments)
        self._value_depths[number] = depth % len(self._scopes)
        self.include(vocabulary.format_header(inst.dtype))
        ctype = self._vector_type(number)
        self.write(f"const {ctype} v{number} = {expression};  // {note}", depth=depth)

    @contextmanager
    def block(self, opening: str, closing: str = "}") -> Iterator[None]:
        """Open a scope. Its text joins the enclosing one when it closes, after all that was hoisted out of it."""
        self._scopes.append([])
        yield
        inside = self._scopes.pop()
        self.write(f"{opening} {{".lstrip(), *indented(inside), closing)

    @contextmanager
    def nest(self, axes: Sequence[int], *, counts: bool = True, unrolled: bool = False) -> Iterator[None]:
        """Loop over the tile along `axes`. If it `counts`, `at` is the current vector's place in tile memory.

        A column's place is the same in every row, while the places along a row go on from loop to loop.
        """
        counts = counts and (unrolled or bool(self.layout.kept) or self.schedule.is_across)
        with ExitStack() as loops:
            for axis in axes:
                if counts and axis == axes[-1 if self.schedule.is_across else 0]:
                    self.restart_count()
                is_last = axis == axes[-1]
                loops.enter_context(self.loop(axis, counts=counts and is_last, unrolled=unrolled and is_last))
            yield

    def restart_count(self) -> None:
        """Set `at` to 0."""
        self._declarations["at"] = "int64_t at;"
        self.write("at = 0;")

    @contextmanager
    def loop(
        self, axis: int, span: str = "", *, counts: bool = False, unrolled: bool = False
    ) -> Iterator[None]:
        """Loop along one axis, over the tile or over `span`. Any but the vector axis is `unrolled` in full."""
        index, span, is_vector = f"i{axis}", span or f"span{axis}", axis == self.schedule.vector_axis
        if is_vector and unrolled:
            macro = "GE_EACH_VECTOR" if self.lane_count == "n" else "GE_EACH_FULL_VECTOR"
            scope = self.block(f"{macro}({index}, {span},", "})")
        else:
            advance = (f"{index} += GE_LANES" if is_vector else f"{index}++") + (", at++" if counts else "")
            header = f"for (int64_t {index} = {span}.begin; {index} < {span}.end; {advance})"
            scope = self.block(f"GE_UNROLLED {header}" if unrolled or axis in self.unrolled_axes else header)
        with scope:
            if is_vector and not unrolled and self.lane_count == "n":
                self.write(f"const int n = GE_LANES_LEFT({index}, {span});")
            self._axis_depths[axis] = len(self._scopes) - 1
            yield

    def keep(self, number: int) -> None:
        """Put a value in tile memory, if a later sweep is going to ask for it."""
        if number in self.layout.kept:
            self.write(f"{self._kept(number)} = v{number};")

    def recall(self, number: int) -> None:
        """Take a value from tile memory."""
        self.define(number, self._kept(number), "from an earlier sweep", depth=-1)

    def _kept(self, number: int) -> str:
        pointer = self.tile_pointer(f"kept{number}", self._vector_type(number), self.layout.kept[number])
        return f"{pointer}[at]"

    # Expressions

    @property
    def lane_count(self) -> str:
        """How many lanes count in the current turn of the vector loop."""
        extent = self.ir.extents[self.schedule.vector_axis]
        longest = MAX_TAILLESS_EXTENT
        if self.schedule.case is Case.MAP:
            longest = MAX_TAILLESS_MAP_ROW if len(self.ir.extents) > 1 else 0
        is_short = isinstance(extent, int) and extent <= longest
        return "GE_LANES" if is_short and extent % self.schedule.lanes == 0 else "n"

    def field(self, name: str, value: Field | None = None) -> str:
        """Return an expression for a dimension, or for the tiler's value called `name`."""
        is_block = value == PANEL_COLUMNS and self.schedule.is_blocked
        if isinstance(value, int) and (abs(value) <= LARGEST_LITERAL or is_block):
            return str(value)
        wanted = name if value is None else value
        while self.fields.setdefault(name, wanted) != wanted:  # one operand, walked in two ways
            name += "_"
        return name

    def tile_size(self, axis: int) -> str:
        """Return the size of a tile along `axis`."""
        return self.field(f"tile{axis}")

    def operand(self, access: Access) -> str:
        """Return the name of the pointer that `access` goes through."""
        return self._operand_names.get(access.operand, "index")

    def stride(self, access: Access, axis: int) -> str:
        """Return the stride of `access` along `axis`."""
        return self.field(f"{self.operand(access)}_stride{axis}", access.strides[axis])

    def private_stride(self, access: Access) -> str:
        """Return the stride of `access` along its instruction's own axis."""
        return self.field(f"{self.operand(access)}_step", access.private_stride)

    def offset_terms(self, access: Access, indices: Mapping[int, str | None] | None = None) -> list[str]:
        """Return the terms of the offset at the loop indices, or at `indices` where it has an entry. None is 0."""
        return [*map(self._shift, access.shifts), *self.loop_terms(access, indices)]

    def loop_terms(self, access: Access, indices: Mapping[int, str | None] | None = None) -> list[str]:
        """Return those of them that depend on the loops."""
        return [
            index + ("" if stride == 1 else f" * {self.stride(access, axis)}")
            for axis, stride in enumerate(access.strides)
            if stride != 0 and (index := (indices or {}).get(axis, f"i{axis}"))
        ]

    def shift_sizes(self, shift: Shift) -> tuple[str, str]:
        """Return the count of a shift's places, and its stride."""
        name = self._shift_name(shift)
        return self.field(f"{name}_count", shift.count), self.field(f"{name}_stride", shift.stride)

    def seam(self, shift: Shift) -> str:
        """Return the position that a roll by `shift` moves the first element to."""
        seam = f"ge_roll_seam(*{self._operand_names[shift.operand]}, {self.shift_sizes(shift)[0]})"
        return self._declare(f"{self._shift_name(shift)}_seam", "const int64_t", seam)

    def _shift_name(self, shift: Shift) -> str:
        return self._shifts.setdefault(shift, f"shift{len(self._shifts)}")

    def _shift(self, shift: Shift) -> str:
        """Return a term for a position that is read from memory. One out of range has failed its check, and is 0."""
        name, (count, stride) = self._shift_name(shift), self.shift_sizes(shift)
        given = f"*{self._operand_names[shift.operand]}"
        at = self._declare(f"{name}_at", "const int64_t", f"{given} < 0 ? {given} + {count} : {given}")
        return self._declare(name, "const int64_t", f"{at} >= 0 && {at} < {count} ? {at} * {stride} : 0")

    def address(self, access: Access, indices: Mapping[int, str | None] | None = None) -> str:
        """Return a pointer to the element that `access` is at."""
        return " + ".join([self.operand(access), *self.offset_terms(access, indices)])

    def tile_corner(self, access: Access) -> str:
        """Return a pointer to the element that `access` is at when a two-dimensional tile begins."""
        axes = (self.schedule.cross_axis, self.schedule.vector_axis)
        return self.address(access, {axis: f"span{axis}.begin" for axis in axes if axis is not None})

    def tile_pointer(self, name: str, ctype: str, tensor: TileTensor) -> str:
        """Declare `name` as a pointer to the place that the tile planner gave `tensor`, and return it."""
        block, live_range = next(
            (b, t) for b in self.layout.blocks for t in b.live_ranges if tensor in t.tensors
        )
        self._declare(block.name, "char *const", f"tiles + {self.field(f'{block.name}_offset', block.name)}")
        beside = live_range.tensors[: live_range.tensors.index(tensor)] if live_range.is_side_by_side else []
        sizes = [" * ".join([*map(self.tile_size, x.axes), str(x.itemsize)]) for x in beside]
        place = f"({' + '.join([block.name, *sizes])})" if sizes else block.name
        return self._declare(name, f"{ctype} *const", f"({ctype} *){place}")

    def staged_tile(self, number: int) -> str:
        """Return the two-dimensional tile of value `number`. Its rows span a tile along the vector axis."""
        ctype = vocabulary.element(self.ir.instructions[number].dtype)
        return self.tile_pointer(f"staged{number}", ctype, self.layout.staged[number])

    def staged_address(self, number: int) -> str:
        """Return a pointer to the element of that tile that the loops are at."""
        row, column = self.schedule.cross_axis, self.schedule.vector_axis
        place = f"(i{row} - span{row}.begin) * {self.tile_size(column)} + (i{column} - span{column}.begin)"
        return f"{self.staged_tile(number)} + {place}"

    def partials(self, number: int, register: str = "") -> str:
        """Return where the units of a split reduction leave their parts of instruction `number`."""
        ctype, name = f"ge_{register}" if register else self._vector_type(number), f"partials{number}"
        place = f"(char *)launch->operands[{self.operand_count}] + {self.field(f'{name}_offset', name)}"
        return self._declare(name, f"{ctype} *const", f"({ctype} *)({place})")

    def _vector_type(self, number: int) -> str:
        return f"ge_{vocabulary.register(self.ir.instructions[number].dtype)}"

    def _declare(self, name: str, ctype: str, value: str) -> str:
        self._declarations[name] = f"{ctype} {name} = {value};"
        return name
