"""Resize, one axis at a time: each output element is a gather, or a weighted sum of a few."""

import math
from dataclasses import dataclass

import numpy as np

from geruntime.core.dtypes import FLOAT32, FLOAT64, INT64
from geruntime.graph import composites
from geruntime.graph.dims import Dim
from geruntime.graph.ir import Node
from geruntime.graph.table import Sum
from geruntime.onnx.rules import OnnxBuilder, Static, lowers

_RADII = {"linear": 1, "cubic": 2}
# A scale that is a multiple of this is taken to be exact. Any other, like 1.2, was rounded when it was stored.
_EXACT_STEP = 1 / 16


@dataclass(frozen=True, slots=True)
class _Stretch:
    """What becomes of one axis."""

    old: Dim
    new: Dim
    # A factor given in place of the new length, which is then rounded.
    scale: float | None = None


def _scaled(b: OnnxBuilder, size: Dim, scale: float) -> _Stretch:
    if not 0 < scale < math.inf:
        b.fail(f"a scale must be positive, not {scale}")
    if scale % _EXACT_STEP == 0:
        numerator, denominator = scale.as_integer_ratio()
        return _Stretch(size, size * numerator // denominator, scale)
    # In float32, as the scale is: 10 * 0.7 is 7.
    if b.is_bound(size):
        (new,) = b.sizes(b.cast(b.apply("multiply", b.scalar(size, FLOAT32), scale), INT64))
        return _Stretch(size, new, scale)
    return _Stretch(size, int(np.float32(b.fixed(size)) * np.float32(scale)), scale)


def _stretches(b: OnnxBuilder, old: list[Dim], scales: Static, sizes: Static, policy: str) -> list[_Stretch]:
    factors, new = b.floats(scales), b.sizes(sizes)
    if bool(factors) == bool(new):
        b.fail("exactly one of scales and sizes must be given")
    if factors:
        return [_scaled(b, size, factor) for size, factor in zip(old, factors, strict=True)]
    if policy == "stretch":
        return [_Stretch(*pair) for pair in zip(old, new, strict=True)]
    choose = {"not_larger": min, "not_smaller": max}[policy]
    scale = choose(b.fixed(wanted) / b.fixed(size) for size, wanted in zip(old, new, strict=True))
    return [_Stretch(size, math.floor(b.fixed(size) * scale + 0.5), scale) for size in old]


def _coordinates(
    b: OnnxBuilder, stretch: _Stretch, mode: str, region: tuple[float, float], is_nearest: bool
) -> Node:
    """Return where on the old axis each new element lies."""
    old, new = (b.scalar(size, FLOAT64) for size in (stretch.old, stretch.new))
    places = b.cast(b.iota(stretch.new), FLOAT64)
    is_single = b.apply("equal", new, 1)

    def unscaled(x: Node) -> Node:
        if stretch.scale is None:
            return b.apply("divide", b.apply("multiply", x, old), new)
        quotient = b.apply("divide", x, stretch.scale)
        if is_nearest and stretch.scale % _EXACT_STEP and mode != "half_pixel_symmetric":
            # In float32, as the scale is: 6 / 1.2 is 5, and a hair less would pick element 4.
            return b.cast(b.cast(quotient, FLOAT32), FLOAT64)
        return quotient

    if mode == "asymmetric":
        return unscaled(places)
    if mode in ("align_corners", "tf_crop_and_resize"):
        start, end = region
        last = b.apply("subtract", old, 1)
        length = b.apply("multiply", last, end - start)
        spread = b.apply("divide", b.apply("multiply", places, length), b.apply("subtract", new, 1))
        single = b.apply("multiply", length, 0 if mode == "align_corners" else 0.5)
        return b.apply("add", b.where(is_single, single, spread), b.apply("multiply", last, start))
    centres = unscaled(b.apply("add", places, 0.5))
    if mode == "tf_half_pixel_for_nn":
        return centres
    centres = b.apply("subtract", centres, 0.5)
    if mode == "pytorch_half_pixel":
        return b.where(is_single, b.scalar(0, FLOAT64), centres)
    if mode == "half_pixel_symmetric":
        return b.apply("add", centres, b.apply("multiply", b.apply("subtract", old, unscaled(new)), 0.5))
    if mode != "half_pixel":
        b.refuse(f"coordinate_transformation_mode={mode!r}")
    return centres


def _clamped(b: OnnxBuilder, places: Node, size: Dim) -> Node:
    return b.apply("minimum", b.apply("maximum", places, 0), size - 1)


def _nearest(b: OnnxBuilder, x: Node, axis: int, places: Node, mode: str) -> Node:
    rounding, shift = {
        "round_prefer_floor": ("ceil", -0.5),
        "round_prefer_ceil": ("floor", 0.5),
        "floor": ("floor", 0),
        "ceil": ("ceil", 0),
    }[mode]
    rounded = b.apply(rounding, b.apply("add", places, shift))
    return composites.take(b, x, b.cast(_clamped(b, rounded, x.shape[axis]), INT64), axis)


def kernel_weights(b: OnnxBuilder, distance: Node, mode: str, a: float) -> Node:
    """Return the tent function, or Keys's cubic with the coefficient `a`."""
    if mode == "linear":
        return b.apply("maximum", b.apply("subtract", 1, distance), 0)

    def polynomial(*coefficients: float) -> Node:
        value = b.scalar(0, distance.dtype)
        for coefficient in coefficients:
            value = b.apply("add", b.apply("multiply", value, distance), coefficient)
        return value

    far = b.where(
        b.apply("less", distance, 2), polynomial(a, -5 * a, 8 * a, -4 * a), b.scalar(0, distance.dtype)
    )
    return b.where(b.apply("less_equal", distance, 1), polynomial(a + 2, -a - 3, 0, 1), far)


def _interpolated(
    b: OnnxBuilder, x: Node, axis: int, places: Node, mode: str, shrink: float, a: float, exclude_outside: int
) -> Node:
    reach = math.ceil(_RADII[mode] / shrink)
    places = composites.insert_axes(b, places, [1])
    offsets = b.apply("add", b.cast(b.iota(2 * reach), FLOAT64), 1.0 - reach)
    taps = b.apply("add", b.apply("floor", places), offsets)
    inside = _clamped(b, taps, x.shape[axis])
    distance = b.apply("multiply", b.apply("absolute", b.apply("subtract", taps, places)), shrink)
    weights = kernel_weights(b, distance, mode, a)
    if exclude_outside:
        weights = b.where(b.apply("equal", taps, inside), weights, b.scalar(0, FLOAT64))
    weights = b.cast(b.apply("divide", weights, b.reduce(Sum, weights, [1])), x.dtype)
    picked = composites.take(b, x, b.cast(inside, INT64), axis)
    terms = b.apply("multiply", picked, b.reshape(weights, (*weights.shape, *[1] * (x.rank - axis - 1))))
    return composites.drop_axes(b, b.reduce(Sum, terms, [axis + 1]), [axis + 1])


@lowers("Resize", static="roi scales sizes", widens=True)
def _resize(
    b: OnnxBuilder,
    x: Node,
    roi: Static | None = None,
    scales: Static | None = None,
    sizes: Static = (),
    *,
    antialias: int = 0,
    axes: Static | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str,
    nearest_mode: str = "round_prefer_floor",
) -> Node:
    transformation = coordinate_transformation_mode
    if b.opset < 11:
        scales, transformation = roi, "asymmetric"
    chosen = b.axes(range(x.rank) if axes is None else b.ints(axes), x.rank)
    stretches = _stretches(
        b, [x.shape[axis] for axis in chosen], scales or (), sizes, keep_aspect_ratio_policy
    )
    is_cropped = transformation == "tf_crop_and_resize"
    corners = b.floats(roi) if is_cropped and roi else [0.0] * len(chosen) + [1.0] * len(chosen)
    regions = zip(corners[: len(chosen)], corners[len(chosen) :], strict=True)
    is_rounded = mode != "nearest" and x.dtype.kind not in "fc"
    x = b.cast(x, FLOAT64) if is_rounded else x
    # From the last axis: its gather is the dearest, and costs least before the others have grown.
    for axis, stretch, region in sorted(
        zip(chosen, stretches, regions, strict=True), key=lambda row: -row[0]
    ):
        if stretch.new == stretch.old and stretch.scale in (None, 1) and region == (0, 1):
            continue
        places = _coordinates(b, stretch, transformation, region, mode == "nearest")
        if mode == "nearest":
            if b.opset < 11:
                nearest_mode = "ceil" if (stretch.scale or 1) < 1 else "floor"
            x = _nearest(b, x, axis, places, nearest_mode)
        else:
            shrink = min(stretch.scale or b.fixed(stretch.new) / b.fixed(stretch.old), 1) if antialias else 1
            x = _interpolated(b, x, axis, places, mode, shrink, cubic_coeff_a, exclude_outside)
        if is_cropped:
            is_inside = b.apply("equal", places, _clamped(b, places, stretch.old))
            is_inside = b.reshape(is_inside, (stretch.new, *[1] * (x.rank - axis - 1)))
            x = b.where(is_inside, x, b.scalar(extrapolation_value, x.dtype))
    return b.apply("rint", x) if is_rounded else x


@lowers("Upsample", static="scales", widens=True, limits="opsets 7 to 9")
def _upsample(b: OnnxBuilder, x: Node, scales: Static, *, mode: str) -> Node:
    return _resize(b, x, scales, mode=mode)
