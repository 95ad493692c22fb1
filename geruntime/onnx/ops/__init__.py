"""The rule for each ONNX op. Importing a module here adds its rows to the table."""

from geruntime.graph import onnx_routines  # noqa: F401  # which the rules call by name
from geruntime.onnx.ops import (  # noqa: F401
    attention,
    block_weights,
    control,
    convolutions,
    elementwise,
    fused,
    grouped_attention,
    indexing,
    integer_products,
    layers,
    linear_algebra,
    pools,
    qlinear,
    quantization,
    quantized_lstm,
    random,
    recurrent,
    reductions,
    resize,
    rotary,
    sampling,
    scatters,
    selections,
    sequences,
    shapes,
    signals,
    windows,
)
from geruntime.onnx.rules import RULES

__all__ = ["RULES"]
