"""The host tasks of ONNX ops that no one NumPy function computes. A saved model finds them without the importer."""

import itertools
import os
from typing import Any

import numpy as np

from geruntime.graph.reference_ops import Array
from geruntime.graph.routines import routine


@routine("onnx.top_k")
def top_k(x: Array, k: int, largest: bool) -> Array:
    """Return the places of the k best along the last axis, in order. Of equals the first wins, and NaN is largest."""
    size = x.shape[-1]
    if 0 < k < size // 4 and x.size:
        cut = size - k if largest else k - 1
        worst = np.partition(x, cut)[..., cut, np.newaxis]
        kept = np.flatnonzero(~(x < worst if largest else x > worst))
        if kept.size == x.size // size * k:  # no row has a tie at the cut
            places = (kept % size).reshape(*x.shape[:-1], k)
            return np.take_along_axis(places, top_k(np.take_along_axis(x, places, -1), k, largest), -1)
    if largest:
        return np.asarray(size - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1][..., :k])
    return np.argsort(x, kind="stable")[..., :k]


@routine("onnx.unique")
def unique(x: Array, is_sorted: bool) -> tuple[Array, Array, Array]:
    """Return where each distinct entry along the first axis first is, which one each entry is, and their counts."""
    _, firsts, inverse, counts = np.unique(x, True, True, True, axis=0)
    order = np.arange(len(firsts)) if is_sorted else np.argsort(firsts)
    return firsts[order], np.argsort(order)[inverse.ravel()], counts[order]


@routine("onnx.non_max_suppression")
def non_max_suppression(
    corners: Array, scores: Array, most: int, overlap: Array, least: Array | None
) -> Array:
    """Return the batch, the class and the place of each box that no better one of its class overlaps too much."""
    if not 0 <= overlap <= 1:
        raise ValueError(f"iou_threshold must be from 0 to 1, not {overlap}")
    chosen = []
    is_candidate = np.ones(scores.shape, bool) if least is None else scores > least
    for batch, kind in np.argwhere(is_candidate.any(-1)) if most > 0 else ():
        left = np.flatnonzero(is_candidate[batch, kind])
        left = left[np.argsort(-scores[batch, kind, left], kind="stable")]
        boxes = corners[batch, left].T
        low, high = np.minimum(boxes[:2], boxes[2:]), np.maximum(boxes[:2], boxes[2:])
        table = np.concatenate([low, high, [(high - low).prod(0)]])
        for _ in range(min(most, len(left))):
            chosen.append((batch, kind, left[0]))
            best, table = table[:, :1], table[:, 1:]
            sides = (np.minimum(best[2:4], table[2:4]) - np.maximum(best[:2], table[:2])).clip(0)
            shared = sides[0] * sides[1]
            stays = ~(shared / (best[4] + table[4] - shared) > overlap)
            left, table = left[1:][stays], table[:, stays]
            if not len(left):
                break
    return np.array(chosen, np.int64).reshape(-1, 3)


@routine("onnx.dft")
def dft(x: Array, length: int, axis: int, inverse: bool, onesided: bool) -> Array:
    """Transform a signal whose last axis holds a real part, and perhaps an imaginary one."""
    pair = np.result_type(x, np.complex64)
    signal = x[..., 0] if x.shape[-1] == 1 else np.ascontiguousarray(x).view(pair)[..., 0]
    transforms: Any = [[np.fft.fft, np.fft.rfft], [np.fft.ifft, np.fft.irfft]]
    result = transforms[inverse][onesided](signal, length, axis)
    return np.ascontiguousarray(result, x.dtype if inverse and onesided else pair)[..., np.newaxis].view(
        x.dtype
    )


@routine("onnx.bit_cast")
def bit_cast(x: Array, dtype: np.dtype[Any]) -> Array:
    """Return the same bytes as another type. Only 0 and 1 are truth values, so any other byte becomes 1."""
    return x.view(np.uint8) != 0 if dtype.kind == "b" else x.view(dtype)


@routine("onnx.entropy")
def entropy() -> Array:
    """Return 64 bits that differ in every run, and in every process."""
    return np.frombuffer(os.urandom(8), np.uint64).reshape(())


@routine("onnx.run_number")
class RunCounter:
    """Numbers a model's runs. A copy starts from 0, as a model that is loaded does."""

    def __init__(self) -> None:
        self._numbers = itertools.count()

    def __call__(self) -> Array:
        return np.array(next(self._numbers), np.uint64)

    def __reduce__(self) -> tuple[Any, ...]:
        return RunCounter, ()
