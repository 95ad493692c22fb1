"""Traces polynomials, and the products that are made of simpler ones."""

from typing import Any

import numpy as np

from geruntime.graph import dims
from geruntime.graph.dims import Shape
from geruntime.tracing.arguments import as_dim
from geruntime.tracing.composing import Array, composes
from geruntime.tracing.handlers import HANDLERS
from geruntime.tracing.hosting import hosted, note_paired, on_host
from geruntime.tracing.trace import Trace, as_int
from geruntime.tracing.tracer import Tracer

# Horner's rule is written out, so a polynomial of a higher degree is left to NumPy.
MAX_COEFFICIENTS = 256


@composes(np.polyval)
def _polyval(trace: Trace, p: Array, x: Array) -> Any:
    if not p.ndim or len(p) > MAX_COEFFICIENTS:
        trace.refuse(f"only a sequence of up to {MAX_COEFFICIENTS} coefficients can be traced")
    value = np.zeros_like(x)
    for coefficient in p:
        value = value * x + coefficient
    return value


@on_host(np.polyfit, trial={"deg": lambda degree: min(degree, 1), "x": np.cumsum})
def _fitted(
    trace: Trace, x: Tracer, y: Tracer, deg: Any, rcond: Any = None, *, w: Tracer | None = None
) -> Shape:
    note_paired(trace, x, y, w, rank=1)
    return (as_int(deg) + 1, *y.node.shape[1:])


@composes(np.polyder)
def _derivative(trace: Trace, p: Tracer, m: int = 1) -> Any:
    if as_int(m) < 0 or p.ndim != 1:
        trace.refuse("only a vector, and an order of 0 or more, can be traced")
    for _ in range(m):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@composes(np.vander)
def _vandermonde(trace: Trace, x: Tracer, N: Any = None, increasing: bool = False) -> Any:
    if x.ndim != 1:
        trace.fail("x must be a one-dimensional array or sequence.")
    if not 0 < (count := len(x) if N is None else as_int(N)) <= MAX_COEFFICIENTS:
        trace.refuse(f"only 1 to {MAX_COEFFICIENTS} columns can be traced")
    powers = [np.ones_like(x, np.promote_types(x.dtype, int))]
    while len(powers) < count:
        powers.append(powers[-1] * x)
    return np.stack(powers if increasing else powers[::-1], 1)


@composes(np.cross)
def _cross(
    trace: Trace, a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    u: Any = np.moveaxis(a, axisa, 0)
    v: Any = np.moveaxis(b, axisb, 0)
    if (u.node.shape[0], v.node.shape[0]) != (3, 3):
        trace.refuse("only vectors of three elements can be traced")
    parts = [u[first] * v[second] - u[second] * v[first] for first, second in ((1, 2), (2, 0), (0, 1))]
    return np.moveaxis(np.stack(parts, -1).copy(), -1, axisc)


@composes(np.kron)
def _kronecker(trace: Trace, a: Array, b: Array) -> Any:
    rank = max(a.ndim, b.ndim)
    left, right = (np.expand_dims(x, tuple(range(rank - x.ndim))) for x in (a, b))
    blocks: Any = np.expand_dims(left, tuple(range(1, 2 * rank, 2))) * np.expand_dims(
        right, tuple(range(0, 2 * rank, 2))
    )
    return trace.reshape(
        blocks.node, [*map(dims.product, zip(blocks.node.shape[::2], blocks.node.shape[1::2], strict=True))]
    )


@composes(np.vdot)
def _vdot(trace: Trace, a: Tracer, b: Tracer, /) -> Any:
    return np.vecdot(a.flatten(), b.flatten())


def _correlation_shape(trace: Trace, a: Tracer, v: Tracer, mode: str = "valid") -> Shape:
    if mode not in ("full", "same", "valid"):
        trace.refuse("only the modes full, same and valid can be traced")
    sizes = [dims.product(x.node.shape) for x in (a, v)]
    longer, shorter = dims.maximum(*sizes), dims.minimum(*sizes)
    return (dims.maximum({"valid": longer - shorter + 1, "same": longer}.get(mode, longer + shorter - 1), 0),)


_correlate_on_host = hosted(np.correlate, _correlation_shape, fails_by=())


@composes(np.correlate)
def _correlate(trace: Trace, a: Tracer, v: Tracer, mode: str = "valid") -> Any:
    size = as_dim(v.size)
    is_short = isinstance(size, int) and size > 0 and dims.is_nonnegative(as_dim(a.size) - size)
    if (a.ndim, v.ndim) == (1, 1) and is_short and mode in ("full", "same", "valid"):
        return HANDLERS[np.convolve](trace, a, v[::-1].conj(), mode)
    return _correlate_on_host(trace, a, v, mode)
