"""The C function of a nest while it is written: its statements, its variables and its arguments."""

from collections import ChainMap
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeAlias

import numpy as np

from geruntime.codegen import vocabulary
from geruntime.codegen.source import indented
from geruntime.core.dtypes import INT64, DType
from geruntime.devices.cpu.nests.accesses import Access
from geruntime.graph import dims
from geruntime.graph.dims import Dim, Shape
from geruntime.graph.ir import Node
from geruntime.graph.reference_ops import Array, is_narrow, widen

# A number in C. An int64 is a polynomial over variables, so that equal positions are seen to be equal.
Term: TypeAlias = str | Dim

# Larger integers and all floats are arguments, so that changing one starts no compiler.
LARGEST_LITERAL = 8


def c_type(dtype: DType) -> str:
    """Return the type of a variable that holds a value of `dtype`."""
    return "bool" if dtype.kind == "b" else "float" if is_narrow(dtype) else vocabulary.element(dtype)


def operand(term: Term) -> str:
    """Return a term as an operand of any operator."""
    text = str(term)
    return text if text.isalnum() else f"({text})"


def as_dim(term: Term) -> Dim:
    """Return a term that is an int64."""
    assert not isinstance(term, str)
    return term


def names_in(term: Term) -> frozenset[str]:
    """Return the variables that a term reads."""
    return frozenset([term]) if isinstance(term, str) else dims.symbols_in(term)


def is_literal(shape: Shape) -> bool:
    """Tell whether the C compiler knows every size."""
    return all(isinstance(size, int) for size in shape)


class Code:
    """Statements so far. They can use the macros of nest_support.h."""

    def __init__(self, register_bytes: int) -> None:
        self.register_bytes = register_bytes
        self.lines: list[str] = []
        # What runs once, before them.
        self.prologue: list[str] = []
        self.includes: set[str] = set()
        self.definitions: dict[str, None] = {}
        # The functions that the nest's own calls, by name, each after those that it calls itself.
        self.functions: dict[str, str] = {}
        self.arguments: list[Dim] = []
        self.faults: dict[Node, int] = {}
        self.scratch_count = 0
        self.reads: list[Access] = []
        self.writes: list[Access] = []
        # For each variable that holds a checked position, the index that it came from.
        self.indices: dict[Dim, Dim] = {}
        # The type of every variable, in the order of their definitions; and those that the prologue defines.
        self.variables: dict[str, str] = {}
        self.fixed: set[str] = set()
        # What has been computed in the open blocks. The last map is the prologue's.
        self.known: ChainMap[Hashable, Term] = ChainMap({}, {})

    # Statements

    def write(self, *lines: str) -> None:
        """Add statements."""
        self.lines += lines

    def name(self, prefix: str, type_: str) -> str:
        """Return the name of a new variable."""
        name = f"{prefix}{len(self.variables)}"
        self.variables[name] = type_
        return name

    def define(self, dtype: DType, value: Term, prefix: str = "v", is_mutable: bool = False) -> Term:
        """Put a value in a new variable."""
        name = self.variable(dtype, prefix)
        self.write(f"{'' if is_mutable else 'const '}{c_type(dtype)} {name} = {value};")
        return name

    def integer(self, value: Term, prefix: str = "v") -> Dim:
        """Put an int64 in a new variable."""
        return as_dim(self.define(INT64, value, prefix))

    def variable(self, dtype: DType, prefix: str = "x") -> Term:
        """Return a new variable that the caller declares."""
        name = self.name(prefix, c_type(dtype))
        return dims.symbol(name) if dtype is INT64 else name

    @contextmanager
    def aside(self) -> Iterator[list[str]]:
        """Collect the statements of a block, for the caller to place."""
        around, self.lines, self.known = self.lines, [], self.known.new_child()
        yield self.lines
        self.lines, self.known = around, self.known.parents

    def place(self, head: str, lines: list[str]) -> None:
        """Add a block. One that begins with `else` goes on from the last."""
        if head.startswith("else"):
            head = f"{self.lines.pop()} {head}"
        first, *rest = f"{head} {{".splitlines()
        self.write(first, *indented(indented(rest)), *indented(lines), "}")

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        """Open a block."""
        with self.aside() as lines:
            yield
        self.place(head, lines)

    @contextmanager
    def each(self, shape: Shape, hint: str = "") -> Iterator[Shape]:
        """Open loops over the indices of `shape`. A `hint` lets the innermost vectorise, unless it may fail."""
        axes = [axis for axis, size in enumerate(shape) if size != 1]
        names = {axis: self.name("k", "int64_t") for axis in axes}
        heads = [f"for (int64_t {k} = 0; {k} < {shape[axis]}; {k}++)" for axis, k in names.items()]
        index = tuple(dims.symbol(names[axis]) if axis in names else 0 for axis in range(len(shape)))
        if not heads:
            yield index
            return
        with ExitStack() as outer:
            for head in heads[:-1]:
                outer.enter_context(self.block(head))
            with self.aside() as lines:
                yield index
            if hint and not isinstance(shape[axes[-1]], int) and not may_fail(lines):
                self.write(hint)
            self.place(heads[-1], lines)
        if not is_literal(shape):
            self.write(f"self.work += {dims.product(shape)};")

    def fault(self, node: Node) -> int:
        """Return the number by which the nest reports that it has failed at `node`."""
        return self.faults.setdefault(node, len(self.faults) + 1)

    # Arguments

    def once(self, key: Hashable, type_: str, value: str, prefix: str = "c") -> str:
        """Return a variable that the prologue sets, and that `key` stands for."""
        if key not in self.known:
            name = self.known.maps[-1][key] = self.name(prefix, type_)
            self.prologue.append(f"{declaration(type_, name)} = {value};")
            self.fixed.add(name)
        return str(self.known[key])

    def argument(self, key: Hashable, type_: str, *words: Dim, form: str = "{}", prefix: str = "c") -> str:
        """Return a variable that `form` makes of some int64 that the caller passes."""
        places = [f"nest->sizes[{len(self.arguments) + at}]" for at in range(len(words))]
        if key not in self.known:
            self.arguments += words
        return self.once(key, type_, form.format(*places), prefix)

    def constant(self, key: Hashable, dtype: DType, value: Array) -> Term:
        """Return a number of the graph's."""
        if dtype.kind in "fc":
            parts = np.array(widen(value), np.complex128).reshape(1).view(np.int64).tolist()
            form = "ge_complex128(ge_real({}), ge_real({}))" if dtype.kind == "c" else "ge_real({})"
            return self.argument(key, c_type(dtype), *parts[: 1 + (dtype.kind == "c")], form=form)
        if abs(number := int(value.item())) <= LARGEST_LITERAL:
            return number
        name = self.argument(key, c_type(dtype), value.astype(np.int64).item())
        return dims.symbol(name) if dtype is INT64 else name

    def size(self, dim: Dim) -> Dim:
        """Return a dimension of the graph's, in terms of variables."""
        if isinstance(dim, int):
            return dim if abs(dim) <= LARGEST_LITERAL else self._given(dim)
        return sum(self.size(scale) * dims.product(map(self._atom, factors)) for factors, scale in dim.terms)

    def shape(self, shape: Shape) -> Shape:
        """Return each dimension in terms of variables."""
        return tuple(map(self.size, shape))

    def bind(self, symbol: Dim, value: Dim) -> None:
        """Say what a symbol of the graph's is, for the rest of the block."""
        self.known["size", symbol] = value

    def _given(self, dim: Dim) -> Dim:
        return dims.symbol(self.argument(("given", dim), "int64_t", dim, prefix="n"))

    def _atom(self, atom: dims.Atom) -> Dim:
        dim = dims.Expr((((atom,), 1),))
        if not any(("size", dims.symbol(label)) in self.known for label in atom.labels):
            return self._given(dim)
        if ("size", dim) not in self.known:
            value, *others = map(str, self.shape(atom.arguments))
            for other in others or ["0"]:
                value = f"{_ATOMS[atom.kind]}({value}, {other})"
            self.bind(dim, self.integer(value, "n"))
        return as_dim(self.known["size", dim])


_ATOMS = {"positive": "GE_LARGER", "quotient": "ge_floor_divide_signed", "broadcast": "ge_stretched"}


def declaration(type_: str, name: str) -> str:
    """Return that of a variable that does not change."""
    return f"{type_}const {name}" if type_.endswith("*") else f"const {type_} {name}"


def all_of(tests: list[str]) -> str:
    """Return the condition that all of these hold, a line each."""
    return " &&\n".join(tests) or "true"


def may_fail(lines: list[str]) -> bool:
    """Tell whether any of these statements may leave the function."""
    return any(macro in line for line in lines for macro in ("GE_FORBID", "GE_INDEX", "GE_RESERVE"))
