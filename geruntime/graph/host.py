"""Host tasks: a call into NumPy, SciPy or another library, as a node with several results."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from geruntime.core.dtypes import DType, as_dtype
from geruntime.core.errors import GeTypeError, GeValueError, UnsupportedError, from_numpy
from geruntime.core.forks import fork_safe_lock
from geruntime.graph import dims
from geruntime.graph.builder import Builder
from geruntime.graph.checks import Checks, Value
from geruntime.graph.control import NOTHING, Result
from geruntime.graph.dims import Dim, Expr, Shape, Sizes
from geruntime.graph.faults import GeLinAlgError
from geruntime.graph.ir import Compound, Node
from geruntime.graph.limits import LimitError, shape_violation
from geruntime.graph.op import Kind, Type, row
from geruntime.graph.reference_ops import Array
from geruntime.graph.routines import Routine, allowed


class Number:
    """An argument that a 0-d node holds, and that the function is given as a Python number."""

    def __init__(self, node: Node) -> None:
        self.node = node


@row("host", Kind.CALL)
class HostCall(Compound):
    """Calls a routine. It binds each symbol in `new_sizes` to the size that a result turns out to have there."""

    routine: Routine
    # As JSON: the list of arguments and the dict of keywords, in which {"array": 0} stands for the first operand.
    arguments: str
    dtypes: tuple[DType, ...]
    shapes: tuple[Shape, ...]
    new_sizes: Shape = ()
    has_effect = True  # its errors

    @property
    def result_types(self) -> list[Type]:
        return list(zip(self.dtypes, self.shapes, strict=True))

    @property
    def binds(self) -> tuple[str, ...]:
        return tuple(dims.label_of(size) or "" for size in self.new_sizes)

    @property
    def symbolic_dims(self) -> list[Expr]:
        return [size for shape in self.shapes for size in shape if isinstance(size, Expr)]

    def __str__(self) -> str:
        return self.routine.name

    def infer(self, check: Checks, *operands: Value) -> Type:
        if not self.dtypes or len(self.dtypes) != len(self.shapes):
            check.fail("a host task has a dtype and a shape for each of its results")
        if not all(self.binds) or not set(self.new_sizes) <= set(self.symbolic_dims):
            check.fail(f"{self.new_sizes} are not all symbols among the results' sizes")
        for shape in self.shapes:
            if message := shape_violation(shape):
                check.fail(message, LimitError)
        try:
            arguments, keywords = _reader(self.arguments)([np.zeros(())] * len(operands))
            names, _ = {*keywords.keys()}, [*arguments]
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            check.fail(f"the arguments of {self} make no sense: {error!r}")
        # With where=, SciPy's ufuncs write outside their result.
        if "out" in names or ("where" in names and not self.routine.name.startswith("numpy.")):
            check.fail(f"{self} cannot be given out= or where=", UnsupportedError)
        return NOTHING

    def sizes_from(self, results: Sequence[Array]) -> dict[str, int]:
        found: dict[Dim, int] = {}
        for shape, result in zip(self.shapes, results, strict=True):
            found = dict(zip(shape, result.shape, strict=False)) | found
        return {label: found.get(size, 0) for label, size in zip(self.binds, self.new_sizes, strict=True)}

    def reference(self, sizes: Sizes, *arrays: Array, out: Array | None = None) -> list[Array]:
        """Make the call, and return its results. A routine that can writes its one result to `out`."""
        arguments, keywords = _reader(self.arguments)([_read_only(x) for x in arrays])
        try:
            if out is not None and self.routine.into:
                self.routine.into(*arguments, **keywords, out=out)
                return [out]
            returned = self.routine.function(*arguments, **keywords)
        except np.linalg.LinAlgError as error:
            raise GeLinAlgError(str(error)) from None
        except (TypeError, ValueError, OverflowError, IndexError) as error:
            raise from_numpy(error) from None
        results = [np.asarray(x) for x in _flattened(returned)]
        if len(results) != len(self.shapes):
            raise GeValueError(f"{self} gave {len(results)} results, not {len(self.shapes)}")
        if self.new_sizes:
            sizes = Sizes({**sizes.values, **self.sizes_from(results)})
        if any(x.dtype != dtype.numpy for x, dtype in zip(results, self.dtypes, strict=True)):
            # For empty arrays, and those of nothing but NaN, NumPy has short cuts that give a narrower dtype.
            results = [
                x.astype(np.promote_types(x.dtype, t.numpy))
                for x, t in zip(results, self.dtypes, strict=True)
            ]
        # The kernels that follow count on these.
        for result, (dtype, shape) in zip(results, self.result_types, strict=True):
            if result.shape != sizes.shape(shape):
                raise GeValueError(f"{self} gave the shape {result.shape}, not {sizes.shape(shape)}")
            if result.dtype != dtype.numpy:
                raise GeTypeError(f"{self} gave {result.dtype} for these values, and the graph has {dtype}")
        return results


def _json() -> Any:
    with fork_safe_lock():  # late, since it is slow to import
        import json
    return json


def _read_only(x: Array) -> Array:
    view = x.view()
    view.setflags(write=False)
    return view


def _flattened(returned: Any) -> list[Any]:
    is_nested = isinstance(returned, tuple | list)
    return [x for item in returned for x in _flattened(item)] if is_nested else [returned]


@lru_cache(maxsize=4096)
def _reader(text: str) -> Callable[[Sequence[Array]], Any]:
    """Return the function that makes a call's arguments and keywords of its operands."""

    def reader(item: Any) -> Callable[[Sequence[Array]], Any]:
        match item:
            case {"array": int(position)}:
                return lambda operands: operands[position]
            case {"number": int(position)}:
                return lambda operands: operands[position].item()
            case {"dtype": str(name)}:
                item = as_dtype(name).numpy
            case {"complex": [real, imaginary]}:
                item = complex(real, imaginary)
            case {"keywords": dict(named)}:
                readers = {key: reader(value) for key, value in named.items()}
                return lambda operands: {key: read(operands) for key, read in readers.items()}
            case {"tuple": list(items)} | list(items):
                kind, parts = list if item is items else tuple, [*map(reader, items)]
                return lambda operands: kind([read(operands) for read in parts])
            case dict():
                raise ValueError(f"{item!r:.60} is no argument")
        return lambda operands: item

    return reader(_json().loads(text))


def call_host(
    b: Builder, routine: Routine | str, types: Sequence[Type], /, *arguments: Any, **keywords: Any
) -> list[Node]:
    """Add a call, and return its results, which have these types. A size from `b.new_size()` may be among them.

    An argument is a node, a `Number`, a dimension, a dtype, a Python constant, or a list or a tuple of those.
    """
    operands: dict[Node, int] = {}

    def written(item: Any) -> Any:
        match item:
            case Node():
                return {"array": operands.setdefault(item, len(operands))}
            case Number() | Expr():
                node = item.node if isinstance(item, Number) else b.scalar(item, as_dtype(np.int64))
                return {"number": operands.setdefault(node, len(operands))}
            case DType():
                return {"dtype": item.name}
            case complex():
                return {"complex": [item.real, item.imag]}
            case Mapping():
                return {"keywords": {key: written(value) for key, value in item.items()}}
            case list() | tuple():
                items = [*map(written, item)]
                return items if isinstance(item, list) else {"tuple": items}
        return item

    text = _json().dumps(written([list(arguments), keywords]))
    dtypes, shapes = zip(*((dtype, tuple(shape)) for dtype, shape in types), strict=True)
    new_sizes = b.claim_sizes([size for shape in shapes for size in shape])
    found = allowed(routine) if isinstance(routine, str) else routine
    call = b.add(HostCall(found, text, dtypes, shapes, new_sizes), *operands)
    return [b.add(Result(index), call) for index in range(len(types))]
