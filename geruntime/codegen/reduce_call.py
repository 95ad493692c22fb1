"""The emitter for reductions, along rows or down columns, whole or split among units."""

from contextlib import AbstractContextManager

from geruntime.codegen import vocabulary
from geruntime.codegen.api_call import ApiCall, registered
from geruntime.codegen.elementwise_calls import rounded
from geruntime.compiler.kernel import Action
from geruntime.compiler.schedule import Case
from geruntime.core.dtypes import DType
from geruntime.graph import table
from geruntime.graph.table import Op

COMBINERS = {table.SUM: "add", table.PROD: "multiply", table.MAX: "maximum", table.MIN: "minimum"}


def identity(op: Op, dtype: DType) -> str:
    """Return the C value that a reduction starts from."""
    if op in (table.SUM, table.PROD) or dtype.kind == "b":
        return "0" if op in (table.SUM, table.MAX) else "1"
    if dtype.kind == "f":
        return "-__builtin_inf()" if op is table.MAX else "__builtin_inf()"
    if op is table.MIN:
        return f"{dtype.name.upper()}_MAX"
    return "0" if dtype.kind == "u" else f"{dtype.name.upper()}_MIN"


@registered("reduce")
class ReduceCall(ApiCall):
    """Accumulates during a sweep, and gives its value after it."""

    def parse(self) -> None:
        frame, op, dtype = self.frame, self.step.op, self.step.dtype
        assert op is not None
        schedule = frame.schedule
        self.register = vocabulary.register(dtype)
        self.is_across = schedule.is_across
        self.is_row = schedule.vector_axis in frame.body.inner
        combine = f"ge_{COMBINERS[op]}_{self.register}"
        self.lane_total = f"ge_lane_{op.name}_{dtype.name}"
        # A running sum walks rows of any length as if they were short.
        is_short = schedule.case is Case.SHORT_ROWS and not frame.body.numbers(Action.SCAN)
        if op is table.SUM and dtype.kind == "f" and not is_short:
            self.lane_total = f"ge_compensated_sum_{self.register}"
            definitions = [f"GE_DEFINE_COMPENSATED_TOTAL({self.lane_total}, {self.register})"]
        else:
            definitions = [
                f"GE_DEFINE_TOTAL({self.lane_total}, {self.register}, {combine}, {identity(op, dtype)})"
            ]
        self.type = f"ge_row_{op.name}_{dtype.name}" if self.is_row else self.lane_total
        if self.is_row:
            definitions.append(
                f"GE_DEFINE_ROW_TOTAL({self.type}, {self.lane_total}, {self.register}, {combine})"
            )
        frame.include("reduce.h")
        frame.definitions |= dict.fromkeys(definitions)
        self.total = f"total{self.number}"
        if self.is_across:
            self.total = (
                frame.tile_pointer(f"totals{self.number}", self.type, frame.layout.scratch[self.number])
                + "[at]"
            )

    def before_sweep(self) -> None:
        with self._each_column():
            declaration = "" if self.is_across else f"{self.type} "
            self.frame.write(f"{declaration}{self.total} = {self.type}_start();")

    def emit(self) -> None:
        count = f", {self.frame.lane_count}" if self.is_row else ""
        self.frame.write(f"{self.type}_add(&{self.total}, {self.arguments[0]}{count});  // {self.note}")

    def after_sweep(self) -> None:
        value = f"{self.type}_value(&{self.total})"
        with self._each_column():
            if self.frame.schedule.case.is_split:
                self.frame.write(f"{self._partial('unit')} = {value};")
            else:
                self._finish(value)

    def combine_parts(self) -> None:
        """Write the value of a split reduction, once an earlier launch has left every part."""
        frame, whole = self.frame, f"whole{self.number}"
        with self._each_column():
            frame.write(f"{self.lane_total} {whole} = {self.lane_total}_start();")
            with frame.block("for (int64_t other = unit - part; other < unit - part + parts; other++)"):
                frame.write(f"{self.lane_total}_add(&{whole}, {self._partial('other')});")
            self._finish(f"{self.lane_total}_value(&{whole})")

    def _finish(self, value: str) -> None:
        self.frame.define(self.number, rounded(value, self.step.dtype), self.note, depth=-1)
        self.frame.keep(self.number)

    def _partial(self, unit: str) -> str:
        column = f" * (tile{self.frame.schedule.vector_axis} / GE_LANES) + at" if self.is_across else ""
        return f"{self.frame.partials(self.number)}[{unit}{column}]"

    def _each_column(self) -> AbstractContextManager[None]:
        return self.frame.nest([self.frame.schedule.vector_axis] if self.is_across else [])
