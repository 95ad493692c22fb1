from typing import Any, Never, final

import numpy as np

__pyx_capi__: dict[str, object]

@final
class DType:
    def __init__(self, *args: Never, **options: Never) -> None: ...
    @property
    def name(self) -> str: ...
    @property
    def kind(self) -> str: ...
    @property
    def itemsize(self) -> int: ...
    @property
    def code(self) -> int: ...
    @property
    def numpy(self) -> np.dtype[Any]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...
    def __reduce__(self) -> tuple[Any, ...]: ...

def as_dtype(spec: DType | str | np.dtype[Any] | type) -> DType: ...

BOOL: DType
INT8: DType
INT16: DType
INT32: DType
INT64: DType
UINT8: DType
UINT16: DType
UINT32: DType
UINT64: DType
FLOAT16: DType
BFLOAT16: DType
FLOAT32: DType
FLOAT64: DType
COMPLEX64: DType
COMPLEX128: DType
FLOAT8_E4M3FN: DType
FLOAT8_E5M2: DType
FLOAT8_E8M0: DType
HIFLOAT8: DType
DTYPES: tuple[DType, ...]
