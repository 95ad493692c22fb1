"""The emitter for matrix products."""

from geruntime.codegen import vocabulary
from geruntime.codegen.api_call import ApiCall, registered
from geruntime.compiler.tile_layout import PANEL_DEPTH
from geruntime.core.dtypes import as_dtype


@registered("matmul")
class MatmulCall(ApiCall):
    """Fills a tile with the product, which the rest of the kernel then reads while it is in the cache."""

    def parse(self) -> None:
        frame, dtype = self.frame, self.step.dtype
        computed = as_dtype(f"u{dtype.name}") if dtype.kind == "i" else dtype
        frame.settings |= {
            "GE_MATMUL_REG": vocabulary.register(computed),
            "GE_MATMUL_SCALAR": vocabulary.element(computed),
            "GE_PANEL_VECTORS": str(frame.target.panel_columns(dtype.itemsize) // frame.schedule.lanes),
            "GE_PANEL_DEPTH": str(PANEL_DEPTH),
        }
        frame.include("matmul.h")
        self.cast = "" if computed is dtype else "(ge_scalar *)"

    def before_sweep(self) -> None:
        frame, (left, right) = self.frame, self.step.accesses
        rows, columns = frame.schedule.cross_axis, frame.schedule.vector_axis
        assert rows is not None
        a, b = (
            f"{self.cast}({frame.tile_corner(x)})" if self.cast else frame.tile_corner(x)
            for x in (left, right)
        )
        arguments = [
            f"{self.cast}{frame.staged_tile(self.number)}, tile{columns}",
            ", ".join(
                [
                    *(f"span{x}.end - span{x}.begin" for x in (rows, columns)),
                    frame.field("depth", self.step.size),
                ]
            ),
            f"(ge_matrix){{{a}, {frame.stride(left, rows)}, {frame.private_stride(left)}}}",
        ]
        if frame.body.is_packed:
            opening, arguments = "ge_matmul_packed(", [*arguments, b]
        else:
            panel = frame.tile_pointer("panel", "ge_scalar", frame.layout.scratch[self.number])
            matrix = f"(ge_matrix){{{b}, {frame.private_stride(right)}, {frame.stride(right, columns)}}}"
            opening, arguments = "ge_matmul(", [*arguments, f"{matrix}, {panel}"]
        frame.write(*(opening + f",\n{' ' * len(opening)}".join(arguments) + ");").splitlines())

    def emit(self) -> None:
        address = self.frame.staged_address(self.number)
        self.frame.define(self.number, f"ge_load_{self.step.dtype.name}({address}, GE_LANES)", self.note)
