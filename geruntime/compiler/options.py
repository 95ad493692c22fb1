"""What a user may choose about a compile, and what a device tells the compiler about itself."""

from collections.abc import Iterable
from dataclasses import dataclass

from geruntime.compiler.passes import PASSES
from geruntime.core.errors import GeValueError

# What disable= takes besides the graph passes.
LATER_PASSES = ("fusion", "pack_weights", "subgraphs", "in_place", "memory_reuse")


@dataclass(frozen=True, slots=True)
class Options:
    """The choices that shape a model's plans."""

    disabled: frozenset[str] = frozenset()
    # None leaves it to the device.
    streams: int | None = None

    @classmethod
    def checked(cls, *, disable: str | Iterable[str], streams: int | None) -> "Options":
        """Return the options for a user's arguments."""
        disabled = frozenset([disable] if isinstance(disable, str) else disable)
        known = [*PASSES, *LATER_PASSES]
        if unknown := disabled.difference(known):
            raise GeValueError(
                f"disable= names no pass {min(map(str, unknown))!r}; the passes are {', '.join(known)}"
            )
        if streams is not None and (not isinstance(streams, int) or streams < 1):
            raise GeValueError(f"streams= must be a positive integer or None, got {streams!r}")
        return cls(disabled, streams)


@dataclass(frozen=True, slots=True)
class Target:
    """The machine that kernels are scheduled for."""

    register_bytes: int
    register_count: int
    # The memory that a tile should stay within, and the larger one that a whole row may fill.
    near_bytes: int
    far_bytes: int
    # Upstream's buf_num: 2 where a load can overlap the arithmetic on the tile before it.
    queue_slots: int = 1

    def lanes(self, itemsize: int) -> int:
        """Return how many values of `itemsize` bytes a vector holds. Narrower ones compute in 4 bytes."""
        return self.register_bytes // min(max(itemsize, 4), 8)

    def panel_columns(self, itemsize: int) -> int:
        """Return the width of a packed panel: the columns that a matrix product keeps in registers."""
        return self.lanes(itemsize) * self.register_count // 8
