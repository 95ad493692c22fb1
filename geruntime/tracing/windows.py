"""Traces the window functions and the frequencies of np.fft, which NumPy is slow to make in several passes."""

from functools import partial
from typing import Any

import numpy as np

from geruntime.core.dtypes import FLOAT64
from geruntime.graph import dims
from geruntime.graph.ir import Node
from geruntime.tracing.arguments import as_dim, lift
from geruntime.tracing.handlers import handles
from geruntime.tracing.results import new_array
from geruntime.tracing.trace import Trace

# The weights of the cosines of 0, 1 and 2 times the angle.
_COSINES = {np.hanning: (0.5, 0.5), np.hamming: (0.54, 0.46), np.blackman: (0.42, 0.5, 0.08)}


def _steps(trace: Trace, count: dims.Dim) -> Any:
    return new_array(trace, trace.cast(trace.iota(count), FLOAT64))


def _window(weights: tuple[float, ...], trace: Trace, M: Any) -> Node:
    count = dims.maximum(as_dim(M), 0)
    if count == 1:
        return trace.constant(np.ones(1))
    last: Any = new_array(trace, trace.scalar(count - 1, FLOAT64))
    places = 2 * _steps(trace, count) - last
    window = weights[0]
    for turns, weight in enumerate(weights[1:], 1):
        window = window + weight * np.cos(turns * np.pi * places / last)
    return lift(trace, window if isinstance(count, int) else np.where(last == 0, 1.0, window))


def _frequencies(is_half: bool, trace: Trace, n: Any, d: Any = 1.0) -> Node:
    count = as_dim(n)
    if not isinstance(count, int) or count < 1 or type(d) not in (int, float) or not d:
        trace.refuse("only a fixed number of points, and a fixed spacing, can be traced")
    steps = _steps(trace, count // 2 + 1 if is_half else count)
    signed = steps if is_half else np.where(steps > (count - 1) // 2, steps - count, steps)
    return lift(trace, signed * (1.0 / (count * d)))


for _function, _weights in _COSINES.items():
    handles(_function)(partial(_window, _weights))
handles(np.fft.fftfreq)(partial(_frequencies, False))
handles(np.fft.rfftfreq)(partial(_frequencies, True))
