from typing import final

from geruntime.core.descriptors import RtTensor
from geruntime.core.tensor import Tensor

__pyx_capi__: dict[str, object]

@final
class Parameter:
    def __init__(self, descriptor: RtTensor) -> None: ...

def is_aligned(tensor: Tensor) -> bool: ...
