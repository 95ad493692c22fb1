from collections.abc import Sequence

from geruntime.core.device import CopyItem

def copy_items(items: Sequence[CopyItem]) -> None: ...
