import gc
import os
import signal

import pytest

import geruntime as ge
from geruntime.compiler import in_place, lowering
from geruntime.compiler.options import Options
from geruntime.core.pool import num_threads
from geruntime.devices import BACK_ENDS
from geruntime.graph.verifier import UnsoundGraphError, verify, verify_interface, verify_nodes
from tests.lazy_device import LAZY

pytest_plugins = ["tests.strictness"]

LONGEST_FILES = {"test_jupyterlab", "test_manual", "test_node_suite", "test_tutorials"}


@pytest.fixture(autouse=True, scope="module")
def no_block_outlives_a_test_file(request):
    before, failures = ge.memory_stats().live_blocks, request.session.testsfailed
    yield
    if ge.memory_stats().live_blocks > before:
        gc.collect()
    # The traceback of a failed test holds its tensors.
    if request.session.testsfailed == failures:
        assert ge.memory_stats().live_blocks <= before, f"{request.node.name} left host blocks in use"


@pytest.fixture(autouse=True, scope="session")
def every_pass_is_verified():
    unverified = Options.stages

    def check(graph, name, *, is_new=True):
        try:
            verify(graph) if is_new else verify_interface(graph)
        except UnsoundGraphError as error:  # which a test of bad input would take for a refusal
            pytest.fail(f"the graph is unsound after {name}: {error}")

    def stages(options, graph):
        nodes = None
        for name, stage in unverified(options, graph):
            check(stage, name, is_new=stage.nodes != nodes)
            nodes = stage.nodes
            yield name, stage

    def plan_writes(graph, **options):
        writes = in_place.plan_writes(graph, **options)
        if "0" in graph.outputs:  # a body
            verify_nodes(writes.graph)
        elif writes.graph is not graph:
            check(writes.graph, "planning writes")
        return writes

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Options, "stages", stages)
        patch.setattr(lowering, "plan_writes", plan_writes)
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown(item):
    item.funcargs.clear()  # or a file's last test would still hold its fixtures' tensors during the check above


def pytest_configure(config):
    # Kernels stay out of the user's own cache, and one run of the tests warms it for the next.
    os.environ["GERUNTIME_CACHE_DIR"] = str(config.rootpath / ".pytest_cache" / "geruntime")
    # For the workers and all that tests start. The threads of NumPy's and PyTorch's BLAS spin while they wait for one
    # another, which on busy cores takes three times as long as one thread.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    # A shell starts a background job with Ctrl-C ignored, and some tests press it.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    # The longest files first, so that the workers end together.
    items.sort(key=lambda item: item.path.stem not in LONGEST_FILES)


@pytest.fixture
def set_threads():
    before = num_threads()
    yield ge.set_num_threads
    ge.set_num_threads(before)


@pytest.fixture
def lazy(monkeypatch):
    """The device "lazy", whose streams do nothing until they are waited for."""
    monkeypatch.setitem(BACK_ENDS, "lazy", "tests.lazy_device:discover")
    LAZY.reset()
    return LAZY
