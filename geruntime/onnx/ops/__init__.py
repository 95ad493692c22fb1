"""The rule for each ONNX op. Importing a module here adds its rows to the table."""

from geruntime.onnx.ops import elementwise, indexing, layers, reductions, resize, shapes, windows
from geruntime.onnx.rules import RULES

__all__ = ["RULES", "elementwise", "indexing", "layers", "reductions", "resize", "shapes", "windows"]
