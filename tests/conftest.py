import gc

import pytest

import geruntime as ge


@pytest.fixture(autouse=True, scope="module")
def no_block_outlives_a_test_file(request):
    before, failures = ge.memory_stats().live_blocks, request.session.testsfailed
    yield
    if ge.memory_stats().live_blocks > before:
        gc.collect()
    # The traceback of a failed test holds its tensors.
    if request.session.testsfailed == failures:
        assert ge.memory_stats().live_blocks <= before, f"{request.node.name} left host blocks in use"
