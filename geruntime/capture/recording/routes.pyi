from collections.abc import Callable
from typing import Any, TypeVar, final

from typing_extensions import disjoint_base

from geruntime.capture.recording.steps import Step

_Instance = TypeVar("_Instance")

@disjoint_base
class Route:
    function: Callable[..., Any]
    account: Any
    remaining: int
    def __init__(
        self, guards: tuple[Step, ...], slot_count: int, function: Callable[..., Any], account: Any
    ) -> None: ...
    @property
    def guards(self) -> tuple[Step, ...]: ...
    @property
    def slot_count(self) -> int: ...
    @property
    def last_used(self) -> int: ...
    def attempt(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[int, list[Any]]: ...

@final
class Replay(Route):
    def __init__(
        self,
        guards: tuple[Step, ...],
        slot_count: int,
        function: Callable[..., Any],
        account: Any,
        *,
        model: Callable[..., Any],
        inputs: tuple[int, ...],
        outputs: tuple[int, ...],
        finish: tuple[Step, ...],
        result: int,
        recoverable: tuple[type[BaseException], ...],
    ) -> None: ...
    @property
    def model(self) -> Any: ...
    @property
    def failure(self) -> str | None: ...
    @property
    def inputs(self) -> tuple[int, ...]: ...

class Router:
    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any: ...
    def __get__(self, instance: object, owner: type | None = None, /) -> Any: ...

def constructed(instance: _Instance, initialize: Callable[[], object]) -> _Instance: ...
