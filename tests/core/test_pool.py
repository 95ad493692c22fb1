import os
import subprocess
from pathlib import Path

import pytest

import geruntime as ge
from geruntime.core.pool import num_threads
from tests.processes import ROOT, run_script
from tests.sanitizers import needs_plain_memory

STRESS = Path(__file__).with_name("pool_stress.c")
RACE = """
#include "thread_pool.h"
static int total;
static atomic_int arrived;
static void add(void *context, int64_t chunk, int worker) {
    for (arrived++; arrived < 2;) {}
    total++;
}
int main(void) {
    ge_pool_init();
    ge_set_thread_limit(2);
    ge_parallel_for(2, 2, add, NULL);
    return total - 2;
}
"""


def compile_and_run(source, flags, folder):
    program = folder / source.stem
    subprocess.run(
        ["cc", "-O1", "-g", "-pthread", f"-I{ROOT}/geruntime/core", *flags, source, "-o", program], check=True
    )
    return subprocess.run(program, capture_output=True, text=True, timeout=120)


def test_every_chunk_runs_once_under_stress(tmp_path):
    run = compile_and_run(STRESS, ["-O2", "-Wall", "-Wextra", "-Werror"], tmp_path)
    assert (run.returncode, run.stdout, run.stderr) == (0, "done\n", "")


@needs_plain_memory
def test_thread_sanitizer_finds_a_planted_race_and_none_in_the_pool(tmp_path):
    (tmp_path / "race.c").write_text(RACE)
    report = compile_and_run(tmp_path / "race.c", ["-fsanitize=thread"], tmp_path).stderr
    if "FATAL: ThreadSanitizer" in report and not os.environ.get("CI"):
        pytest.skip(f"ThreadSanitizer does not run here: {report}")
    assert "ThreadSanitizer: data race" in report
    run = compile_and_run(STRESS, ["-fsanitize=thread"], tmp_path)
    assert (run.returncode, run.stdout, run.stderr) == (0, "done\n", "")


def test_a_forked_child_gets_threads_of_its_own_and_exits_cleanly():
    script = """
        import os, sys, threading
        import numpy as np, psutil
        import geruntime as ge

        data = np.arange(1 << 20)
        def copies_correctly():
            return np.array_equal(ge.to_host([data])[0], data)
        def keep_pool_busy():
            while not stop.is_set():
                ge.to_host([data])

        ge.set_num_threads(3)
        assert copies_correctly()
        stop = threading.Event()
        rival = threading.Thread(target=keep_pool_busy, daemon=True)
        rival.start()
        for _ in range(5):
            if os.fork() == 0:
                sys.exit(0 if copies_correctly() and psutil.Process().num_threads() == 3 else 1)
            assert os.wait()[1] == 0
        stop.set()
        rival.join()
        assert copies_correctly()
    """
    run_script(script)


@pytest.mark.parametrize("count", [0, -1, 10**30, 2.0, None])
def test_a_bad_thread_count_changes_nothing(count):
    before = num_threads()
    with pytest.raises(ge.GeError, match="number of threads"):
        ge.set_num_threads(count)
    assert num_threads() == before
