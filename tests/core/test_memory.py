import sys
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import geruntime as ge
from geruntime.core.memory import padded_size
from geruntime.core.tensor import allocate
from tests.processes import run_script
from tests.sanitizers import needs_plain_memory


class Recycler(ge.Allocator):
    """Serves one NumPy buffer again and again, as the same block."""

    def __init__(self, size):
        self.buffer = np.zeros(size, np.uint8)
        self.block = ge.MemBlock(address=self.buffer.ctypes.data, size=size, owner=self.buffer)
        self.frees = 0

    def malloc(self, size):
        return self.block

    def free(self, block):
        self.frees += 1


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.integers(0, 300) | st.integers(0, 5 << 20), min_size=1, max_size=8))
def test_live_blocks_are_aligned_disjoint_and_counted(sizes):
    before = ge.memory_stats()
    arrays = [ge.empty(size, "uint8").numpy() for size in sizes]
    for index, array in enumerate(arrays):
        array[:] = index
    assert all(array.ctypes.data % 64 == 0 and (array == index).all() for index, array in enumerate(arrays))
    after = ge.memory_stats()
    assert after.live_blocks - before.live_blocks == after.allocations - before.allocations == len(sizes)
    assert after.live_bytes - before.live_bytes == sum(sizes)


def test_freed_memory_is_reused_and_zeros_clears_it():
    dirty = ge.empty(1000, "int32")
    dirty.numpy()[:] = -1
    address = dirty.address
    del dirty
    clean = ge.zeros(1001, "int32")
    assert clean.address == address
    assert not clean.numpy().any()


def test_the_cache_is_bounded_and_drops_its_oldest_memory():
    ge.empty_cache()
    limit = ge.memory_stats().cache_limit
    tensors = [ge.empty(limit // 4, "uint8") for _ in range(6)]
    newest = tensors[0].address
    while tensors:
        tensors.pop()
    assert limit // 2 < ge.memory_stats().cached_bytes <= limit
    assert ge.empty(limit // 4, "uint8").address == newest
    ge.empty_cache()
    ge.empty(limit + 1, "uint8")
    assert ge.memory_stats().cached_bytes == 0


@needs_plain_memory
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_the_cache_is_emptied_before_an_allocation_fails():
    script = """
        import resource, psutil
        import geruntime as ge
        room = psutil.Process().memory_info().vms + (100 << 20)
        resource.setrlimit(resource.RLIMIT_AS, (room, room))
        ge.empty(64 << 20, "uint8")
        assert ge.memory_stats().cached_bytes >= 64 << 20
        ge.empty(80 << 20, "uint8")
    """
    run_script(script)


@pytest.mark.parametrize("size", [2**60, 2**63 - 1])
def test_an_impossible_allocation_is_a_memory_error(size):
    with pytest.raises(MemoryError, match="cannot allocate") as caught:
        ge.empty(size, "uint8")
    assert caught.value.status == 361001


@pytest.mark.parametrize(("size", "padded"), [(0, 32), (1, 64), (32, 64), (33, 96)])
def test_padded_size(size, padded):
    assert padded_size(size) == padded


@pytest.mark.parametrize("size", [-1, 2**63 - 40, 2**64 - 64, 1.5])
def test_a_padded_size_out_of_range_is_refused(size):
    with pytest.raises(ge.GeError, match="size"):
        padded_size(size)


def test_a_block_counts_from_one_and_is_freed_once():
    before = ge.memory_stats().live_blocks
    block = ge.Allocator().malloc(100)
    block.add_count()
    assert (block.count, block.size) == (2, 100)
    block.free()
    assert ge.memory_stats().live_blocks == before + 1
    block.free()
    block.free()
    assert (block.count, block.address, ge.memory_stats().live_blocks) == (0, 0, before)
    with pytest.raises(ge.GeError, match="has been freed"):
        block.add_count()


def test_a_block_lets_go_of_its_owner_at_count_zero():
    owner = np.zeros(8)
    block, watcher = ge.MemBlock(owner.ctypes.data, 64, owner=owner), weakref.ref(owner)
    del owner
    assert watcher() is not None
    block.free()
    assert watcher() is None


def test_a_users_block_goes_back_when_the_last_user_does():
    allocator = Recycler(64)
    for turn in range(2):
        array = allocate((4,), "uint8", allocator)[1:].numpy()
        array[:] = turn + 1
        assert (allocator.buffer[:5].tolist(), allocator.frees) == ([0, *[turn + 1] * 3, 0], turn)
        del array
        assert allocator.frees == turn + 1


def test_a_borrower_is_not_fooled_by_a_recycled_block():
    allocator = Recycler(64)
    view = allocate(4, "uint8", allocator).borrow()
    successor = allocate(4, "uint8", allocator)
    with pytest.raises(ge.GeError, match="has been freed"):
        view.numpy()
    assert successor.use_count == 1


def test_memory_cannot_be_freed_or_served_again_under_a_tensor():
    allocator = Recycler(64)
    tensor = allocate(4, "uint8", allocator)
    allocator.block.free()
    with pytest.raises(ge.GeError, match="still use"):
        ge.Allocator().free(allocator.block)
    with pytest.raises(ge.GeError, match="still in use"):
        allocate(4, "uint8", allocator)
    assert (tensor.use_count, allocator.frees) == (1, 0)


@pytest.mark.parametrize("block", [None, 4096, ge.MemBlock(0, 64), ge.MemBlock(4096, 63)], ids=repr)
def test_a_bad_block_is_refused_by_its_allocators_name(block):
    allocator = Recycler(64)
    allocator.block = block
    with pytest.raises(ge.GeError, match=r"Recycler\.malloc\(64\) returned"):
        allocate(64, "uint8", allocator)
    assert allocator.frees == isinstance(block, ge.MemBlock)
