"""The emitter for running sums."""

from geruntime.codegen import vocabulary
from geruntime.codegen.api_call import ApiCall, registered
from geruntime.codegen.source import INDENT


@registered("scan")
class ScanCall(ApiCall):
    """Carries a total along the inner axis: one for each lane, or one through the lanes if they lie along it."""

    def parse(self) -> None:
        self.wide, self.zero = vocabulary.scan_accumulator(self.inst.dtype)
        self.register = vocabulary.register(self.wide)
        self.total = f"total{self.number}"
        self.is_along = self.frame.schedule.vector_axis in self.frame.ir.inner
        self.dtypes.add(self.wide)
        self.frame.include(vocabulary.format_header(self.wide))

    def before_sweep(self) -> None:
        if self.is_along:
            self.frame.write(f"{vocabulary.element(self.wide)} {self.total} = {self.zero};")
        else:
            self.frame.write(f"ge_{self.register} {self.total} = ge_splat_{self.register}({self.zero});")

    def emit(self) -> None:
        frame, dtype = self.frame, self.inst.dtype
        terms = f"ge_{self.wide.name}_from_{vocabulary.register(dtype)}({self.arguments[0]})"
        sums = f"sums{self.number}" if self.is_along else self.total
        if self.is_along:
            if frame.lane_count == "n":
                zeros = f"ge_splat_{self.register}({self.zero})"
                terms = f"n == GE_LANES ? {terms} : ge_select_{self.register}(ge_first_lanes(n), {terms}, {zeros})"
            frame.write(
                f"ge_{self.register} {sums} = {terms};",
                "GE_UNROLLED for (int lane = 0; lane < GE_LANES; lane++)",
                f"{INDENT}{sums}[lane] = {self.total} += {sums}[lane];",
            )
        else:
            frame.write(f"{self.total} += {terms};")
        frame.define(self.number, f"ge_{dtype.name}_from_{self.register}({sums})", self.note, depth=-1)
