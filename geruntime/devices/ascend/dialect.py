"""Writes a tiled kernel as a function in AscendNPU-IR's HIVM dialect. No name from a graph reaches the text."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256
from itertools import count, groupby
from typing import NamedTuple

import numpy as np

from geruntime.codegen.source import UNNAMED
from geruntime.compiler.tile_buffers import Block
from geruntime.core.dtypes import BFLOAT16, BOOL, DType
from geruntime.devices.ascend.calls import in_memory
from geruntime.devices.ascend.steps import PROLOGUE, UNIT, Form, Scalar, Step, Tile, Value
from geruntime.devices.ascend.tiling import CoreTiling
from geruntime.graph.dims import NO_SIZES


@dataclass(frozen=True, slots=True)
class Parameter:
    """A buffer in global memory that a kernel is given, and where in it each of the loop IR's operands starts."""

    dtype: DType
    length: int
    starts: tuple[tuple[int, int], ...]


class _Typed(NamedTuple):
    name: str
    type: str


def element(dtype: DType) -> str:
    """Return MLIR's name for a dtype."""
    special = {BOOL: "i1", BFLOAT16: "bf16"}
    return special.get(dtype) or f"{dtype.kind.replace('u', 'ui')}{dtype.itemsize * 8}"


def _memref(shape: Sequence[int | str], dtype: DType, space: str, layout: str = "") -> str:
    sizes = "".join(f"{size if isinstance(size, int) else '?'}x" for size in shape)
    return f"memref<{sizes}{element(dtype)}, {f'strided<{layout}>, ' if layout else ''}#{space}>"


def _listed(items: Sequence[object]) -> str:
    return ", ".join(map(str, items))


def _operands(values: Sequence[_Typed]) -> str:
    return f"{_listed([x.name for x in values])} : {_listed([x.type for x in values])}"


def _literal(scalar: Scalar) -> str:
    if scalar.dtype.kind != "f":
        return str(int(scalar.value))
    value = scalar.dtype.numpy.type(scalar.value)
    if np.isfinite(value):
        return np.format_float_scientific(value, trim="0")
    return f"0x{value.view(f'u{value.itemsize}').item():X}"


def emit_kernel(tiling: CoreTiling, parameters: Sequence[Parameter]) -> tuple[str, str]:
    """Return a kernel's symbol, which is a digest of its text, and that text."""
    text = _Writer(tiling, parameters).text()
    symbol = f"ge_kernel_{sha256(text.encode()).hexdigest()[:16]}"
    return symbol, text.replace(UNNAMED, symbol)


class _Writer:
    def __init__(self, tiling: CoreTiling, parameters: Sequence[Parameter]) -> None:
        self._tiling, self._buffer, self._program = tiling, tiling.buffer, tiling.program
        self._axes = tiling.program.axes
        self._parameters = [
            _Typed(f"%arg{number}", _memref([x.length], in_memory(x.dtype), "gm"))
            for number, x in enumerate(parameters)
        ]
        self._starts: Mapping[int, tuple[_Typed, int]] = {
            operand: (own, start)
            for own, parameter in zip(self._parameters, parameters, strict=True)
            for operand, start in parameter.starts
        }
        self._constants: dict[str, str] = {}
        self._lines: list[str] = []
        self._depth = 1
        self._numbers = count()
        self._views: dict[Tile, _Typed] = {}

    def text(self) -> str:
        tiling, steps = self._tiling, self._program.steps
        self._allocate([block for block in self._buffer.blocks if block.slots == 1])
        self._write_all([step for step in steps if step.scope == PROLOGUE])
        with self._units():
            for scope, group in groupby([x for x in steps if x.scope != PROLOGUE], lambda x: x.scope):
                with self._loops(sorted(self._axes.cut & self._program.ir.inner) if scope > UNIT else []):
                    self._write_all(list(group))
        parameters = _listed([f"{x.name}: {x.type}" for x in self._parameters])
        lines = [
            f"// {tiling.case} over {list(tiling.extents)} in tiles of {list(tiling.tile)}; block_dim = {tiling.cores}",
            "#gm = #hivm.address_space<gm>",
            "#ub = #hivm.address_space<ub>",
            f"func.func @{UNNAMED}({parameters})",
            "    attributes {hacc.entry, hacc.function_kind = #hacc.function_kind<DEVICE>} {",
            *(f"  {name} = arith.constant {value}" for value, name in self._constants.items()),
            *self._lines,
            "  return",
            "}",
        ]
        return "\n".join(lines) + "\n"

    def _write(self, line: str) -> None:
        self._lines.append("  " * self._depth + line)

    def _define(self, stem: str, expression: str) -> str:
        name = f"%{stem}{next(self._numbers)}"
        self._write(f"{name} = {expression}")
        return name

    def _index(self, value: int) -> str:
        return self._constants.setdefault(f"{value} : index", f"%c{value}")

    @contextmanager
    def _for(self, name: str, start: str, stop: int, step: int) -> Iterator[None]:
        self._write(f"scf.for {name} = {start} to {self._index(stop)} step {self._index(step)} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self._write("}")

    @contextmanager
    def _units(self) -> Iterator[None]:
        tiling = self._tiling
        if not self._program.has_units:
            yield
            return
        self._write("%block = hivm.hir.get_block_idx -> i64")
        self._write("%core = arith.index_cast %block : i64 to index")
        with self._for("%unit", "%core", tiling.units, tiling.cores):
            period = tiling.units
            for axis in sorted(self._axes.cut - self._program.ir.inner):
                position = "u" if period == tiling.units else f"(u mod {period})"
                period //= tiling.counts[axis]
                position = f"({position} floordiv {period})" if period > 1 else position
                self._write(
                    f"%i{axis} = affine.apply affine_map<(u) -> ({position} * {tiling.tile[axis]})>(%unit)"
                )
                self._define_length(axis)
            yield

    @contextmanager
    def _loops(self, axes: list[int]) -> Iterator[None]:
        if not axes:
            yield
            return
        axis, tiling = axes[0], self._tiling
        with self._for(f"%i{axis}", self._index(0), tiling.extents[axis], tiling.tile[axis]):
            self._define_length(axis)
            with self._loops(axes[1:]):
                yield

    def _length(self, axis: int) -> int | str:
        """Return how much of a tile is no padding: a number, or a value if the last tile is ragged."""
        size = self._tiling.tile[axis]
        return f"%n{axis}" if self._tiling.extents[axis] % size else size

    def _define_length(self, axis: int) -> None:
        if isinstance(name := self._length(axis), str):
            bounds = f"{self._tiling.tile[axis]}, {self._tiling.extents[axis]} - i"
            self._write(f"{name} = affine.min affine_map<(i) -> ({bounds})>(%i{axis})")

    def _block(self, block: Block) -> _Typed:
        return _Typed(f"%{block.name}", f"memref<{self._buffer.slot_bytes[block]}xi8, #ub>")

    def _allocate(self, blocks: Sequence[Block]) -> None:
        for block in blocks:
            name, type = self._block(block)
            self._write(f"{name} = memref.alloc() : {type}")
            if block.slots > 1:
                self._write(f"annotation.mark {name} {{hivm.multi_buffer = {block.slots} : i32}} : {type}")

    def _write_all(self, steps: list[Step]) -> None:
        used = {self._buffer.tenants[tile].block for step in steps for tile in step.tiles}
        self._allocate([block for block in self._buffer.blocks if block.slots > 1 and block in used])
        for number, group in groupby(steps, lambda step: step.number):
            inst = self._program.ir.instructions[number]
            self._write(f"// v{number}: {inst.op.name if inst.op else inst.kind}")
            for step in group:
                self._write_step(step)

    def _view(self, tile: Tile, shape: Sequence[int], name: str = "") -> _Typed:
        tenant, type = self._buffer.tenants[tile], _memref(shape, tile.dtype, "ub")
        block = self._block(tenant.block)
        name = name or f"%view{next(self._numbers)}"
        self._write(
            f"{name} = memref.view {block.name}[{self._index(tenant.offset)}][] : {block.type} to {type}"
        )
        return _Typed(name, type)

    def _value(self, x: Value, shape: Sequence[int] = ()) -> _Typed:
        """Return an operand. A tile is seen in its plain shape, unless another is asked for."""
        if isinstance(x, Scalar):
            constant = f"{_literal(x)} : {element(x.dtype)}"
            return _Typed(self._constants.setdefault(constant, f"%k{len(self._constants)}"), element(x.dtype))
        if shape and tuple(shape) != self._buffer.plain_shape(x):
            return self._view(x, shape)
        if x not in self._views:
            self._views[x] = self._view(x, self._buffer.plain_shape(x), f"%{x.name}")
        return self._views[x]

    def _part(self, tile: Tile, shape: Sequence[int], sizes: Sequence[int | str]) -> _Typed:
        """Return the leading `sizes` of a tile that is seen in `shape`."""
        whole = self._value(tile, shape)
        if list(sizes) == list(shape):
            return whole
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        type = _memref(sizes, tile.dtype, "ub", str(strides))
        window = f"{[0] * len(shape)} [{_listed(sizes)}] {[1] * len(shape)}"
        return _Typed(
            self._define("part", f"memref.subview {whole.name}{window} : {whole.type} to {type}"), type
        )

    def _position(self, strides: Sequence[int], start: int) -> str:
        axes = [axis for axis in sorted(self._axes.cut) if strides[axis]]
        terms = [f"i{axis} * {strides[axis]}" for axis in axes] + [str(start)] * (start != 0 or not axes)
        formula = f"({_listed([f'i{axis}' for axis in axes])}) -> ({' + '.join(terms)})"
        return self._define("at", f"affine.apply affine_map<{formula}>({_listed([f'%i{x}' for x in axes])})")

    def _transfer(self, step: Step) -> tuple[_Typed, _Typed]:
        """Return a transfer's two ends: in global memory, and in the Unified Buffer."""
        assert step.access
        (tile,), walk = step.tiles, NO_SIZES.shape(step.access.strides)
        padded = dict(zip((self._axes.rows, self._axes.columns), self._buffer.plain_shape(tile), strict=True))
        axes = [axis for axis in padded if axis is not None and axis in tile.axes]
        axes = axes[::-1] if tile.form is Form.TRANSPOSED else axes
        shape, sizes, strides = [padded[x] for x in axes], [*map(self._length, axes)], [walk[x] for x in axes]
        if tile.form is Form.SPREAD or not axes:
            shape.append(self._buffer.shape(tile)[1])
            sizes.append(1)
            strides.append(1)
        parameter, start = self._starts[step.access.operand]
        type = _memref(sizes, tile.dtype, "gm", f"{strides}, offset: ?")
        window = f"offset: [{self._position(walk, start)}], sizes: [{_listed(sizes)}], strides: {strides}"
        far = self._define(
            "gm", f"memref.reinterpret_cast {parameter.name} to {window} : {parameter.type} to {type}"
        )
        return _Typed(far, type), self._part(tile, shape, sizes)

    def _write_step(self, step: Step) -> None:
        op, suffix = step.op, ""
        dimension = [int(step.axis == self._axes.columns)]
        if step.result and step.result.form in (Form.PLAIN, Form.PACKED) and op != "load":
            self._value(step.result)
        if op == "varange":
            return self._write_positions(step)
        if op in ("load", "store"):
            *sources, result = self._transfer(step)[:: 1 if op == "load" else -1]
            if step.result and step.result.form is Form.PLAIN:
                self._value(step.result)
        elif op == "vtranspose":
            *sources, result = (self._value(x, self._buffer.shape(x)) for x in step.tiles)
            suffix = " permutation = [1, 0]"
        elif op == "vreduce":
            assert step.axis is not None
            source, total = step.tiles
            shape = self._buffer.plain_shape(source)
            sizes = [self._length(step.axis) if [axis] == dimension else shape[axis] for axis in (0, 1)]
            sources, result = [self._part(source, shape, sizes)], self._value(total)
            op, suffix = f"vreduce <{step.mode}>", f" reduce_dims = {dimension}"
        else:
            sources, result = [*map(self._value, step.sources)], self._value(step.tiles[-1])
            if step.mode:
                suffix = f" {'compare' if op == 'vcmp' else 'round'}_mode = <{step.mode}>"
            elif step.axis is not None:
                suffix = f" {'broadcast_dims' if op == 'vbrc' else 'broadcast'} = {dimension}"
        return self._write(f"hivm.hir.{op} ins({_operands(sources)}) outs({_operands([result])}){suffix}")

    def _write_positions(self, step: Step) -> None:
        assert step.access
        walk = NO_SIZES.shape(step.access.strides)
        start = self._position(walk, NO_SIZES(self._program.ir.instructions[step.number].size))
        strides = [
            self._index(0 if axis is None else walk[axis]) for axis in (self._axes.rows, self._axes.columns)
        ]
        result = _operands([self._value(step.tiles[-1])])
        self._write(f"hivm.hir.varange offset[{start}] strides[{_listed(strides)}] outs({result})")
