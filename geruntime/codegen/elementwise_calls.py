"""Emitters for the instructions that compute in registers."""

from hashlib import sha256

from geruntime.codegen import vocabulary
from geruntime.codegen.api_call import ApiCall, registered
from geruntime.codegen.softmax import is_shifted_exp
from geruntime.core.dtypes import FLOAT32, DType
from geruntime.graph.table import OPERAND_NAMES, ComplexPart, Function


def rounded(expression: str, dtype: DType) -> str:
    """Return `expression`, which was computed in the register of `dtype`, as a value that `dtype` can hold."""
    if dtype.itemsize >= 4 or dtype.kind == "b":
        return expression
    return f"ge_{dtype.name}_from_{vocabulary.register(dtype)}({expression})"


def converted(value: str, source: DType, dtype: DType) -> str:
    """Return `value`, which is of `source`, cast to `dtype`."""
    if source is dtype:  # a copy
        return value
    if source.kind == "u" and source.itemsize < 4:
        # It fits in int32, which processors convert in one instruction.
        return f"ge_{dtype.name}_from_i32(ge_int32_from_u32({value}))"
    return f"ge_{dtype.name}_from_{vocabulary.register(source)}({value})"


@registered("unary", "binary", "ternary")
class FunctionCall(ApiCall):
    """Applies an op of the table through the function of the same name in the headers."""

    def parse(self) -> None:
        assert isinstance(self.inst.op, Function)
        dtype = self.frame.ir.instructions[self.inst.arguments[0]].dtype
        name = "exp_of_nonpositive" if is_shifted_exp(self.frame.ir, self.number) else self.inst.op.name
        self.function = f"ge_{name}_{vocabulary.register(dtype)}"
        self.dtypes = {dtype}  # the mask that a comparison gives is a plain vector
        self.frame.include(vocabulary.op_header(self.inst.op, dtype))

    def emit(self) -> None:
        call = f"{self.function}({', '.join(self.arguments)})"
        self.frame.define(self.number, rounded(call, self.inst.dtype), self.note)


@registered("user")
class UserCall(FunctionCall):
    """Applies a user's scalar expression lane by lane, which the C compiler vectorises where it can."""

    def parse(self) -> None:
        assert isinstance(self.inst.op, Function)
        expression, names = self.inst.op.expression, OPERAND_NAMES[: self.inst.op.arity]
        vector = f"ge_{vocabulary.register(self.inst.dtype)}"
        scalar = vocabulary.element(self.inst.dtype if self.inst.dtype.itemsize >= 4 else FLOAT32)
        # The op's name is the user's text, and stays out of the source.
        self.note = "user op"
        self.function = f"ge_user_{sha256(f'{vector} {names} {expression}'.encode()).hexdigest()[:8]}"
        definition = f"""\
GE_INLINE {vector} {self.function}({", ".join(f"{vector} {name}s" for name in names)}) {{
    {vector} result;
    for (int lane = 0; lane < GE_LANES; lane++) {{
        const {scalar} {", ".join(f"{name} = {name}s[lane]" for name in names)};
        result[lane] = ({expression});
    }}
    return result;
}}"""
        self.frame.includes["<tgmath.h>"] = self.frame.definitions[definition] = None


@registered("cast", "dynamic_slice")
class CastCall(ApiCall):
    """Converts between dtypes. A dynamic slice is only a copy of what a shifted load has read."""

    def parse(self) -> None:
        self.source = self.frame.ir.instructions[self.inst.arguments[0]].dtype
        self.dtypes.add(self.source)

    def emit(self) -> None:
        self.frame.define(self.number, converted(self.arguments[0], self.source, self.inst.dtype), self.note)


@registered("complex_part")
class ComplexPartCall(ApiCall):
    """Takes one of the two registers of a complex number."""

    def emit(self) -> None:
        assert isinstance(self.inst.op, ComplexPart)
        self.frame.define(
            self.number, f"{self.arguments[0]}.{'im' if self.inst.op.is_imaginary else 're'}", self.note
        )


@registered("where")
class SelectCall(ApiCall):
    """Chooses lane by lane."""

    def emit(self) -> None:
        call = f"ge_select_{vocabulary.register(self.inst.dtype)}({', '.join(self.arguments)})"
        self.frame.define(self.number, call, self.note)


@registered("index")
class IndexCall(ApiCall):
    """Gives positions and sizes as values."""

    def emit(self) -> None:
        frame, (weights,) = self.frame, self.inst.accesses
        terms = [frame.field(f"size{self.number}", self.inst.size), *frame.offset_terms(weights)]
        value = f"ge_splat_i64({' + '.join(terms)})"
        if weights.strides[frame.schedule.vector_axis] != 0:
            value += f" + ge_int64_from_i32(ge_lane_numbers()) * {frame.stride(weights, frame.schedule.vector_axis)}"
        frame.define(self.number, value, self.note)
