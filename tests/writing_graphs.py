"""Seeded graphs that read and write slices, built beside the same steps on NumPy arrays, which are really written."""

from dataclasses import dataclass

import numpy as np

from geruntime.core.dtypes import FLOAT32, INT64
from geruntime.graph import dims, table
from geruntime.graph.builder import Builder
from geruntime.graph.ir import Graph, Node


@dataclass(eq=False)
class Twin:
    node: Node
    array: np.ndarray


@dataclass
class WritingGraph:
    graph: Graph
    feeds: dict
    outputs: dict
    # What each array that is fed holds afterwards.
    written: dict

    def check(self, model, convert=np.copy):
        feeds = {name: convert(array) for name, array in self.feeds.items()}
        for name, got in model.run(feeds).items():
            np.testing.assert_array_equal(got, self.outputs[name], err_msg=name)
        for name, got in feeds.items():
            np.testing.assert_array_equal(got, self.written.get(name, self.feeds[name]), err_msg=name)


class _Writer:
    def __init__(self, seed):
        self.random, self.b, self.feeds = np.random.default_rng(seed), Builder(), {}
        self.shape = tuple(int(self.pick([2, 3, 5, 9, 20, 37])) for _ in range(self.pick([1, 2, 2, 3])))
        self.arrays = [self.fed(name, self.random.integers(-9, 9, self.shape), FLOAT32) for name in "abc"]
        self.parts = []

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def fed(self, name, array, dtype):
        self.feeds[name] = array = np.asarray(array).astype(dtype.numpy)
        return Twin(self.b.input(name, dtype, array.shape), array.copy())

    def place(self, shape, may_move=True):
        """Where to take a slice of `shape`: as the builder wants it, and as a NumPy index."""
        starts, steps, index = [], [], []
        for length, size in zip(self.shape, shape, strict=True):
            step = self.pick([step for step in (1, 1, 1, -1, 2) if (size - 1) * abs(step) < length])
            count = length - (size - 1) * abs(step)
            at = int(self.random.integers(count))
            start = at if step > 0 else at + size - 1
            index.append(slice(start, start + size * step if start + size * step >= 0 else None, step))
            if step == 1 and may_move and self.random.random() < 0.3:
                start = self.fed(f"at{len(self.feeds)}", self.pick([at, at - count]), INT64).node
            starts.append(start)
            steps.append(step)
        return starts, tuple(steps), tuple(index)

    def part_shape(self):
        return tuple(
            int(self.pick([1, length, self.random.integers(1, length + 1)])) for length in self.shape
        )

    def read(self, x, shape, place=None):
        starts, steps, index = place or self.place(shape)
        return Twin(self.b.dynamic_slice(x.node, starts, steps, shape), x.array[index].copy())

    def write(self, x, part, place):
        starts, steps, index = place
        x.node = self.b.dynamic_update_slice(x.node, part.node, starts, steps)
        x.array[index] = part.array

    def apply(self, name, x, y):
        return Twin(self.b.apply(name, x.node, y.node), getattr(np, name)(x.array, y.array))

    def operand(self, shape):
        x, kind = self.pick(self.arrays), self.pick(["slice", "slice", "number", "total", "gather"])
        if kind == "slice":
            return self.read(x, shape)
        if kind == "number":
            node, array = self.b.scalar(3, FLOAT32), np.float32(3)
        elif kind == "total":
            node, array = self.b.reduce(table.Max, x.node, range(x.node.rank)), x.array.max()
        else:
            at = self.fed(f"at{len(self.feeds)}", [self.random.integers(x.array.size)], INT64)
            node, array = self.b.gather(self.b.reshape(x.node, [-1]), at.node, 0), x.array.ravel()[at.array]
        return Twin(self.b.broadcast_to(node, shape), np.broadcast_to(array, shape).copy())

    def step(self):
        x, shape, b = self.pick(self.arrays), self.part_shape(), self.b
        match self.pick(["assign", "assign", "add", "add", "keep", "restore", "whole", "new", "through"]):
            case "assign":
                self.write(x, self.operand(shape), self.place(shape))
            case "add":
                place = self.place(shape)
                self.write(x, self.apply("add", self.read(x, shape, place), self.operand(shape)), place)
            case "keep":
                self.parts.append(self.pick([self.read(x, shape), Twin(x.node, x.array.copy())]))
            case "restore" if self.parts:
                part = self.pick(self.parts)
                self.write(x, part, self.place(part.array.shape))
            case "whole":
                new = self.apply(self.pick(["subtract", "maximum"]), x, self.operand(self.shape))
                x.node, x.array = new.node, new.array
            case "new":
                self.arrays.append(self.apply("add", x, self.operand(self.shape)))
            case "through" if self.random.random() < 0.5:
                order = self.random.permutation(len(shape)).tolist()
                part, place = self.operand(shape), self.place(shape)
                view = Twin(b.transpose(x.node, order), x.array.transpose(order))
                moved = [tuple(along[axis] for axis in order) for along in place]
                self.write(view, Twin(b.transpose(part.node, order), part.array.transpose(order)), moved)
                x.node = b.transpose(view.node, np.argsort(order).tolist())
            case "through":
                flat = Twin(b.reshape(x.node, [dims.product(self.shape)]), x.array.reshape(-1))
                self.write(flat, Twin(b.constant(np.ones(1, np.float32)), 1), ([1], (1,), 1))
                x.node = b.reshape(flat.node, self.shape)


def writing_graph(seed):
    """Whole numbers throughout, so that every result is exact."""
    w = _Writer(seed)
    for _ in range(w.pick([1, 3, 6, 10])):
        w.step()
    assigned = {name: x for name, x in zip("abc", w.arrays, strict=False) if w.random.random() < 0.7}
    w.b.updates |= {w.b.inputs[name]: x.node for name, x in assigned.items()}
    outputs = {f"y{n}": x for n, x in enumerate([*w.arrays, *w.parts]) if w.random.random() < 0.4}
    graph = w.b.finish({name: x.node for name, x in outputs.items()})
    return WritingGraph(
        graph, w.feeds, *({name: x.array for name, x in xs.items()} for xs in (outputs, assigned))
    )
