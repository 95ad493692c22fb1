"""Shows the progress of work that turns out to be slow."""

import threading
import time
from typing import Any

from tqdm import tqdm

# Work that ends sooner shows nothing.
PATIENCE_SECONDS = 0.7


class ProgressBar:
    """A listener for `core.progress` that draws on standard error, if that is a terminal."""

    def __init__(self) -> None:
        self._started: float | None = None
        self._bar: Any = None

    def __call__(self, activity: str, done: int, total: int) -> None:
        """Take a report. Those from other threads are ignored, since there is one bar."""
        if threading.current_thread() is not threading.main_thread():
            return
        if done == total:
            if self._bar is not None:
                self.erase(self._bar)
            self._started = self._bar = None
            return
        self._started = self._started or time.monotonic()
        if (seconds := time.monotonic() - self._started) >= PATIENCE_SECONDS:
            self._bar = self.draw(self._bar, f"{activity}, {seconds:.0f} s", done, total)

    def draw(self, bar: Any, text: str, done: int, total: int) -> Any:
        """Update `bar`, or start one if it is None, and return it."""
        if bar is None:
            bar = tqdm(total=total, leave=False, disable=None, bar_format="{desc}{bar:24} {n}/{total}")
        bar.n = done
        bar.set_description(text)
        return bar

    def erase(self, bar: Any) -> None:
        """Remove what `draw` returned."""
        bar.close()
