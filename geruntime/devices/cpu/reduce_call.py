"""The emitter for reductions, along rows or down columns, whole or split among units."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from geruntime.codegen import vocabulary
from geruntime.codegen.api_call import ApiCall, registered
from geruntime.codegen.elementwise_calls import rounded
from geruntime.codegen.softmax import may_drop_nan
from geruntime.compiler.cases import SHORT_ROW
from geruntime.compiler.loop_ir import ScaledComplexProd, ScaledProd
from geruntime.compiler.schedule import assumed
from geruntime.graph import table

_SWAPS: dict[type, str] = {ScaledProd: "GE_BOTH_SWAPPED", ScaledComplexProd: "GE_SCALED_SWAPPED"}


@registered("reduce")
class ReduceCall(ApiCall):
    """Accumulates during a sweep, and gives its value after it.

    A total in tile memory is slow to add to, and so is a compensated one. Either takes whole stretches of terms,
    which a `recent` total in registers has gathered. So does the total of a long window, or each term would wait
    for the one before it.
    """

    emits_value = False

    def parse(self) -> None:
        frame, op, dtype = self.frame, self.inst.op, self.inst.dtype
        assert isinstance(op, table.Reduce)
        # Its totals are no value of its dtype.
        self.is_boxed = isinstance(op, ScaledComplexProd)
        schedule, register = frame.schedule, "scaled" if self.is_boxed else vocabulary.register(dtype)
        self.is_across = schedule.is_across
        self.is_row = schedule.vector_axis in frame.ir.inner
        is_compensated = schedule.is_compensated(self.number)
        is_long_window = schedule.has_windows and assumed(frame.ir.row_length) > SHORT_ROW
        self.is_stretched = is_compensated or self.is_across or is_long_window
        combiner = "larger" if may_drop_nan(frame.ir, self.number) else op.combiner
        traits = f"{register}, ge_{combiner}_{register}, {vocabulary.identity(op, dtype)}"

        frame.include("reduce.h")
        if self.is_boxed:
            frame.include("scaled_complex.h")
        self.lane_type = self._defined(f"ge_lane_{combiner}_{dtype.name}", "TOTAL", traits)
        self.recent_type = self.lane_type
        # Down columns, a product of narrower floats leaves the scale to the end of each stretch.
        self.scales_late = self.is_across and isinstance(op, ScaledProd) and self._factor_bytes() < 8
        if self.scales_late:
            self.recent_type = self._defined(
                "ge_lane_plain", "TOTAL", "c128, ge_multiply_plain, GE_SCALED_ONE"
            )
        if self.is_row:
            swapped = _SWAPS.get(type(op), "GE_SWAPPED")
            self.recent_type = self._defined(
                f"ge_row_{combiner}_{dtype.name}", "ROW_TOTAL", f"{traits}, {swapped}"
            )
        if is_compensated:
            self.lane_type = self._defined(f"ge_compensated_sum_{register}", "COMPENSATED_TOTAL", register)
        self.recent, self.total = f"recent{self.number}", f"total{self.number}"
        if self.is_across:
            tensor = frame.layout.scratch[self.number]
            self.total = frame.tile_pointer(f"totals{self.number}", self.lane_type, tensor) + "[at]"

    def _factor_bytes(self) -> int:
        instructions = self.frame.ir.instructions
        return instructions[instructions[self.inst.arguments[0]].arguments[0]].dtype.itemsize

    def _defined(self, name: str, kind: str, traits: str) -> str:
        self.frame.definitions[f"GE_DEFINE_{kind}({name}, {traits})"] = None
        return name

    def before_sweep(self) -> None:
        if not self.is_stretched:
            self._start_recent()
            return
        with self._each_column():
            declaration = "" if self.is_across else f"{self.lane_type} "
            self.frame.write(f"{declaration}{self.total} = {self.lane_type}_start();")

    @contextmanager
    def around_stretch(self) -> Iterator[None]:
        """Begin a recent total, and add it to the whole once the stretch is over."""
        self._start_recent()
        yield
        self.frame.write(f"{self.lane_type}_add(&{self.total}, {self._recent_value()});")

    def emit(self) -> None:
        count = f", {self.frame.lane_count}" if self.is_row else ""
        term = f"ge_scaled_of({self.arguments[0]})" if self.is_boxed else self.arguments[0]
        self.frame.write(f"{self.recent_type}_add(&{self.recent}, {term}{count});  // {self.note}")

    def after_sweep(self) -> None:
        value = f"{self.lane_type}_value(&{self.total})" if self.is_stretched else self._recent_value()
        if self.is_row:
            value = f"{self.recent_type}_across({value})"
        with self._each_column():
            if self.frame.schedule.case.is_split:
                self.frame.write(f"{self._partial('unit')} = {value};")
            else:
                self._finish(value)

    def combine_parts(self) -> None:
        frame, whole = self.frame, f"whole{self.number}"
        with self._each_column():
            frame.write(f"{self.lane_type} {whole} = {self.lane_type}_start();")
            with frame.block("for (int64_t other = unit - part; other < unit - part + parts; other++)"):
                frame.write(f"{self.lane_type}_add(&{whole}, {self._partial('other')});")
            self._finish(f"{self.lane_type}_value(&{whole})")

    def _start_recent(self) -> None:
        self.frame.write(f"{self.recent_type} {self.recent} = {self.recent_type}_start();")

    def _recent_value(self) -> str:
        return f"{self.recent_type}_{'lanes' if self.is_row else 'value'}(&{self.recent})"

    def _finish(self, value: str) -> None:
        value = f"ge_value_of_scaled({value})" if self.is_boxed else rounded(value, self.inst.dtype)
        self.frame.define(self.number, value, self.note, depth=-1)
        self.frame.keep(self.number)

    def _partial(self, unit: str) -> str:
        frame = self.frame
        if self.is_across:
            unit += f" * ({frame.tile_size(frame.schedule.vector_axis)} / GE_LANES) + at"
        return f"{frame.partials(self.number, 'scaled' if self.is_boxed else '')}[{unit}]"

    def _each_column(self) -> AbstractContextManager[None]:
        return self.frame.nest([self.frame.schedule.vector_axis] if self.is_across else [])


class FirstHitCall(ReduceCall):
    """Takes in only the first vector in which its condition holds, and then leaves its sweep."""

    def emit(self) -> None:
        self.condition, _, self.length = self.frame.ir.instructions[self.inst.arguments[0]].arguments
        with self.frame.block(f"if (ge_any(v{self.condition}))"):
            super().emit()
            self.frame.write(f"goto hit{self.number};")

    def after_sweep(self) -> None:
        self.frame.write(f"{self.recent_type}_add(&{self.recent}, v{self.length}, v{self.length}[0] > 0);")
        self.frame.write(f"hit{self.number}:;")
        super().after_sweep()
