from collections.abc import Iterable
from typing import SupportsIndex

from typing_extensions import disjoint_base

from geruntime.core.dtypes import DType

__pyx_capi__: dict[str, object]

@disjoint_base
class Strided:
    @property
    def dtype(self) -> DType: ...
    @property
    def readonly(self) -> bool: ...
    @property
    def address(self) -> int: ...
    @property
    def strides(self) -> tuple[int, ...]: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def device(self) -> str: ...
    @property
    def use_count(self) -> int: ...

def as_shape(shape: SupportsIndex | Iterable[SupportsIndex]) -> tuple[int, ...]: ...
