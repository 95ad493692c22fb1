from enum import IntEnum

from geruntime.core.tensor import Tensor

class Limit(IntEnum):
    MAX_COPY_RANK = 8

__pyx_capi__: dict[str, object]

def overlap(a: Tensor, b: Tensor) -> bool: ...
def overlaps_itself(tensor: Tensor) -> bool: ...
