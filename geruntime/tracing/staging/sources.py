"""What `stage` is given: a loop's syntax in its function, and what Python has made of the head of a `for`."""

import ast
import math
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

import numpy as np

from geruntime.graph.ir import Origin
from geruntime.tracing.staging.syntax import Liveness, Names, assigned_in, jumps_in, own_nodes, read_in

# A counter stays this far from the ends of int64, so that arithmetic on it needs few checks.
MAX_POSITION = 2**56


class LoopSource:
    """A loop, and which of its variables matter."""

    def __init__(
        self, loop: ast.For | ast.While, function: str, file: str, local_names: Names, later: Names | None
    ):
        """The code after the loop reads the names `later`, or any. Its `else` is part of that code."""
        self.loop = copy(loop)
        self.loop.orelse = []
        self.function, self.file, self.local_names = function, file, local_names
        self.returns = [node for node in jumps_in(loop.body) if isinstance(node, ast.Return)]
        self.origin = Origin("loop", "", function, file, loop.lineno)
        # Whether code after the loop depends on how it has ended.
        self.has_sequel = bool(self.returns or loop.orelse)
        self.has_inner_flow = any(isinstance(x, ast.For | ast.While) for x in own_nodes(loop.body))
        self.read = read_in(self.loop)
        head = [loop.target if isinstance(loop, ast.For) else loop.test]
        self.assigned = assigned_in([*head, *loop.body])
        self.assigned_at_top = assigned_in([*head, *(x for x in loop.body if isinstance(x, ast.Assign))])
        # What a trip may read from the one before, and what only the code after the loop does.
        self.carried = Liveness([self.loop]).head[self.loop] & self.assigned
        self.outliving = self.assigned if later is None else self.assigned & (later | read_in(*self.returns))
        self.left = self.outliving - self.carried
        self.live = Liveness([self.loop], self.carried).meeting


@dataclass(frozen=True, slots=True)
class Combined:
    """A call of `enumerate`, `zip`, `reversed` or `product` on sequences, which can begin at any position."""

    function: Any
    parts: tuple[Any, ...]
    start: int = 0

    def __len__(self) -> int:
        return (math.prod if self.function is product else min)(map(len, self.parts))

    def __iter__(self) -> Iterator[Any]:
        items: Iterator[Any] = items_from(self, 0)
        return items


_SEQUENCES = frozenset({list, tuple, str, bytes, bytearray, Combined})


def is_sequence(value: Any) -> bool:
    """Tell whether a loop over `value` can be taken up at any position."""
    kind = type(value)
    if kind is range:
        return bool(max(abs(value.start), abs(value.stop), abs(value.step)) < MAX_POSITION // 2)
    return kind in _SEQUENCES or (value.__class__ is np.ndarray and value.ndim > 0)


def combined(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Return `function(*arguments, **keywords)` for the head of a `for`, as a sequence where that is possible."""
    first, *rest = arguments or [None]
    if function is enumerate and is_sequence(first) and keywords.keys() <= {"start"}:
        match [*rest, *keywords.values()]:
            case [] | [int()] as start if all(type(x) is int for x in start):
                return Combined(enumerate, (first,), *start)
    elif (
        function is reversed and is_sequence(first) and type(first) is not Combined and not (rest or keywords)
    ):
        return first[::-1] if type(first) is range else Combined(reversed, (first,))
    elif function is zip and arguments and all(map(is_sequence, arguments)) and not keywords:
        return Combined(zip, arguments)
    elif function is np.ndindex and not keywords:
        shape = first if type(first) is tuple and not rest else arguments
        if all(type(size) is int and size >= 0 for size in shape):
            return combined(product, *map(range, shape))
    elif function is product and all(type(x) in (range, tuple) and is_sequence(x) for x in arguments):
        repeat = keywords.pop("repeat", 1)
        parts = arguments * repeat if type(repeat) is int and not keywords else ()
        if parts and math.prod(map(len, parts)) < MAX_POSITION // 2:
            return Combined(product, parts)
    return NotImplemented


def items_from(sequence: Any, position: int) -> Any:
    """Return Python's own iterator over a sequence, at some position."""
    items: Any
    if type(sequence) is not Combined:
        items = iter(sequence[position:] if type(sequence) is range else sequence)
        if position and type(sequence) is not range:
            items.__setstate__(position)
        return items
    if sequence.function is product:
        return islice(product(*sequence.parts), position, None)
    if sequence.function is reversed:
        items = reversed(sequence.parts[0])
        items.__setstate__(len(sequence) - 1 - position)
        return items
    parts = [items_from(part, position) for part in sequence.parts]
    return (
        zip(*parts, strict=False)
        if sequence.function is zip
        else enumerate(parts[0], sequence.start + position)
    )


def counting_of(sequence: Any) -> tuple[int, bool]:
    """Return the step of a counter that is itself the item, or 0 if it is a position; and if it may be negative."""
    if type(sequence) is not range or abs(sequence.step) > 2:
        return 0, False
    return sequence.step, min(sequence.start, sequence.stop + (sequence.step < 0)) < 0
