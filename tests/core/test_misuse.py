"""Calls that no sane program makes. Each may raise, but none may end the process or corrupt it."""

import inspect
import itertools
import threading
import weakref
from contextlib import suppress

import numpy as np
import pytest

import geruntime as ge


def specimens():
    t = ge.zeros((2, 3))
    blocked = t.to_format("FRACTAL_NZ")
    return [
        t,
        blocked,
        t.dtype,
        t.to_rt(),
        t.to_ge(),
        ge.plan_copy(t, t),
        ge.Allocator(),
        ge.Allocator().malloc(8),
    ]


def use_every_member(thing):
    """Read each attribute, and call each method with none, one or two of some unlikely arguments."""
    odd = [None, (), -1, 2**64, "", thing]
    for name in dir(thing):
        if name in ("__class__", "__init__", "__init_subclass__", "__pow__", "__ipow__", "__rpow__"):
            continue  # An integer address would be taken on trust, and the powers take for ever.
        with suppress(Exception):
            member = getattr(thing, name)
            for count in range(3) if inspect.isroutine(member) else ():
                for arguments in itertools.product(odd, repeat=count):
                    with suppress(Exception):
                        member(*arguments)


@pytest.mark.filterwarnings("ignore")
def test_objects_survive_any_arguments_a_second_init_and_a_missing_one():
    for thing in specimens():
        with suppress(TypeError, ValueError):
            thing.__init__("int8", "i", 16, 99)
        use_every_member(thing)
        for kind in type(thing).__mro__[:-1]:
            with suppress(TypeError):
                use_every_member(kind.__new__(kind))
    assert ge.tensor(np.float32([1, 2])).astype("int8").tolist() == [1, 2]


def test_what_only_geruntime_can_make_says_so():
    t = ge.zeros(3)
    for kind, advice in [
        (ge.Tensor, "zeros"),
        (type(t.dtype), "name"),
        (type(ge.plan_copy(t, t)), "plan_copy"),
    ]:
        with pytest.raises(ge.GeError, match=advice):
            kind()
        with pytest.raises(ge.GeError, match="only geruntime"):
            kind.__new__(kind)


def test_an_empty_dlpack_version_is_the_legacy_one():
    assert '"dltensor"' in repr(ge.zeros(3).__dlpack__(max_version=()))


def test_a_list_that_contains_itself_is_refused():
    endless = []
    endless.append(endless)
    with pytest.raises(ge.GeError, match="contains itself"):
        ge.zeros(3) + endless


def test_a_masked_array_is_refused_rather_than_unmasked():
    with pytest.raises(ge.GeError, match="mask would be lost"):
        ge.tensor(np.ma.masked_array([1, 2], [False, True]))


def test_a_tensor_keeps_an_iterators_temporary_copy_alive():
    t = ge.zeros(1000)
    with np.nditer(
        t.numpy(), op_flags=["readwrite", "updateifcopy"], op_dtypes="f8", casting="unsafe"
    ) as steps:
        temporary, shared = weakref.ref(steps.operands[0]), ge.tensor(steps.operands[0])
    assert temporary() is not None
    assert shared.use_count == 1


def test_an_empty_tensor_changes_its_blocks_at_once_however_long_they_are():
    empty = ge.empty((0, 2**50), "int8").to_format("FRACTAL_NZ", c0=2**31 - 1)
    assert empty.to_format("FRACTAL_NZ", c0=2**31 + 1).shape == (0, 2**50)


def on_a_small_stack(function):
    before = threading.stack_size(128 << 10)
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    threading.stack_size(before)
    thread.join()
    return results.pop()


def test_a_long_chain_of_owners_is_freed_without_deep_recursion():
    first = np.zeros(3)
    root, chain = weakref.ref(first), [ge.tensor(first)]
    del first
    for _ in range(5000):
        chain[0] = ge.tensor(np.from_dlpack(chain[0]))
    on_a_small_stack(chain.clear)
    assert root() is None


def test_tiled_copies_fit_a_small_stack():
    x = np.arange(1 << 20, dtype=np.float32).reshape(1024, 1024)
    spread = np.zeros((1024, 1024, 2), np.int32)[..., 0]
    on_a_small_stack(lambda: ge.copy(spread, x))
    np.testing.assert_array_equal(spread, x)
    np.testing.assert_array_equal(on_a_small_stack(lambda: ge.tensor(x).T.astype("int32")), x.T)
