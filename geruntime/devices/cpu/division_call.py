"""The emitter for integers that are divided by one number throughout a kernel."""

from geruntime.codegen import vocabulary
from geruntime.codegen.api_call import ApiCall
from geruntime.codegen.elementwise_calls import rounded
from geruntime.compiler.loop_ir import LoopIR
from geruntime.graph.op import OPS


def has_one_divisor(ir: LoopIR, number: int) -> bool:
    """Tell whether an instruction is such a division, of up to 32 bits."""
    inst = ir.instructions[number]
    if inst.op not in (OPS["floor_divide"], OPS["remainder"]):
        return False
    return inst.dtype.kind in "iu" and inst.dtype.itemsize <= 4 and not ir.axes_of[inst.arguments[1]]


class DivisionCall(ApiCall):
    """Multiplies by the divisor's reciprocal, which it works out before the loops."""

    def emit(self) -> None:
        frame, (dividend, divisor), name = self.frame, self.arguments, f"reciprocal{self.number}"
        frame.include("divisors.h")
        frame.hoist(
            f"const ge_reciprocal {name} = ge_reciprocal_of({divisor}[0], 32);",
            depth=frame.depth_for(instructions=self.inst.arguments[1:]),
        )
        operands = [dividend, name, divisor] if self.note == "remainder" else [dividend, name]
        call = f"ge_{self.note}_by_{vocabulary.register(self.inst.dtype)}({', '.join(operands)})"
        frame.define(self.number, rounded(call, self.inst.dtype), self.note)
