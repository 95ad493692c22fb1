"""What a user may choose about a compile, and what a device tells the compiler about itself."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from geruntime.compiler.dead_code import dead_code
from geruntime.compiler.nests import Works
from geruntime.compiler.passes import graph_passes
from geruntime.compiler.precision import Precision, as_precision, narrowed
from geruntime.compiler.quantizing import COMPUTE, WEIGHTS, Quantizer, as_choice
from geruntime.core.errors import GeTypeError, GeValueError
from geruntime.graph.ir import Graph, Node
from geruntime.graph.layers import select_nodes
from geruntime.graph.limits import MAX_STREAMS
from geruntime.graph.rewriting import everywhere

# What disable= takes besides the graph passes.
LATER_PASSES = ("nests", "pointwise_loops", "fusion", "pack_weights", "subgraphs", "in_place", "memory_reuse")
# Those that lead to the CPU's kernels for narrow operands, which read packed weights.
NARROW_PASSES = frozenset({"narrow_operands", "narrow_products"})


def _never(node: Node) -> bool:
    return False


def pass_names() -> list[str]:
    """Return all that disable= takes, in running order."""
    return [*graph_passes(_never), *LATER_PASSES]


@dataclass(frozen=True, slots=True)
class Options:
    """The choices that shape a model's plans."""

    disabled: frozenset[str] = frozenset()
    # None leaves it to the device.
    streams: int | None = None
    precision: Precision | None = None
    keep: tuple[str, ...] = ()
    weights: str | None = None
    compute: str | None = None
    # Whether a GPU may multiply float32 matrices in TensorFloat-32.
    tf32: bool = False
    # No choice of the user's: the composite ops that the device takes whole, and the loops that it has nests for.
    takes_whole: Callable[[Node], bool] = field(default=_never, compare=False, repr=False)
    # Nor this: the works of the loops that are small at the sizes in hand.
    small: Works = field(default=Works(), compare=False, repr=False)

    @classmethod
    def checked(
        cls,
        *,
        disable: str | Iterable[str] = (),
        streams: int | None = None,
        precision: Any = None,
        weights: Any = None,
        compute: Any = None,
        keep: str | Iterable[str] = (),
        tf32: bool = False,
    ) -> "Options":
        """Return the options for a user's arguments."""
        disabled = frozenset([disable] if isinstance(disable, str) else disable)
        known = pass_names()
        if unknown := disabled.difference(known):
            raise GeValueError(
                f"disable= names no pass {min(map(str, unknown))!r}; the passes are {', '.join(known)}"
            )
        if streams is not None and (not isinstance(streams, int) or not 1 <= streams <= MAX_STREAMS):
            raise GeValueError(
                f"streams= must be a positive integer up to {MAX_STREAMS}, or None, got {streams!r}"
            )
        kept = tuple(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else (keep,)
        if not all(isinstance(name, str) for name in kept):
            raise GeTypeError(f"keep= must be a list of names, op types or scopes, got {keep!r}")
        if not isinstance(tf32, bool):
            raise GeTypeError(f"tf32= must be True or False, got {tf32!r}")
        narrow = as_precision(precision)
        weights, compute = as_choice("weights", weights, WEIGHTS), as_choice("compute", compute, COMPUTE)
        if kept and not (narrow or weights or compute):
            raise GeValueError(
                "keep= exempts nodes from precision=, weights= and compute=, none of which is set; "
                "set one, or leave keep= out"
            )
        return cls(disabled, streams, narrow, kept, weights, compute, tf32)

    @property
    def narrowing(self) -> dict[str, str]:
        """Those of `precision`, `weights` and `compute` that are set, as `compile` takes them."""
        given = {
            "precision": self.precision and self.precision.dtype.name,
            "weights": self.weights,
            "compute": self.compute,
        }
        return {name: value for name, value in given.items() if value}

    def quantized(self, graph: Graph) -> Graph:
        """Return the graph with its products as narrow as `weights` and `compute` ask."""
        if not (self.weights or self.compute):
            return graph
        kept = select_nodes(graph, self.keep) if self.keep else ()
        return Quantizer(self.weights, self.compute, kept).narrowed(graph)

    def stages(self, graph: Graph) -> Iterator[tuple[str, Graph]]:
        """Yield the graph as it came, under the name "source", and then as each pass leaves it."""
        yield "source", graph
        graph = self.quantized(graph)
        if self.precision:
            graph = narrowed(graph, self.precision, self.keep)
            yield "precision", graph
        if self.weights or self.compute:  # or folding would widen the weights that only stand in for names
            graph = everywhere(graph, dead_code)
            yield "weights", graph
        for name, run in graph_passes(self.takes_whole).items():
            if name not in self.disabled:
                graph = run(graph)
                yield name, graph


@dataclass(frozen=True, slots=True)
class Target:
    """The machine that kernels are scheduled for."""

    register_bytes: int
    # The memory that a tile should stay within, and the larger one that a whole row may fill.
    near_bytes: int
    far_bytes: int
    # The Graph Engine's buf_num: 2 where a load can overlap the arithmetic on the tile before it.
    queue_slots: int = 1
    # The width of a product's block of sums, where that is kept in registers.
    block_vectors: int = 1

    def lanes(self, itemsize: int) -> int:
        """Return how many values of `itemsize` bytes a vector holds. Narrower ones compute in 4 bytes."""
        return self.register_bytes // min(max(itemsize, 4), 8)
