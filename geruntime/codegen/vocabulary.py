"""What the C headers call each dtype and op, and which nodes they cover."""

from geruntime.compiler.loop_ir import ScaledProd
from geruntime.core.dtypes import FLOAT64, UINT64, DType
from geruntime.graph import table
from geruntime.graph.decomposition import Composite
from geruntime.graph.ir import Node
from geruntime.graph.op import Kind


def register(dtype: DType) -> str:
    """Return the register type that `dtype` computes in, such as f32."""
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{max(dtype.itemsize, 4) * 8}"


def element(dtype: DType) -> str:
    """Return the C type of an element in memory. Narrow floats and bool are plain codes."""
    if dtype.kind in "fc" and dtype.itemsize >= 4:
        real = "float" if dtype.itemsize == (4 if dtype.kind == "f" else 8) else "double"
        return real if dtype.kind == "f" else f"{real} _Complex"
    return f"{'int' if dtype.kind == 'i' else 'uint'}{dtype.itemsize * 8}_t"


def format_header(dtype: DType) -> str:
    """Return the header with the loads, stores and casts of `dtype`."""
    if dtype.kind == "c":
        return "formats_complex.h"
    if dtype.kind == "b" or dtype.itemsize >= 4:
        return "formats_common.h"
    if dtype.kind == "f":
        return "formats_half.h" if dtype.itemsize == 2 else "formats_float8.h"
    return "formats_short.h"


def op_header(op: table.Function, dtype: DType) -> str:
    """Return the header that defines an elementwise function on `dtype`."""
    if dtype.kind == "c" and op.complex_header:
        return op.complex_header
    return op.header if dtype.kind in "fc" or "f" not in op.accepts else "arithmetic.h"


def identity(op: table.Reduce, dtype: DType) -> str:
    """Return the C value that a reduction starts from."""
    if isinstance(op, ScaledProd):
        return "GE_SCALED_ONE"
    if isinstance(op, table.Sum | table.Prod) or dtype.kind == "b":
        return "0" if isinstance(op, table.Sum | table.Max) else "1"
    if dtype.kind == "f":
        return "-__builtin_inf()" if isinstance(op, table.Max) else "__builtin_inf()"
    if isinstance(op, table.Min):
        return f"{dtype.name.upper()}_MAX"
    return "0" if dtype.kind == "u" else f"{dtype.name.upper()}_MIN"


def scan_accumulator(dtype: DType) -> tuple[DType, str]:
    """Return the type of a running sum's total, and the C value that it starts from."""
    # Unsigned sums wrap, and -0.0 is the one float that changes nothing it is added to.
    return (FLOAT64, "-0.0") if dtype.kind == "f" else (UINT64, "0")


def is_covered(node: Node) -> bool:
    """Tell whether generated code can compute `node`."""
    if isinstance(node.op, Composite):  # the passes leave none, unless they are disabled
        return False
    if node.op.kind is Kind.CALL:
        return False
    if all(value.dtype.kind != "c" for value in (node, *node.inputs)):
        return True
    if isinstance(node.op, table.Function):
        return node.op.complex_header is not None
    return isinstance(node.op, table.Prod) or node.op.kind not in (Kind.REDUCE, Kind.SCAN, Kind.MATMUL)
