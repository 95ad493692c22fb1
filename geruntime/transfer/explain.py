"""Puts a planned copy into words."""

from typing import NamedTuple

from geruntime.transfer.permutations import TransposeType, merge_axes, transpose_type


class WalkSummary(NamedTuple):
    """What was decided for one strided region. Axes are merged, and in the destination's order."""

    extents: tuple[int, ...]
    dst_strides: tuple[int, ...]
    src_strides: tuple[int, ...]
    tile: tuple[int, ...]
    dst_size: int
    src_size: int
    casts: bool
    streams: bool
    threads: int
    variant: str


def describe(walk: WalkSummary) -> list[str]:
    """Return two lines: the kernel with the reason for it, and how it runs."""
    kernel, reason = _kernel(walk)
    details = [f"{_times(walk.extents)} elements in tiles of {_times(walk.tile)}"]
    if walk.casts:
        details.append("cast in the same pass")
    if walk.streams:
        details.append("written past the cache")
    details += [walk.variant, "1 thread" if walk.threads == 1 else f"{walk.threads} threads"]
    return [f"{kernel}: {reason}", "  " + ", ".join(details)]


def _kernel(walk: WalkSummary) -> tuple[str, str]:
    moving = [abs(stride) for stride in walk.src_strides if stride]
    if not moving:
        return "fill", "the source is one element"
    source_order = sorted(range(len(moving)), key=lambda axis: -moving[axis])
    permutation = merge_axes([source_order.index(axis) for axis in range(len(moving))])
    rows_match = (walk.dst_strides[-1], walk.src_strides[-1]) == (walk.dst_size, walk.src_size)
    if len(permutation) > 1:
        kind = transpose_type(permutation)
        name = "transpose" if kind is TransposeType.INVALID else f"transpose {kind.name}"
        last_axis = (
            "stays, so whole rows move" if rows_match else "changes, so tiles keep both sides in cache"
        )
        return name, f"the axes merge to permutation {''.join(map(str, permutation))}; the last {last_axis}"
    if len(moving) < len(walk.extents):
        return "broadcast", "the source repeats along an axis"
    if not rows_match:
        return "strided", "the elements of a row are not neighbours on both sides"
    if len(walk.extents) > 1:
        return "rows", "both sides have contiguous rows, with gaps between them"
    return "contiguous", "the axes merge into one"


def _times(lengths: tuple[int, ...]) -> str:
    return " x ".join(map(str, lengths))
