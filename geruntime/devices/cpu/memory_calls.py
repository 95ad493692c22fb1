"""The CPU's emitters for transposes and gathers."""

from geruntime.codegen import vocabulary
from geruntime.codegen.api_call import registered
from geruntime.codegen.memory_calls import MemoryCall
from geruntime.codegen.source import indented
from geruntime.graph.dims import when_large
from geruntime.graph.op import Kind
from geruntime.transfer.permutations import TransposeType, permutation_of, transpose_type


@registered("transpose")
class TransposeCall(MemoryCall):
    """Loads or stores an operand that is contiguous across the vector axis, by way of a transposed tile."""

    def parse(self) -> None:
        super().parse()
        self.is_load = self.inst.kind is Kind.LOAD
        strides = [when_large(stride) for stride in self.access.strides]
        self.permutation = permutation_of(strides, self.vector_axis, is_load=self.is_load)
        self.type = transpose_type(self.permutation)

    def before_sweep(self) -> None:
        if self.is_load:
            self._transpose()

    def emit(self) -> None:
        frame, name = self.frame, self.inst.dtype.name
        address = frame.staged_address(self.number)
        if self.is_load:
            frame.define(self.number, f"ge_load_{name}({address}, {frame.lane_count})", "load")
        else:
            frame.write(f"ge_store_{name}({address}, {self.arguments[0]}, {frame.lane_count});  // store")

    def after_sweep(self) -> None:
        if not self.is_load:
            self._transpose()

    def _transpose(self) -> None:
        # Whatever the permutation, a tile of it is a plain matrix transpose: the other axes are in the address.
        frame = self.frame
        frame.include("transpose.h")
        tile = f"{frame.staged_tile(self.number)}, {frame.tile_size(self.vector_axis)}"
        memory = f"{frame.tile_corner(self.access)}, {frame.stride(self.access, self.vector_axis)}"
        along, across = (
            f"span{a}.end - span{a}.begin" for a in (self.vector_axis, frame.schedule.cross_axis)
        )
        operands = (
            f"{tile}, {memory}, {along}, {across}" if self.is_load else f"{memory}, {tile}, {across}, {along}"
        )
        kind = self.type.name if self.type is not TransposeType.INVALID else "general"
        frame.write(
            f"// transpose {''.join(map(str, self.permutation))}, {kind}",
            f"ge_transpose_tile({operands}, {self.inst.dtype.itemsize});",
        )


@registered("gather")
class GatherCall(MemoryCall):
    """Reads at computed positions, each checked first."""

    def emit(self) -> None:
        frame, (index,) = self.frame, self.inst.arguments
        at = f"at{self.number}"
        size = frame.field(f"size{self.number}", self.inst.size)
        start, step = frame.address(self.access), frame.private_stride(self.access)
        if self.vector_axis not in frame.ir.axes_of[index]:
            frame.hoist(
                f"const int64_t {at} = ge_checked_index(launch, {self.number}, v{index}[0], {size});",
                f"if ({at} < 0) return;",
                depth=frame.depth_for(instructions=[index]),
            )
            frame.define(self.number, self.load_from(f"{start} + {at} * {step}"), self.note)
            return
        picked, count = f"picked{self.number}", frame.lane_count
        indices = f"ge_int64_from_{vocabulary.register(frame.ir.instructions[index].dtype)}(v{index})"
        along = f" + (lane < {count} ? lane : 0) * {frame.stride(self.access, self.vector_axis)}"
        frame.include("gather.h")
        frame.write(
            f"ge_i64 {at} = {indices};",
            f"if (!ge_check_indices(launch, {self.number}, &{at}, {size}, {count})) return;",
            f"{vocabulary.element(self.inst.dtype)} {picked}[GE_LANES];",
            "GE_UNROLLED for (int lane = 0; lane < GE_LANES; lane++)",
            *indented(
                [
                    f"{picked}[lane] = ({start})[{at}[lane] * {step}{along if self.vector_stride != 0 else ''}];"
                ]
            ),
            depth=frame.depth_for(frame.ir.axes_of[self.number], [index]),
        )
        frame.define(self.number, f"ge_load_{self.inst.dtype.name}({picked}, GE_LANES)", self.note)
