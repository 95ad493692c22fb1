"""Operations that NumPy lacks. Each works in traced code, and on plain arrays too."""

from typing import Any

from geruntime.core.dtypes import FLOAT64
from geruntime.graph import composites
from geruntime.graph.ir import Node
from geruntime.graph.tracing.primitives import traceable
from geruntime.graph.tracing.recording import Recording
from geruntime.graph.tracing.tracer import as_ints, lift

__all__ = ["erf", "softmax"]


def _floats(recording: Recording, x: Any) -> Node:
    node = lift(recording, x)
    return node if node.dtype.kind in "fc" else recording.cast(node, FLOAT64)


def erf(x: Any) -> Any:
    """Return the error function of each element."""
    return traceable("erf", lambda recording: recording.apply("erf", _floats(recording, x)), x)


def softmax(x: Any, *, axis: int | tuple[int, ...] = -1) -> Any:
    """Return exp(x) scaled to sum to 1 along `axis`, without overflow."""
    return traceable(
        "softmax", lambda recording: composites.softmax(recording, _floats(recording, x), as_ints(axis)), x
    )
