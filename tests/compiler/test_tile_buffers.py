"""The first six tests are the Graph Engine's buffer allocation cases. The rest follow the plan into real kernels."""

import re

import numpy as np
import pytest

from geruntime.compiler.tile_buffers import BlockKind, Level, TileNode, TileTensor, Unit, plan_tiles
from geruntime.devices.cpu.backend import FAR_BYTES, NEAR_BYTES
from tests.plans import checked_plan, normal, softmax


class Kernel:
    """Writes a kernel one op a node, as upstream does."""

    def __init__(self, axes=(0,)):
        self.nodes, self.axes = [], axes

    def tensor(self):
        return TileTensor("test", 4, self.axes, Level.LARGEST if self.axes else Level.SCALAR)

    def node(self, unit, inputs, **traits):
        outputs = [] if unit is Unit.STORE else [self.tensor()]
        self.nodes.append(TileNode(unit, inputs, outputs, loop_axes=frozenset([0]), **traits))
        return outputs and outputs[0]

    def load(self):
        return self.node(Unit.LOAD, [])

    def store(self, x):
        self.node(Unit.STORE, [x])

    def op(self, *inputs, **traits):
        return self.node(Unit.COMPUTE, inputs, **{"allows_in_place": True} | traits)

    def reduce(self, x):
        return self.node(Unit.COMPUTE, [x], is_reduction=True)

    def places(self, *tensors, slots=2):
        self.blocks = plan_tiles(self.nodes, queue_slots=slots)
        self.live_ranges = {
            x: live_range
            for block in self.blocks
            for live_range in block.live_ranges
            for x in live_range.tensors
        }
        names = {
            x: block.name
            for block in self.blocks
            for live_range in block.live_ranges
            for x in live_range.tensors
        }
        return " ".join(names[tensor] for tensor in tensors)


def test_a_chain_runs_in_place_in_the_output_queue():
    k = Kernel()
    chain = [k.load()]
    for _ in range(4):
        chain.append(k.op(chain[-1]))
    k.store(chain[-1])
    assert k.places(*chain) == "queue0 queue1 queue1 queue1 queue1"
    assert k.live_ranges[chain[1]].tensors == chain[1:]
    assert [block.slots for block in k.blocks] == [2, 2]


def test_a_single_element_is_not_reused():
    k = Kernel(axes=())
    loaded = k.load()
    first = k.op(loaded)
    k.store(second := k.op(first))
    assert k.places(loaded, first, second) == "queue0 buffer0 queue1"
    assert [block.slots for block in k.blocks] == [2, 2, 1]


def test_loads_alternate_between_queues():
    k = Kernel()
    a, b = k.load(), k.load()
    s = k.op(a, b)
    t = k.op(s, c := k.load())
    k.op(t, d := k.load())
    k.store(t)
    assert k.places(a, b, c, d) == "queue0 queue0 queue1 queue0"
    assert k.live_ranges[a] is k.live_ranges[b]


def test_a_stored_reduction_opens_a_queue():
    k = Kernel()
    loaded = k.load()
    k.store(x := k.op(loaded))
    k.store(largest := k.reduce(k.op(k.op(x), x)))
    assert k.places(loaded, x, largest) == "queue0 queue1 queue2"


def test_nothing_after_a_reduction_is_reused():
    k = Kernel()
    largest = k.reduce(k.op(k.load()))
    results = []
    for _ in range(3):
        results.append(k.op(largest))
        k.store(results[-1])
    assert k.places(*results) == "queue1 queue2 queue3"


def test_temporaries_share_and_a_value_borrows_a_queue():
    k = Kernel()
    scratch = [k.tensor() for _ in range(3)]
    a, b, c = k.load(), k.load(), k.load()
    p = k.op(a, b, allows_in_place=False, temporaries=scratch[:1])
    q = k.op(c)
    r = k.op(p, q, temporaries=scratch[1:2])
    k.store(result := k.op(r, allows_in_place=False, temporaries=scratch[2:]))
    assert k.places(a, b, c) == "queue0 queue0 queue1"
    assert k.places(*scratch) == "buffer0 buffer0 buffer0"
    assert k.places(p, r, q, result) == "buffer1 buffer1 queue0 queue2"


@pytest.mark.parametrize("attribute", ["no_reuse_inputs", "no_reuse_outputs"])
def test_the_no_reuse_attributes_pin_a_tensor(attribute):
    k = Kernel()
    pinned = k.op(k.load(), **{attribute: [0]} if attribute == "no_reuse_outputs" else {})
    after = k.op(pinned, no_reuse_inputs=attribute == "no_reuse_inputs")
    k.store(k.op(k.op(after, allows_in_place=False), allows_in_place=False))
    k.places()
    (home,) = (block for block in k.blocks if k.live_ranges[pinned] in block.live_ranges)
    assert [live_range.tensors for live_range in home.live_ranges] == [[pinned]]


REAL_KERNELS = {
    "a kept row": (softmax, [BlockKind.CALC]),
    "one kept row on top of another": (lambda x: softmax(np.tanh(x)), [BlockKind.CALC]),
    "transposed loads side by side": (lambda x: x.T + x[::-1].T + x, [BlockKind.COPY_IN]),
    "a transposed store": (lambda x: (x + x[::-1] + x[:, 0:1]).T, [BlockKind.COPY_OUT]),
    "column totals": (lambda x: x.sum(0), [BlockKind.LOOP_TEMPORARY, BlockKind.CALC]),
    "a packed panel": (lambda x: x @ x, [*[BlockKind.LOOP_TEMPORARY] * 3, BlockKind.CALC]),
}


@pytest.mark.parametrize("name", REAL_KERNELS)
def test_source_uses_exactly_the_planned_blocks(name):
    function, kinds = REAL_KERNELS[name]
    (kernel,) = checked_plan(function, normal(203, 203)).kernels
    blocks = kernel.tiling.layout.blocks
    assert [block.kind for block in blocks] == kinds
    assert set(re.findall(r"char \*const (\w+) = tiles", kernel.source)) == {block.name for block in blocks}
    assert kernel.tiling.tile_bytes <= (FAR_BYTES if "panel" in name else NEAR_BYTES)
