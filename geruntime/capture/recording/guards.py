"""Writes the guards of a route, and says in words why one has failed."""

import reprlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from geruntime.capture.holders import ATOMS
from geruntime.capture.recording.steps import Call, Constant, Equals, Step

ARGUMENTS, KEYWORDS = 0, 1
# For a guard whose failure is no change of the value in its slot.
UNSAID = object()


@dataclass(frozen=True, slots=True)
class Reason:
    """What to say of one guard."""

    label: str
    # What the recording found.
    was: str = ""

    def given(self, value: Any) -> str:
        """Return what has changed, now that the guard has found `value`."""
        now = described(value)
        return (
            f"{self.label} was {self.was}, and is {now}"
            if self.was not in ("", now)
            else f"{self.label} changed"
        )


def described(value: Any) -> str:
    """Return a few words on a value, and run none of its code."""
    if type(value) is np.ndarray:
        layout = "" if value.flags.c_contiguous else f" with strides {value.strides}"
        return f"{value.dtype}{list(value.shape)}{layout}"
    if type(value) in (list, tuple, dict):
        return f"a {type(value).__name__} of {len(value)}"
    return reprlib.repr(value) if type(value) in ATOMS else f"a {type(value).__name__}"


class Guards:
    """A list of steps under construction. Each slot has a label: the Python expression for what is in it."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.reasons: list[Reason] = []
        self.labels = ["the arguments", "the keywords"]

    def new_slot(self, label: str = "") -> int:
        """Return a slot that something else than a step fills."""
        self.labels.append(label)
        return len(self.labels) - 1

    def fill(self, label: str, step: Callable[..., Step], *operands: Any) -> int:
        """Add a step that fills a new slot, and return the slot."""
        slot = self.new_slot(label)
        self.steps.append(step(slot, *operands))
        self.reasons.append(Reason(label))
        return slot

    def constant(self, value: Any, label: str = "") -> int:
        """Return a slot that holds `value`."""
        return self.fill(label or described(value), Constant, value)

    def call(self, function: Callable[..., Any], *slots: int, label: str = "") -> int:
        """Return a slot that holds what `function` makes of these."""
        name = getattr(function, "__name__", "f")
        text = label or f"{name}({', '.join(self.labels[slot] for slot in slots)})"
        return self.fill(text if len(text) < 80 else f"{name}(...)", Call, function, slots)

    def expect(self, found: Any, step: Callable[..., Step], slot: int, *operands: Any) -> None:
        """Add a step that checks a slot, in which the recording has `found` a value."""
        self.steps.append(step(slot, *operands))
        self.reasons.append(Reason(self.labels[slot], "" if found is UNSAID else described(found)))

    def expect_result(self, result: Any, function: Callable[..., Any], *slots: int, label: str = "") -> None:
        """Check that `function` makes `result` of these slots."""
        self.expect(result, Equals, self.call(function, *slots, label=label), result)

    def take(self) -> tuple[tuple[Step, ...], tuple[Reason, ...]]:
        """Return the steps so far, and begin a new list over the same slots."""
        taken = tuple(self.steps), tuple(self.reasons)
        self.steps, self.reasons = [], []
        return taken
