"""A Hypothesis strategy for random NumPy programs.

A program is source text, so a failing one prints as code that can be pasted. It runs in NumPy as it is drawn,
which tells each step what it may do, and bounds how far a correct implementation may stray from each value.
Steps that jump (comparisons, floor, casts) only read values with no such slack, so no program is flaky.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from hypothesis import strategies as st
from scipy import special

import geruntime as ge

DTYPES = ("float32", "float64", "int32", "int64", "uint8", "bool")
# Either side of the vector widths.
SIZES = (3, 1, 2, 4, 5, 8, 17, 33)
LARGEST_VALUE = 1e4

# Each of these turns an error in an operand into at most the operands' magnitude times as much, doubled.
CORRECTLY_ROUNDED = (
    "{0} + {1}", "{0} - {1}", "{0} * {1}", "{0} / (np.abs({1} * 1.0) + 1)", "np.maximum({0}, {1})",
    "np.minimum({0}, {1})", "-{0}", "np.abs({0})", "{0} * 0.75", "{0} + 2", "1.5 - {0}", "{0} * {0}",
    "np.clip({0}, -1, 2)", "np.sqrt(np.abs({0} * 1.0) + 1)", "np.zeros_like({0}) + {1}",
)  # fmt: skip
APPROXIMATE = (
    "np.tanh({0} * 1.0)", "np.exp(-np.abs({0} * 1.0))", "np.log(np.abs({0} * 1.0) + 1)", "np.sin({0} * 1.0)",
    "({0} * 1.0) ** 2", "np.arctan({0} * 1.0)", "np.arcsinh({0} * 1.0)", "special.expit({0} * 1.0)",
    "special.ndtr({0} * 1.0)", "special.log_expit({0} * 1.0)", "(np.abs({0} * 1.0) + 2) ** -1.5",
    "special.gammaln(np.tanh({0} * 1.0) + 2)", "np.exp(1j * {0}).imag", "np.abs({0} * 1.0 + 1j)",
    "np.sqrt(1j * {0} + 1).real",
)  # fmt: skip
JUMPING = (
    "{0} < {1}", "{0} >= {1}", "{0} == {1}", "{0} > 0", "np.where({0} > 0, {0}, {1})", "np.where({0}, {1}, 1)",
    "np.floor({0})", "np.sign({0})", "{0} // 3", "{0} % 3", "{0} & {1}", "{0} ^ {1}", "~{0}",
    "np.logical_or({0}, {1})", "np.gcd({0}, {1})", "np.heaviside({0} * 1.0, 0.5)", "np.frexp({0} * 1.0)[1]",
    "np.modf({0} * 1.0)[0]", "np.bitwise_count({0})", "{0} >> 1",
)  # fmt: skip


@dataclass(frozen=True, repr=False)
class Program:
    """`function(**inputs)` gives a tuple of arrays. `slack` is the absolute error allowed in each."""

    source: str
    inputs: dict
    slack: tuple
    # The arrays that the function closes over.
    constants: dict = field(default_factory=dict)
    # The sizes that `dynamic` makes symbols of, or None for all but 1.
    varying: set | None = None

    @property
    def function(self):
        namespace = {"np": np, "ops": ge.ops, "special": special, **self.constants}
        exec(compile(self.source, "<program>", "exec"), namespace)
        return namespace["program"]

    @property
    def dynamic(self):
        """A `dynamic=` option that makes a symbol of each varying size."""
        return {
            name: {axis: f"n{size}" for axis, size in enumerate(array.shape) if self.varies(size)}
            for name, array in self.inputs.items()
        }

    def varies(self, size):
        return size != 1 and (self.varying is None or size in self.varying)

    @property
    def smaller_inputs(self):
        """The inputs with each varying size about halved."""
        return {
            name: array[
                *(slice((size + 1) // 2 if self.varies(size) else size) for size in array.shape), ...
            ].copy()
            for name, array in self.inputs.items()
        }

    def check(self, results, expected=None):
        """Assert that `results`, in order, are NumPy's, or those `expected`."""
        expected = self.function(**self.inputs) if expected is None else expected
        for got, wanted, slack in zip(results, expected, self.slack, strict=True):
            got, wanted = np.asarray(got), np.asarray(wanted)
            if slack:
                np.testing.assert_allclose(got, wanted, rtol=0, atol=slack, strict=True)
            else:
                np.testing.assert_array_equal(got, wanted, strict=True)

    def __repr__(self):
        arrays = ", ".join(
            f"{name}: {x.dtype}{x.shape}" for name, x in (self.inputs | self.constants).items()
        )
        return f"\n# {arrays}\n{self.source}"


def magnitude(array):
    return float(np.max(np.abs(np.asarray(array, np.float64)), initial=0))


class Author:
    """Writes a program one step at a time. A step that NumPy refuses, or that grows too large, is dropped."""

    most_elements = 20_000

    def __init__(self, draw, dtypes, sizes):
        self.draw, self.dtypes, self.sizes = draw, dtypes, sizes
        self.random = np.random.default_rng(self.integer(0, 255))
        self.inputs, self.values, self.slack, self.lines = {}, {}, {}, []
        self.constants, self.varying = {}, None

    def integer(self, low, high):
        return self.draw(st.integers(low, high))

    def choose(self, options):
        return self.draw(st.sampled_from(list(options)))

    def feed(self, array):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = self.values[name] = array
        self.slack[name] = 0.0
        return name

    def new_input(self, shape, dtype=None):
        dtype = np.dtype(dtype or self.choose(self.dtypes))
        if dtype.kind in "biu":
            low, high = {"b": (0, 2), "u": (0, 9), "i": (-8, 9)}[dtype.kind]
            return self.feed(np.asarray(self.random.integers(low, high, shape)).astype(dtype))
        return self.feed(np.asarray(self.random.standard_normal(shape)).astype(dtype))

    def pick(self, *, rank=0, exact=False):
        """Return the name of a value, most often the latest, so that steps form chains."""
        names = [
            name
            for name, value in reversed(self.values.items())
            if np.ndim(value) >= rank and not (exact and self.slack[name])
        ]
        if not names:
            return self.new_input([self.choose(self.sizes) for _ in range(rank)])
        return names[0] if self.integer(0, 2) < 2 else self.choose(names)

    def partner(self, shape, *, exact=False):
        """Return the name of a value that broadcasts to `shape`."""
        names = [
            name
            for name, value in self.values.items()
            if np.ndim(value) <= len(shape)
            and all(a in (1, b) for a, b in zip(np.shape(value)[::-1], shape[::-1], strict=False))
            and not (exact and self.slack[name])
        ]
        if names and self.integer(0, 3) < 3:
            return self.choose(names)
        return self.new_input([self.choose([size, 1]) for size in shape[self.integer(0, len(shape)) :]])

    def emit(self, expression, operands, *, then=(), gain=1.0, roundings=0):
        """Add `name = expression`, and the statements `then`, in which {} is that name. Return the name."""
        name = f"v{len(self.computed)}"
        lines = [f"{name} = {expression}", *(line.format(name) for line in then)]
        namespace = {"np": np, "ops": ge.ops, "special": special, **self.values}
        try:
            with np.errstate(all="raise", under="ignore"):
                exec("\n".join(lines), namespace)
        except (TypeError, ValueError, IndexError, ArithmeticError, RuntimeWarning):
            return None
        value = namespace[name]
        if value.dtype.name not in (*self.dtypes, *DTYPES) or value.size > self.most_elements:
            return None
        if not magnitude(value) <= LARGEST_VALUE:
            return None
        slack = gain * sum(self.slack[operand] for operand in operands)
        if value.dtype.kind == "f" and (slack or roundings):
            arrays = [value, *(self.values[operand] for operand in operands)]
            eps = max(np.finfo(array.dtype).eps for array in arrays if array.dtype.kind == "f")
            slack += (roundings + 2) * float(eps) * max(1, *map(magnitude, arrays))
        self.values[name], self.slack[name] = value, slack
        self.lines += lines
        return name

    @property
    def computed(self):
        return [name for name in self.values if name not in self.inputs and name not in self.constants]

    def program(self, outputs):
        body = "".join(f"    {line}\n" for line in [*self.lines, f"return ({', '.join(outputs)},)"])
        source = f"def program({', '.join(self.inputs)}):\n{body}"
        slack = tuple(self.slack[name] for name in outputs)
        return Program(source, self.inputs, slack, self.constants, self.varying)

    def shape(self, name):
        return np.shape(self.values[name])

    def largest(self, *names):
        return max(1, *(magnitude(self.values[name]) for name in names))

    def axis(self, name):
        rank = len(self.shape(name))
        return self.integer(-rank, rank - 1)

    def index(self, shape):
        def entry(size):
            position = str(self.integer(-size, size - 1)) if size else ":"
            return self.choose([":", "1:", ":-1", "::2", "::-1", "1::3", "-2::-2", position, "None, :"])

        return ", ".join([*map(entry, shape[: self.integer(1, len(shape))]), "..."])

    # The steps

    def elementwise(self):
        forms = self.choose([CORRECTLY_ROUNDED, CORRECTLY_ROUNDED, APPROXIMATE, JUMPING])
        form, names = self.choose(forms), [self.pick(exact=forms is JUMPING)]
        if "{1}" in form:
            names = self.draw(
                st.permutations([*names, self.partner(self.shape(*names), exact=forms is JUMPING)])
            )
        gain = 2 * self.largest(*names) if "*" in form.replace("* 1.0", "") or "/" in form else 1
        self.emit(form.format(*names), names, gain=gain, roundings=16 * (forms is APPROXIMATE))

    def cast(self):
        dtype = np.dtype(self.choose(self.dtypes))
        x = self.pick(exact=dtype.kind != "f")
        source = self.values[x]
        if dtype.kind in "iu" and source.dtype.kind not in "biu":
            # Out of range, NumPy's answer is undefined and ours saturates.
            self.emit(f"np.clip({x}, {max(np.iinfo(dtype).min, -100)}, 100).astype({dtype.name!r})", [x])
        else:
            self.emit(f"{x}.astype({dtype.name!r})", [x])

    def view(self):
        x = self.pick(rank=1)
        shape = self.shape(x)
        forms = [
            lambda: f"{x}[{self.index(shape)}]",
            lambda: f"{x}.transpose({self.draw(st.permutations(range(len(shape))))})",
            lambda: f"np.roll({x}, {self.integer(-9, 9)}, {self.axis(x)})",
            lambda: f"np.swapaxes({x}, {self.axis(x)}, {self.axis(x)})",
            lambda: f"np.broadcast_to({x}, {(2, *(self.choose(SIZES[:4]) if n == 1 else n for n in shape))})",
        ]
        self.emit(self.choose(forms)(), [x])

    def reshape(self):
        x = self.pick()
        rest, shape = math.prod(self.shape(x)), []
        for _ in range(self.integer(0, 2)):
            shape.append(self.choose(n for n in range(1, 40) if rest % n == 0))
            rest //= shape[-1]
        shape.insert(self.integer(0, len(shape)), -1)
        self.emit(f"{x}.reshape({tuple(shape)})", [x])

    def reduce(self):
        op = self.choose(["sum", "max", "mean", "min", "var", "argmax", "any", "prod"])
        x = self.pick(rank=1, exact=op in ("argmax", "any", "prod"))
        shape = self.shape(x)
        axes = tuple(self.draw(st.lists(st.integers(0, len(shape) - 1), min_size=1, unique=True)))
        axis = self.choose([self.axis(x), None, *([] if op == "argmax" else [axes])])
        count = math.prod(shape if axis is None else np.take(shape, np.atleast_1d(axis)).tolist())
        if not count and op not in ("sum", "any", "prod"):
            return
        source = f"np.clip({x}, -1, 1)" if op == "prod" else x
        gain = {"sum": count, "var": 4 * self.largest(x)}.get(op, 1)
        roundings = (count + 4) * gain**0.5 if op in ("sum", "mean", "var", "prod") else 0
        call = f"{source}.{op}(axis={axis}, keepdims={self.choose([True, False])})"
        self.emit(call, [x], gain=gain, roundings=roundings)

    def matmul(self):
        x = self.pick(rank=1)
        *batch, depth = self.shape(x)
        columns = self.choose(self.sizes)
        shape = self.choose([(depth, columns), (*batch[:-1], depth, columns), (depth,), None])
        if shape is None and batch:
            y, right = x, f"np.swapaxes({x}, -1, -2)"
        else:
            y = right = self.new_input(shape or (depth,), self.choose([self.values[x].dtype, None]))
        gain = depth * self.largest(x, y)
        self.emit(f"{x} @ {right}", [x, y], gain=gain, roundings=gain)

    def take(self):
        x = self.pick(rank=1)
        axis = self.axis(x)
        if size := self.shape(x)[axis]:
            shape = [self.choose(SIZES[:6]) for _ in range(self.integer(0, 2))]
            indices = self.feed(np.asarray(self.random.integers(-size, size, shape)))
            self.emit(self.choose([f"np.take({x}, {indices}, axis={axis})", f"{x}[..., {indices}]"]), [x])

    def join(self):
        x = self.pick(rank=1)
        axis, shape = self.axis(x), list(self.shape(x))
        function = self.choose(["concatenate", "stack"])
        if function == "concatenate":
            shape[axis] = self.choose(self.sizes)
        names = [x, self.new_input(shape), *self.choose([[], [x]])]
        self.emit(f"np.{function}([{', '.join(names)}], axis={axis})", names)

    def order(self):
        x = self.pick(rank=1, exact=True)
        axis = self.axis(x)
        forms = [
            "np.sort({0}, {1})", "np.argsort({0}, {1}, stable=True)", "np.maximum.accumulate({0}, {1})",
            "np.searchsorted(np.sort({0}, None), {0})", "np.isin({0}, [0, 1, 3])", "np.unique({0})",
            "np.cumprod({0} > 0, {1})", "np.quantile({0} * 1.0, 0.3, {1}, method='lower')",
            "np.histogram({0} * 1.0, 5, (-2, 2))[0]", "np.bincount(({0} > 0).ravel() * 2, minlength=3)",
        ]  # fmt: skip
        self.emit(self.choose(forms).format(x, axis), [x])

    def mask(self):
        x = self.pick(rank=1, exact=True)
        forms = [
            "{0}[{0} > 0]", "np.flatnonzero({0} > 1)", "np.argwhere({0})", "np.max({0}, {1}, where={0} < 1, initial=0)",
            "np.select([{0} > 1, {0} > 0], [{0}, 1], {0})", "np.nanmax({0}, {1})", "{0}[None][({0} > 0)[None].any(-1)]",
        ]  # fmt: skip
        self.emit(self.choose(forms).format(x, self.axis(x)), [x])

    def transform(self):
        x = self.pick(rank=1)
        forms = [
            "np.fft.rfft({0}, axis={1}).real",
            "np.gradient({0} * 1.0, axis={1})",
            "np.trapezoid({0} * 1.0, axis={1})",
        ]
        gain = 2 * self.shape(x)[axis := self.axis(x)]
        self.emit(self.choose(forms).format(x, axis), [x], gain=gain, roundings=gain * gain)

    def write(self):
        x = self.pick(rank=1)
        array, index = self.values[x], self.index(self.shape(x))
        y = self.partner(eval(f"array[{index}].shape"), exact=array.dtype.kind != "f")
        if not np.can_cast(self.values[y].dtype, array.dtype, "same_kind"):
            y = x
        statements = [
            [f"{{}}[{index}] = {y}"],
            [f"{{}}[{index}] += {y}"],
            [f"part = {{}}[{index}]", f"part -= {y}"],
            [f"{{}}.T.T[{index}] = 1"],
            [f"{{0}}[1:] = {x}[:-1]", "{0}[::-1] += {0}"],
        ]
        self.emit(f"{x}.copy()", [x, y], then=self.choose(statements), gain=2)


STEPS = ("elementwise",) * 4 + (
    "reduce",
    "reduce",
    "view",
    "cast",
    "reshape",
    "matmul",
    "take",
    "join",
    "write",
)

# A size that depends on values does not follow from the inputs' shapes, which some tests count on.
LIBRARY_STEPS = (*STEPS, *("order", "mask", "transform") * 2)


@st.composite
def programs(draw, *, steps=STEPS, max_steps=10, dtypes=DTYPES, sizes=SIZES):
    """Draw a Program. `steps` names Author's steps, `dtypes` NumPy's own types, and `sizes` may hold 0."""
    author = Author(draw, dtypes, sizes)
    author.new_input([author.choose(sizes) for _ in range(author.choose([2, 3, 1, 0]))])
    for _ in range(author.integer(1, max_steps)):
        getattr(author, author.choose(steps))()
    last = (author.computed or ["x0"])[-1]
    return author.program([last, *draw(st.lists(st.sampled_from(list(author.values)), max_size=2))])
