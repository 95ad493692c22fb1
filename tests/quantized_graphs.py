"""Quantised products with their answers, worked out in plain NumPy."""

import numpy as np

import geruntime as ge
from geruntime.core.dtypes import as_dtype
from geruntime.graph.block_quantized import Blocks
from geruntime.graph.builder import Builder


class Cases(Builder):
    """Many products in one graph, which takes one run of the C compiler."""

    def __init__(self):
        super().__init__()
        self.rng, self.feeds, self.outputs, self.expected = np.random.default_rng(0), {}, {}, {}

    def fed(self, value):
        self.feeds[name := f"x{len(self.feeds)}"] = value
        return self.input(name, as_dtype(value.dtype), value.shape)

    def expect(self, name, node, value, bound=0):
        self.outputs[name], self.expected[name] = node, (value, bound)

    def bytes(self, shape, dtype, kind="any"):
        limits = np.iinfo(dtype)
        if kind == "extreme":
            return self.rng.choice([limits.min, limits.max], shape).astype(dtype)
        if kind == "any":
            return self.rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        # A bell around the middle of the range, as trained weights are.
        values = self.rng.normal((limits.min + limits.max + 1) / 2, kind, shape)
        return values.round().clip(limits.min, limits.max).astype(dtype)

    def blocks(self, rows, length, bits, block, has_zeros, place=None):
        """Return block-quantised weights, and their values."""
        count = -(-length // block)
        levels = self.rng.integers(0, 2**bits, (rows, count, block))
        scales = self.rng.normal(size=(rows, count)).astype(np.float32)
        zeros = self.rng.integers(0, 2**bits, (rows, count), np.uint8)
        values = (levels - (zeros[..., None] if has_zeros else 2 ** (bits - 1))) * scales[..., None]
        codes = (levels.reshape(rows, -1, 8 // bits) << np.arange(0, 8, bits)).sum(-1).astype(np.uint8)
        parts = map(place or self.constant, (codes, scales, zeros)[: 2 + has_zeros])
        return Blocks(bits, block, length, *parts), values.reshape(rows, -1)[:, :length]

    def graph(self):
        return self.finish(self.outputs)

    def check(self, got):
        for name, (value, bound) in self.expected.items():
            assert got[name].shape == value.shape, name
            assert (np.abs(got[name] - value) <= bound).all(), name

    def plan(self, **options):
        """Compile the graph, check its results, and return its plan."""
        model = ge.compile(self.graph(), **options)
        self.check(model.run(self.feeds))
        plan = model.plan(self.feeds)
        assert not plan.reference_nodes
        return plan


def correlated(x, filters, pad, stride, dilation, groups):
    """Return the convolution of images, one output at a time."""
    x = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    reach = [(size - 1) * dilation + 1 for size in filters.shape[2:]]
    seen = np.lib.stride_tricks.sliding_window_view(x, reach, (2, 3))
    parts = np.split(seen[:, :, ::stride, ::stride, ::dilation, ::dilation], groups, 1)
    each = len(filters) // groups
    return np.stack([np.einsum("ncyxij,cij->nyx", parts[o // each], f) for o, f in enumerate(filters)], 1)


def rounded_in_blocks(x, block):
    padded = np.pad(x, [*[(0, 0)] * (x.ndim - 1), (0, -x.shape[-1] % block)])
    blocks = padded.reshape(*x.shape[:-1], -1, block)
    largest = np.abs(blocks).max(-1, keepdims=True)
    levels = np.rint(blocks * (np.float32(127) / np.where(largest, largest, 1)))
    return (levels * (largest / np.float64(127))).reshape(padded.shape)[..., : x.shape[-1]]


def sum_bound(x, weights):
    """Return how far float32 sums of products may be from the exact ones."""
    return 2e-6 * (np.abs(x) @ np.abs(weights))


def kernels_of(plan):
    irs = (kernel.instruction.ir for kernel in plan.kernels)
    return [ir.instructions[ir.product].kernel for ir in irs if ir.product is not None]
