"""Forks, exits and exhausted memory. Each scenario is a script in `scenarios/`, run in a process of its own."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.sanitizers import needs_plain_memory


def run(scenario, *arguments):
    script = Path(__file__).with_name("scenarios") / f"{scenario}.py"
    ended = subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True, timeout=300)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "done\n", "")


def test_a_child_forked_while_other_threads_compile_run_and_allocate_can_do_all_three(tmp_path):
    run("fork_amid_work", tmp_path)


def test_a_process_exits_cleanly_with_live_tensors_and_threads_at_work():
    run("exit_amid_work")


@needs_plain_memory
@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce RLIMIT_AS")
def test_running_out_of_memory_raises_and_all_works_once_there_is_more():
    run("exhaust_memory")
