"""The methods of NumPy's `Generator`, as draws from its own stream."""

import inspect
from typing import Any

import numpy as np

from geruntime.core.dtypes import FLOAT64, INT64, UINT64
from geruntime.graph.draws import METHODS, Shuffle, draw, state_of
from geruntime.graph.ir import Node
from geruntime.tracing.aliasing import Memory
from geruntime.tracing.arguments import as_dims, lift
from geruntime.tracing.promotion import stored
from geruntime.tracing.python_numbers import python_number
from geruntime.tracing.staging.integers import as_constant, as_index, as_size, is_integer
from geruntime.tracing.staging.numbers import for_each_type, number
from geruntime.tracing.staging.sequences import Sequences
from geruntime.tracing.staging.surroundings import Surroundings
from geruntime.tracing.staging.trace import LoopTrace
from geruntime.tracing.staging.values import Outer, is_array
from geruntime.tracing.tracer import Tracer, dispatch

_MOST_DISTINCT = 8


class Generators:
    """The generators that a loop draws from."""

    def __init__(self, trace: LoopTrace, around: Surroundings, sequences: Sequences) -> None:
        self.slots: list[int] = []
        self._trace, self._around, self._sequences = trace, around, sequences

    def call(self, generator: Outer, name: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        """Return `generator.name(*arguments, **keywords)`."""
        state = self._around.once((generator.slot, "state"), lambda: self._state(generator))
        given = list(map(self._sequences.plain, arguments))
        named = {key: self._sequences.plain(value) for key, value in keywords.items()}
        if name in ("integers", "choice", "permutation", "shuffle"):
            method = getattr(self, f"_{name}")
            if not named.keys() <= inspect.signature(method).parameters.keys():
                self._trace.refuse("this form of the call cannot be compiled")
            return method(state, *given, **named)
        if name not in METHODS:
            self._trace.refuse(
                "only Python can draw from this distribution; draw before the loop, into an array"
            )
        parameters = METHODS[name].parameters
        named = {**dict(zip([*parameters, "size"], given, strict=False)), **named}
        values = [named.pop(key, parameter.default) for key, parameter in parameters.items()]
        size = named.pop("size", None)
        if named or len(given) > len(parameters) + 1 or any(value is None for value in values):
            self._trace.refuse("this form of the call cannot be compiled")
        return self._drawn(state, name, values, size)

    def _state(self, generator: Outer) -> Node:
        self.slots.append(generator.slot)
        return self._around.input(self._around.step(state_of, generator.slot), generator.label, UINT64)

    def _drawn(self, state: Node, name: str, values: list[Any], size: Any) -> Tracer:
        trace, nodes = self._trace, []
        for value, parameter in zip(values, METHODS[name].parameters.values(), strict=True):
            wanted = "iu" if parameter.dtype is INT64 else "biuf"

            def converted(x: Any, dtype: Any = parameter.dtype, wanted: str = wanted) -> Any:
                if lift(trace, x).dtype.kind not in wanted:
                    trace.refuse(f"this form of the call cannot be compiled; give it numbers of {dtype}")
                node = stored(trace, x, dtype)
                return Tracer(trace, Memory(node), is_scalar=not node.rank)

            nodes.append(for_each_type(trace, converted, value).node)
        if size is None:
            shape = trace.broadcast_shapes(*(node.shape for node in nodes))
        else:
            shape = as_dims([as_size(trace, x) for x in (size if isinstance(size, tuple | list) else [size])])
        node = draw(trace, state, name, shape, *nodes)
        if shape or size is not None:
            return Tracer(trace, Memory(node))
        return number(trace, node, np.int64) if name == "integers" else python_number(trace, node)

    def _integers(
        self, state: Node, low: Any, high: Any = None, size: Any = None, *, endpoint: Any = False
    ) -> Any:
        low, high = (0, low) if high is None else (low, high)
        if endpoint:
            high = for_each_type(self._trace, lambda x: x + 1, self._integer(high))
        result = self._drawn(state, "integers", [low, high], size)
        if any(map(is_array, (low, high))):
            self._trace.refuse("arrays of bounds cannot be compiled; draw one number at a time")
        return result

    def _integer(self, value: Any) -> Any:
        return python_number(self._trace, stored(self._trace, value, INT64))

    def _choice(self, state: Node, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Any:
        trace = self._trace
        population = None if is_integer(a) else Tracer(trace, Memory(lift(trace, a)))
        count = a if population is None else population.shape[0]
        if replace is not True:
            if replace is not False or p is not None or size is None:
                trace.refuse("this form of the call cannot be compiled")
            picked = self._distinct(state, as_index(trace, count), size)
        elif p is None:
            picked = self._drawn(state, "integers", [0, count], size)
        else:
            picked = self._weighted(state, Tracer(trace, Memory(lift(trace, p))), count, size)
        if population is None:
            return picked if is_array(picked) else self._integer(picked)
        return np.take(population, picked, axis=0)

    def _distinct(self, state: Node, count: Any, size: Any) -> Any:
        """Draw a few positions as NumPy does: by Floyd's algorithm, and then a shuffle."""
        trace, reason = (
            self._trace,
            f"only up to {_MOST_DISTINCT} can be drawn without replacement; use permutation",
        )
        if not 0 < (size := as_constant(trace, size, reason)) <= _MOST_DISTINCT:
            trace.refuse(reason)
        picked: Any = dispatch(trace, "choice", np.full, size, -1)
        for at in range(size):
            drawn = self._drawn(state, "integers", [0, count - size + at + 1], None)
            picked[at] = np.where((picked == drawn).any(), count - size + at, drawn)
        for at in range(size - 1, 0, -1):
            other = self._drawn(state, "integers", [0, at + 1], None)
            picked[at], picked[other] = picked[other], picked[at]
        return picked

    def _weighted(self, state: Node, p: Any, count: Any, size: Any) -> Any:
        trace = self._trace
        if p.ndim != 1 or p.last_node.dtype is not FLOAT64:
            trace.refuse("this form of the call cannot be compiled; give p as a vector of float64")
        running = np.cumsum(p)
        is_sound = (abs(running[-1] - 1.0) < 1e-9) & (p >= 0).all() & (p.shape[0] == count)
        trace.leave_to_python(trace.negation(is_sound.node))
        uniform = np.expand_dims(self._drawn(state, "random", [], size) * np.float64(1), -1)
        return (running / running[-1] <= uniform).sum(axis=-1)

    def _permutation(self, state: Node, x: Any) -> Any:
        trace = self._trace
        if is_integer(x):
            return Tracer(
                trace, Memory(trace.add(Shuffle(), state, trace.iota(*as_dims([as_size(trace, x)]))))
            )
        rows = Tracer(trace, Memory(lift(trace, x)))
        return rows[self._permutation(state, rows.shape[0])]

    def _shuffle(self, state: Node, x: Any) -> None:
        if not is_array(x):
            self._trace.refuse("only an array can be shuffled by a compiled loop")
        x[...] = self._permutation(state, x)
