"""Dimensions that are known only once a call's shapes are.

A `Dim` is an int or an `Expr`: a polynomial with integer coefficients over symbols, floor divisions and
max(e, 0). The form is canonical, so `x[1:]` and `x[:-1]` have equal lengths without anyone asking for a size.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import sha256
from typing import TypeAlias

# A proof that a dimension is not negative doubles in cost with each max() that it opens.
MAX_CASE_SPLITS = 6
# Nested dimensions share their parts, so walking them takes exponential time unless answers are kept.
_remembered = lru_cache(maxsize=4096)


@dataclass(frozen=True, order=True, slots=True)
class Atom:
    """A factor that polynomial arithmetic cannot open: a symbol, max(e, 0) or a // b."""

    kind: str
    # A symbol's label, else a digest of the arguments: it identifies the atom and orders factors.
    key: str
    arguments: tuple[Dim, ...] = field(default=(), compare=False)

    def __str__(self) -> str:
        if self.kind == "symbol":
            return self.key
        return ("max({}, 0)" if self.kind == "positive" else "(({}) // ({}))").format(*self.arguments)


class Expr:
    """A dimension that depends on symbols. Equality is structural."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        self.terms = terms
        self._hash = hash(terms)

    def __reduce__(self) -> tuple[type[Expr], tuple[object]]:
        # String hashes differ between processes, so the cached one must not travel.
        return Expr, (self.terms,)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Expr) and self.terms == other.terms)

    def __add__(self, other: Dim) -> Dim:
        return _collect([*self.terms, *_terms(other)])

    def __mul__(self, other: Dim) -> Dim:
        return _collect((tuple(sorted(a + b)), i * j) for a, i in self.terms for b, j in _terms(other))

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


def _terms(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    if isinstance(dim, Expr):
        return dim.terms
    return (((), dim),) if dim else ()


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    scales: Counter[Monomial] = Counter()
    for factors, scale in terms:
        scales[factors] += scale
    kept = sorted((pair for pair in scales.items() if pair[1]), reverse=True)
    return Expr(tuple(kept)) if kept and kept[0][0] else scales[()]


def _opaque(kind: str, *arguments: Dim) -> Expr:
    text = repr([[([(a.kind, a.key) for a in factors], k) for factors, k in _terms(d)] for d in arguments])
    return Expr((((Atom(kind, sha256(text.encode()).hexdigest(), arguments),), 1),))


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
    return Expr((((Atom("symbol", label),), 1),))


def label_of(dim: Dim) -> str | None:
    """Return the label of a bare symbol, or None for any other dimension."""
    match _terms(dim):
        case (((Atom("symbol", label),), 1),):
            return label
    return None


@_remembered
def symbols_in(dim: Dim) -> frozenset[str]:
    """Return the labels that `dim` depends on."""
    atoms = [atom for factors, _ in _terms(dim) for atom in factors]
    own = frozenset(atom.key for atom in atoms if atom.kind == "symbol")
    return own.union(*(symbols_in(argument) for atom in atoms for argument in atom.arguments))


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


@_remembered
def is_nonnegative(dim: Dim, splits: int = MAX_CASE_SPLITS) -> bool:
    """Tell whether `dim` is provably at least 0 at every size."""

    def plainly(atom: Atom) -> bool:
        return atom.kind != "quotient" or all(map(is_nonnegative, atom.arguments))

    terms = _terms(dim)
    if all(scale > 0 and all(map(plainly, factors)) for factors, scale in terms):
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
        case (((Atom("positive", _, (inside,)),), 1), ((), constant)) if constant < 0:
            dim = inside + constant
    return _opaque("positive", dim)


def minimum(a: Dim, b: Dim) -> Dim:
    """Return the smaller of two dimensions."""
    return a + b - maximum(a, b)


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
        if atom.kind == "positive":
            return max(self(atom.arguments[0]), 0)
        dividend, divisor = self.shape(atom.arguments)
        return dividend // divisor if divisor else 0


# For shapes that have no symbols.
NO_SIZES = Sizes({})
