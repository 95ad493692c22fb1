"""The indexing of a Tensor that moves elements: reading by arrays and masks, and all writing."""

from typing import Any

from numpy.typing import NDArray

from geruntime.core.errors import from_numpy
from geruntime.core.formats import Format
from geruntime.core.tensor import Tensor, share, tensor
from geruntime.transfer.copying import assign


def gather(source: Tensor, keys: tuple[Any, ...]) -> Tensor:
    """Return the elements of a strided tensor that NumPy would pick."""
    try:
        picked = _bits(source.to("cpu"))[keys]
    except (IndexError, TypeError, ValueError) as error:
        raise from_numpy(error) from None
    return share(picked).view(source.dtype).to(source.device)


def fill_view(view: Tensor, value: Tensor) -> None:
    """Write `value` over a view. As in NumPy, it may have spare leading axes of length 1."""
    while value.ndim > view.ndim and len(value) == 1:
        value = value[0]
    assign(view, value.to(view.device))


def scatter(target: Tensor, key: Any, value: Tensor) -> None:
    """Write `value` where NumPy would, by way of a strided host copy if `target` is not such a tensor."""
    stand_in = _strided(target).to("cpu")
    value = _strided(tensor(value, dtype=target.dtype, device="cpu"))
    try:
        _bits(stand_in)[key] = _bits(value)
    except (IndexError, TypeError, ValueError) as error:
        raise from_numpy(error) from None
    if stand_in is not target:
        assign(target, stand_in.to(target.device))


def _strided(source: Tensor) -> Tensor:
    return source.to_format(Format.ND) if source.format.blocked else source


def _bits(host: Tensor) -> NDArray[Any]:
    """Share the elements under a dtype that NumPy is sure to have."""
    return (host.view("uint8") if host.dtype == "hifloat8" else host).numpy()
