"""The emitter for matrix products and convolutions."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from geruntime.codegen import vocabulary
from geruntime.codegen.api_call import ApiCall, registered
from geruntime.codegen.source import INDENT
from geruntime.compiler.geometry import PANEL_COLUMNS
from geruntime.compiler.product_kernels import NarrowMatMul
from geruntime.compiler.schedule import assumed
from geruntime.graph.dims import Dim


@registered("matmul", "blocked_conv")
class MatmulCall(ApiCall):
    """Has the prebuilt product compute the tile panel by panel, and runs the rest of the kernel on each."""

    def parse(self) -> None:
        self.frame.include("product.h")
        self.left, self.right, *self.parts = self.inst.accesses
        self.rows, self.columns = self.frame.schedule.row_axes, self.frame.schedule.column_axes
        # Whether the first column axis counts blocks of channels, which are panels.
        self.has_blocks = len(self.columns) > 1
        self.element = vocabulary.element(self.inst.dtype)

    def before_sweep(self) -> None:
        frame, layout = self.frame, self.frame.layout
        corner = dict.fromkeys([*self.rows, *self.columns])
        span = f"span{self.columns[0]}"
        if self.has_blocks:
            span = f"{{{span}.begin * GE_PANEL_COLUMNS, {span}.end * GE_PANEL_COLUMNS}}"
        window = self.inst.window or [(self.inst.size, self.left.private_stride)]
        members = {
            "left": frame.address(self.left, corner),
            "rows": _nest((f"span{axis}", frame.stride(self.left, axis)) for axis in self.rows),
            "terms": _nest(
                (f"{{0, {frame.field(f'k{n}', size)}}}", frame.field(f"k{n}_stride", stride))
                for n, (size, stride) in enumerate(window)
            ),
            "right": frame.address(self.right, corner),
            "columns": span,
            "sums": frame.staged_tile(self.number),
        }
        for name, tensor in layout.product.items():
            members[name] = frame.tile_pointer(name, "int64_t" if "offsets" in name else self.element, tensor)
        if self.inst.kernel.format:
            members["weights"] = self._weights(corner)
        elif "right_copy" in members:
            members |= {
                "k_stride": frame.private_stride(self.right),
                "column_stride": frame.stride(self.right, self.columns[0]),
            }
        frame.write(
            "ge_product product = {", *(f"{INDENT}.{key} = {value}," for key, value in members.items()), "};"
        )

    @contextmanager
    def around_sweep(self) -> Iterator[None]:
        frame = self.frame
        with frame.block(f"while (launch->products->{self.inst.kernel.entry}(&product))"):
            axis = self.columns[0]
            frame.write(f"const ge_span span{axis} = {self._panel_span(frame.ir.extents[axis])};")
            frame.write(f"const {self.element} *const panel = product.panel;")
            yield

    def emit(self) -> None:
        address = f"panel + {_turn(self.rows)} * GE_PANEL_COLUMNS + {_turn(self.columns[-1:])}"
        self.frame.define(self.number, f"ge_load_{self.inst.dtype.name}({address}, GE_LANES)", self.note)

    def _weights(self, corner: Mapping[int, None]) -> str:
        """Return the `ge_weights` of a right operand that is narrower than float32."""
        assert isinstance(self.inst.op, NarrowMatMul)
        assert self.frame.ir.is_packed
        members = [self.inst.kernel.format]
        if self.parts:
            members.append(self.frame.field("block", self.inst.op.block))
        return f"{{{', '.join([*members, *(self.frame.address(part, corner) for part in self.parts)])}}}"

    def _panel_span(self, extent: Dim) -> str:
        """Return the latest panel's part of the first column axis, with a length that is constant if it can be."""
        if self.has_blocks:
            return "{product.column / GE_PANEL_COLUMNS, product.column / GE_PANEL_COLUMNS + 1}"
        if assumed(extent) <= PANEL_COLUMNS:
            return f"{{0, {self.frame.field(f'extent{self.columns[0]}', extent)}}}"
        end = "product.column + GE_PANEL_COLUMNS"
        is_whole = isinstance(extent, int) and extent % PANEL_COLUMNS == 0
        return f"{{product.column, {end if is_whole else f'ge_least({end}, product.columns.end)'}}}"


def _nest(loops: Iterable[tuple[str, str]]) -> str:
    """Return a ge_loops: for each loop, a span and a stride."""
    texts = [f"{{{span}, {stride}}}" for span, stride in loops]
    return f"{{{len(texts)}, (ge_loop[]){{{', '.join(texts)}}}}}"


def _turn(axes: tuple[int, ...]) -> str:
    """Return how many turns the loops over `axes` have made within the tile."""
    *outer, last = axes
    own = f"i{last} - span{last}.begin"
    return f"({_turn(tuple(outer))} * (span{last}.end - span{last}.begin) + {own})" if outer else f"({own})"
