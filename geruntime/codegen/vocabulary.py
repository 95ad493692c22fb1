"""What the C headers call each dtype and op, and which nodes they cover."""

from geruntime.core.dtypes import DType
from geruntime.graph import table
from geruntime.graph.ir import Node
from geruntime.graph.table import Kind, Op

_HEADER_OPS = {
    "exponential.h": "exp exp2 expm1 log log2 log10 log1p cbrt logaddexp sinh cosh tanh arcsinh arccosh arctanh",
    "trigonometry.h": "sin cos tan arcsin arccos arctan arctan2 hypot",
    "erf.h": "erf erfc",
}
_OP_HEADERS = {name: header for header, names in _HEADER_OPS.items() for name in names.split()}
_COMPLEX_OPS = {"cast", "where", "add", "subtract", "multiply", "negative", "equal", "not_equal"}
COMBINERS = {table.SUM: "add", table.PROD: "multiply", table.MAX: "maximum", table.MIN: "minimum"}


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


def op_header(op: Op, dtype: DType) -> str:
    """Return the header that defines an elementwise op on `dtype`."""
    if op is table.POWER and dtype.kind == "f":
        return "exponential.h"
    return _OP_HEADERS.get(op.name, "arithmetic.h")


def identity(op: Op, dtype: DType) -> str:
    """Return the C value that a reduction starts from."""
    if op in (table.SUM, table.PROD) or dtype.kind == "b":
        return "0" if op in (table.SUM, table.MAX) else "1"
    if dtype.kind == "f":
        return "-__builtin_inf()" if op is table.MAX else "__builtin_inf()"
    if op is table.MIN:
        return f"{dtype.name.upper()}_MAX"
    return "0" if dtype.kind == "u" else f"{dtype.name.upper()}_MIN"


def is_covered(node: Node) -> bool:
    """Tell whether generated code can compute `node`. Complex numbers get only the basic arithmetic."""
    if node.op is table.CONV:  # the passes leave none, unless they are disabled
        return False
    if all(value.dtype.kind != "c" for value in (node, *node.inputs)):
        return True
    if node.op.kind is Kind.ELEMENTWISE:
        return node.op.name in _COMPLEX_OPS
    return node.op.kind not in (Kind.REDUCE, Kind.SCAN, Kind.MATMUL)
