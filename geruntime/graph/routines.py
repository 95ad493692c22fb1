"""The functions that a host task may call. A file names one, so each only computes: none reads, writes or runs more."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from geruntime.core.errors import UnsupportedError
from geruntime.graph.reference_ops import Array

Function = TypeVar("Function", bound=Callable[..., Any])

_NUMPYS = {
    "numpy": """
        argpartition argsort argwhere bincount correlate cumprod delete digitize flatnonzero histogram histogram2d
        histogram_bin_edges histogramdd i0 interp intersect1d isin lexsort median nanmedian nanpercentile nanquantile
        nonzero packbits partition percentile polyfit quantile ravel_multi_index repeat searchsorted setdiff1d setxor1d
        sort sort_complex union1d unique unique_all unique_counts unique_inverse unique_values unpackbits unwrap
    """,
    "numpy.linalg": """
        cholesky cond det eig eigh eigvals eigvalsh inv lstsq matrix_power matrix_rank norm pinv qr slogdet solve svd
        svdvals
    """,
    "numpy.fft": "fft fft2 fftn hfft ifft ifft2 ifftn ihfft irfft irfft2 irfftn rfft rfft2 rfftn",
}
# Every ufunc of these is allowed, and so are its methods that write nothing.
_UFUNC_MODULES = ("numpy", "scipy.special")
_UFUNC_METHODS = ("reduce", "accumulate", "reduceat")
_TAKE_OUT = {f"numpy.fft.{name}" for name in ("fft", "ifft", "rfft", "irfft", "ihfft")}

_OWN: dict[str, Callable[..., Any]] = {}


@dataclass(frozen=True, slots=True, repr=False)
class Routine:
    """A function on arrays. One that is not `allowed` under its name can run, but cannot be saved."""

    name: str
    function: Callable[..., Any]
    # The same call with out=, which spares a copy of the one result.
    into: Callable[..., Any] | None = field(default=None, compare=False)

    @property
    def is_allowed(self) -> bool:
        """Whether a file may name it."""
        return _find(self.name) in (self.function, type(self.function))

    def __reduce__(self) -> tuple[Any, ...]:
        is_numpys = self.is_allowed and self.name.startswith("numpy.")
        return (allowed, (self.name,)) if is_numpys else (Routine, (self.name, self.function))

    def __repr__(self) -> str:
        return self.name


def routine(name: str) -> Callable[[Function], Function]:
    """Allow one of our own functions under `name`. A file may give it any arrays and constants.

    One that has state is a class, and each task that names it gets an instance.
    """

    def register(function: Function) -> Function:
        _OWN[name] = function
        return function

    return register


def _find(name: str) -> Callable[..., Any] | None:
    module, _, last = name.rpartition(".")
    if name in _OWN:
        return _OWN[name]
    if last in _NUMPYS.get(module, "").split():
        return reduce(getattr, name.split(".")[1:], np)  # type: ignore[return-value]
    if last in _UFUNC_METHODS:
        return getattr(ufunc, last) if isinstance(ufunc := _find(module), np.ufunc) else None
    found = (
        vars(sys.modules[module]).get(last) if module in _UFUNC_MODULES and module in sys.modules else None
    )
    return found if isinstance(found, np.ufunc) else None


def allowed(name: str) -> Routine:
    """Return the routine that a file may call by this name."""
    if (function := _find(name)) is None:
        if name.startswith("scipy.special.") and "scipy.special" not in sys.modules:
            raise UnsupportedError(f"it calls {name!r}; import scipy.special before loading")
        raise UnsupportedError(f"{name!r} is not among the functions that a graph may call")
    if isinstance(function, type):
        return Routine(name, function())
    is_plain_ufunc = isinstance(function, np.ufunc) and function.nout == 1
    into = _sort_into if function is np.sort else function if name in _TAKE_OUT or is_plain_ufunc else None
    return Routine(name, function, into)


def routine_of(ufunc: np.ufunc, method: str = "") -> Routine:
    """Return the routine for any library's ufunc, or for one of its methods."""
    suffix = f".{method}" if method else ""
    for module in _UFUNC_MODULES:
        for name, value in [*vars(sys.modules[module]).items()] if module in sys.modules else ():
            if value is ufunc:
                own = ufunc.__name__ if _find(f"{module}.{ufunc.__name__}") is ufunc else name
                return allowed(f"{module}.{own}{suffix}")
    return Routine(ufunc.__name__ + suffix, getattr(ufunc, method) if method else ufunc)


def _sort_into(a: Array, axis: int | None = -1, *, out: Array, **options: Any) -> None:
    out[...] = a.ravel() if axis is None else a
    out.sort(-1 if axis is None else axis, **options)
