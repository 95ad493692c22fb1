"""Storage formats, and the shape that each gives a tensor in memory.

A tensor's own shape is its origin shape. For every format but ND and FRACTAL_NZ, that is (N, C, H, W).
"""

from enum import StrEnum
from numbers import Integral

from geruntime.core.dtypes import DType
from geruntime.core.errors import GeValueError
from geruntime.core.integers import ceil_div

FRACTAL_ROWS = 16


class Format(StrEnum):
    """How a tensor's elements are arranged in memory. A format equals its name."""

    ND = "ND"
    NCHW = "NCHW"
    NHWC = "NHWC"
    HWCN = "HWCN"
    NC1HWC0 = "NC1HWC0"
    FRACTAL_NZ = "FRACTAL_NZ"
    FRACTAL_Z = "FRACTAL_Z"

    @property
    def blocked(self) -> bool:
        """Whether the format cuts axes into padded blocks, which strides cannot describe."""
        return self is not Format.ND and self not in AXIS_ORDERS

    @property
    def origin(self) -> "Format":
        """The format that the origin shape is read in."""
        return Format.ND if self in (Format.ND, Format.FRACTAL_NZ) else Format.NCHW

    def __repr__(self) -> str:
        return repr(self.value)


# For the formats that only reorder: the origin axis that each storage axis holds.
AXIS_ORDERS = {Format.NCHW: (0, 1, 2, 3), Format.NHWC: (0, 2, 3, 1), Format.HWCN: (2, 3, 1, 0)}


def as_format(name: str) -> Format:
    """Return the Format called `name`."""
    try:
        return Format(name)
    except ValueError:
        raise GeValueError(f"unknown format {name!r}; the formats are {', '.join(Format)}") from None


def in_tensor_order(shape: tuple[int, ...], origin: Format, format: Format) -> tuple[int, ...]:
    """Return a shape whose axes are in the order `origin` as that of a Tensor in `format`."""
    if format.origin is Format.ND or origin is Format.ND or len(shape) != 4:
        return shape
    if origin.blocked:
        raise GeValueError(f"an origin format gives the order of a shape's axes, so it cannot be {origin}")
    return tuple(shape[AXIS_ORDERS[origin].index(axis)] for axis in range(4))


def resolve_c0(format: Format, dtype: DType, c0: int | None = None) -> int | None:
    """Return the block length: `c0` if given, else the default for `dtype`; None if nothing is blocked."""
    if not format.blocked:
        if c0 is not None:
            raise GeValueError(f"c0 is the block length of a blocked format, and {format} is not one")
        return None
    if c0 is None:
        return 32 if dtype.itemsize == 1 else 16
    if not isinstance(c0, Integral) or c0 < 1:
        raise GeValueError(f"c0 must be a positive integer, not {c0!r}")
    return int(c0)


def storage_shape(format: Format, shape: tuple[int, ...], c0: int | None) -> tuple[int, ...]:
    """Return the shape in memory of a tensor whose origin shape is `shape`; `c0` is from `resolve_c0`."""
    if format is Format.ND:
        return shape
    if format.origin is Format.NCHW and len(shape) != 4:
        raise GeValueError(f"{format} needs a tensor of shape (N, C, H, W), not {shape}")
    if c0 is None:
        return tuple(shape[axis] for axis in AXIS_ORDERS[format])
    if format is Format.FRACTAL_NZ:
        if not shape:
            raise GeValueError("FRACTAL_NZ needs a tensor with at least one axis")
        *batch, rows, columns = shape if len(shape) > 1 else (1, *shape)
        return (*batch, ceil_div(columns, c0), ceil_div(rows, FRACTAL_ROWS), FRACTAL_ROWS, c0)
    n, c, h, w = shape
    if format is Format.NC1HWC0:
        return (n, ceil_div(c, c0), h, w, c0)
    return (ceil_div(c, c0) * h * w, ceil_div(n, FRACTAL_ROWS), FRACTAL_ROWS, c0)
