"""Emitters for loads and stores."""

from geruntime.codegen.api_call import ApiCall, registered


class MemoryCall(ApiCall):
    """An emitter that walks one operand."""

    def parse(self) -> None:
        self.access = self.inst.accesses[0]
        self.vector_axis = self.frame.schedule.vector_axis
        self.vector_stride = self.access.strides[self.vector_axis]

    def load_from(self, address: str) -> str:
        """Return a vector of the elements from `address` on."""
        name, count = self.inst.dtype.name, self.frame.lane_count
        if self.vector_stride == 0:
            return f"ge_load_splat_{name}({address})"
        contiguous = f"ge_load_{name}({address}, {count})"
        if self.vector_stride == 1:
            return contiguous
        stride = self.frame.stride(self.access, self.vector_axis)
        strided = f"ge_load_strided_{name}({address}, {stride}, {count})"
        return strided if isinstance(self.vector_stride, int) else f"{stride} == 1 ? {contiguous} : {strided}"


@registered("load")
class LoadCall(MemoryCall):
    """Reads an operand: one element for all lanes, neighbours, or elements a stride apart."""

    def emit(self) -> None:
        self.frame.define(self.number, self.load_from(self.frame.address(self.access)), self.note)


@registered("store", "concat")
class StoreCall(MemoryCall):
    """Writes a result. A part of a concatenation is only a store with the strides of the whole."""

    def emit(self) -> None:
        frame, name, (value,) = self.frame, self.inst.dtype.name, self.arguments
        address = frame.address(self.access)
        if self.vector_axis not in frame.ir.axes_of[self.number]:
            call = f"ge_store_{name}({address}, {value}, 1)"
        elif self.vector_stride == 1:
            call = f"ge_store_{name}({address}, {value}, {frame.lane_count})"
        else:
            stride = frame.stride(self.access, self.vector_axis)
            call = f"ge_store_strided_{name}({address}, {stride}, {value}, {frame.lane_count})"
        frame.write(f"{call};  // {self.note}")
