"""The graph passes, in the order that they run."""

import math
from collections.abc import Callable, Hashable
from functools import partial

from geruntime.compiler.attention_forms import tile_attention
from geruntime.compiler.attention_patterns import match_attention
from geruntime.compiler.batches import split_batches
from geruntime.compiler.carrying import trim_bodies
from geruntime.compiler.channel_blocks import block_channels
from geruntime.compiler.complex_parts import complex_products, complex_sums, magnitude_tests
from geruntime.compiler.constants import chain_value, viewed_constant
from geruntime.compiler.convolutions import expand_depthwise, fold_batch_norm
from geruntime.compiler.dead_code import dead_code
from geruntime.compiler.hoisting import hoist_invariants
from geruntime.compiler.narrow_operands import narrow_operands
from geruntime.compiler.narrow_products import narrow_products
from geruntime.compiler.powers import small_powers
from geruntime.compiler.thin_products import thin_products
from geruntime.compiler.updates import collapse_updates
from geruntime.core.errors import GeError
from geruntime.graph import table
from geruntime.graph.builder import Builder
from geruntime.graph.decomposition import Composite
from geruntime.graph.dims import NO_SIZES
from geruntime.graph.ir import Graph, Node
from geruntime.graph.limits import MAX_FOLDED_ELEMENTS
from geruntime.graph.op import OPS, Kind
from geruntime.graph.reference import evaluate
from geruntime.graph.rewriting import Rule, everywhere, rewrite

# Folding may make a constant this large out of smaller ones. Anything larger is cheaper to compute than to load.
FOLDED_GROWTH_LIMIT = 4096


def fold_constants(b: Builder, node: Node) -> Node | None:
    """Compute what depends on no input. Views of constants are left alone: they cost nothing, and copies do."""
    if node.op.kind in (Kind.LOAD, Kind.VIEW, Kind.CONTROL) or node.op.has_effect:
        return None
    chains = [chain for source in node.inputs if (chain := viewed_constant(source))]
    if len(chains) < len(node.inputs) or not node.is_static:
        return None
    held = sum(math.prod(NO_SIZES.shape(chain[0].shape)) for chain in chains)
    largest = max(math.prod(NO_SIZES.shape(value.shape)) for value in (node, *node.inputs))
    if largest > max(held, FOLDED_GROWTH_LIMIT):
        return None
    if (
        isinstance(node.op, table.Concat) and largest > MAX_FOLDED_ELEMENTS
    ):  # which can double a constant at every node
        return None
    try:
        return b.constant(evaluate(node, [chain_value(chain) for chain in chains], NO_SIZES))
    except GeError:  # which is for the run to raise, if it ever gets there
        return None


def collapse_views(b: Builder, node: Node) -> Node | None:
    """Turn two reshapes, transposes or rolls into one, and a write through a view into a direct one."""
    match node:
        case Node(table.Reshape(shape), [Node(table.Reshape(), [x])]):
            return b.reshape(x, shape)
        case Node(table.Transpose(later), [Node(table.Transpose(earlier), [x])]):
            return b.transpose(x, [earlier[axis] for axis in later])
        case Node(table.Roll(later), [Node(table.Roll(earlier), [x, *first]), *second]) if not {*later} & {
            *earlier
        }:
            return b.add(table.Roll((*earlier, *later)), x, *first, *second)
    return collapse_updates(b, node)


def softmax_reciprocal(b: Builder, node: Node) -> Node | None:
    """Divide a softmax's row by one reciprocal, which moves a normal result by at most 1.5 ulp.

    The terms are at most 1 and their sum at least 1, so nothing can overflow.
    """
    if node.op is not OPS["divide"] or node.dtype.kind != "f" or node.dtype.itemsize < 4:
        return None
    terms, total = node.inputs
    if not isinstance(total.op, table.Sum) or total.inputs[0] is not terms or terms.op is not OPS["exp"]:
        return None
    (shifted,) = terms.inputs
    if shifted.op is not OPS["subtract"]:
        return None
    x, largest = shifted.inputs
    if (
        not isinstance(largest.op, table.Max)
        or largest.inputs[0] is not x
        or largest.op.axes != total.op.axes
    ):
        return None
    return b.apply("multiply", terms, b.apply("divide", b.scalar(1, node.dtype), total))


def decompose(graph: Graph, op: type[Composite], takes_whole: Callable[[Node], bool]) -> Graph:
    """Write out each use of a composite op, except those that the device takes whole."""

    def expand(b: Builder, node: Node) -> Node | None:
        return (
            node.op.decompose(b, *node.inputs) if isinstance(node.op, op) and not takes_whole(node) else None
        )

    return rewrite(graph, expand) if any(isinstance(node.op, op) for node in graph.nodes) else graph


def common_subexpressions(graph: Graph) -> Graph:
    """Compute equal values once."""
    seen: dict[Hashable, Node] = {}

    def identity(node: Node) -> Hashable:
        # Equal scalars stay separate arguments, so that changing one of them leaves the kernels as they are.
        if isinstance(node.op, table.Constant) and not node.rank:
            return node.dtype, node.op.value.tobytes()
        return node

    def first_equal(b: Builder, node: Node) -> Node | None:
        if node.op.kind is Kind.LOAD or node.op.has_effect:
            return None
        key = (node.op, *map(identity, node.inputs))
        return seen.setdefault(key, node)

    return rewrite(graph, first_equal)


def _applying(rule: Rule) -> Callable[[Graph], Graph]:
    return partial(rewrite, rule=rule)


def graph_passes(takes_whole: Callable[[Node], bool]) -> dict[str, Callable[[Graph], Graph]]:
    """Return the passes by name, for a device that takes these composite ops whole."""
    # The latest first, since it may be written in earlier ones.
    rows = [op for op in OPS.values() if isinstance(op, type) and not op.is_internal]
    composite_ops = [op for op in reversed(rows) if issubclass(op, Composite)]
    # In a body the attention kernel would keep a loop from being a nest.
    outside_bodies = {
        "match_attention": partial(match_attention, takes_whole=takes_whole),
        "tile_attention": partial(tile_attention, takes_whole=takes_whole),
    }
    passes: dict[str, Callable[[Graph], Graph]] = {
        "narrow_operands": _applying(narrow_operands),
        "fold_constants": _applying(fold_constants),
        "narrow_products": narrow_products,
        "fold_batch_norm": fold_batch_norm,
        "expand_depthwise": _applying(expand_depthwise),
        **outside_bodies,
        **{op.pass_name(): partial(decompose, op=op, takes_whole=takes_whole) for op in composite_ops},
        "block_channels": block_channels,
        "complex_products": _applying(complex_products),
        "thin_products": _applying(thin_products),
        "split_batches": _applying(split_batches),
        "collapse_views": _applying(collapse_views),
        "small_powers": _applying(small_powers),
        "complex_sums": _applying(complex_sums),
        "magnitude_tests": _applying(magnitude_tests),
        "common_subexpressions": common_subexpressions,
        "softmax_reciprocal": _applying(softmax_reciprocal),
        "hoist_invariants": _applying(hoist_invariants),
    }
    return {name: partial(everywhere, transform=run) for name, run in passes.items()} | {
        **outside_bodies,
        "dead_code": lambda graph: everywhere(trim_bodies(graph), dead_code),
    }
