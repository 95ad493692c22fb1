"""Traces the NumPy functions that take complex numbers apart."""

import math

import numpy as np

from geruntime.graph import table
from geruntime.tracing.handlers import HANDLERS, handles
from geruntime.tracing.trace import Trace
from geruntime.tracing.tracer import Tracer
from geruntime.tracing.ufuncs import call_ufunc


def _part(trace: Trace, z: Tracer, *, is_imaginary: bool) -> Tracer:
    part = z.viewed(lambda x: trace.add(table.ComplexPart(is_imaginary), x))
    part.is_weak = z.is_weak
    return part


@handles(np.real)
def _real(trace: Trace, val: Tracer) -> Tracer:
    return _part(trace, val, is_imaginary=False) if val.dtype.kind == "c" else val


@handles(np.imag)
def _imag(trace: Trace, val: Tracer) -> Tracer:
    if val.dtype.kind == "c":
        return _part(trace, val, is_imaginary=True)
    if not val.is_scalar or isinstance(val, bool):
        trace.refuse("the imaginary part of real numbers cannot be traced; it is zero")
    zero: Tracer = HANDLERS[np.zeros_like](trace, val)[()]
    zero.is_weak = val.is_weak
    return zero


@handles(np.ndarray.conj, np.ndarray.conjugate)
def _conjugate(trace: Trace, a: Tracer) -> Tracer:
    if a.dtype.kind != "c":
        return a
    result = call_ufunc(trace, np.conjugate, a)
    result.is_weak = a.is_weak
    return result


@handles(np.angle)
def _angle(trace: Trace, z: Tracer, deg: bool = False) -> Tracer:
    parts = (_imag(trace, z), _real(trace, z)) if z.dtype.kind == "c" else (0, z)
    angle = call_ufunc(trace, np.arctan2, *parts)
    return call_ufunc(trace, np.multiply, angle, 180 / math.pi) if deg else angle
