"""Sequences and optionals, within a graph."""

from dataclasses import replace

from geruntime.core.dtypes import BOOL, INT64
from geruntime.core.errors import GeIndexError, GeTypeError
from geruntime.graph import composites, dims
from geruntime.graph.ir import Node
from geruntime.graph.limits import MAX_UNROLLED, LimitError
from geruntime.onnx.containers import Absent, Subgraph, TensorSequence, Value
from geruntime.onnx.ops.control import moved
from geruntime.onnx.ops.shapes import split_into
from geruntime.onnx.rules import OnnxBuilder, lowers
from geruntime.onnx.tensors import dtype_of


def _sequence(b: OnnxBuilder, value: Value) -> TensorSequence:
    if not isinstance(value, TensorSequence):
        b.fail("expected a sequence", GeTypeError)
    return value


def _tensor(b: OnnxBuilder, value: Value, within: TensorSequence | None = None) -> Node:
    if not isinstance(value, Node):
        b.fail("expected a tensor", GeTypeError)
    if within and within.dtype is not value.dtype:
        b.fail(f"a sequence of {within.dtype} cannot hold {value.dtype}", GeTypeError)
    return value


def _position(b: OnnxBuilder, position: Value, length: int, *, past_the_end: bool = False) -> int:
    (index,) = b.ints(_tensor(b, position))
    if not -length <= index < length + past_the_end:
        b.fail(f"position {index} is out of bounds for a sequence of {length}", GeIndexError)
    return index


@lowers("SequenceEmpty")
def _sequence_empty(b: OnnxBuilder, *, dtype: int = 1) -> Value:
    return TensorSequence(dtype_of(dtype, b.origin))


@lowers("SequenceConstruct", containers=True)
def _sequence_construct(b: OnnxBuilder, *items: Value) -> Value:
    empty = TensorSequence(_tensor(b, items[0]).dtype)
    return replace(empty, items=tuple(_tensor(b, item, empty) for item in items))


@lowers("SequenceLength", containers=True)
def _sequence_length(b: OnnxBuilder, sequence: Value) -> Node:
    return b.scalar(_sequence(b, sequence).length(), INT64)


@lowers("SequenceInsert", static="position", containers=True)
def _sequence_insert(b: OnnxBuilder, sequence: Value, tensor: Value, position: Value | None = None) -> Value:
    given = _sequence(b, sequence)
    item = _tensor(b, tensor, given)
    if position is None:
        return replace(given, items=(*given.items, item))
    items = given.listed(b)
    items.insert(_position(b, position, len(items), past_the_end=True), item)
    return TensorSequence(given.dtype, tuple(items))


@lowers("SequenceErase", static="position", containers=True)
def _sequence_erase(b: OnnxBuilder, sequence: Value, position: Value | None = None) -> Value:
    given = _sequence(b, sequence)
    items = given.listed(b)
    del items[_position(b, position or b.scalar(-1, INT64), len(items))]
    return TensorSequence(given.dtype, tuple(items))


@lowers("SequenceAt", varying="position", containers=True)
def _sequence_at(b: OnnxBuilder, sequence: Value, position: Value) -> Node:
    given, index = _sequence(b, sequence), _tensor(b, position)
    if isinstance(b.entry(index), int) and isinstance(length := given.length(), int) and given.items:
        return given.listed(b)[_position(b, index, length)]
    return composites.take(b, given.stacked(b), b.reshape(index, ()), 0)


@lowers("SplitToSequence", static="split")
def _split_to_sequence(
    b: OnnxBuilder, x: Node, split: Node | None = None, *, axis: int, keepdims: int
) -> Value:
    axis = b.axis(axis, x.rank)
    if split is not None and split.rank:
        return TensorSequence(x.dtype, tuple(split_into(b, x, axis, b.sizes(split))))
    (chunk,) = [1] if split is None else b.ints(split)
    if chunk < 1:
        b.fail(f"cannot split into parts of {chunk}")
    if chunk == 1:  # These have one shape, so that their number may vary.
        rows = moved(b, x, axis, 0)
        is_kept = keepdims or split is not None
        return TensorSequence(x.dtype, rows=composites.insert_axes(b, rows, [axis + 1]) if is_kept else rows)
    whole, rest = divmod(b.fixed(x.shape[axis]), chunk)
    if whole > MAX_UNROLLED:
        b.fail(f"a sequence that is taken apart has at most {MAX_UNROLLED:,} tensors", LimitError)
    return TensorSequence(x.dtype, tuple(split_into(b, x, axis, [chunk] * whole + [rest] * (rest > 0))))


@lowers("ConcatFromSequence", containers=True)
def _concat_from_sequence(b: OnnxBuilder, sequence: Value, *, axis: int, new_axis: int) -> Node:
    given = _sequence(b, sequence)
    b.require_at_most(1, given.length(), "there is nothing to concatenate")
    parts = [composites.insert_axes(b, x, [axis]) if new_axis else x for x in given.items]
    if rows := given.rows:
        at = b.axis(axis, rows.rank - (not new_axis))
        rows = moved(b, rows, 0, at)
        merged = (*rows.shape[:at], dims.product(rows.shape[at : at + 2]), *rows.shape[at + 2 :])
        parts.insert(0, rows if new_axis else b.reshape(rows, merged))
    return b.concat(parts, axis)


@lowers("SequenceMap", containers=True)
def _sequence_map(b: OnnxBuilder, *inputs: Value, body: Subgraph) -> list[Value]:
    count = len(_sequence(b, inputs[0]).listed(b))
    if not count:
        b.refuse("mapping an empty sequence")
    columns = [x.listed(b) if isinstance(x, TensorSequence) else [x] * count for x in inputs]
    results = [body(*arguments) for arguments in zip(*columns, strict=True)]
    return [_sequence_construct(b, *column) for column in zip(*results, strict=True)]


@lowers("Optional", containers=True)
def _optional(b: OnnxBuilder, x: Value | None = None, *, type: object = None) -> Value:
    return x or Absent()


@lowers("OptionalHasElement", unread="x", containers=True)
def _optional_has_element(b: OnnxBuilder, x: Value | None = None) -> Node:
    return b.scalar(isinstance(x, Node | TensorSequence), BOOL)


@lowers("OptionalGetElement", containers=True)
def _optional_get_element(b: OnnxBuilder, x: Value) -> Value:
    if isinstance(x, Absent):
        b.fail("the optional holds nothing")
    return x
