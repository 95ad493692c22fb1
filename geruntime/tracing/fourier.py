"""Traces np.fft. Each transform is a host task."""

from functools import partial
from typing import Any

import numpy as np

from geruntime.graph import dims
from geruntime.graph.dims import Shape
from geruntime.tracing.arguments import as_dim, as_ints
from geruntime.tracing.composing import composes
from geruntime.tracing.hosting import on_host
from geruntime.tracing.trace import Trace
from geruntime.tracing.tracer import Tracer

# What a transform does to its last axis: keeps it whole, leaves the half that real numbers need, or restores that.
_WHOLE, _HALVES, _RESTORES = range(3)


def _transformed(trace: Trace, a: Tracer, lengths: Any, axes: Any, change: int) -> Shape:
    shape, axes = list(a.node.shape), [trace.axis(axis, a.ndim) for axis in axes]
    if len(set(axes)) < len(axes) or not axes:
        trace.refuse("only transforms along one or more different axes can be traced")
    for axis, length in zip(axes, [None] * len(axes) if lengths is None else lengths, strict=True):
        if length is not None:
            shape[axis] = as_dim(length)
        elif change == _RESTORES and axis == axes[-1]:
            shape[axis] = 2 * (shape[axis] - 1)
        trace.require_at_most(
            1, shape[axis], "Invalid number of FFT data points ({}) specified.", shape[axis]
        )
        shape[axis] = dims.maximum(shape[axis], 0)
    if change == _HALVES:
        shape[axes[-1]] = shape[axes[-1]] // 2 + 1
    return tuple(shape)


def _register(change: int, singles: str, plane: str, general: str) -> None:
    def single(trace: Trace, a: Tracer, n: Any = None, axis: int = -1, norm: Any = None) -> Shape:
        return _transformed(trace, a, [n], [axis], change)

    def double(trace: Trace, a: Tracer, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Shape:
        if s is not None and (axes is None or any(type(n) is int and n == -1 for n in s)):
            trace.refuse("s= can be traced only with axes=, and with every length spelled out")
        return _transformed(trace, a, s, range(a.ndim) if axes is None else axes, change)

    def several(trace: Trace, a: Tracer, s: Any = None, axes: Any = None, norm: Any = None) -> Shape:
        return double(trace, a, s, axes)

    register = partial(on_host, fails_by=(), trial={"n": lambda n: 2, "s": lambda s: [2] * len(s)})
    for names, rule in ((singles, single), (plane, double), (general, several)):
        register(*(getattr(np.fft, name) for name in names.split()))(rule)


_register(_WHOLE, "fft ifft", "fft2 ifft2", "fftn ifftn")
_register(_HALVES, "rfft ihfft", "rfft2", "rfftn")
_register(_RESTORES, "irfft hfft", "irfft2", "irfftn")


def _shifted(sign: int, x: Any, axes: Any) -> Any:
    if not x.ndim:
        raise ValueError("there is no axis to shift")
    axes = tuple(range(x.ndim)) if axes is None else as_ints(axes)
    return np.roll(x, [sign * (x.shape[axis] // 2) for axis in axes], axes)


composes(np.fft.fftshift)(lambda trace, x, axes=None: _shifted(1, x, axes))
composes(np.fft.ifftshift)(lambda trace, x, axes=None: _shifted(-1, x, axes))
