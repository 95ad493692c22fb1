"""Copies that make a new tensor: in another dtype, in another format, or from a device's stored bytes."""

import math
from collections.abc import Sequence

import numpy as np

from geruntime.core.dtypes import DType
from geruntime.core.errors import GeValueError
from geruntime.core.formats import FRACTAL_ROWS, Format, as_format, resolve_c0, storage_shape
from geruntime.core.strided import as_shape
from geruntime.core.tensor import Tensor, as_tensor, empty, wrap_storage
from geruntime.transfer.checks import Limit
from geruntime.transfer.copying import assign


def astype(tensor: Tensor, dtype: DType, saturate: bool) -> Tensor:
    """Return a dense copy in `dtype` and the same format, blocked anew for that dtype's C0."""
    if tensor.ndim > Limit.MAX_COPY_RANK and tensor.format is Format.ND:
        return astype(tensor.reshape(-1), dtype, saturate).reshape(tensor.shape)
    return _convert(tensor, tensor.format, dtype, None, saturate)


def to_format(tensor: Tensor, format: Format, dtype: DType | None, c0: int | None) -> Tensor:
    """Return a copy stored in `format`, whose padding is zero bytes."""
    return _convert(tensor, format, dtype or tensor.dtype, c0, False)


def from_storage(data: object, format: str, shape: int | Sequence[int], *, c0: int | None = None) -> Tensor:
    """Return the tensor of origin shape `shape` whose stored elements, in `format`, are `data`.

    This is the inverse of `Tensor.storage`. `data` has the storage shape, or is flat, as a dump read with
    `numpy.fromfile` is. Its memory is shared if it is dense.
    """
    stored, format, shape = as_tensor(data, "data"), as_format(format), as_shape(shape)
    if min(shape, default=0) < 0:
        raise GeValueError(f"shape {shape} has a negative length")
    expected = storage_shape(format, shape, resolve_c0(format, stored.dtype, c0))
    if stored.shape not in (expected, (math.prod(expected),)):
        raise GeValueError(
            f"{format} stores {stored.dtype} of shape {shape} as {expected}, not {stored.shape}"
        )
    if stored.format is not Format.ND or not stored.is_dense:
        stored = stored.copy() if stored.format is Format.ND else stored.to_format(Format.ND)
    return wrap_storage(stored.reshape(expected), format, shape, c0)


def _convert(tensor: Tensor, format: Format, dtype: DType, c0: int | None, saturate: bool) -> Tensor:
    c0 = resolve_c0(format, dtype, c0)
    result = empty(storage_shape(format, tensor.shape, c0), dtype, device=tensor.device)
    if c0 is not None:
        _zero_padding(result, format, tensor.shape, c0)
    if format is not Format.ND:
        result = wrap_storage(result, format, tensor.shape, c0)
    assign(result, tensor, saturate=saturate)
    return result


def _zero_padding(storage: Tensor, format: Format, shape: tuple[int, ...], c0: int) -> None:
    """Zero the last block of the cut axis if it is not full, and the rows that fill up the last fractal."""
    if storage.size == 0:
        return
    if format is Format.FRACTAL_NZ:
        images, rows, cut = math.prod(shape[:-2]), math.prod(shape[-2:-1]), shape[-1]
    elif format is Format.FRACTAL_Z:
        images, rows, cut = 1, shape[0], shape[1]
    else:
        images, rows, cut = shape[0], 0, shape[1]
    if cut % c0:
        _zero(storage.reshape(images, cut // c0 + 1, -1)[:, -1])
    if rows % FRACTAL_ROWS:
        _zero(storage.reshape(-1, storage.shape[-3] * FRACTAL_ROWS, c0)[:, rows:])


def _zero(view: Tensor) -> None:
    # As bytes, since float8_e8m0 has no zero.
    assign(view.view("uint8"), np.zeros((), np.uint8))
