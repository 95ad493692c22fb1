from typing import Any

from typing_extensions import disjoint_base

@disjoint_base
class Dispatcher:
    _last_plan: Any
    def __call__(self, *arguments: Any, out: Any = None, **keywords: Any) -> Any: ...
    def _add_shortcut(self, plan: Any) -> None: ...

def as_returned(results: list[Any]) -> Any: ...
