"""from_torch and torch.compile give what eager PyTorch gives."""

import logging

import pytest
import torch

import geruntime as ge

# PyTorch warns of its own uses of what it has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.norm = torch.nn.LayerNorm(8)
        self.mlp = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.GELU(), torch.nn.Dropout())

    def forward(self, x, shift):
        h = self.mlp(self.norm(x) + shift)
        return h.reshape(x.shape[0], 2, -1).softmax(-1), h.sum()


def arguments(rows):
    return torch.randn(rows, 8), torch.randn(rows, 1)


@pytest.fixture
def log(caplog):
    """What the back end has said since it was last asked."""
    torch.compiler.reset()
    caplog.set_level(logging.INFO, "geruntime")

    def said():
        messages = [record.getMessage() for record in caplog.records if record.name == "geruntime"]
        caplog.clear()
        return " ".join(messages)

    yield said
    torch.compiler.reset()


def test_a_module_keeps_its_names_and_its_axes_vary():
    block = Block().eval()
    model = ge.compile(ge.from_torch(block, *arguments(1), dynamic={"x": {0: "rows"}, "shift": {-2: "rows"}}))
    assert [x.attributes["dims"] for x in model.inputs.values()] == [("rows", 8), ("rows", 1)]
    for rows in (1, 7):
        x, shift = arguments(rows)
        torch.testing.assert_close(tuple(map(torch.as_tensor, model(x=x, shift=shift))), block(x, shift))
    plan = model.plan({"x": x, "shift": shift})
    assert not plan.reference_nodes
    assert {"norm", "mlp.0", "mlp.1"} <= {node.origin.scope for node in plan.source.nodes}


def test_an_exported_program_is_a_snapshot():
    layer, x = torch.nn.Linear(8, 3), torch.randn(2, 8)
    model, expected = ge.compile(ge.from_torch(torch.export.export(layer, (x,)))), layer(x)
    layer.weight.data.zero_()
    torch.testing.assert_close(torch.from_dlpack(model(x)), expected)


class Branching(torch.nn.Module):
    def forward(self, x):
        return x + 1 if x.sum() > 0 else x


@pytest.mark.parametrize(
    ("module", "example", "dynamic", "message"),
    [
        (len, (), None, "expected a torch.nn.Module"),
        (Block(), (torch.ones(2, 8),), None, "missing a required argument: 'shift'"),
        (Block(), arguments(2), {"shifts": {0: "n"}}, "did you mean 'shift'"),
        (Block(), arguments(2), {"x": {2: "n"}}, "an axis that 'x' does not have"),
        (torch.nn.BatchNorm1d(8), (torch.randn(2, 8),), None, "writes into .* call eval"),
        (Branching(), (torch.ones(2),), None, "PyTorch cannot export it: Could not guard"),
    ],
)
def test_what_cannot_be_a_graph_is_refused(module, example, dynamic, message):
    with pytest.raises(ge.GeError, match=message):
        ge.from_torch(module, *example, dynamic=dynamic)


def test_torch_compile_sees_changed_weights_and_sizes(log):
    block = Block().eval()
    compiled = torch.compile(block, backend="geruntime", dynamic=True)
    with torch.no_grad():
        for rows in (3, 3, 5):
            given = arguments(rows)
            torch.testing.assert_close(compiled(*given), block(*given))
            block.mlp[0].weight.mul_(-2)
    said = log()
    assert said.count("is compiled") == 1
    assert "in PyTorch" not in said


def test_a_changed_number_is_seen(log):
    compiled = torch.compile(lambda x, gain, count: x.repeat(count) * gain, backend="geruntime", dynamic=True)
    x = torch.arange(3.0)
    for gain, count in (0.5, 2), (1.5, 4), (0.5, 2):
        torch.testing.assert_close(compiled(x, gain, count), x.repeat(count) * gain)
    assert "in PyTorch" not in log()


def test_gradients_are_pytorchs(log):
    block, given = Block().eval(), arguments(3)
    ours, theirs = (
        torch.autograd.grad(run(*given)[1], block.mlp[0].weight)
        for run in (torch.compile(block, backend="geruntime"), block)
    )
    torch.testing.assert_close(ours, theirs)
    assert "needs gradients" in log()


def writes(x):
    x[0] += 1
    return x * 2


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (writes, "writes into"),
        (lambda x: x[1:].T, "returns a view"),
        (lambda x: x + torch.rand(3), "random numbers"),
        (lambda x: torch.special.bessel_j0(x), "cannot export"),
    ],
)
def test_what_a_model_would_do_otherwise_stays_with_pytorch(log, function, reason):
    outcomes = []
    for run in (torch.compile(function, backend="geruntime"), function):
        torch.manual_seed(0)
        result = run(x := torch.arange(6.0).reshape(2, 3))
        result += 1
        outcomes.append((result, x))
    torch.testing.assert_close(*outcomes)
    assert reason in log()


def test_a_call_that_fails_raises_pytorchs_error(log):
    compiled = torch.compile(lambda table, ids: table[ids] * 2, backend="geruntime")
    table = torch.arange(4, dtype=torch.bfloat16)
    torch.testing.assert_close(compiled(table, torch.tensor([-1, 2])), table[[3, 2]] * 2)
    assert "is compiled" in log()
    with pytest.raises(IndexError, match="index 9 is out of bounds for dimension 0"):
        compiled(table, torch.tensor([9, 0]))
