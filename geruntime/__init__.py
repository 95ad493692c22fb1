"""A tensor-graph compiler and runtime for NumPy and ONNX that shows its work."""

from geruntime.core.errors import GeError

__all__ = [
    "GeError",
]
