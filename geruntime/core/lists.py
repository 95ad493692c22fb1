"""The loop behind every function that takes a list of tensors."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from geruntime.core.errors import GeError, GeTypeError, MissingArgumentError

T = TypeVar("T")


def map_items(items: Iterable[Any], convert: Callable[[Any], T]) -> list[T]:
    """Return `convert` of each item. An error names its item and leaves no earlier result alive."""
    if items is None:
        raise MissingArgumentError("the list of tensors is None")
    # Looping over a lone array would quietly treat its rows as the list.
    if not isinstance(items, Iterable) or isinstance(items, str | Mapping) or hasattr(items, "__array__"):
        raise GeTypeError(f"expected a list of tensors, not {type(items).__name__}")
    results: list[T] = []
    try:
        for index, item in enumerate(items):
            try:
                results.append(convert(item))
            except GeError as error:
                error.args = (f"item {index}: {error}",)
                raise
    except BaseException:
        results.clear()  # The traceback keeps this frame, in a notebook until the next error.
        raise
    return results
