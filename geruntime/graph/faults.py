"""What a run may find wrong with its values, and the error that NumPy or Python has for it."""

from enum import IntEnum

import numpy as np

from geruntime.core.errors import (
    GeError,
    GeFloatingPointError,
    GeIndexError,
    GeOverflowError,
    GeValueError,
    GeZeroDivisionError,
    UnsupportedError,
)

USE_FLOATS = "compute with floats, as in n * 1.0"


class GeLinAlgError(GeValueError, np.linalg.LinAlgError):
    """A linear system has no single solution."""


class Fault(IntEnum):
    """Why a check fails. Saved files hold the number."""

    INDEX = 0
    NEGATIVE_POWER = 1
    DOES_NOT_FIT = 2
    NAN_AS_INTEGER = 3
    ZERO_DIVISION = 4
    NEGATIVE_SHIFT = 5
    POWER_OUT_OF_RANGE = 6
    LONG_INTEGER = 7
    SHORT_SLICE = 8
    FLOATING_POINT = 9
    SIZE = 10
    STACK_FULL = 11
    SINGULAR = 12
    DISTRIBUTION = 13
    EMPTY = 14
    LEFT_TO_PYTHON = 15
    NEGATIVE_BIN = 16
    NO_SUCH_CHOICE = 17
    ALL_NAN = 18
    ZERO_WEIGHTS = 19
    NEGATIVE_INDEX = 20

    def __str__(self) -> str:
        return self.name.lower()

    @property
    def message(self) -> str:
        """What to say. It may have a {} for an index and one for the size of its axis."""
        return _ERRORS[self][1]

    def error(self, index: int, size: int, origin: object = None) -> GeError:
        """Return the error for an `index` that is not in an axis of `size`. Its `fault` is this one."""
        message = self.message.format(index, size)
        error = _ERRORS[self][0](f"{origin}: {message}" if origin else message)
        vars(error)["fault"] = self
        return error


_ERRORS: dict[Fault, tuple[type[GeError], str]] = {
    Fault.INDEX: (GeIndexError, "index {} is out of bounds for an axis of size {}"),
    Fault.NEGATIVE_INDEX: (GeIndexError, "a negative index or length is out of bounds here"),
    Fault.NEGATIVE_POWER: (GeValueError, "integers to negative integer powers are not allowed"),
    Fault.DOES_NOT_FIT: (
        GeOverflowError,
        "the number is out of bounds for the integer type that is to hold it",
    ),
    Fault.NAN_AS_INTEGER: (GeValueError, "cannot convert float NaN to integer"),
    Fault.ZERO_DIVISION: (GeZeroDivisionError, "division by zero"),
    Fault.NEGATIVE_SHIFT: (GeValueError, "negative shift count"),
    Fault.POWER_OUT_OF_RANGE: (GeOverflowError, "Python's power is too large, or complex; use np.power"),
    # Python goes on from these two, but with what a graph cannot hold.
    Fault.LONG_INTEGER: (UnsupportedError, f"a Python integer outgrows 64 bits; {USE_FLOATS}"),
    Fault.SHORT_SLICE: (UnsupportedError, "an end of the axis cuts the slice short; pad it, or use ge.jit"),
    Fault.FLOATING_POINT: (
        GeFloatingPointError,
        "overflow, division by zero or an invalid value encountered",
    ),
    Fault.SIZE: (GeValueError, "a size that depends on values is out of range, or does not fit another"),
    Fault.STACK_FULL: (GeIndexError, "there is room for only {1} stacked results"),
    Fault.SINGULAR: (GeLinAlgError, "Singular matrix"),
    Fault.EMPTY: (GeValueError, "an empty selection has no largest or smallest element"),
    Fault.LEFT_TO_PYTHON: (UnsupportedError, "only Python can go on from here"),
    Fault.NEGATIVE_BIN: (GeValueError, "the numbers to count must not be negative"),
    Fault.NO_SUCH_CHOICE: (GeValueError, "an index is negative, or past the last choice or element"),
    Fault.ALL_NAN: (GeValueError, "All-NaN slice encountered"),
    Fault.ZERO_WEIGHTS: (GeZeroDivisionError, "Weights sum to zero, can't be normalized"),
    Fault.DISTRIBUTION: (GeValueError, "a parameter of the distribution is out of range"),
}
