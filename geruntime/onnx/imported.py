"""What is known of an imported model without the `onnx` package."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping

from geruntime.graph import table
from geruntime.graph.descriptions import DeclaredFamily
from geruntime.graph.dims import NO_SIZES
from geruntime.graph.ir import Graph, Node
from geruntime.graph.op import Kind
from geruntime.graph.reference import evaluate
from geruntime.graph.reference_ops import Array


class ImportedFamily(DeclaredFamily):
    """An ONNX model with a graph for whatever feeds ONNX Runtime takes."""

    # The serialized model, in which the large weights are external data.
    structure: bytes
    # The inputs that an initializer stands for unless they are fed.
    optional_names: list[str]

    @abstractmethod
    def weights(self) -> dict[str, Array]:
        """Return that external data, by the tensors' names."""


class Constants(Mapping[str, Array]):
    """A graph's constants by name. Each is read when it is asked for, since that may unpack it."""

    def __init__(self, graph: Graph) -> None:
        # Under weights=, a name stands for a narrow constant that is widened.
        known: set[Node] = set()
        for node in graph.nodes:
            is_computed = node.op.kind in (Kind.ELEMENTWISE, Kind.VIEW, Kind.INDEX) and node.is_static
            if isinstance(node.op, table.Constant) or (is_computed and known.issuperset(node.inputs)):
                known.add(node)
        self._nodes = {name: node for name, node in graph.aliases.items() if node in known}

    def __getitem__(self, name: str) -> Array:
        return _value(self._nodes[name])

    def __contains__(self, name: object) -> bool:
        return name in self._nodes

    def __iter__(self) -> Iterator[str]:
        return iter(self._nodes)

    def __len__(self) -> int:
        return len(self._nodes)


def _value(node: Node) -> Array:
    return evaluate(node, [*map(_value, node.inputs)], NO_SIZES)
