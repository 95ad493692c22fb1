"""Carries out `weights=` and `compute=`: rewrites products and table lookups to read narrow operands.

Doing it a second time changes nothing, so a model holds its graph in this form, and the wide weights can die.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from geruntime.compiler.dead_code import dead_code
from geruntime.compiler.precision import PRODUCT_CALLS
from geruntime.compiler.weight_forms import Codes, Form, Halves, SignedBytes
from geruntime.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT8, INT32, UINT8, as_dtype
from geruntime.core.errors import GeTypeError, GeValueError
from geruntime.graph import composites, dims, table
from geruntime.graph.block_quantized import LEVELS, block_matmul, symmetric_levels
from geruntime.graph.builder import Builder
from geruntime.graph.convolution import Conv
from geruntime.graph.dims import NO_SIZES, Dim
from geruntime.graph.ir import Graph, Node
from geruntime.graph.op import Kind
from geruntime.graph.quantized import BYTES, IntegerConv, integer_matmul, quantize
from geruntime.graph.reference import evaluate
from geruntime.graph.reference_ops import Array
from geruntime.graph.rewriting import everywhere, rewrite

WEIGHTS: dict[str, Form] = {
    "bfloat16": Halves(BFLOAT16),
    "float16": Halves(FLOAT16),
    "int8": Codes(8),
    "int4": Codes(4),
}
COMPUTE = ("int8",)
# A longer sum of products of levels might not fit in int32.
MAX_TERMS = 2**31 // (255 * LEVELS)


def as_choice(option: str, given: Any, choices: Iterable[str]) -> str | None:
    """Return what a user's `weights=` or `compute=` means. None and float32 leave a graph as it is."""
    try:
        name = (
            given.lower() if isinstance(given, str) else "float32" if given is None else as_dtype(given).name
        )
    except GeTypeError:
        name = ""
    if name not in (*choices, "float32"):
        raise GeValueError(f"{option}= must be {', '.join(choices)} or None, got {given!r}")
    return None if name == "float32" else name


def weight_chain(x: Node) -> list[Node] | None:
    """Return x and all on the way to its constant, if it only views and widens one that has floats."""
    chain = [x]
    while chain[-1].is_static and chain[-1].inputs:
        (source, *_), op = chain[-1].inputs, chain[-1].op
        widens = isinstance(op, table.Cast) and source.dtype.itemsize < op.dtype.itemsize
        if not widens and (op.kind is not Kind.VIEW or isinstance(op, table.Broadcast)):
            break
        chain.append(source)
    is_weight = isinstance(chain[-1].op, table.Constant) and chain[-1].dtype.kind == "f"
    return chain if is_weight and x.rank >= 2 and 0 not in x.shape else None


class _Stored(NamedTuple):
    """A weight in a narrow form, as rows (..., length)."""

    form: Form
    parts: list[Node]
    length: int

    def widened(self, b: Builder) -> Node:
        return self.form.widened(b, self.parts, self.length)


def _turned(b: Builder, x: Node) -> Node:
    return b.transpose(x, (*range(x.rank - 2), -1, -2))


class Quantizer:
    """The rule for one choice of the options. The `kept` nodes and constants stay wide."""

    def __init__(self, weights: str | None, compute: str | None, kept: Iterable[Node]) -> None:
        self._form, self._computes = WEIGHTS[weights] if weights else None, bool(compute)
        # A rewrite makes new nodes, but leaves them their names and origins.
        self._kept = {(id(node.origin), node.name) for node in kept}
        # The origins of lookups that are narrow already. What else they gather is the codes' scales.
        self._reading_codes: set[int] = set()
        # By where the rows lie, so that a table and the product with its transpose share one narrow copy.
        self._arrays: dict[Hashable, tuple[Array, list[Array] | None]] = {}
        self._nodes: dict[tuple[Builder, Hashable], list[Node]] = {}
        # For each constant that was read, a narrow form of all of it, and the views that it was read through.
        self._stand_ins: dict[Node, tuple[_Stored, list[Node]]] = {}

    def narrowed(self, graph: Graph) -> Graph:
        """Apply the rule at every depth.

        A constant that no run reads any more gives way to its narrow form, widened. So its name still has a value.
        """
        return everywhere(graph, self._narrowed)

    def _narrowed(self, graph: Graph) -> Graph:
        self._stand_ins.clear()
        graph = rewrite(graph, self.rule)
        live = set(dead_code(graph).nodes)
        unread = {constant: found for constant, found in self._stand_ins.items() if constant not in live}
        parts = (part for stored, _ in unread.values() for part in stored.parts)
        graph = replace(graph, nodes=tuple(dict.fromkeys([*parts, *graph.nodes])))
        return rewrite(graph, lambda b, node: _restored(b, node, *unread[node]) if node in unread else None)

    def _is_kept(self, node: Node) -> bool:
        return (id(node.origin), node.name) in self._kept

    def rule(self, b: Builder, node: Node) -> Node | None:
        """Return the narrow form of a product or a lookup."""
        if isinstance(node.op, table.Gather) and node.dtype in BYTES:
            self._reading_codes.add(id(node.origin))
        if node.dtype.kind != "f" or 0 in node.shape or self._is_kept(node):
            return None
        known = len(b.nodes)
        if result := self._replacement(b, node):
            return b.cast(b.reshape(result, node.shape), node.dtype)
        del b.nodes[known:]  # the views that it was tried through
        return None

    def _replacement(self, b: Builder, node: Node) -> Node | None:
        match node:
            case Node(table.MatMul(), [left, right]) if weight_chain(left) and not weight_chain(right):
                result = self._product(b, _turned(b, right), left)
                return result and _turned(b, result)
            case Node(table.MatMul(), [left, right]):
                return self._product(b, left, _turned(b, right))
            case Node(table.Sum((1,)), [Node(op, [matrix, vector])]) if (
                op.name == "multiply" and vector.rank == 1
            ):
                is_product = (
                    node.origin.op_type.lower() in PRODUCT_CALLS and matrix.rank == 2 and weight_chain(matrix)
                )
                return self._product(b, b.reshape(vector, (1, -1)), matrix) if is_product else None
            case Node(Conv() as conv, [x, filters]) if filters.shape[:2] != (conv.groups, 1):
                return self._convolution(b, conv, x, filters)
            case Node(table.Gather(0), [source, indices]) if (
                _is_lookup(node) and id(node.origin) not in self._reading_codes
            ):
                return self._lookup(b, source, indices)
        return None

    def _store(self, b: Builder, rows: Node, form: Form | None) -> _Stored | None:
        if not form or (chain := weight_chain(rows)) is None or self._is_kept(chain[-1]):
            return None
        value = evaluate(chain[-1], [], NO_SIZES)
        if isinstance(form, Halves) and chain[-1].dtype.itemsize <= 2:
            return None
        for view in reversed(chain[:-1]):
            value = value if isinstance(view.op, table.Cast) else view.op.reference(NO_SIZES, value)
        key = form, value.ctypes.data, value.shape, value.strides
        if key not in self._arrays:
            self._arrays[key] = value, form.stored(value)
        if (parts := self._arrays[key][1]) is None:
            return None
        if (b, key) not in self._nodes:
            self._nodes[b, key] = [*map(b.constant, parts)]
        stored = _Stored(form, self._nodes[b, key], value.shape[-1])
        if all(isinstance(x.op, table.Transpose | table.Reshape | table.Cast) for x in chain[:-1]):
            self._stand_ins.setdefault(chain[-1], (stored, chain[:-1]))
        return stored

    def _product(self, b: Builder, x: Node, rows: Node) -> Node | None:
        """Return x times the transpose of `rows`."""
        form = self._form
        is_blocks = rows.rank == 2 and (form == Codes(4) or not self._computes)
        if is_blocks and isinstance(form, Codes) and (stored := self._store(b, rows, form)):
            blocks = form.blocks(stored.parts, stored.length)
            return block_matmul(b, b.cast(x, FLOAT32), blocks, rounds=self._computes)
        # Stacks of matrices that are both computed are attention's, which has a kernel of its own.
        if self._computes and (rows.rank == 2 or weight_chain(rows)):
            if (right := self._bytes(b, rows)) is None:
                return None
            codes, zero, steps = _rounded_rows(b, b.cast(x, FLOAT32))
            return _scaled(
                b, integer_matmul(b, codes, _turned(b, right[0]), zero), steps, _turned(b, right[1])
            )
        stored = self._store(b, rows, self._plain_form)
        return stored and b.matmul(b.cast(x, FLOAT32), _turned(b, stored.widened(b)))

    @property
    def _plain_form(self) -> Form | None:
        """The form of weights that no kernel reads as `Codes`."""
        return SignedBytes() if isinstance(self._form, Codes) else self._form

    def _bytes(self, b: Builder, rows: Node, taps: Dim = 1) -> Sequence[Node] | None:
        """Return a right operand as int8 and the scale of each row."""
        if not isinstance(length := rows.shape[-1], int) or not 0 < length <= MAX_TERMS:
            return None
        if weight_chain(rows):
            stored = self._store(b, rows, SignedBytes(NO_SIZES(taps)))
            return stored and stored.parts
        levels, steps = symmetric_levels(b, b.cast(rows, FLOAT32), [-1])
        return b.cast(levels, INT8), steps

    def _convolution(self, b: Builder, conv: Conv, x: Node, filters: Node) -> Node | None:
        rows = b.reshape(filters, (filters.shape[0], dims.product(filters.shape[1:])))
        if not self._computes:
            stored = self._store(b, rows, self._plain_form)
            return stored and b.add(conv, b.cast(x, FLOAT32), b.reshape(stored.widened(b), filters.shape))
        if (right := self._bytes(b, rows, dims.product(filters.shape[2:]))) is None:
            return None
        # The padding must have one code, so each image keeps zero in the middle.
        levels, steps = symmetric_levels(b, b.cast(x, FLOAT32), range(2, x.rank), [1])
        codes, zero = b.cast(b.apply("add", levels, b.scalar(128, INT32)), UINT8), b.scalar(128, UINT8)
        op = IntegerConv(conv.groups, conv.strides, conv.dilations)
        sums = b.add(op, codes, b.reshape(right[0], filters.shape), zero, b.scalar(0, INT8))
        return _scaled(b, sums, steps, b.reshape(right[1], (-1, *[1] * (x.rank - 2))))

    def _lookup(self, b: Builder, source: Node, indices: Node) -> Node | None:
        form = SignedBytes(1) if self._computes and self._form == Codes(8) else self._form
        if (stored := self._store(b, b.reshape(source, (source.shape[0], source.shape[-1])), form)) is None:
            return None
        picks = composites.drop_axes(b, indices, [-1])
        return stored._replace(parts=[composites.take(b, part, picks, 0) for part in stored.parts]).widened(b)


def _is_lookup(gather: Node) -> bool:
    """Tell whether a gather takes whole rows of a matrix. The angles of rotary embeddings are no weights."""
    source, indices = gather.inputs
    is_rotary = any(word in gather.origin.op_type for word in ("Rotary", "Attention"))
    is_matrix = source.rank >= 2 and set(source.shape[1:-1]) <= {1} and source.shape[-1] != 1
    return is_matrix and indices.shape[-1] == 1 and not is_rotary and weight_chain(source) is not None


def _rounded_rows(b: Builder, x: Node) -> tuple[Node, Node, Node]:
    """Spread uint8 over the range of each row and zero. Return the codes, the zero points and the steps."""
    zero, most = b.scalar(0, FLOAT32), b.scalar(255, FLOAT32)
    below = b.apply("negative", b.apply("minimum", b.reduce(table.Min, x, [-1]), zero))
    above = b.apply("maximum", b.reduce(table.Max, x, [-1]), zero)
    steps = b.apply("add", b.apply("divide", below, most), b.apply("divide", above, most))
    zeros = quantize(b, below, steps, b.scalar(0, UINT8))
    return quantize(b, x, steps, zeros), zeros, steps


def _scaled(b: Builder, sums: Node, steps: Node, scales: Node) -> Node:
    return b.apply("multiply", b.apply("multiply", b.cast(sums, FLOAT32), scales), steps)


def _restored(b: Builder, constant: Node, stored: _Stored, views: list[Node]) -> Node:
    """Return a constant's narrow form in its own shape and dtype, by undoing the views that it was read through."""
    x = stored.widened(b)
    for view in views:
        if isinstance(view.op, table.Transpose):
            x = b.transpose(x, [view.op.permutation.index(axis) for axis in range(x.rank)])
        x = b.reshape(x, view.inputs[0].shape)
    return b.cast(x, constant.dtype)
