"""Runs graphs whose loops are nests, beside the reference engine."""

import numpy as np
from looping_graphs import repeat

import geruntime as ge
from geruntime.graph.reference import run_reference
from geruntime.graph.reference_ops import is_narrow, widen


def in_a_loop(b, compute):
    """Return the dict of values that `compute()` gives, as the results of a loop of one trip."""
    with b.body():
        types = {name: (x.dtype, x.shape) for name, x in compute().items()}
    empty = [b.broadcast_to(b.scalar(0, dtype), shape) for dtype, shape in types.values()]
    return dict(zip(types, repeat(b, 1, empty, lambda *_: [*compute().values()]), strict=True))


def run_nest(graph, feeds):
    """Return the outputs of a graph that has one nest, and that nest's C."""
    model = ge.compile(graph, disable="hoist_invariants")
    plan = model.plan(feeds)
    (nest,) = plan.nests.values()
    assert not any(node.bodies for node in plan.reference_nodes)
    return model.run(feeds), nest.source.text


def compare(graph, feeds, ulps=None):
    """Insist on the reference engine's values, or within so many ulps for some. Return the nest's C."""
    got, source = run_nest(graph, feeds)
    for name, wanted in run_reference(graph, feeds).items():
        assert got[name].dtype == wanted.dtype
        if name in (ulps or {}):
            tolerance = (
                2**-7 if is_narrow(graph.outputs[name].dtype) else ulps[name] * np.finfo(wanted.dtype).eps
            )
            np.testing.assert_allclose(
                widen(got[name]), widen(wanted), rtol=tolerance, atol=1e-38, err_msg=name
            )
        else:
            np.testing.assert_array_equal(widen(np.asarray(got[name])), widen(wanted), err_msg=name)
    return source
