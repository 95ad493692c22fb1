from collections.abc import Sequence

from geruntime.core.device import CopyItem, Device
from geruntime.core.tensor import Tensor

def copy_items(items: Sequence[CopyItem]) -> None: ...
def pack_small(tensors: object, device: Device) -> tuple[list[Tensor], Tensor, Tensor] | None: ...
