"""Feeds damaged files to each loader, in a child process with capped memory and time.

    python -m tests.fuzzing.fuzzer onnx --count 20000 --kernels 20

A file must load and run, or raise GeError. Anything else is a fault: another exception, a warning, a value that
the reference engine does not give, the end of the process, or too much time. `--first N --count 1` repeats a case.
"""

import argparse
import faulthandler
import multiprocessing
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from pathlib import Path
from random import Random

import geruntime as ge
from tests.fuzzing.cases import KINDS

MEMORY_BYTES = 2 << 30
# Of processor time, so that a busy machine fails nothing.
SECONDS_A_CASE = 10
ALLOWED = ("loaded", "refused")


def _cap_memory():
    """Allow MEMORY_BYTES more than the libraries have mapped. Only Linux tells that, or enforces a cap."""
    if sys.platform == "linux":
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(
            resource.RLIMIT_AS, (mapped + MEMORY_BYTES, resource.getrlimit(resource.RLIMIT_AS)[1])
        )


def _work(cases, kernels, folder, results):
    ge.set_num_threads(2)
    _cap_memory()
    warnings.simplefilter("error")
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)  # prints where the time went, and ends the process
    for kind, number in cases:
        signal.setitimer(signal.ITIMER_PROF, SECONDS_A_CASE)
        try:
            KINDS[kind](Random(f"{kind} {number}"), folder, number % kernels == 0)
            results.send("loaded")
        except ge.GeError:
            results.send("refused")
        except Exception:
            results.send(traceback.format_exc(limit=-4))


def fuzz(cases, *, kernels=1):
    """Yield each (kind, number) of `cases` with its outcome. One ONNX model in `kernels` is compiled to the end."""
    context, pending = multiprocessing.get_context("spawn"), list(cases)
    with tempfile.TemporaryDirectory() as folder:
        while pending:
            receiver, sender = context.Pipe(duplex=False)
            child = context.Process(target=_work, args=(pending, kernels, Path(folder), sender), daemon=True)
            child.start()
            sender.close()
            with receiver:
                try:
                    while pending:
                        outcome = receiver.recv()
                        yield pending.pop(0), outcome
                except EOFError:
                    child.join()
                    yield pending.pop(0), f"the process ended with status {child.exitcode}"
            child.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--kernels", type=int, default=1, metavar="N", help="compile one ONNX model in N")
    options = parser.parse_args()
    counts = Counter()
    cases = [(options.kind, options.first + offset) for offset in range(options.count)]
    for (_, number), outcome in fuzz(cases, kernels=options.kernels):
        counts[outcome if outcome in ALLOWED else "faults"] += 1
        if outcome not in ALLOWED:
            print(f"case {number}: {outcome}", flush=True)
    print(dict(counts))
    return bool(counts["faults"])


if __name__ == "__main__":
    sys.exit(main())
