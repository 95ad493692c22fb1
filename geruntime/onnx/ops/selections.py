"""Ops that choose elements by their values. Most give a size that only a run can tell."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from geruntime.core.dtypes import BOOL, FLOAT32, INT64
from geruntime.graph import composites, dims
from geruntime.graph.builder import Builder
from geruntime.graph.dims import NO_SIZES, Dim
from geruntime.graph.host import Number, call_host
from geruntime.graph.ir import Node
from geruntime.graph.op import Type
from geruntime.graph.reference import evaluate_all
from geruntime.onnx.folding import UndecidedError
from geruntime.onnx.ops.control import moved
from geruntime.onnx.rules import OnnxBuilder, lowers


def _counted(
    b: OnnxBuilder, routine: str, shapes: Sequence[Sequence[Dim | None]], *arguments: Any
) -> list[Node]:
    """Return the indices that a routine gives, with their count for each None. Of constants, they are constants."""

    def call(builder: Builder) -> list[Node]:
        count = builder.new_size()
        types: list[Type] = [(INT64, tuple(count if n is None else n for n in shape)) for shape in shapes]
        return call_host(builder, routine, types, *arguments)

    with suppress(UndecidedError):
        task = call(Builder())[0].inputs[0]
        values = [b.folder.value(x) for x in task.inputs]
        if all(value.dtype != object for value in values):
            return [b.constant(np.array(result)) for result in evaluate_all(task, values, NO_SIZES)]
    return call(b)


@lowers("NonZero", varying="x")
def _non_zero(b: OnnxBuilder, x: Node) -> Node:
    (places,) = _counted(b, "numpy.argwhere", [(None, x.rank)], b.cast(x, BOOL))
    return b.transpose(places, (1, 0))


@lowers("Compress", varying="condition")
def _compress(b: OnnxBuilder, x: Node, condition: Node, *, axis: int | None = None) -> Node:
    x, axis = (composites.flattened(b, x), 0) if axis is None else (x, b.axis(axis, x.rank))
    (length,) = condition.shape
    within = composites.span(b, condition, 0, 0, dims.minimum(length, x.shape[axis]))
    return composites.take(b, x, _counted(b, "numpy.flatnonzero", [(None,)], within)[0], axis)


@lowers("Unique", varying="x")
def _unique(b: OnnxBuilder, x: Node, *, axis: int | None = None, sorted: int) -> list[Node]:
    x, axis = (composites.flattened(b, x), 0) if axis is None else (x, b.axis(axis, x.rank))
    rows = moved(b, composites.widened(b, x), axis, 0)
    found = _counted(b, "onnx.unique", [(None,), rows.shape[:1], (None,)], rows, bool(sorted))
    return [composites.take(b, x, found[0], axis), *found]


@lowers("TopK", static="k")
def _top_k(
    b: OnnxBuilder, x: Node, k: Node | int, *, axis: int, largest: int = 1, sorted: int = 1
) -> list[Node]:
    axis, (count,) = b.axis(axis, x.rank), b.sizes(k) if isinstance(k, Node) else [k]
    message = "k is {}, and the axis has {} elements"
    b.require_at_most(0, count, message, count, x.shape[axis])
    b.require_at_most(count, x.shape[axis], message, count, x.shape[axis])
    rows = moved(b, composites.widened(b, x), axis, -1)
    (places,) = call_host(b, "onnx.top_k", [(INT64, (*rows.shape[:-1], count))], rows, count, bool(largest))
    places = moved(b, places, -1, axis)
    return [b.gather(x, places, axis), places]


@lowers("NonMaxSuppression", varying="boxes scores most iou_threshold score_threshold")
def _non_max_suppression(
    b: OnnxBuilder,
    boxes: Node,
    scores: Node,
    most: Node | None = None,
    iou_threshold: Node | None = None,
    score_threshold: Node | None = None,
    *,
    center_point_box: int,
) -> Node:
    batch, _, count = scores.shape
    for size, wanted in zip(boxes.shape, (batch, count, 4), strict=True):
        b.require(
            size, [wanted], "boxes of shape {} do not fit scores of shape {}", boxes.shape, scores.shape
        )
    boxes, scores = b.cast(boxes, FLOAT32), b.cast(scores, FLOAT32)
    if center_point_box:
        centres, halves = (
            composites.span(b, boxes, 2, 0, 2),
            b.apply("divide", composites.span(b, boxes, 2, 2, 2), 2),
        )
        boxes = b.concat([b.apply(op, centres, halves) for op in ("subtract", "add")], 2)
    overlap = b.reshape(iou_threshold, ()) if iou_threshold else b.scalar(0, FLOAT32)
    settings = (
        Number(b.reshape(most, ())) if most else 0,
        overlap,
        score_threshold and b.reshape(score_threshold, ()),
    )
    return _counted(b, "onnx.non_max_suppression", [(None, 3)], boxes, scores, *settings)[0]
