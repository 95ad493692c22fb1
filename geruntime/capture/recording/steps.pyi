from collections.abc import Callable
from contextvars import ContextVar
from types import CodeType
from typing import Any, final

import numpy as np
from typing_extensions import disjoint_base

__pyx_capi__: dict[str, object]

@disjoint_base
class Step:
    @property
    def slot(self) -> int: ...

@final
class Constant(Step):
    def __init__(self, slot: int, value: Any) -> None: ...

@final
class Global(Step):
    def __init__(self, slot: int, namespace: dict[str, Any], name: str) -> None: ...

@final
class Attribute(Step):
    def __init__(self, slot: int, owner: int, name: str) -> None: ...

@final
class Item(Step):
    def __init__(self, slot: int, container: int, key: Any) -> None: ...

@final
class Call(Step):
    def __init__(self, slot: int, function: Callable[..., Any], arguments: tuple[int, ...]) -> None: ...

@final
class Is(Step):
    def __init__(self, slot: int, value: Any) -> None: ...

@final
class IsSlot(Step):
    def __init__(self, slot: int, other: int) -> None: ...

@final
class HasType(Step):
    def __init__(self, slot: int, kind: type) -> None: ...

@final
class HasLength(Step):
    def __init__(self, slot: int, length: int) -> None: ...

@final
class Equals(Step):
    def __init__(self, slot: int, value: Any) -> None: ...

@final
class RunsCode(Step):
    def __init__(self, slot: int, code: CodeType, namespace: dict[str, Any]) -> None: ...

@final
class HandlesFloatErrors(Step):
    def __init__(self, slot: int, handling: Callable[[], object], state: ContextVar[Any]) -> None: ...

@final
class IsArray(Step):
    def __init__(
        self, slot: int, dtype: np.dtype[Any], shape: tuple[int, ...], layout: str | tuple[int, ...]
    ) -> None: ...

@final
class IsApart(Step):
    def __init__(self, slot: int, others: tuple[int, ...]) -> None: ...
