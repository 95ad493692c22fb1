"""Finds the layers to blame, from the error that the outputs have when only some layers are narrow.

A large local error may be harmless and a small one fatal, so only such trials count. They go by halves: a
stretch of layers that does little harm together is never opened, and k culprits among n take about 2 k log2(n).
"""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache


class Search:
    """Trials over the layers called `names`. `error_with` gives the error for a set of narrow ones."""

    def __init__(
        self, names: Sequence[str], error_with: Callable[[frozenset[str]], float], tolerance: float
    ) -> None:
        self._names = names
        self._error_with = cache(error_with)
        self._tolerance = tolerance

    def first_spoiler(self) -> str | None:
        """Return the first layer that breaks the tolerance when it alone is narrow, if there is one."""
        pending = [(0, len(self._names))]
        while pending:
            start, stop = pending.pop()
            if self._harm(start, stop) > self._tolerance:
                if stop - start == 1:
                    return self._names[start]
                pending += reversed(_halves(start, stop))
        return None

    def worst_first(self) -> Iterator[str]:
        """Yield the layers, those that do most harm on their own first."""
        stretches = [(0.0, 0, len(self._names))]
        while stretches:
            _, start, stop = heapq.heappop(stretches)
            if stop - start == 1:
                yield self._names[start]
            else:
                for half in _halves(start, stop):
                    heapq.heappush(stretches, (-self._harm(*half), *half))

    def is_mended_by(self, keep: Iterable[str]) -> bool:
        """Tell whether the tolerance is met with all layers narrow but these."""
        return self._error_with(frozenset(self._names).difference(keep)) <= self._tolerance

    def pruned(self, keep: Sequence[str]) -> list[str]:
        """Return `keep`, which is worst first, without the layers that it can spare."""
        needed = list(keep)
        for name in reversed(keep):
            rest = [other for other in needed if other != name]
            if rest and self.is_mended_by(rest):
                needed = rest
        return needed

    def checked_keep(
        self, suspects: Iterable[str], compiled_error: Callable[[list[str]], float]
    ) -> tuple[list[str], float] | None:
        """Return a short list of `suspects` that meets the tolerance in compiled kernels, and the error with it."""
        taken: list[str] = []
        failures = retry_at = 0
        tried: set[frozenset[str]] = set()

        def first_to_pass(*lists: list[str]) -> tuple[list[str], float] | None:
            for chosen in map(frozenset, lists):
                if chosen not in tried:
                    tried.add(chosen)
                    keep = [name for name in self._names if name in chosen]
                    if (error := compiled_error(keep)) <= self._tolerance:
                        return keep, error
            return None

        for name in suspects:
            taken.append(name)
            if len(taken) >= retry_at and self.is_mended_by(taken):
                # Kernels sum in another order than NumPy, so a list at the very edge may fail. Then leave it slack.
                if found := first_to_pass(taken if failures else self.pruned(taken), taken):
                    return found
                retry_at, failures = len(taken) + 2**failures, failures + 1
        return first_to_pass(taken) if taken else None

    def _harm(self, start: int, stop: int) -> float:
        return self._error_with(frozenset(self._names[start:stop]))


def _halves(start: int, stop: int) -> list[tuple[int, int]]:
    middle = (start + stop) // 2
    return [(start, middle), (middle, stop)]
