"""Dimensions that are known only once a call's shapes are.

A `Dim` is an int or an `Expr`: a polynomial with integer coefficients over symbols, floor divisions, max(e, 0)
and broadcasts. The form is canonical, so `x[1:]` and `x[:-1]` have equal lengths without anyone asking for a size.

Nested dimensions share their parts, so a formula written out can be exponentially longer than the graph that it
came from. Nothing here recurses into an atom: each holds what is asked of it, and `atoms_in` visits each once.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import sha256
from typing import TypeAlias

from geruntime.graph.limits import MAX_FORMULA_DEPTH, MAX_FORMULA_FACTORS, FormulaLimitError

# A proof that a dimension is not negative doubles in cost with each max() that it opens.
MAX_CASE_SPLITS = 6
# An atom whose text is longer prints as a function of its symbols, such as size_3fa9c1(n).
LONGEST_TEXT = 100


@dataclass(frozen=True, order=True, slots=True, repr=False)
class Atom:
    """A factor that polynomial arithmetic cannot open: a symbol, max(e, 0), a // b or a broadcast."""

    kind: str
    # A symbol's label, else a digest of the arguments: it identifies the atom and orders factors.
    key: str
    text: str = field(compare=False)
    labels: frozenset[str] = field(compare=False)
    arguments: tuple[Dim, ...] = field(default=(), compare=False)
    depth: int = field(default=0, compare=False)
    is_nonnegative: bool = field(default=True, compare=False)

    def __repr__(self) -> str:
        return self.text


class Expr:
    """A dimension that depends on symbols. Equality is structural."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        self.terms = terms
        self._hash = hash(terms)

    def __reduce__(self) -> tuple[object, ...]:
        # Flat, since pickle recurses. Nor must the hash travel: those of strings differ between processes.
        atoms = [(atom.kind, atom.key, [*map(_flat, atom.arguments)]) for atom in atoms_in(self)]
        return _restored, (atoms, _flat(self))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Expr) and self.terms == other.terms)

    def __add__(self, other: Dim) -> Dim:
        return _collect([*self.terms, *_terms(other)])

    def __mul__(self, other: Dim) -> Dim:
        others = _terms(other)
        if len(others) > 1:  # before the work, which is quadratic
            _check_factors(len(self.terms) * len(others))
        return _collect((tuple(sorted(a + b)), i * j) for a, i in self.terms for b, j in others)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __repr__(self) -> str:
        def term(factors: Monomial, scale: int) -> str:
            number = [str(abs(scale))] if abs(scale) != 1 or not factors else []
            return ("- " if scale < 0 else "+ ") + "*".join([*number, *map(str, factors)])

        return " ".join(term(*pair) for pair in self.terms).removeprefix("+ ")


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]
Monomial: TypeAlias = tuple[Atom, ...]
# A dimension's terms, with each atom as its kind and key.
Flat: TypeAlias = list[tuple[list[tuple[str, str]], int]]


def _terms(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    if isinstance(dim, Expr):
        return dim.terms
    return (((), dim),) if dim else ()


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    scales: Counter[Monomial] = Counter()
    for factors, scale in terms:
        scales[factors] += scale
    kept = sorted((pair for pair in scales.items() if pair[1]), reverse=True)
    _check_factors(sum(len(factors) + scale.bit_length() // 64 for factors, scale in kept))
    return Expr(tuple(kept)) if kept and kept[0][0] else scales[()]


def _check_factors(count: int) -> None:
    if count > MAX_FORMULA_FACTORS:
        raise FormulaLimitError(f"the formula of a dynamic size has over {MAX_FORMULA_FACTORS:,} factors")


def _factors(dims: Iterable[Dim]) -> list[Atom]:
    return [atom for dim in dims for factors, _ in _terms(dim) for atom in factors]


def _alone(atom: Atom) -> Expr:
    return Expr((((atom,), 1),))


def _flat(dim: Dim) -> Flat:
    return [([(atom.kind, atom.key) for atom in factors], scale) for factors, scale in _terms(dim)]


def _restored(atoms: list[tuple[str, str, list[Flat]]], whole: Flat) -> Dim:
    made: dict[tuple[str, str], Dim] = {}

    def unflattened(flat: Flat) -> Dim:
        return sum(product(made[atom] for atom in factors) * scale for factors, scale in flat)

    for kind, key, arguments in atoms:
        made[kind, key] = symbol(key) if kind == "symbol" else _opaque(kind, *map(unflattened, arguments))
    return unflattened(whole)


def _opaque(kind: str, *arguments: Dim) -> Expr:
    inner = _factors(arguments)
    depth = 1 + max(atom.depth for atom in inner)
    if depth > MAX_FORMULA_DEPTH:
        raise FormulaLimitError(f"the formula of a dynamic size is nested over {MAX_FORMULA_DEPTH:,} deep")
    key = sha256(repr([*map(_flat, arguments)]).encode()).hexdigest()
    labels = frozenset[str]().union(*(atom.labels for atom in inner))
    form = {"positive": "max({}, 0)", "quotient": "(({}) // ({}))"}.get(kind)
    text = form.format(*arguments) if form else f"{kind}{arguments}"
    if len(text) > LONGEST_TEXT:
        text = f"size_{key[:6]}({', '.join(sorted(labels))})"
    has_no_sign = kind == "positive" or all(map(is_nonnegative, arguments))
    return _alone(Atom(kind, key, text, labels, arguments, depth, has_no_sign))


def _floor_divide(dividend: Dim, divisor: Dim) -> Dim:
    quotient = exact_quotient(dividend, divisor)
    if quotient is not None:
        return quotient
    if isinstance(divisor, Expr):
        return _opaque("quotient", dividend, divisor)
    whole = _collect(pair for pair in _terms(dividend) if pair[1] % divisor == 0)
    rest = dividend - whole
    return whole // divisor + (
        rest // divisor if isinstance(rest, int) else _opaque("quotient", rest, divisor)
    )


def symbol(label: str) -> Expr:
    """Return the dimension called `label`, which is never negative. The label is not parsed."""
    return _alone(Atom("symbol", label, label, frozenset([label])))


def label_of(dim: Dim) -> str | None:
    """Return the label of a bare symbol, or None for any other dimension."""
    match _terms(dim):
        case (((Atom("symbol", label),), 1),):
            return label
    return None


def symbols_in(dim: Dim) -> frozenset[str]:
    """Return the labels that `dim` depends on."""
    return frozenset[str]().union(*(atom.labels for atom in _factors([dim])))


def symbols_among(items: Iterable[Dim | Shape]) -> frozenset[str]:
    """Return the labels that any of these dimensions and shapes depends on."""
    sizes = {size for item in items for size in (item if isinstance(item, tuple) else [item])}
    return frozenset[str]().union(*map(symbols_in, sizes))


def atoms_in(dim: Dim, known: Container[Atom] = ()) -> list[Atom]:
    """Return the atoms at every depth of `dim`, each after those in it. Those `known` are not opened or given."""
    found: dict[Atom, None] = {}
    pending = _factors([dim])
    while pending:
        atom = pending.pop()
        if atom not in found and atom not in known:
            found[atom] = None
            pending += _factors(atom.arguments)
    return sorted(found, key=lambda atom: atom.depth)


def substituted(dim: Dim, values: Mapping[str, Dim]) -> Dim:
    """Return `dim` with other dimensions in place of some symbols."""
    made: dict[Atom, Dim] = {}

    def rebuilt(part: Dim) -> Dim:
        return sum(product(map(made.__getitem__, factors)) * scale for factors, scale in _terms(part))

    for atom in atoms_in(dim):
        match atom.kind, [*map(rebuilt, atom.arguments)]:
            case _ if atom.labels.isdisjoint(values):
                made[atom] = _alone(atom)
            case "positive", [value]:
                made[atom] = maximum(value, 0)
            case "quotient", [dividend, divisor]:
                made[atom] = dividend // divisor if divisor != 0 else 0
            case "broadcast", sizes:
                made[atom] = broadcast(*[size for size in sizes if size != 1] or [1])
            case _:
                made[atom] = values[atom.key]
    return rebuilt(dim)


def exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """Return q with q * divisor == dividend at every size, or None if long division leaves a remainder."""
    if divisor == 0:
        return None
    if isinstance(dividend, int) and isinstance(divisor, int):
        return None if dividend % divisor else dividend // divisor

    def leading(dim: Dim) -> tuple[Monomial, int]:
        return max(_terms(dim), key=lambda pair: (len(pair[0]), pair[0][::-1]))

    needed, scale = leading(divisor)
    quotient: Dim = 0
    while dividend != 0:
        factors, count = leading(dividend)
        if count % scale or Counter(needed) - Counter(factors):
            return None
        step = _collect([(tuple((Counter(factors) - Counter(needed)).elements()), count // scale)])
        quotient, dividend = quotient + step, dividend - step * divisor
    return quotient


@lru_cache(maxsize=4096)
def is_nonnegative(dim: Dim, splits: int = MAX_CASE_SPLITS) -> bool:
    """Tell whether `dim` is provably at least 0 at every size."""
    terms = _terms(dim)
    if all(scale > 0 and all(atom.is_nonnegative for atom in factors) for factors, scale in terms):
        return True
    for factors, scale in terms:
        if splits and len(factors) == 1 and factors[0].kind == "positive":
            # With max(e, 0) in it, the sum is the larger or the smaller of two simpler ones.
            rest = dim - Expr(((factors, scale),))
            cases = (is_nonnegative(x, splits - 1) for x in (rest, rest + scale * factors[0].arguments[0]))
            return any(cases) if scale > 0 else all(cases)
    return False


def maximum(a: Dim, b: Dim) -> Dim:
    """Return the larger of two dimensions."""
    gap = a - b
    if is_nonnegative(gap):
        return a
    if is_nonnegative(-gap):
        return b
    return b + _positive(gap) if _terms(gap)[0][1] > 0 else a + _positive(-gap)


def _positive(dim: Dim) -> Expr:
    """Return max(dim, 0). Trimming an axis twice is trimming it once by the sum, which keeps stencils flat."""
    match _terms(dim):
        case (((Atom("positive", arguments=(inside,)),), 1), ((), constant)) if constant < 0:
            dim = inside + constant
    return _opaque("positive", dim)


def minimum(a: Dim, b: Dim) -> Dim:
    """Return the smaller of two dimensions."""
    return a + b - maximum(a, b)


def broadcast(*sizes: Dim) -> Dim:
    """Return the size that symbolic sizes broadcast to, if they do: whichever is not 1."""

    def members(dim: Dim) -> tuple[Dim, ...]:
        match _terms(dim):
            case (((Atom("broadcast", arguments=arguments),), 1),):
                return arguments
        return (dim,)

    match sorted({member for size in sizes for member in members(size)}, key=_flat):
        case [only]:
            return only
        case [a, b] if is_nonnegative(a - b) or is_nonnegative(b - a):
            # As n and min(n, 512) must stay n. It is wrong only for 1 beside 0, which is then refused.
            return maximum(a, b)
        case distinct:
            return _opaque("broadcast", *distinct)


def product(dims: Iterable[Dim]) -> Dim:
    """Return the number of elements in a shape."""
    total: Dim = 1
    for dim in dims:
        total = total * dim
    return total


def dense_strides(shape: Shape) -> Shape:
    """Return the row-major strides of `shape`, in elements."""
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def format_shape(shape: Iterable[Dim]) -> str:
    """Return a shape as NumPy prints it."""
    return repr(tuple(shape))


class Sizes:
    """The value of every symbol for one set of input shapes. Call it to evaluate a dimension."""

    def __init__(self, values: Mapping[str, int]) -> None:
        self.values = values
        self._known: dict[Expr, int] = {}
        self._atoms: dict[Atom, int] = {}

    def __call__(self, dim: Dim) -> int:
        """Return the value of `dim`."""
        if isinstance(dim, int):
            return dim
        if dim not in self._known:
            self._known[dim] = sum(k * math.prod(map(self._atom, factors)) for factors, k in dim.terms)
        return self._known[dim]

    def shape(self, shape: Shape) -> tuple[int, ...]:
        """Return the value of each dimension."""
        return tuple(map(self, shape))

    def _atom(self, atom: Atom) -> int:
        if atom.kind == "symbol":
            return self.values[atom.key]
        if atom not in self._atoms:
            for inner in atoms_in(_alone(atom), self._atoms):
                self._atoms[inner] = self._compute(inner)
        return self._atoms[atom]

    def _compute(self, atom: Atom) -> int:
        match atom.kind, self.shape(atom.arguments):
            case "positive", (value,):
                return max(value, 0)
            case "quotient", (dividend, divisor):
                return dividend // divisor if divisor else 0
            case "broadcast", sizes:
                return max((size for size in sizes if size != 1), default=1)
        return self.values[atom.key]


# For shapes that have no symbols.
NO_SIZES = Sizes({})


def when_large(dim: Dim) -> int:
    """Return the value of `dim` when every symbol is large, which is enough to tell which of two grows faster."""
    return Sizes(dict.fromkeys(symbols_in(dim), 1 << 20))(dim)
