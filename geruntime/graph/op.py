"""What an op is. Each row of the table in `table/` is a subclass, and its fields are the op's attributes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any, TypeAlias, TypeVar, dataclass_transform

from geruntime.core.dtypes import DType
from geruntime.graph.checks import Checks
from geruntime.graph.dims import Expr, Shape, Sizes

Ints: TypeAlias = tuple[int, ...]
# What a rule gives.
Type: TypeAlias = tuple[DType, Shape]


class Kind(StrEnum):
    """What an op is to a kernel. It decides how a node fuses, and names the instruction that the node becomes."""

    LOAD = auto()  # already in memory
    INDEX = auto()  # computed from sizes and loop indices alone
    ELEMENTWISE = auto()  # broadcasts its inputs, as NumPy does
    VIEW = auto()  # only changes how its input is addressed, and needs no instruction
    GATHER = auto()
    REDUCE = auto()  # keeps the reduced axes, with size 1
    SCAN = auto()  # each element follows from the one before it along an axis
    MATMUL = auto()  # a sum of products: a matrix product or a convolution
    STORE = auto()  # each input is written into a part of the result
    CALL = auto()  # another library computes it, and no kernel does
    CONTROL = auto()  # decides what runs, or hands on a result of that, and is in no kernel


class Op:
    """An operation with its attributes. Equal ops give equal values on the same inputs."""

    # Saved files hold it, and the names of the attributes.
    name: str
    kind: Kind
    # Roughly, vector instructions an element: decides between computing a value again and storing it.
    cost: int = 1
    # Whether only a pass makes it, so that no file may hold it.
    is_internal: bool = False
    # Whether it does more than give a value, and so is never folded, merged, moved or dropped.
    has_effect: bool = False

    def infer(self, check: Checks, /, *inputs: Any, **_: Any) -> Type:
        """The op's rule: check the attributes and the inputs, each a `Value`, and return the dtype and the shape."""
        raise NotImplementedError

    def check_bounds(self, check: Checks, /, *inputs: Any, **_: Any) -> None:
        """Insist on what front ends ensure by construction, and would be slow to prove of each node."""

    def reference(self, sizes: Sizes, /, *arrays: Any, **_: Any) -> Any:
        """Compute the op in NumPy, slowly and obviously. Narrow floats come as float32, and the result is cast."""
        raise NotImplementedError

    @property
    def binds(self) -> tuple[str, ...]:
        """The labels of the sizes that follow from its value, and that later nodes may have."""
        return ()

    def sizes_from(self, value: Any, /) -> dict[str, int]:
        """Return those sizes, given its value or its results."""
        return {}

    @property
    def attributes(self) -> Mapping[str, object]:
        """Its attributes by name, for those who treat all ops alike."""
        return vars(self)

    @property
    def symbolic_dims(self) -> list[Expr]:
        """The dimensions among its attributes that depend on symbols."""
        nested = (value if isinstance(value, tuple) else [value] for value in self.attributes.values())
        return [item for items in nested for item in items if isinstance(item, Expr)]

    def __str__(self) -> str:
        return self.name


# The table, by name. The row of an elementwise function, which has no attributes, is the op itself.
OPS: dict[str, type[Op] | Op] = {}

Row = TypeVar("Row", bound=type[Op])


@dataclass_transform(frozen_default=True)
def row(name: str, kind: Kind) -> Callable[[Row], Row]:
    """Enter a class in the table. It becomes a frozen dataclass."""

    def enter(op: Row) -> Row:
        op.name, op.kind = name, kind
        OPS[name] = dataclass(frozen=True)(op)
        return op

    return enter
