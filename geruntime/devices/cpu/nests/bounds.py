"""The checks of a nest, and the range analysis that takes them out of its innermost loops."""

from collections.abc import Callable
from dataclasses import dataclass

from geruntime.devices.cpu.nests.code import Code, Term, as_dim, names_in
from geruntime.graph import dims
from geruntime.graph.dims import Dim
from geruntime.graph.ir import Node


@dataclass(frozen=True)
class Stretch:
    """Some trips of a counted loop, seen from before the first."""

    counter: Dim
    step: Dim
    trips: Dim
    # The variables that are the same on every trip.
    steady: Callable[[str], bool]

    def is_steady(self, number: Dim) -> bool:
        """Tell whether a number is the same on every trip."""
        return all(map(self.steady, names_in(number)))

    def slope(self, number: Dim) -> Dim | None:
        """Return by how much a number grows on each trip, if that is always the same."""
        label = dims.label_of(self.counter)
        terms = number.terms if isinstance(number, dims.Expr) else ()
        moving = sum(dims.Expr((term,)) for term in terms if any(atom.key == label for atom in term[0]))
        slope = dims.exact_quotient(moving, self.counter)
        assert slope is not None
        return slope * self.step if self.is_steady(slope) and self.is_steady(number - moving) else None


class Bounds:
    """Writes each check where it stands."""

    def __init__(self, code: Code) -> None:
        self.code = code

    def position(self, index: Dim, size: Dim, node: Node) -> Dim:
        """Return an index counted from the front. The nest fails at `node` if it is outside an axis of `size`."""
        if isinstance(index, int) and isinstance(size, int) and -size <= index < size:
            return index % size
        if self.is_inside(index, size):
            return index
        known, key = self.code.known, ("position", index, size)
        if key not in known:
            known[key] = at = self.code.integer(f"GE_INDEX({index}, {size}, {self.code.fault(node)})", "p")
            self.code.indices[at] = index
        return as_dim(known[key])

    def forbid(self, condition: Term, node: Node, index: Dim = 1, size: Dim = 1) -> None:
        """Have the nest fail at `node` if `condition` holds."""
        if condition != 0:
            self.code.write(f"GE_FORBID({condition}, {self.code.fault(node)}, {index}, {size});")

    def is_inside(self, index: Dim, size: Dim) -> bool:
        """Tell whether 0 <= index < size is sure."""
        return False

    def are_small(self, *numbers: Dim) -> bool:
        """Tell whether these are sure to fit in 32 bits, so that no sum or product of two overflows."""
        return False


class AssumedBounds(Bounds):
    """Takes for granted what two ends can decide for a whole stretch of a counted loop, and lists those tests.

    A position that is linear in the counter is in range on every trip if it is on the first and on the last.
    """

    def __init__(self, code: Code, stretch: Stretch) -> None:
        super().__init__(code)
        self._stretch = stretch
        self.assumptions: dict[str, None] = {}

    def is_inside(self, index: Dim, size: Dim) -> bool:
        if (slope := self._stretch.slope(index)) is None or not self._stretch.is_steady(size):
            return False
        self.assumptions[f"ge_stays_inside({index}, {slope}, {self._stretch.trips}, {size})"] = None
        return True

    def are_small(self, *numbers: Dim) -> bool:
        slopes = {x: self._stretch.slope(x) for x in numbers if not isinstance(x, int) or abs(x) >= 2**31}
        if None in slopes.values():
            return False
        for number, slope in slopes.items():
            self.assumptions[f"ge_stays_small({number}, {slope}, {self._stretch.trips})"] = None
        return True
