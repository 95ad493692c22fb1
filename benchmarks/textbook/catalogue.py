"""What the benchmark and the tests know of each program."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Program:
    function: Callable
    make_arguments: Callable[[np.random.Generator, int], tuple]
    size: int  # for timing
    small: int  # for tests
    held_back: bool  # whether the compiler was finished without a sight of it

    def arguments(self, size: int) -> tuple:
        """Return new arguments, which are the same each time."""
        return self.make_arguments(np.random.default_rng(0), size)


PROGRAMS: dict[str, Program] = {}


def program(make_arguments, *, size, small, held_back=False):
    """Enter a function in PROGRAMS, and leave it as it is."""

    def enter(function):
        PROGRAMS[function.__name__] = Program(function, make_arguments, size, small, held_back)
        return function

    return enter
