"""Random programs made of the layers of models, which the compiler has kernels and fusions of its own for.

Weights are scaled to keep values near 1, and a product's slack follows from its factors' sums, so that a stack
of layers is still checked to a few digits.
"""

import math
from contextlib import suppress

import numpy as np
from hypothesis import strategies as st

from tests.programs import Author, magnitude

LAYERS = ("dense", "siblings", "attention", "normalize", "rejoin", "convolve")
# Either side of the vector widths, of a product's register tile and of its depth block.
ROWS = (7, 1, 2, 6, 13, 16, 31, 50, 97, 130)
WIDTHS = (24, 1, 3, 8, 16, 17, 32, 48, 64, 70, 130, 260, 520)
HEAD_WIDTHS = (8, 1, 3, 16, 20, 32, 64)
CHANNELS = (16, 1, 3, 8, 17, 32, 40, 64)
# A value known less exactly than this would hide a wrong one.
LOOSEST_SLACK = 0.02

ACTIVATIONS = (
    "np.maximum({0}, 0)", "np.tanh({0})", "{0} * 0.5", "{0} * 0.5 * (1 + ops.erf({0} * 0.7071))",
    "{0} / (1 + np.exp(-{0}))", "np.clip({0}, 0, 6)",
)  # fmt: skip


class DroppedError(Exception):
    """A step was dropped, and the rest of its layer goes with it."""


class Architect(Author):
    """Writes a layer at a time on `x`, the value that the last layer gave."""

    most_elements = 150_000

    def __init__(self, draw, dtype):
        super().__init__(draw, (dtype,), WIDTHS[:6])
        self.dtype, self.eps = dtype, float(np.finfo(dtype).eps)
        self.varying, self.x, self.kept = set(), None, []

    def maybe(self, one_in=2):
        return self.integer(1, one_in) == one_in

    def free_size(self, options):
        self.varying.add(size := self.choose(options))
        return size

    def normal(self, shape, scale=1.0):
        return (self.random.standard_normal(shape) * scale).astype(self.dtype)

    def weight(self, array):
        """Return the name of a constant, or now and then of an input."""
        if self.maybe(4):
            return self.feed(array)
        name = f"w{len(self.constants)}"
        self.constants[name] = self.values[name] = array
        self.slack[name] = 0.0
        return name

    def step(self, expression, *operands, slack=None, **options):
        """Emit a step that the layer needs. `slack` replaces the general bound."""
        name = self.emit(expression, operands, **options)
        if name is None:
            raise DroppedError
        if slack is not None:
            self.slack[name] = slack
        return name

    def operand(self, rank, fresh_shape):
        """Return x if it has this rank, or any from 2 on for None, and else a new input."""
        if self.x and len(self.shape(self.x)) in ([rank] if rank else range(2, 6)):
            return self.x
        self.kept += [self.x] if self.x else []
        return self.feed(self.normal(fresh_shape()))

    def rows(self, rank=None):
        def shape():
            batch = [self.free_size((2, 1, 3)) for _ in range((rank or self.choose([2, 3, 4])) - 2)]
            return (*batch, self.free_size(ROWS), self.choose(WIDTHS))

        return self.operand(rank, shape)

    # Parts of layers

    def sum_slack(self, a, b, a_sums, b_sums, depth):
        """Bound a sum of products of a and b, given the sums of the magnitudes that meet in one result."""
        a_sum, b_sum = magnitude(a_sums), magnitude(b_sums)
        largest = min(a_sum * magnitude(self.values[b]), b_sum * magnitude(self.values[a]))
        return self.slack[a] * b_sum + self.slack[b] * a_sum + (math.sqrt(depth) + 4) * self.eps * largest

    def product(self, a, b):
        left, right = np.abs(self.values[a]), np.abs(self.values[b])
        slack = self.sum_slack(a, b, left.sum(axis=-1), right.sum(axis=-2), left.shape[-1])
        return self.step(f"{a} @ {b}", slack=slack)

    def project(self, x, width):
        depth = self.shape(x)[-1]
        if self.maybe(4):
            weights = self.step(f"{self.weight(self.normal((width, depth), depth**-0.5))}.T")
        else:
            weights = self.weight(self.normal((depth, width), depth**-0.5))
        y = self.product(x, weights)
        return self.step(f"{y} + {self.weight(self.normal(width))}", y) if self.maybe() else y

    def epilogue(self, y, residual):
        for _ in range(self.integer(0, 3)):
            if self.maybe(3):
                is_fitting = self.shape(residual) == self.shape(y)
                other = (
                    residual
                    if is_fitting
                    else self.feed(self.normal([self.choose([n, 1]) for n in self.shape(y)]))
                )
                y = self.step(f"{y} + {other}", y, other)
            else:
                y = self.step(self.choose(ACTIVATIONS).format(y), y, gain=1.2, roundings=16)
        return y

    def softmax(self, x, axis, masked=None):
        """Return the softmax of x, or of an expression that masks it, and a bound on its relative error."""
        spelled_out = [
            f"{{0}} = np.exp({{0}} - {{0}}.max(axis={axis}, keepdims=True))",
            f"{{0}} = {{0}} / {{0}}.sum(axis={axis}, keepdims=True)",
        ]
        statements = self.choose([[f"{{0}} = ops.softmax({{0}}, axis={axis})"], spelled_out])
        relative = 2 * self.slack[x] + (4 * self.largest(x) + 24) * self.eps
        return self.step(masked or x, then=statements, slack=relative), relative

    def masked(self, scores):
        *batch, queries, keys = self.shape(scores)
        leading = [batch[0], *[1] * (len(batch) - 1)]
        shape = self.choose([(queries, keys), (*leading, 1, keys), (*leading, queries, keys), (queries, 1)])
        is_seen = self.choose([self.random.random(shape) < 0.6, np.tri(*shape[-2:], dtype=bool)])
        fill = self.choose([-1e30, float(np.finfo(self.dtype).min), -math.inf])
        if fill == -math.inf:  # every row needs a key, and one at its end is the hardest to find
            is_seen[..., -1] = True
        if self.maybe():
            return f"np.where({self.feed(is_seen)}, {scores}, float('{fill}'))"
        return f"{scores} + {self.feed(np.where(is_seen, 0, fill).astype(self.dtype))}"

    def heads(self, x, count, order):
        split = self.step(f"{x}.reshape(*{x}.shape[:2], {count}, {self.shape(x)[-1] // count})", x)
        return self.step(f"{split}.transpose{order}", split)

    # The layers

    def dense(self):
        x = self.rows()
        x = self.step(f"np.swapaxes({x}, -1, -2)", x) if self.maybe(6) else x
        y = self.epilogue(self.project(x, self.choose([self.shape(x)[-1], *WIDTHS])), x)
        return self.step(f"np.swapaxes({y}, {self.axis(y)}, -1)", y) if self.maybe(6) else y

    def siblings(self):
        x, width = self.rows(), self.choose(WIDTHS)
        widths = [width if self.maybe() else self.choose(WIDTHS) for _ in range(self.integer(2, 4))]
        parts = [self.epilogue(self.project(x, own), x) for own in widths]
        if widths[0] == widths[1]:
            self.kept += parts[2:]
            return self.step(f"{parts[0]} * {parts[1]}", *parts[:2], gain=self.largest(*parts[:2]))
        if self.maybe():
            return self.step(f"np.concatenate([{', '.join(parts)}], axis=-1)", *parts)
        self.kept += parts[1:]
        return parts[0]

    def queries_keys_values(self, x, width):
        batch, _, depth = self.shape(x)
        if self.maybe(4):
            whole = self.project(x, 3 * width)
            return [self.step(f"{whole}[..., {i * width}:{(i + 1) * width}]", whole) for i in range(3)]
        if self.maybe(3):
            keys = self.free_size(ROWS)
            return [self.feed(self.normal((batch, n, width))) for n in (self.shape(x)[1], keys, keys)]
        memory = self.feed(self.normal((batch, self.free_size(ROWS), depth))) if self.maybe(3) else x
        return [self.project(source, width) for source in (x, memory, memory)]

    def attention(self):
        x, count, width = self.rows(3), self.choose([2, 1, 3, 4]), self.choose(HEAD_WIDTHS)
        q, k, v = self.queries_keys_values(x, count * width)
        if has_heads := count > 1 or self.maybe():
            q, v = (self.heads(part, count, (0, 2, 1, 3)) for part in (q, v))
            k = self.heads(k, count, (0, 2, 1, 3))
            if self.maybe(5):  # one head of keys and values serves all the queries
                k, v = (self.step(f"{part}[:, :1]", part) for part in (k, v))
        k, scale = self.step(f"np.swapaxes({k}, -1, -2)", k), width**-0.5
        if is_scaled_first := self.maybe(3):
            q = self.step(f"{q} * {scale}", q, gain=scale)
        scores = self.product(q, k)
        if not is_scaled_first:
            scores = self.step(scores + self.choose([f" * {scale}", f" / {1 / scale}"]), scores, gain=scale)
        axis = -2 if self.maybe(10) else -1
        weights, relative = self.softmax(scores, axis, self.masked(scores) if self.maybe() else None)
        total = magnitude(self.values[weights].sum(axis=-1))
        y = self.step(f"{weights} @ {v}", slack=total * (2 * relative * self.largest(v) + self.slack[v]))
        if has_heads and not self.maybe(5):
            y = self.step(f"{y}.transpose(0, 2, 1, 3).reshape(*{x}.shape[:2], {count * width})", y)
        return self.epilogue(y, x)

    def normalize(self):
        x = self.rows()
        if self.maybe(4):  # a mean far from zero, which a variance in one pass must survive
            x = self.step(f"{x} + 100", x)
        rank = len(self.shape(x))
        axis = self.choose([self.axis(x), tuple(sorted({self.integer(0, rank - 1) for _ in range(2)}))])
        form = self.choose(["layer_norm", "var", "std", "softmax", "rms"])
        if form == "softmax":
            return self.softmax(x, axis)[0]
        spread = max(1, magnitude(self.values[x] - self.values[x].mean(axis=axis, keepdims=True)))
        slack = 4 * spread * (self.slack[x] + 4 * self.eps * (self.largest(x) + spread))
        mean, keepdims = f"mean(axis={axis}, keepdims=True)", self.maybe()
        if form == "var":
            return self.step(
                f"{x}.var(axis={axis}, keepdims={keepdims}, ddof={int(self.maybe(4))})", slack=2 * slack
            )
        if form == "std":
            return self.step(f"{x}.std(axis={axis}, keepdims={keepdims})", slack=slack)
        centred = x if form == "rms" else self.step(f"{x} - {x}.{mean}", slack=slack / spread)
        variance = self.choose([f"({centred} * {centred}).{mean}", f"{x}.var(axis={axis}, keepdims=True)"])
        y = self.step(
            f"{centred} / np.sqrt({variance} + 1)", slack=2 * slack * self.largest(centred) / spread
        )
        scale = self.weight(self.normal(self.shape(y)[-1], 0.5))
        return self.step(f"{y} * {scale} + 0.5", y, gain=self.largest(scale))

    def rejoin(self):
        """Cut x into parts, mix them, and join them again, as a rotary embedding does."""
        x = self.rows()
        axis = self.choose([-1, self.axis(x)]) % len(self.shape(x))
        size, count = self.shape(x)[axis], self.choose([2, 3])
        length = max(size // count, 1)
        cuts = self.choose([
            [f"{i * length}:{(i + 1) * length}" for i in range(count)],
            [f"{i}:{count * length}:{count}" for i in range(count)],
            [f"{length}:", f":{length}"],
        ])  # fmt: skip
        parts = [self.step(f"{x}[{':, ' * axis}{cut}]", x) for cut in cuts]
        factors = [self.weight(self.normal(self.shape(parts[0])[-2:], 0.5)) for _ in range(2)]
        mixed = []
        for own, other in zip(parts, parts[1:] + parts[:1], strict=True):
            forms = ["-{0}", "{0}", "np.tanh({0})"]
            if self.shape(own) == self.shape(other):
                forms = ["{0} * {2} - {1} * {3}", "{0} * {3} + {1} * {2}", "{0} + {1}", *forms]
            expression = self.choose(forms).format(own, other, *factors)
            mixed.append(self.step(expression, own, other, gain=self.largest(*factors), roundings=16))
        join = (
            f"np.stack([{{}}], axis={axis + 1})" if self.maybe(4) else f"np.concatenate([{{}}], axis={axis})"
        )
        return self.epilogue(self.step(join.format(", ".join(mixed)), *mixed), x)

    def convolve(self):
        spatial = self.choose([2, 2, 2, 1, 3])
        lengths = (7, 1, 4, 9, 14, 15, 23, 30)[: 8 if spatial < 3 else 4]

        def shape():
            return (
                self.free_size((1, 2)),
                self.choose(CHANNELS),
                *(self.free_size(lengths) for _ in range(spatial)),
            )

        x = self.operand(spatial + 2, shape)
        channels = self.shape(x)[1]
        groups = self.choose([1, 1, 1, channels, math.gcd(channels, 2)])
        outputs = self.choose([channels, *(groups * max(n // groups, 1) for n in CHANNELS)])
        sizes = [self.choose([3, 1, 2, 5, 7])] * spatial
        sizes[0] = self.choose([sizes[0], sizes[0], 1, 3])
        stride, dilation = self.choose([1, 1, 2, 3]), self.choose([1, 1, 1, 2])
        padding = [self.choose([n // 2 * dilation, n // 2 * dilation, 0, (n // 2, n)]) for n in sizes]
        depth = channels // groups * math.prod(sizes)
        filters = self.weight(self.normal((outputs, channels // groups, *sizes), depth**-0.5))
        bias = self.weight(self.normal(outputs)) if self.maybe() else None
        sums = np.abs(self.values[filters]).reshape(outputs, -1).sum(axis=1)
        slack = self.sum_slack(x, filters, depth * self.largest(x), sums, depth) + 8 * self.eps
        y = self.step(
            f"ops.conv({x}, {filters}, {bias}, {stride=}, {padding=}, {dilation=}, {groups=})", slack=slack
        )
        if self.maybe(3):
            scale, shift = (self.weight(self.normal((outputs, *[1] * spatial), 0.5)) for _ in range(2))
            y = self.step(f"{y} * {scale} + {shift}", y, gain=2 * self.largest(scale))
        y = self.epilogue(y, x)
        if self.maybe(5):
            y = self.step(f"np.lib.stride_tricks.sliding_window_view({y}, 2, axis=-1).max(axis=-1)", y)
        return y


@st.composite
def layered_programs(draw, layer):
    """Draw a Program of up to three layers, of which one is `layer`."""
    author = Architect(draw, draw(st.sampled_from(["float32", "float32", "float32", "float64"])))
    others = draw(st.lists(st.sampled_from([layer, layer, *LAYERS]), max_size=2))
    for name in draw(st.permutations([layer, *others])):
        with suppress(DroppedError):
            y = getattr(author, name)()
            if author.slack[y] <= LOOSEST_SLACK:
                author.x = y
    known = [name for name in author.computed if author.slack[name] <= LOOSEST_SLACK] or ["x0"]
    # A value with a second reader must stay whole, whatever is fused around it.
    extra = [author.choose(known)] if author.maybe(3) else []
    return author.program([author.x or known[-1], *author.kept, *extra])
