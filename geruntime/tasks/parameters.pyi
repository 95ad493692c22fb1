from typing import final

from geruntime.compiler.program import Buffer
from geruntime.core.descriptors import RtTensor
from geruntime.core.tensor import Tensor
from geruntime.graph.dims import Sizes

__pyx_capi__: dict[str, object]

@final
class Parameter:
    def __init__(self, descriptor: RtTensor, buffer: Buffer, sizes: Sizes, is_written: bool) -> None: ...

def is_aligned(tensor: Tensor) -> bool: ...
