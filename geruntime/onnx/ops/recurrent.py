"""LSTM, GRU and RNN: one product of all the inputs, and then a loop for each direction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from geruntime.core.dtypes import INT64
from geruntime.graph import composites
from geruntime.graph.dims import Dim, Shape
from geruntime.graph.ir import Node
from geruntime.onnx.containers import Value
from geruntime.onnx.ops.control import flipped
from geruntime.onnx.rules import RULES, OnnxBuilder, lowers
from geruntime.onnx.trips import repeat, row_at

Activation: TypeAlias = Callable[[Node], Node]
# Multiplies values by one direction's weights, which gives a column for each unit of each gate.
Product: TypeAlias = Callable[[int, Node], Node]
# Takes a direction, one step's product of the inputs and the states. Gives the new states, the hidden one first.
Cell: TypeAlias = Callable[[int, Node, Sequence[Node]], list[Node]]

_REVERSALS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
# Each activation's op, with the defaults of its alpha and its beta if it has them.
_ACTIVATIONS: dict[str, tuple[str, tuple[float, ...]]] = {
    "relu": ("Relu", ()), "tanh": ("Tanh", ()), "sigmoid": ("Sigmoid", ()), "softsign": ("Softsign", ()),
    "softplus": ("Softplus", ()), "leakyrelu": ("LeakyRelu", (0.01,)), "elu": ("Elu", (1.0,)),
    "thresholdedrelu": ("ThresholdedRelu", (1.0,)), "hardsigmoid": ("HardSigmoid", (0.2, 0.5)),
    "affine": ("Affine", (1.0, 0.0)), "scaledtanh": ("ScaledTanh", (1.0, 1.0)),
}  # fmt: skip
_SHARED = "activation_alpha activation_beta activations clip direction hidden_size layout"


def _activated(b: OnnxBuilder, op: str, parameters: dict[str, float], x: Node) -> Node:
    if op == "Affine":
        return b.apply("add", b.apply("multiply", x, parameters["alpha"]), parameters["beta"])
    if op == "ScaledTanh":
        return b.apply(
            "multiply", b.apply("tanh", b.apply("multiply", x, parameters["beta"])), parameters["alpha"]
        )
    result = RULES[op].lower(b, x, **parameters)
    assert isinstance(result, Node)
    return result


@dataclass(frozen=True, slots=True)
class Layer:
    """What the three ops share. Its fields from `hidden_size` on are their attributes."""

    b: OnnxBuilder
    gates: int
    hidden_size: Dim
    activation_alpha: Sequence[float] = ()
    activation_beta: Sequence[float] = ()
    activations: Sequence[bytes] = ()
    clip: float | None = None
    direction: str = "forward"
    layout: int = 0

    @property
    def directions(self) -> int:
        """How many there are."""
        if self.direction not in _REVERSALS:
            self.b.fail(f"direction must be one of {', '.join(_REVERSALS)}, not {self.direction!r}")
        return len(_REVERSALS[self.direction])

    def functions(self, *defaults: bytes) -> list[list[Activation]]:
        """Return each direction's activations. Those that have an alpha or a beta each take the next one."""
        names, count = self.activations or defaults * self.directions, len(defaults)
        if len(names) < count * self.directions:
            self.b.fail(f"it needs {count * self.directions} activations, not {len(names)}")
        given = {"alpha": iter(self.activation_alpha), "beta": iter(self.activation_beta)}
        found: list[Activation] = []
        for name in (name.decode(errors="replace") for name in names):
            if name.lower() not in _ACTIVATIONS:
                self.b.refuse(f"the activation {name!r}")
            op, usual = _ACTIVATIONS[name.lower()]
            parameters = {key: next(given[key], value) for key, value in zip(given, usual, strict=False)}
            found.append(partial(_activated, self.b, op, parameters))
        return [found[at : at + count] for at in range(0, len(found), count)]

    def fitted(self, name: str, x: Node, shape: Shape) -> Node:
        """Return an input, which must have `shape`."""
        for size, wanted in zip((x.rank, *x.shape), (len(shape), *shape), strict=False):
            self.b.require(size, [wanted], f"{name} has shape {{}}, and needs {{}}", x.shape, shape)
        return self.b.assume_shape(x, shape)

    def own(self, name: str, x: Node, direction: int, *shape: Dim) -> Node:
        """Return one direction's part of an input."""
        whole = self.fitted(name, x, (self.directions, *shape))
        return self.b.reshape(composites.span(self.b, whole, 0, direction, 1), shape)

    def gate(self, x: Node, first: int, count: int = 1) -> Node:
        """Return the columns of some neighbouring gates."""
        return composites.span(self.b, x, x.rank - 1, first * self.hidden_size, count * self.hidden_size)

    def product(self, name: str, weights: Node, first: int = 0, count: int | None = None) -> Product:
        """Return the product with W or R, or with some of its gates."""

        def multiply(direction: int, x: Node) -> Node:
            own = self.own(name, weights, direction, self.gates * self.hidden_size, x.shape[-1])
            return self.b.matmul(x, self.gate(self.b.transpose(own, (1, 0)), first, count or self.gates))

        return multiply

    def bias(self, biases: Node, direction: int, side: int) -> Node:
        """Return the bias of the input's product, or with `side` 1 that of the state's."""
        own = self.own("B", biases, direction, 2 * self.gates * self.hidden_size)
        return self.gate(own, side * self.gates, self.gates)

    def biased(self, product: Product, biases: Node | None, *sides: int) -> Product:
        """Return `product` with those biases added."""

        def multiply(direction: int, x: Node) -> Node:
            assert biases
            total, *others = (self.bias(biases, direction, side) for side in sides)
            return self.b.apply(
                "add", product(direction, x), self.b.apply("add", total, *others) if others else total
            )

        return multiply if biases else product

    def clipped(self, *terms: Node) -> Node:
        """Return what an activation is given: the sum of two terms, within the threshold."""
        x = self.b.apply("add", *terms)
        return (
            x
            if self.clip is None
            else self.b.apply("minimum", self.b.apply("maximum", x, -self.clip), self.clip)
        )

    def run(
        self, x: Node, inward: Product, cell: Cell, lengths: Node | None, initial: Sequence[Node | None]
    ) -> list[Node]:
        """Return the hidden states of all steps, and the last of each state."""
        b = self.b
        swap = partial(b.transpose, permutation=(1, 0, 2) if self.layout else (0, 1, 2))
        x = swap(x)
        steps, batch, _ = x.shape
        if lengths:
            lengths = b.cast(b.reshape(self.fitted("sequence_lens", lengths, (batch,)), (batch, 1)), INT64)
            b.check_indices(b.nonnegative(lengths), steps + 1)
        results = []
        for direction in range(self.directions):
            states = [
                self.own("an initial state", swap(state), direction, batch, self.hidden_size)
                if state
                else composites.full(b, (batch, self.hidden_size), 0, x.dtype)
                for state in initial
            ]
            flat = inward(direction, b.reshape(x, (steps * batch, x.shape[2])))
            inputs = b.reshape(flat, (steps, batch, flat.shape[1]))
            results.append(self._one_way(inputs, partial(cell, direction), direction, lengths, states))
        every, *lasts = (
            b.concat([composites.insert_axes(b, part, [-3]) for part in parts], -3)
            for parts in zip(*results, strict=True)
        )
        return [b.transpose(every, (2, 0, 1, 3)) if self.layout else every, *map(swap, lasts)]

    def _one_way(
        self,
        inputs: Node,
        cell: Callable[[Node, Sequence[Node]], list[Node]],
        direction: int,
        lengths: Node | None,
        states: Sequence[Node],
    ) -> list[Node]:
        b, steps, zero = self.b, inputs.shape[0], self.b.scalar(0, inputs.dtype)
        is_reversed = _REVERSALS[self.direction][direction]
        inputs = flipped(b, inputs, 0, is_reversed)

        def step(trip: Node, carried: Sequence[Value]) -> tuple[None, list[Node], list[Node]]:
            old = [state for state in carried if isinstance(state, Node)]
            new = cell(row_at(b, inputs, trip), old)
            if not lengths:
                return None, new, new[:1]
            # Past its own length a sequence keeps its states, so backwards it begins at its own end.
            is_live = b.apply("less", b.apply("subtract", steps - 1, trip) if is_reversed else trip, lengths)
            return None, [*map(partial(b.where, is_live), new, old)], [b.where(is_live, new[0], zero)]

        finals, (every,) = repeat(b, steps, 1, states, step)
        lasts = [state for state in finals if isinstance(state, Node)]
        if lengths:  # ONNX Runtime ends an empty sequence with zeros, and not with its initial states.
            lasts = [b.where(lengths, state, zero) for state in lasts]
        return [flipped(b, every, 0, is_reversed), *lasts]


def _layer(b: OnnxBuilder, gates: int, R: Node, attributes: dict[str, Any]) -> Layer:
    return Layer(b, gates, **{"hidden_size": R.shape[-1], **attributes})


@lowers("RNN", widens="all", attributes=_SHARED)
def _rnn(
    b: OnnxBuilder,
    x: Node,
    W: Node,
    R: Node,
    B: Node | None = None,
    sequence_lens: Node | None = None,
    initial_h: Node | None = None,
    **attributes: Any,
) -> list[Node]:
    layer = _layer(b, 1, R, attributes)
    functions, recurrent = layer.functions(b"Tanh"), layer.product("R", R)

    def cell(direction: int, inputs: Node, states: Sequence[Node]) -> list[Node]:
        return [functions[direction][0](layer.clipped(recurrent(direction, states[0]), inputs))]

    return layer.run(x, layer.biased(layer.product("W", W), B, 0, 1), cell, sequence_lens, [initial_h])


@lowers("GRU", widens="all", attributes=_SHARED)
def _gru(
    b: OnnxBuilder,
    x: Node,
    W: Node,
    R: Node,
    B: Node | None = None,
    sequence_lens: Node | None = None,
    initial_h: Node | None = None,
    *,
    linear_before_reset: int,
    **attributes: Any,
) -> list[Node]:
    layer = _layer(b, 3, R, attributes)
    functions, gate = layer.functions(b"Sigmoid", b"Tanh"), layer.gate
    recurrent = (
        layer.biased(layer.product("R", R), B, 1) if linear_before_reset else layer.product("R", R, 0, 2)
    )

    def cell(direction: int, inputs: Node, states: Sequence[Node]) -> list[Node]:
        (f, g), (h,) = functions[direction], states
        products = recurrent(direction, h)
        update, reset = (f(layer.clipped(gate(products, at), gate(inputs, at))) for at in (0, 1))
        if linear_before_reset:
            remembered = b.apply("multiply", reset, gate(products, 2))
        else:
            remembered = layer.product("R", R, 2, 1)(direction, b.apply("multiply", reset, h))
        fresh = b.apply(
            "multiply", b.apply("subtract", 1, update), g(layer.clipped(remembered, gate(inputs, 2)))
        )
        return [b.apply("add", fresh, b.apply("multiply", update, h))]

    inward = layer.biased(layer.product("W", W), B, *([0] if linear_before_reset else [0, 1]))
    return layer.run(x, inward, cell, sequence_lens, [initial_h])


def lstm(
    layer: Layer,
    x: Node,
    inward: Product,
    recurrent: Product,
    B: Node | None = None,
    sequence_lens: Node | None = None,
    initial_h: Node | None = None,
    initial_c: Node | None = None,
    P: Node | None = None,
    *,
    input_forget: int = 0,
) -> list[Node]:
    """Return the outputs of an LSTM, however its two products are computed."""
    b, functions = layer.b, layer.functions(b"Sigmoid", b"Tanh", b"Tanh")

    def cell(direction: int, inputs: Node, states: Sequence[Node]) -> list[Node]:
        (f, g, h), (hidden, old) = functions[direction], states
        products = recurrent(direction, hidden)

        def gate(at: int, seen: Node | None = None) -> Node:
            own = layer.gate(inputs, at)
            if P and seen:
                peephole = layer.gate(layer.own("P", P, direction, 3 * layer.hidden_size), at)
                own = b.apply("add", own, b.apply("multiply", peephole, seen))
            return layer.clipped(layer.gate(products, at), own)

        taken = f(gate(0, old))
        kept = b.apply("subtract", 1, taken) if input_forget else f(gate(2, old))
        new = b.apply("add", b.apply("multiply", kept, old), b.apply("multiply", taken, g(gate(3))))
        return [b.apply("multiply", f(gate(1, new)), h(new)), new]

    return layer.run(x, layer.biased(inward, B, 0, 1), cell, sequence_lens, [initial_h, initial_c])


@lowers("LSTM", widens="all", attributes=_SHARED, optional=8)
def _lstm(
    b: OnnxBuilder, x: Node, W: Node, R: Node, *rest: Node | None, input_forget: int, **attributes: Any
) -> list[Node]:
    layer = _layer(b, 4, R, attributes)
    return lstm(layer, x, layer.product("W", W), layer.product("R", R), *rest, input_forget=input_forget)
