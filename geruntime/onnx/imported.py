"""What is known of an imported model without the `onnx` package."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping

from geruntime.graph import table
from geruntime.graph.descriptions import DeclaredFamily
from geruntime.graph.ir import Graph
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
        self._ops = {name: x.op for name, x in graph.aliases.items() if isinstance(x.op, table.Constant)}

    def __getitem__(self, name: str) -> Array:
        return self._ops[name].value

    def __contains__(self, name: object) -> bool:
        return name in self._ops

    def __iter__(self) -> Iterator[str]:
        return iter(self._ops)

    def __len__(self) -> int:
        return len(self._ops)
