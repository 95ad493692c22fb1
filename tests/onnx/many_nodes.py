"""Builds one model of many nodes, so that a sweep over an op's forms is one compile and one session."""

from typing import NamedTuple

import numpy as np
import pytest
from onnx import ValueInfoProto, helper, numpy_helper

import geruntime as ge
from tests.onnx.onnx_support import onnx_runtime

rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def same_draws():
    """Give a test the same numbers, whichever ran before it."""
    rng.bit_generator.state = np.random.PCG64(0).state


class Fed(NamedTuple):
    """An input, and names for its first axes. Any other array is an initializer."""

    value: np.ndarray
    labels: tuple = ()


def normal(*shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def levels(dtype, *shape, low=None, high=None):
    limits = np.iinfo(dtype)
    low, high = limits.min if low is None else low, limits.max if high is None else high
    return rng.integers(low, high, shape, dtype, endpoint=True)


def scales(*shape, about=0.02):
    return np.float32(about * rng.uniform(0.5, 2, shape))


class Net:
    def __init__(self, opset=23, device="cpu"):
        self.device = device
        self.opset, self.nodes, self.stored, self.inputs, self.outputs, self.feeds = opset, [], [], [], [], {}
        self.types = {}  # of the outputs that ONNX Runtime cannot infer

    def _name(self, operand):
        if operand is None or isinstance(operand, str):
            return operand or ""
        name = f"v{len(self.stored) + len(self.inputs)}"
        if not isinstance(operand, Fed):
            self.stored.append(numpy_helper.from_array(np.asarray(operand), name))
            return name
        value = self.feeds[name] = np.asarray(operand.value)
        shape = [*operand.labels, *value.shape[len(operand.labels) :]]
        self.inputs.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)
        )
        return name

    def inner(self, op, *operands, outputs=(0,), **attributes):
        """Add a node, and return the name of its first output. "ms.X" is an op of com.microsoft."""
        stem = f"{op}{len(self.nodes)}"
        names = [f"{stem}:{at}" if at in outputs else "" for at in range(max(outputs) + 1)]
        domain = "com.microsoft" if op.startswith("ms.") else ""
        inputs = [self._name(operand) for operand in operands]
        self.nodes.append(
            helper.make_node(op.removeprefix("ms."), inputs, names, stem, domain=domain, **attributes)
        )
        return names[0]

    def add(self, op, *operands, **attributes):
        """Add a node whose outputs are the model's."""
        first = self.inner(op, *operands, **attributes)
        self.outputs += filter(None, self.nodes[-1].output)
        return first

    @property
    def model(self):
        outputs = [ValueInfoProto(name=name, type=self.types.get(name)) for name in self.outputs]
        graph = helper.make_graph(self.nodes, "net", self.inputs, outputs, self.stored)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=11)

    def run(self):
        self.compiled = ge.compile(ge.from_onnx(self.model), device=self.device)
        assert not self.compiled.plan(self.feeds).reference_nodes
        return list(self.compiled.run(self.feeds).values())

    def check(self, tolerance=1e-5, wanted=None):
        """Compare with ONNX Runtime unless told what is `wanted`. Floats may be off by a share of the largest."""
        wanted = wanted or onnx_runtime(self.model).run(None, self.feeds)
        wrong = []
        for name, ours, theirs in zip(self.outputs, self.run(), wanted, strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), name
            ours, exact = ours.astype(float), theirs.astype(float)
            bound = tolerance * np.abs(exact).max(initial=0) * (theirs.dtype.kind == "f")
            if not np.allclose(ours, exact, rtol=0, atol=bound):
                wrong.append(f"{name} is off by {np.abs(ours - exact).max()} in {np.mean(ours != exact):.2%}")
        assert not wrong, wrong


def one(op, *operands, **attributes):
    net = Net()
    net.add(op, *operands, **attributes)
    return net


def op_names(net):
    return [node.op.name for node in ge.from_onnx(net.model).nodes]
