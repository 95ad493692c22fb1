"""The text of kernels: one on its own, or several in one translation unit."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256

from geruntime.graph.dims import Dim
from geruntime.graph.ir import Node

INDENT = "    "
# A kernel is named after a digest of its text, which is first written with this in the name's place.
UNNAMED = "ge_kernel_unnamed"

# An entry of the tiling data: a dimension of the graph, or the name of a value that the tiler chooses.
Field = Dim | str


@dataclass(frozen=True, slots=True)
class KernelSource:
    """A kernel in C. It holds no name from the graph, so equal computations give equal text."""

    symbol: str
    # Macros that the headers depend on. Kernels can share a translation unit if these do not clash.
    settings: tuple[tuple[str, str], ...]
    includes: tuple[str, ...]
    definitions: tuple[str, ...]
    functions: str
    # For each tiling case, what follows the key and the phase in its tiling data.
    fields: tuple[tuple[Field, ...], ...]

    @property
    def text(self) -> str:
        """A complete translation unit."""
        return translation_unit([self])

    def named(self) -> "KernelSource":
        """Return the kernel under the name that its text gives it."""
        symbol = f"ge_kernel_{sha256(self.text.encode()).hexdigest()[:16]}"
        return replace(self, symbol=symbol, functions=self.functions.replace(self.symbol, symbol))


@dataclass(frozen=True, slots=True)
class Nest:
    """A whole loop as one function, which is called as nest.h says."""

    source: KernelSource
    # The numbers that it is given.
    sizes: tuple[Dim, ...]
    # What a fault's instruction counts among, from 1. Each op has a `fault`.
    fault_nodes: tuple[Node, ...]


def indented(lines: Iterable[str]) -> list[str]:
    """Return statements one level further in."""
    return [INDENT + line if line else "" for line in lines]


def function(head: str, lines: Iterable[str]) -> str:
    """Return the definition of a function."""
    return "\n".join([f"{head} {{", *indented(lines), "}"])


def translation_unit(sources: Sequence[KernelSource]) -> str:
    """Return one file that defines all of `sources`."""

    def once(lines: Iterable[str]) -> str:
        return "\n".join(dict.fromkeys(lines))

    parts = [
        once(f"#define {name} {value}" for source in sources for name, value in source.settings),
        once(f"#include {header}" for source in sources for header in source.includes),
        once(definition for source in sources for definition in source.definitions),
        *(source.functions for source in sources),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def compatible_sets(sources: Iterable[KernelSource]) -> list[list[KernelSource]]:
    """Sort `sources` into as few translation units as their settings allow."""
    units: list[tuple[dict[str, str], list[KernelSource]]] = []
    for source in sources:
        fitting = (
            unit for unit in units if all(unit[0].get(name, own) == own for name, own in source.settings)
        )
        if (unit := next(fitting, None)) is None:
            units.append(unit := ({}, []))
        unit[0].update(source.settings)
        unit[1].append(source)
    return [members for _, members in units]
