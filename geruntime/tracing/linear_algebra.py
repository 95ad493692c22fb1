"""Traces np.linalg. What LAPACK does is a host task, and the rest is made of products and sums."""

import math
import operator
from functools import reduce
from typing import Any

import numpy as np

from geruntime.core.dtypes import FLOAT64
from geruntime.graph import dims, table
from geruntime.graph.dims import Shape
from geruntime.graph.faults import GeLinAlgError
from geruntime.graph.ir import Node
from geruntime.tracing.arguments import as_axes, lift
from geruntime.tracing.composing import Array, composes, inexact
from geruntime.tracing.handlers import HANDLERS, handles, wraps
from geruntime.tracing.hosting import hosted, new_size, note_paired, on_host
from geruntime.tracing.trace import Trace, as_int
from geruntime.tracing.tracer import Tracer


def _identities(small: Any) -> Any:
    """Return a miniature with identity matrices in it, which every routine takes."""
    dense = np.array(small)
    dense[...] = np.eye(*dense.shape[-2:]) if dense.ndim > 1 else 1
    return dense


_REGULAR = {"a": _identities, "x": _identities}


def _matrices(trace: Trace, a: Tracer, *, are_square: bool = False) -> Shape:
    shape = a.node.shape
    if len(shape) < 2:
        trace.fail(
            f"{len(shape)}-dimensional array given. Array must be at least two-dimensional", GeLinAlgError
        )
    if are_square:
        if isinstance(gap := shape[-1] - shape[-2], int) and gap:
            trace.fail("Last 2 dimensions of the array must be square", GeLinAlgError)
        trace.note_equal(*shape[-2:])
    return shape


@on_host(np.linalg.inv, np.linalg.cholesky, trial=_REGULAR)
def _square(trace: Trace, a: Tracer, *, upper: bool = False) -> Shape:
    return _matrices(trace, a, are_square=True)


@on_host(np.linalg.det, fails_by=())
def _determinant(trace: Trace, a: Tracer) -> Shape:
    return _matrices(trace, a, are_square=True)[:-2]


@on_host(np.linalg.slogdet, fails_by=())
def _log_determinant(trace: Trace, a: Tracer) -> list[Shape]:
    return [_determinant(trace, a)] * 2


@on_host(np.linalg.solve, trial=_REGULAR)
def _solution(trace: Trace, a: Tracer, b: Tracer) -> Shape:
    left, right = _matrices(trace, a, are_square=True), b.node.shape
    trace.require(
        right[-min(b.ndim, 2)], [left[-1]], "a has shape {}, which b's {} does not fit", left, right
    )
    return (*trace.broadcast_shapes(left[:-2], right[:-2]), *right[-2:])


def _suits_a_nest(trace: Trace, *operands: Any) -> bool:
    is_plain = all(isinstance(x, np.ndarray) and x.dtype == np.float64 and x.ndim in (1, 2) for x in operands)
    return trace.is_in_body and is_plain and operands[0].ndim == 2


def _solved(trace: Trace, a: Node, b: Node) -> Node:
    size = a.shape[0]
    for other in (a.shape[1], b.shape[0]):
        trace.require(
            other, [size], "a has shape {}, which is not square or does not fit {}", a.shape, b.shape
        )
    columns = trace.reshape(trace.assume_shape(b, (size, *b.shape[1:])), (size, dims.product(b.shape[1:])))
    return trace.reshape(
        trace.add(table.Solve(), trace.assume_shape(a, (size, size)), columns), (size, *b.shape[1:])
    )


@wraps(np.linalg.solve)
def _solve(usual: Any, trace: Trace, a: Any, b: Any) -> Any:
    if not _suits_a_nest(trace, a, b):
        return usual(trace, a, b)
    return _solved(trace, *(HANDLERS[np.asarray](trace, x).node for x in (a, b)))


@wraps(np.linalg.inv)
def _inverse(usual: Any, trace: Trace, a: Tracer) -> Any:
    if not _suits_a_nest(trace, a):
        return usual(trace, a)
    return _solved(trace, a.node, HANDLERS[np.eye](trace, a.shape[0], dtype=FLOAT64).node)


@on_host(np.linalg.eigvalsh)
def _real_eigenvalues(trace: Trace, a: Tracer, UPLO: str = "L") -> Shape:
    return _matrices(trace, a, are_square=True)[:-1]


@on_host(np.linalg.eigh)
def _real_eigenpairs(trace: Trace, a: Tracer, UPLO: str = "L") -> list[Shape]:
    return [_real_eigenvalues(trace, a), a.node.shape]


@on_host(np.linalg.eigvals)
def _eigenvalues(trace: Trace, a: Tracer) -> Shape:
    if a.dtype.kind != "c" and np.linalg.eigvals(np.eye(1)).dtype.kind != "c":
        trace.refuse("whether its results are complex depends on values; pass a.astype(complex), or use eigh")
    return _real_eigenvalues(trace, a)


@on_host(np.linalg.eig)
def _eigenpairs(trace: Trace, a: Tracer) -> list[Shape]:
    return [_eigenvalues(trace, a), a.node.shape]


@on_host(np.linalg.svd)
def _decomposition(
    trace: Trace, a: Tracer, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> list[Shape]:
    *batch, rows, columns = _matrices(trace, a)
    rank = dims.minimum(rows, columns)
    left, right = (rows, columns) if full_matrices else (rank, rank)
    return (
        [(*batch, rows, left), (*batch, rank), (*batch, right, columns)] if compute_uv else [(*batch, rank)]
    )


on_host(np.linalg.svdvals)(lambda trace, x: _decomposition(trace, x, compute_uv=False))


@on_host(np.linalg.qr)
def _factors(trace: Trace, a: Tracer, mode: str = "reduced") -> list[Shape]:
    *batch, rows, columns = _matrices(trace, a)
    inner = rows if mode == "complete" else dims.minimum(rows, columns)
    if mode not in ("reduced", "complete", "r"):
        trace.refuse(f"mode={mode!r} cannot be traced")
    return [(*batch, rows, inner), (*batch, inner, columns)][mode == "r" :]


@on_host(np.linalg.pinv)
def _pseudo_inverse(
    trace: Trace, a: Tracer, rcond: Any = None, hermitian: bool = False, *, rtol: Any = None
) -> Shape:
    *batch, rows, columns = _matrices(trace, a)
    return (*batch, columns, rows)


@on_host(np.linalg.lstsq)
def _least_squares(trace: Trace, a: Tracer, b: Tracer, rcond: Any = None) -> list[Shape]:
    *_, rows, columns = _matrices(trace, a)
    note_paired(trace, a, b, rank=1)
    # There are residuals only at full rank. A loop counts on that, and Python takes over where it does not hold.
    expected = dims.product(b.node.shape[1:]) * dims.minimum(dims.maximum(rows - columns, 0), 1)
    residuals = expected if trace.is_in_body else new_size(trace)
    return [(columns, *b.node.shape[1:]), (residuals,), (), (dims.minimum(rows, columns),)]


@on_host(np.linalg.matrix_rank)
def _rank(trace: Trace, A: Tracer, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Shape:
    return A.node.shape[:-2]


@on_host(np.linalg.cond, trial=_REGULAR)
def _condition(trace: Trace, x: Tracer, p: Any = None) -> Shape:
    return _matrices(trace, x)[:-2]


@composes(np.linalg.matrix_power)
def _matrix_power(trace: Trace, a: Tracer, n: Any) -> Any:
    *_, size = _matrices(trace, a, are_square=True)
    if isinstance(n, Tracer):
        trace.refuse("the exponent must be a constant")
    if as_int(n) == 0:
        return np.broadcast_to(HANDLERS[np.eye](trace, a.shape[-1], dtype=a.dtype), a.shape).node  # type: ignore[attr-defined]
    trace.require(a.node.shape[-2], [size], "shape {} is not square", a.node.shape)
    squares: list[Any] = [a if n > 0 else np.linalg.inv(a)]
    while len(squares) < abs(int(n)).bit_length():
        squares.append(squares[-1] @ squares[-1])
    return reduce(operator.matmul, (square for bit, square in enumerate(squares) if abs(n) >> bit & 1))


@composes(np.linalg.multi_dot)
def _multi_dot(trace: Trace, arrays: Any) -> Any:
    """Take first the product that does the least work for what it leaves."""
    factors = [HANDLERS[np.asarray](trace, x) for x in arrays]
    if len(factors) < 2 or (len(factors) > 2 and any(x.ndim != 2 for x in factors[1:-1])):
        trace.fail("expected at least two arrays, with matrices between the ends", GeLinAlgError)

    def size_of_product(at: int) -> int:
        return dims.when_large(dims.product([*factors[at].node.shape[:-1], *factors[at + 1].node.shape[1:]]))

    while len(factors) > 1:
        at = min(range(len(factors) - 1), key=size_of_product)
        factors[at : at + 2] = [np.dot(*factors[at : at + 2])]
    return factors[0]


# Norms


def _norms_shape(trace: Trace, x: Tracer, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Shape:
    axes = range(x.ndim) if axis is None else trace.axes(as_axes(axis), x.ndim)
    return tuple(
        1 if at in axes else size for at, size in enumerate(x.node.shape) if keepdims or at not in axes
    )


_singular_norm = hosted(np.linalg.norm, _norms_shape)


@wraps(np.linalg.norm)
def _norm(
    usual: Any, trace: Trace, x: Tracer, ord: Any = None, axis: Any = None, keepdims: bool = False
) -> Any:
    count = x.ndim if axis is None else len(as_axes(axis))
    is_euclidean = ord is None or (ord, count) in ((2, 1), ("fro", 2))
    if not is_euclidean and (count != 1 or isinstance(ord, str)):
        return _singular_norm(trace, x, ord, axis, keepdims)
    sizes = np.abs(x) if x.dtype.kind == "c" else x
    if is_euclidean or ord in (1, np.inf, -np.inf):
        return usual(trace, sizes, ord, axis, keepdims)
    sizes = np.abs(inexact(sizes))
    if ord == 0:
        return (sizes != 0).astype(sizes.dtype).sum(axis, keepdims=keepdims)
    return np.power((sizes ** float(ord)).sum(axis, keepdims=keepdims), 1 / float(ord))


@composes(np.linalg.vector_norm)
def _vector_norm(
    trace: Trace, x: Array, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2
) -> Node:
    axes = trace.axes(range(x.ndim) if axis is None else as_axes(axis), x.ndim)
    moved = np.moveaxis(x, axes, range(len(axes)))
    rows = moved.reshape((math.prod(moved.shape[: len(axes)]), *moved.shape[len(axes) :]))
    norms = np.linalg.norm(rows, ord, 0)
    return trace.reshape(lift(trace, norms), _norms_shape(trace, x, axis=axes, keepdims=keepdims))


# The array API's names for what NumPy also has elsewhere.
composes(np.linalg.matrix_norm)(
    lambda trace, x, /, *, keepdims=False, ord="fro": np.linalg.norm(x, ord, (-2, -1), keepdims)
)
composes(np.linalg.matmul)(lambda trace, a, b, /: np.matmul(a, b))
composes(np.linalg.matrix_transpose)(lambda trace, x, /: np.matrix_transpose(x))
composes(np.linalg.tensordot)(lambda trace, a, b, /, *, axes=2: np.tensordot(a, b, axes))
composes(np.linalg.vecdot)(
    lambda trace, a, b, /, *, axis=-1: HANDLERS[np.ufunc](trace, np.vecdot, a, b, axis=axis)
)
composes(np.linalg.diagonal)(lambda trace, x, /, *, offset=0: np.diagonal(x, offset, -2, -1))
composes(np.linalg.trace)(lambda trace, x, /, *, offset=0, dtype=None: np.trace(x, offset, -2, -1, dtype))


@composes(np.linalg.outer)
def _outer(trace: Trace, a: Tracer, b: Tracer, /) -> Any:
    if (a.ndim, b.ndim) != (1, 1):
        trace.fail(f"both arrays must be vectors, but they have {a.ndim} and {b.ndim} dimensions")
    return np.outer(a, b)


@handles(np.linalg.cross)
def _cross(trace: Trace, a: Any, b: Any, /, *, axis: int = -1) -> Any:
    return HANDLERS[np.cross](trace, a, b, axis=axis)
