"""Writes a sweep over truth values and integers of 8 and 16 bits as a plain loop, which the C compiler vectorises.

The headers give each such value a lane of 32 bits. Packed as they lie in memory, a register holds up to four times
as many. Wider values take part only where they are read to be tested or narrowed, and narrow floats only to be moved.
"""

from collections.abc import Sequence

from geruntime.codegen import vocabulary
from geruntime.codegen.api_call import ApiCall
from geruntime.codegen.frame import Frame
from geruntime.codegen.roll_call import RollCall
from geruntime.codegen.source import indented
from geruntime.compiler.loop_ir import LoopInstruction
from geruntime.compiler.schedule import Case, Sweep, assumed
from geruntime.core.dtypes import BOOL, UINT8, DType
from geruntime.devices.cpu.reduce_call import ReduceCall
from geruntime.graph import table
from geruntime.graph.op import Kind
from geruntime.graph.reference_ops import is_narrow

# A shorter row would be mostly the loop's scalar tail.
MIN_ROW = 64
# The sum of this many truth values fits 16 bits, and that of any other terms 32. `any` and `all` may stop after each.
STRETCH = 8192

_ORDERED = {
    "equal": "{0} == {1}", "not_equal": "{0} != {1}", "less": "{0} < {1}", "less_equal": "{0} <= {1}",
    "bitwise_and": "{0} & {1}", "bitwise_or": "{0} | {1}", "bitwise_xor": "{0} ^ {1}",
}  # fmt: skip
_TRUTHS = _ORDERED | {"invert": "{0} ^ 1", "absolute": "{0}"}
_TRUTHS |= dict.fromkeys(["add", "maximum", "fmax"], "{0} | {1}")
_TRUTHS |= dict.fromkeys(["multiply", "minimum", "fmin"], "{0} & {1}")
_INTEGERS = _ORDERED | {
    "add": "{0} + {1}", "subtract": "{0} - {1}", "multiply": "{0} * {1}", "negative": "-{0}", "invert": "~{0}",
    "absolute": "{0} < 0 ? -{0} : {0}", "sign": "({0} > 0) - ({0} < 0)",
    **dict.fromkeys(["maximum", "fmax"], "{0} > {1} ? {0} : {1}"),
    **dict.fromkeys(["minimum", "fmin"], "{0} < {1} ? {0} : {1}"),
    **{name: f"ge_packed_{name}({{0}}, {{1}})"
       for name in ("floor_divide", "remainder", "fmod", "left_shift", "right_shift")},
    "bitwise_count": "ge_packed_bitwise_count({0}, {0} < 0 ? -{0} : {0})",
}  # fmt: skip
# With one second operand for the whole loop, these take a multiplication. On uint8 it is by a plain share.
_DIVISIONS = ("floor_divide", "right_shift", "remainder")
_FLOATS = _ORDERED | {
    "isnan": "{0} != {0}", "isinf": "({0} == {0}) & ({0} - {0} != 0)", "isfinite": "{0} - {0} == 0",
    "signbit": "ge_packed_signbit({0})",
}  # fmt: skip
_FORMS = {"b": _TRUTHS, "i": _INTEGERS, "u": _INTEGERS, "f": _FLOATS}


def _is_packed(dtype: DType) -> bool:
    return dtype.kind in "biu" and dtype.itemsize < 4


def _form(inst: LoopInstruction, source: DType) -> str | None:
    """Return the C of an elementwise instruction whose last operand is of `source`, if there is any for it."""
    if source.kind == "c" or is_narrow(source):
        return None
    if isinstance(inst.op, table.Function):
        return None if inst.op.expression else _FORMS[source.kind].get(inst.op.name)
    if isinstance(inst.op, table.Cast | table.DynamicSlice):
        return "{0} != 0" if inst.dtype is BOOL else None if source.kind == "f" else "{0}"
    return "{0} ? {1} : {2}" if isinstance(inst.op, table.Where) else None


def packed_part(frame: Frame, sweep: Sweep) -> list[int]:
    """Return the instructions of a sweep that go into such a loop: all that change along it, or else none."""
    ir, vector = frame.ir, frame.schedule.vector_axis
    is_across = frame.schedule.is_across
    if not (is_across or frame.schedule.case in (Case.MAP, Case.ROWS, Case.SPLIT_ROWS)) or sweep.recalled:
        return []
    if vector not in sweep.loops or assumed(ir.extents[vector]) < MIN_ROW:
        return []

    def is_widened_term(number: int) -> bool:
        inst = ir.instructions[number]
        readers = {type(reader.op) for reader in ir.instructions if number in reader.arguments}
        return isinstance(inst.op, table.Cast) and inst.dtype.kind in "iu" and readers == {table.Sum}

    def fits(number: int) -> bool:
        inst = ir.instructions[number]
        source = ir.instructions[inst.arguments[-1]].dtype if inst.arguments else inst.dtype
        if inst.kind is Kind.REDUCE:
            if type(inst.op) is table.Sum and source is not BOOL and not is_across:
                is_short = _is_packed(source) or is_widened_term(inst.arguments[0])
            else:
                is_short = _is_packed(source) and isinstance(inst.op, table.Max | table.Min)
            return is_short and inst.arguments[0] in part
        if number in frame.layout.kept:
            return False
        if inst.kind is Kind.ELEMENTWISE:
            is_short = _is_packed(inst.dtype) or (_is_packed(source) and is_widened_term(number))
            return is_short and _form(inst, source) is not None
        if inst.kind is Kind.STORE:
            is_moved = _is_packed(source) or (is_narrow(source) and inst.arguments[0] in part)
        else:
            is_moved = inst.kind is Kind.LOAD or isinstance(inst.op, table.Roll)
        steps = [walk.strides[vector] for walk in inst.accesses]
        return is_moved and steps[0] == 1 and all(step in (0, 1) for step in steps)

    part = [n for n in sweep.computed if vector in ir.axes_of[n] or ir.instructions[n].kind is Kind.REDUCE]
    return part if all(map(fits, part)) else []


class PackedLoop(ApiCall):
    """Writes the loop along the vector axis for these calls, a stretch at a time. A roll's seam ends a stretch.

    Down columns, the totals lie packed at the start of their tile memory until the sweep is over.
    """

    emits_value = False

    def __init__(self, frame: Frame, calls: Sequence[ApiCall]) -> None:
        self.calls = calls
        self.reductions = [call for call in calls if isinstance(call, ReduceCall)]
        self.along = [] if frame.schedule.is_across else self.reductions
        self.shared = {n for call in calls for n in call.inst.arguments} - {call.number for call in calls}
        super().__init__(frame, calls[0].number)
        self.dtypes.update(*(call.dtypes for call in calls))
        frame.include("packed.h")

    def before_sweep(self) -> None:
        for call in self.reductions:
            if not call.is_across:
                call.before_sweep()
                continue
            assert isinstance(call.inst.op, table.Reduce)
            identity = vocabulary.identity(call.inst.op, call.inst.dtype)
            self.frame.write(
                f"for (int64_t k = 0; k < {self._width}; k++) {self._packed(call)}[k] = {identity};"
            )

    def after_sweep(self) -> None:
        for call in self.reductions:
            if call.is_across:
                load = f"ge_load_{call.inst.dtype.name}({self._packed(call)} + at * GE_LANES, GE_LANES)"
                self.frame.restart_count()
                self.frame.write(
                    f"for (at = ({self._width} + GE_LANES - 1) / GE_LANES; at--;) {call.total}.value = {load};"
                )
            call.after_sweep()

    @property
    def _width(self) -> str:
        axis = self.frame.schedule.vector_axis
        return f"span{axis}.end - span{axis}.begin"

    def _packed(self, call: ReduceCall) -> str:
        tensor = self.frame.layout.scratch[call.number]
        return self.frame.tile_pointer(f"packed{call.number}", self._type(call.number), tensor)

    def combine_parts(self) -> None:
        for call in self.reductions:
            call.combine_parts()

    def emit(self) -> None:
        frame, axis = self.frame, self.frame.schedule.vector_axis
        with frame.block(
            f"for (int64_t i{axis} = span{axis}.begin, n; i{axis} < span{axis}.end; i{axis} += n)"
        ):
            is_cut = any(
                call.inst.dtype is BOOL or isinstance(call.inst.op, table.Sum) for call in self.along
            )
            left = f"span{axis}.end - i{axis}"
            frame.write(f"n = ge_least({left}, {STRETCH});" if is_cut else f"n = {left};")
            for number in sorted(self.shared):
                lane = f"v{number}[0]" + (" & 1" if frame.ir.instructions[number].dtype is BOOL else "")
                frame.write(f"const {self._type(number)} s{number} = {lane};")
            body = [f"{self._statement(call)};  // {call.note}" for call in self.calls]
            clauses = "".join(f" reduction({self._operator(call)} : s{call.number})" for call in self.along)
            frame.write(
                f"#pragma omp simd{clauses}", "for (int64_t k = 0; k < n; k++) {", *indented(body), "}"
            )
            for call in self.along:
                total = f"ge_splat_{vocabulary.register(call.inst.dtype)}(s{call.number})"
                frame.write(f"{call.recent_type}_add(&{call.recent}, {total}, 1);")
            if len(self.along) == 1 and (only := self.along[0]).inst.dtype is BOOL:
                frame.write(
                    f"if (s{only.number} == {int(isinstance(only.inst.op, table.Max))}) break;  // decided"
                )

    def _type(self, number: int) -> str:
        inst = self.frame.ir.instructions[number]
        if isinstance(inst.op, table.Sum):
            return "uint16_t" if self._source(inst.arguments[0]) is BOOL else "int32_t"
        return vocabulary.element(self._source(number))

    def _source(self, number: int) -> DType:
        """Return the dtype of a value. A term that is widened for a sum stays as it was."""
        inst = self.frame.ir.instructions[number]
        is_term = any(call.number == number for call in self.calls) and isinstance(inst.op, table.Cast)
        return self._source(inst.arguments[0]) if is_term and not _is_packed(inst.dtype) else inst.dtype

    def _operator(self, call: ReduceCall) -> str:
        if call.inst.dtype is BOOL:
            return "|" if isinstance(call.inst.op, table.Max) else "&"
        return "+" if isinstance(call.inst.op, table.Sum) else call.note

    def _division(self, call: ApiCall, dividend: str, operand: str) -> str:
        frame, dtype, by = self.frame, call.inst.dtype, f"by{call.number}"
        frame.include("divisors.h")
        if dtype is UINT8:
            name = "floor_divide" if call.note == "remainder" else call.note
            frame.write(f"const uint16_t {by} = ge_byte_{name}({operand});")
            quotient = f"ge_share_of({dividend}, {by})"
        elif call.note == "right_shift":
            frame.write(f"const ge_short_shift {by} = ge_short_shift_of({operand}, {dtype.kind == 'i':d});")
            quotient = f"ge_short_shifted({dividend}, {by})"
        else:
            frame.write(f"const ge_short_reciprocal {by} = ge_short_reciprocal_of({operand});")
            quotient = f"ge_short_quotient_{dtype.kind}({dividend}, {by})"
        if call.note != "remainder":
            return quotient
        frame.write(f"const {self._type(call.number)} keep{call.number} = -({operand} != 0);")
        return f"({dividend} - {quotient} * {operand}) & keep{call.number}"

    def _statement(self, call: ApiCall) -> str:
        """Return what a call does with element k, having written what that needs before the loop."""
        frame, inst, name = self.frame, call.inst, f"s{call.number}"
        ctype, operands = self._type(call.number), [f"s{number}" for number in inst.arguments]
        if isinstance(call, ReduceCall) and isinstance(inst.op, table.Reduce):
            if call.is_across:
                axis = frame.schedule.vector_axis
                frame.write(f"{ctype} *const {name} = {self._packed(call)} + (i{axis} - span{axis}.begin);")
                name += "[k]"
            else:
                frame.write(f"{ctype} {name} = {vocabulary.identity(inst.op, inst.dtype)};")
            return f"{name} = {_FORMS[inst.dtype.kind][inst.op.combiner].format(name, *operands)}"
        if inst.kind is Kind.ELEMENTWISE:
            if call.note in _DIVISIONS and inst.arguments[1] in self.shared:
                return f"const {ctype} {name} = {self._division(call, *operands)}"
            source = frame.ir.instructions[inst.arguments[-1]].dtype
            value = str(_form(inst, source)).format(*operands)
            if inst.dtype is BOOL and source.itemsize == 8:
                value = f"ge_wide_truth({value})"
            return f"const {ctype} {name} = {value}"
        if isinstance(call, RollCall):
            frame.write(
                *(f"if ({at} < {seam}) n = ge_least(n, {seam} - ({at}));" for at, seam in call.seams())
            )
        address = call.address() if isinstance(call, RollCall) else frame.address(inst.accesses[0])
        frame.write(f"__auto_type at{call.number} = {address};")
        if inst.kind is Kind.STORE:
            return f"at{call.number}[k] = {operands[0]}"
        return f"const {ctype} {name} = at{call.number}[k]" + (" != 0" if inst.dtype is BOOL else "")
