"""The rule for each ONNX op. Importing a module here adds its rows to the table."""

from geruntime.onnx.ops import (
    convolutions,
    elementwise,
    indexing,
    layers,
    pools,
    reductions,
    resize,
    shapes,
    windows,
)
from geruntime.onnx.rules import RULES

__all__ = [
    "RULES", "convolutions", "elementwise", "indexing", "layers", "pools", "reductions", "resize", "shapes", "windows"
]  # fmt: skip
