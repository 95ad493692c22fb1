"""The emitters that differ on a GPU. Loads, stores, casts and all the arithmetic are the CPU's own."""

from dataclasses import dataclass

import ml_dtypes

from geruntime.codegen import elementwise_calls, memory_calls, roll_call, vocabulary  # noqa: F401 (they register)
from geruntime.codegen.api_call import API_CALLS, ApiCall, call_name
from geruntime.codegen.elementwise_calls import rounded
from geruntime.codegen.source import INDENT
from geruntime.compiler.loop_ir import Access
from geruntime.compiler.schedule import Case
from geruntime.core.dtypes import FLOAT32, HIFLOAT8, DType
from geruntime.devices.cuda.cases import tile_width
from geruntime.devices.cuda.frame import ThreadFrame
from geruntime.graph import dims, table
from geruntime.graph.op import Kind, Op


class ThreadCall(ApiCall):
    """An emitter that knows of threads."""

    frame: ThreadFrame

    def through_tile(self, loads: bool) -> str:
        """Return the statement in which the block moves this instruction's transposed tile in or out."""
        frame, (access,) = self.frame, self.inst.accesses
        vector, cross = frame.schedule.vector_axis, frame.schedule.cross_axis
        sides = ", ".join(f"span{axis}.end - span{axis}.begin" for axis in (vector, cross))
        operands = (
            f"{frame.queued_tile(self.number)}, {frame.tile_corner(access)}, {frame.stride(access, vector)}"
        )
        return f"ge_move_tile<{tile_width(frame.layout)}, {str(loads).lower()}>({operands}, {sides});"


class FetchCall(ThreadCall):
    """Starts a load into the thread's slot."""

    emits_value = False

    def emit(self) -> None:
        frame = self.frame
        frame.write(
            f"ge_fetch({frame.slot(self.number)}, {frame.address(self.inst.accesses[0])}, {frame.lane_count});"
        )

    def after_sweep(self) -> None:
        if self.number == self.frame.fetched[-1]:
            self.frame.write("ge_finish_copies();")


class TransposeCall(ThreadCall):
    """Reads or writes a column of a tile in shared memory."""

    def emit(self) -> None:
        frame, name = self.frame, self.inst.dtype.name
        column = f"{frame.staged_address(self.number)}, {tile_width(frame.layout)}"
        if self.inst.kind is Kind.LOAD:
            frame.define(self.number, f"ge_load_strided_{name}({column}, {frame.lane_count})", "load")
        else:
            frame.write(
                f"ge_store_strided_{name}({column}, {self.arguments[0]}, {frame.lane_count});  // store"
            )


class GatherCall(ThreadCall, memory_calls.LoadCall):
    """Reads at computed positions. One out of range is recorded, and reads as zero."""

    def emit(self) -> None:
        frame, (index,) = self.frame, self.inst.arguments
        at, register = f"at{self.number}", vocabulary.register(self.inst.dtype)
        address = f"{frame.address(self.access)} + {at} * {frame.private_stride(self.access)}"
        depth = frame.depth_for(frame.ir.axes_of[self.number], [index])
        is_uniform = self.vector_axis not in frame.ir.axes_of[index]
        live, size = "live" if frame.ir.inner else "true", frame.field(f"size{self.number}", self.inst.size)
        checked = f"ge_checked_index(launch, {live}, {self.number}, v{index}[{0 if is_uniform else 'lane'}], {size})"
        if is_uniform:
            frame.write(f"const int64_t {at} = {checked};", depth=depth)
            frame.define(self.number, f"{at} < 0 ? ge_{register}{{}} : {self.load_from(address)}", self.note)
            return
        picked = f"picked{self.number}"
        one = f"ge_load_splat_{self.inst.dtype.name}({address} + lane * {frame.stride(self.access, self.vector_axis)})"
        frame.write(
            f"ge_{register} {picked} = {{}};",
            f"GE_FOR_FIRST_LANES(lane, {frame.lane_count}) {{",
            f"{INDENT}const int64_t {at} = {checked};",
            f"{INDENT}if ({at} >= 0) {picked} = ge_select_{register}(ge_lane_numbers() == lane, {one}, {picked});",
            "}",
            depth=depth,
        )
        frame.define(self.number, picked, self.note)


class MatmulCall(ThreadCall):
    """Reads what cuBLAS has computed. Without that, as for integers, each thread sums its own elements."""

    def emit(self) -> None:
        frame, (left, right), total = self.frame, self.inst.accesses, f"total{self.number}"
        name, register, count = self.inst.dtype.name, vocabulary.register(self.inst.dtype), frame.lane_count
        frame.include("arithmetic.h")
        frame.product()
        result = frame.address(Access(frame.operand_count, dims.dense_strides(frame.ir.extents)))
        a, b = (f"{frame.address(x)} + k * {frame.private_stride(x)}" for x in (left, right))
        stride = frame.stride(right, frame.schedule.vector_axis)
        added = f"ge_add_{register}({total}, ge_multiply_{register}(a, b))"
        frame.write(
            f"ge_{register} {total} = {{}};",
            f"if ({frame.field('is_multiplied')}) {total} = ge_load_{name}({result}, {count});",
            f"else for (ge_index k = 0; k < {frame.field('k_size', self.inst.size)}; k++) {{",
            f"{INDENT}const ge_{register} a = ge_load_splat_{name}({a});",
            f"{INDENT}const ge_{register} b = ge_load_strided_{name}({b}, {stride}, {count});",
            f"{INDENT}{total} = {f'ge_fma_{register}(a, b, {total})' if self.inst.dtype.kind == 'f' else added};",
            "}",
        )
        frame.define(self.number, rounded(total, self.inst.dtype), self.note)


class ReduceCall(ThreadCall):
    """Accumulates in each thread during a sweep, and across its team after it."""

    emits_value = False

    def parse(self) -> None:
        frame, op, dtype = self.frame, self.inst.op, self.inst.dtype
        assert isinstance(op, table.Reduce)
        self.register = register = vocabulary.register(dtype)
        self.combine, self.identity = (
            f"ge_{op.combiner}_{register}",
            vocabulary.identity(op, dtype),
        )
        self.is_row = frame.schedule.vector_axis in frame.ir.inner
        self.total, self.type = f"total{self.number}", f"ge_lane_{op.name}_{dtype.name}"
        definition = f"GE_DEFINE_TOTAL({self.type}, {register}, {self.combine}, {self.identity})"
        # A row that fits in shared memory leaves each thread too few terms to lose accuracy.
        if (
            isinstance(op, table.Sum)
            and dtype.kind == "f"
            and not (frame.schedule.case is Case.ROWS and frame.layout.kept)
        ):
            self.type = f"ge_compensated_sum_{register}"
            definition = f"GE_DEFINE_COMPENSATED_TOTAL({self.type}, {register})"
        frame.include("reduce.h")
        frame.definitions[definition] = None

    def before_sweep(self) -> None:
        self.frame.write(f"{self.type} {self.total} = {self.type}_start();")

    def emit(self) -> None:
        value, register = self.arguments[0], self.register
        if self.is_row and self.frame.lane_count == "n":
            value = f"ge_select_{register}(ge_first_lanes(n), {value}, ge_splat_{register}({self.identity}))"
        self.frame.write(f"{self.type}_add(&{self.total}, {value});  // {self.note}")

    def after_sweep(self) -> None:
        frame, value = self.frame, self._of_team(self.is_row)
        if frame.schedule.case.is_split:
            frame.write(
                f"const ge_{self.register} part{self.number} = {value};",
                f"if (team.leads()) {frame.partials(self.number)}[team.part_of(blockIdx.x)] = part{self.number};",
            )
        else:
            frame.define(self.number, rounded(value, self.inst.dtype), self.note, depth=-1)

    def combine_parts(self) -> None:
        frame = self.frame
        self.before_sweep()
        part = f"{frame.partials(self.number)}[team.part_of(blockIdx.x - part + other)]"
        with frame.block("for (ge_index other = team.rank(); other < parts; other += team.size)"):
            frame.write(f"{self.type}_add(&{self.total}, {part});")
        frame.define(self.number, rounded(self._of_team(False), self.inst.dtype), self.note, depth=-1)

    def _of_team(self, is_row: bool) -> str:
        combine = f"[](auto a, auto b) {{ return {self.combine}(a, b); }}"
        operands = (
            f"{self.total}.value, {combine}, {self.frame.team()}, tiles + {self.frame.field('exchange')}"
        )
        return f"ge_reduce_team<{str(is_row).lower()}>({operands})"


class ScanCall(ThreadCall):
    """Carries a total along the inner axis. In each turn, a team adds the terms of its earlier members."""

    def parse(self) -> None:
        frame = self.frame
        self.wide, zero = vocabulary.scan_accumulator(self.inst.dtype)
        self.register, self.total = vocabulary.register(self.wide), f"total{self.number}"
        self.zero = f"ge_splat_{self.register}({zero})"
        self.is_along = frame.schedule.vector_axis in frame.ir.inner
        frame.include(vocabulary.format_header(self.wide))
        frame.include("scan.h")

    def before_sweep(self) -> None:
        frame, total = self.frame, self.zero
        if frame.schedule.case.is_split:
            total = f"ge_earlier_parts({frame.partials(self.number, self.register)}, part, {frame.team()}, {total})"
        frame.write(f"ge_{self.register} {self.total} = {total};")

    def emit(self) -> None:
        value = f"ge_{self.inst.dtype.name}_from_{self.register}({self._sums()})"
        self.frame.define(self.number, value, self.note, depth=-1)

    def _sums(self) -> str:
        frame = self.frame
        terms = f"ge_{self.wide.name}_from_{vocabulary.register(self.inst.dtype)}({self.arguments[0]})"
        operands = f"&{self.total}, {terms}, live ? {frame.lane_count} : 0, {frame.team()}, {self.zero}"
        return f"ge_scan_team<{str(self.is_along).lower()}>({operands})"


class PartTotalCall(ScanCall):
    """Leaves the total of a part's terms for the parts after it, and ends the launch."""

    emits_value = False

    def before_sweep(self) -> None:
        self.frame.write(f"ge_{self.register} {self.total} = {self.zero};")

    def emit(self) -> None:
        self.frame.write(f"{self._sums()};  // {self.note}")

    def after_sweep(self) -> None:
        partials = self.frame.partials(self.number, self.register)
        self.frame.write(f"if (team.leads()) {partials}[team.part_of(blockIdx.x)] = {self.total};", "return;")


class LiveStoreCall(memory_calls.StoreCall):
    """Stores in a loop that a thread takes even when it has no elements left."""

    def emit(self) -> None:
        with self.frame.block("if (live)"):
            super().emit()


@dataclass(frozen=True)
class Conversion(Op):
    """The cast of a copy. A float under 32 bits comes out as its code, which spares decoding it again."""

    target: DType
    saturates: bool
    name, kind = "convert", Kind.ELEMENTWISE


class ConvertCall(ApiCall):
    """Converts as the CPU's copy loops do."""

    def emit(self) -> None:
        frame, op, (value,) = self.frame, self.inst.op, self.arguments
        assert isinstance(op, Conversion)
        source, target = vocabulary.register(frame.ir.instructions[self.inst.arguments[0]].dtype), op.target
        frame.include(vocabulary.format_header(target))

        def limited(value: str, register: str) -> str:
            if not op.saturates:
                return value
            largest = (32768.0 if target is HIFLOAT8 else float(ml_dtypes.finfo(target.numpy).max)).hex()
            return f"ge_limit_{register}({value}, -{largest}, {largest})"

        cast = f"ge_{target.name}_from_{source}({value})"
        if self.inst.dtype is not target:
            if source in ("c64", "c128"):
                value, source = f"{value}.re", f"f{int(source[1:]) // 2}"
            odd = f"ge_{FLOAT32.name if source == 'bool' else 'odd'}_from_{source}({value})"
            cast = f"GE_CONVERT(ge_encode_{target.name}({limited(odd, 'f32')}), u32)"
        elif target.kind == "c" and op.saturates:
            cast = f"{{{', '.join(limited(f'{cast}.{part}', f'f{target.itemsize * 4}') for part in ('re', 'im'))}}}"
        elif target.kind == "f":
            cast = limited(cast, vocabulary.register(target))
        frame.define(self.number, cast, self.note)


_THREAD_CALLS = {
    "scan": ScanCall,
    "transpose": TransposeCall,
    "gather": GatherCall,
    "matmul": MatmulCall,
    "reduce": ReduceCall,
}


def call_for(frame: ThreadFrame, number: int) -> ApiCall:
    """Return the emitter of instruction `number`."""
    if number in frame.fetched:
        return FetchCall(frame, number)
    if isinstance(frame.ir.instructions[number].op, Conversion):
        return ConvertCall(frame, number)
    if frame.ir.instructions[number].kind is Kind.STORE and frame.ir.numbers(Kind.SCAN):
        return LiveStoreCall(frame, number)
    name = call_name(frame, number)
    return (_THREAD_CALLS.get(name) or API_CALLS[name])(frame, number)
