"""The emitter for convolutions on blocks of channels."""

from geruntime.codegen.api_call import registered
from geruntime.codegen.frame import INDENT
from geruntime.codegen.matmul_call import MatmulCall


@registered("blocked_conv")
class ConvCall(MatmulCall):
    """Fills a tile with one block of output channels, which the rest of the kernel then reads in order."""

    def parse(self) -> None:
        super().parse()
        self.frame.settings["GE_C0"] = str(self.frame.body.extents[-1])
        self.frame.include("conv.h")

    def before_sweep(self) -> None:
        frame, (image, filters) = self.frame, self.step.accesses
        pixels = frame.body.pixel_axes
        rows, depths = (
            frame.tile_pointer(name, "int64_t", tensor)
            for name, tensor in zip(("rows", "depths"), frame.layout.offsets, strict=True)
        )
        places = [f"{{span{axis}.begin, span{axis}.end, {frame.stride(image, axis)}}}" for axis in pixels]
        taps = [
            f"{{0, {frame.field(f'window{axis}', size)}, {frame.field(f'window{axis}_stride', stride)}}}"
            for axis, (size, stride) in enumerate(self.step.window)
        ]
        for count, offsets, walks in (("count", rows, places), ("depth", depths, taps)):
            frame.write(
                f"const int64_t {count} = ge_list_offsets({offsets}, {len(walks)}, (ge_walk[]){{",
                *(f"{INDENT}{walk}," for walk in walks),
                "});",
                depth=0,
            )
        start = dict.fromkeys([*pixels, frame.schedule.vector_axis], "0")
        sums = frame.tile_pointer("sums", "ge_register", frame.layout.staged[self.number])
        frame.write(
            f"ge_convolve({sums}, {frame.address(image, start)},",
            f"            {rows}, count, {depths}, depth, {frame.address(filters, start)});",
            f"const ge_register *next = {sums};",
        )

    def emit(self) -> None:
        self.frame.define(self.number, "*next++", self.note, depth=-1)
