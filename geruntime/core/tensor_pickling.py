"""A tensor as bytes, and back."""

from pickle import PickleBuffer
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geruntime.core.formats import as_format, storage_shape
from geruntime.core.tensor import Tensor, share, wrap_storage


def stored_bytes(tensor: Tensor) -> NDArray[np.uint8]:
    """Return the storage as a flat ndarray of bytes, which is a copy only if it has to be."""
    stored = tensor.storage().to("cpu")
    return (stored if stored.is_dense else stored.copy()).reshape(-1).view("uint8").numpy()


def reduce_tensor(tensor: Tensor, protocol: int) -> tuple[Any, ...]:
    """Return what `pickle` needs. Read-only memory stays so where it can be shared; a copy is writable."""
    data = PickleBuffer(stored_bytes(tensor).data) if protocol >= 5 else tensor.storage().tobytes()
    layout = tensor.dtype.name, tensor.shape, tensor.format.value, tensor.c0
    return _restore, (data, *layout, tensor.device, tensor.readonly and protocol >= 5)


def _restore(
    data: Any, dtype: str, shape: tuple[int, ...], format: str, c0: int | None, device: str, readonly: bool
) -> Tensor:
    stored = (
        share(np.frombuffer(data, np.uint8)).view(dtype).reshape(storage_shape(as_format(format), shape, c0))
    )
    if stored.readonly and not readonly:
        stored = stored.copy()
    return wrap_storage(stored, format, shape, c0).to(device)
