"""Finds the values that are known at compile time."""

from geruntime.graph import table
from geruntime.graph.builder import Builder
from geruntime.graph.dims import NO_SIZES
from geruntime.graph.ir import Node
from geruntime.graph.layers import dense_source
from geruntime.graph.op import Kind
from geruntime.graph.reference import evaluate
from geruntime.graph.reference_ops import Array


def viewed_constant(node: Node) -> list[Node] | None:
    """Return the constant that `node` shows and the views on the way, or None if it shows something else."""
    chain = [node]
    while chain[-1].op.kind is Kind.VIEW and chain[-1].is_static:
        chain.append(chain[-1].inputs[0])
    return chain[::-1] if isinstance(chain[-1].op, table.Constant) else None


def chain_value(chain: list[Node]) -> Array:
    """Return what the last view of a chain shows."""
    value = evaluate(chain[0], [], NO_SIZES)
    for view in chain[1:]:
        value = evaluate(view, [value], NO_SIZES)
    return value


def constant_value(node: Node) -> Array | None:
    """Return the elements of a constant or of a view of one, and None for any other node."""
    chain = viewed_constant(node)
    return chain_value(chain) if chain else None


def packable(b: Builder, matrix: Node) -> Node | None:
    """Return a constant matrix behind only such views as lowering is sure to see through, or None for any other."""
    source = matrix.inputs[0] if isinstance(matrix.op, table.Transpose) else matrix
    if isinstance(dense_source(source).op, table.Constant) and matrix.is_static:
        return matrix
    return None if (value := constant_value(matrix)) is None else b.constant(value)
