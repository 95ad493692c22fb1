"""Times runs beside processes that keep cores busy, and the processor time that an idle model uses."""

import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import partial

from harness import describe_machine, figure, measure, table, usable_cpus
from models import minilm_feeds, minilm_path
from peers import on_geruntime, on_ort, ort_session
from workloads import WORKLOADS

import geruntime as ge


@contextmanager
def busy_processes(count):
    with ExitStack() as stack:
        for _ in range(count):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(process.kill)
        yield


def idle_load(call):
    """Return the processor time that goes by in the second after a call, in milliseconds."""
    time.sleep(0.5)  # until another library's threads have stopped spinning
    call()
    before = time.process_time()
    time.sleep(1)
    return 1e3 * (time.process_time() - before)


def mean_milliseconds(calls, repeats):
    """A median of single calls would hide the few that wait for a thread which has lost its core."""
    batches = {name: lambda call=call: [call() for _ in range(repeats)] for name, call in calls.items()}
    return [1e3 * seconds / repeats for seconds in measure(batches, rounds=3).values()]


def main():
    threads, path, softmax = usable_cpus(), minilm_path(), WORKLOADS["softmax"]
    inputs = softmax.inputs(256, 1024)
    models = {
        "geruntime": ge.compile(ge.from_onnx(path)).run,
        "ONNX Runtime": partial(ort_session(path, threads).run, None),
    }
    kernels = {
        "geruntime": on_geruntime(softmax, inputs, threads),
        "ONNX Runtime": on_ort(softmax, inputs, threads),
    }
    cases = {"softmax, 256×1024": (kernels, 100)} | {
        f"MiniLM, 1×{length}": (
            {name: partial(run, minilm_feeds(1, length)) for name, run in models.items()},
            repeats,
        )
        for length, repeats in [(16, 10), (128, 2)]
    }
    rows = [["processor time in the second after a run", *map(idle_load, kernels.values())]]
    for count in sorted({0, 1, threads}):
        with busy_processes(count):
            rows += [
                [f"{name}, beside {count} busy", *mean_milliseconds(*case)] for name, case in cases.items()
            ]
    print(describe_machine(threads, ["onnxruntime"]), end="\n\n")
    print(table(["case (ms)", *models], ([label, *map(figure, times)] for label, *times in rows)))


if __name__ == "__main__":
    main()
