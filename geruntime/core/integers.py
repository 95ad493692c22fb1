"""Division that rounds up, for sizes: integers, and a graph's symbolic dimensions too."""

from typing import Any, TypeVar

Size = TypeVar("Size", bound=Any)


def ceil_div(size: Size, divisor: int) -> Size:
    """Return size / divisor, rounded up. The divisor is positive."""
    quotient: Size = (size + divisor - 1) // divisor
    return quotient


def round_up(size: int, multiple: int) -> int:
    """Return the least multiple of `multiple` that is at least `size`."""
    return ceil_div(size, multiple) * multiple
