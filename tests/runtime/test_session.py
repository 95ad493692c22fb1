import numpy as np
import pytest

import geruntime as ge
from tests.plans import normal


def test_a_linear_model_trains_as_in_numpy():
    x, y = normal(64, 10), normal(64, 3)

    def gradients(w, b, x, y):
        error = x @ w + b - y
        return (error**2).mean(), x.T @ error / len(x), error.mean(0)

    session = ge.Session()
    w, b = session.variable(np.zeros((10, 3), np.float32)), session.variable(np.zeros(3, np.float32))

    @ge.jit(session=session)
    def step(x, y):
        loss, dw, db = gradients(w, b, x, y)
        w.assign(w - 0.1 * dw)
        b.assign(b - 0.1 * db)
        return loss

    plain_w, plain_b = w.value, b.value
    for _ in range(100):
        loss, dw, db = gradients(plain_w, plain_b, x, y)
        plain_w, plain_b = plain_w - 0.1 * dw, plain_b - 0.1 * db
        assert step(x, y) == pytest.approx(loss, rel=1e-5)
    np.testing.assert_allclose(w.value, plain_w, atol=1e-6)
    np.testing.assert_allclose(b.value, plain_b, atol=1e-6)


def test_models_share_a_variable_and_see_assignments_from_outside():
    counter = ge.Session().variable(np.zeros(3, np.int64))
    add = ge.jit(lambda x: counter.assign(counter + x))
    doubled = ge.jit(lambda: counter * 2)
    snapshot = counter.value
    assert add(np.arange(3)) is None
    add(np.arange(3))
    assert doubled().tolist() == [0, 4, 8]
    counter.assign([5, 5, 5])
    counter += 1
    assert (doubled().tolist(), snapshot.tolist()) == ([12, 12, 12], [0, 0, 0])


@pytest.mark.parametrize("streams", [1, 3])
def test_reads_see_the_value_at_their_place_in_the_code(streams):
    session = ge.Session()
    first, second = normal(20, 20), normal(20, 20) + 1
    a, b = session.variable(first), session.variable(second)

    @ge.jit(streams=streams)
    def swap():
        old = a.value
        a.assign(b.T)
        b.assign(old)
        return old, a + 0

    for got, wanted in zip([*swap(), a.value, b.value], [first, second.T, second.T, first], strict=True):
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("streams", [1, 2])
def test_failing_fetching_and_profiling_assign_nothing_extra(streams):
    v = ge.Session().variable(np.zeros(2, np.int64))

    @ge.jit(streams=streams)
    def step(at):
        new = v + 1
        v.assign(new)
        return np.take(v, at)

    with pytest.raises(IndexError):
        step(np.array([2]))
    step.profile({"at": np.array([0])})
    assert v.value.tolist() == [0, 0]
    assert step.run({"at": np.array([0])}, fetch=["new"])["new"].tolist() == v.value.tolist() == [1, 1]


def test_two_sessions_are_isolated():
    one, other = ge.Session(), ge.Session()
    start = np.ones(2)
    a, b = one.variable(start), other.variable(start)
    ge.jit(lambda: a.assign(a * 3))()
    assert (a.value.tolist(), b.value.tolist(), start.tolist()) == ([3, 3], [1, 1], [1, 1])
    for model in (ge.jit(lambda: a + b), ge.jit(lambda: a + 1, session=other)):
        with pytest.raises(ge.GeError, match="another session"):
            model()


def test_a_variable_keeps_its_shape_and_is_written_only_by_assign():
    v = ge.Session().variable(np.zeros(3))
    for assign in (v.assign, ge.jit(lambda x: v.assign(x))):
        with pytest.raises(ge.GeError, match=r"shape \(4,\) to a variable of shape \(3,\)"):
            assign(np.ones(4))
    with pytest.raises(ValueError, match="read-only"):
        v.value[0] = 1
    with pytest.raises(ge.GeError, match=r"\.assign"):
        ge.jit(lambda x: v.value.__setitem__(0, x))(np.float64(1))


@pytest.mark.parametrize("passed", [False, True])
def test_the_session_s_allocator_serves_variables_arenas_and_outputs(passed):
    sizes = []

    class Watching(ge.Allocator):
        def malloc(self, size):
            sizes.append(size)
            return super().malloc(size)

    session = ge.Session(allocator=Watching())
    v = session.variable(normal(16, 16))
    model = ge.jit(lambda x: (x @ v) @ v, session=session if passed else None)
    model(normal(4, 16))
    assert len(sizes) == 3
    model(normal(4, 16))
    assert (sizes[0], sizes[3:]) == (1024, [256])


def test_arithmetic_in_place_does_not_truncate_into_an_integer_variable():
    def add(amount):
        nonlocal counts
        counts += amount

    counts = ge.Session().variable(np.arange(3))
    for function in (add, ge.jit(add)):
        with pytest.raises(ge.GeError, match="gives float64, which a variable of int64 cannot hold"):
            function(0.5)
    add(2)
    assert counts.value.tolist() == [2, 3, 4]


def test_a_masked_array_is_not_assigned():
    variable = ge.Session().variable(np.zeros(3))
    with pytest.raises(ge.GeError, match="masked array"):
        variable.assign(np.ma.masked_less(np.arange(3.0), 2))
    assert not variable.value.any()
