"""The quick part of the fuzzer. `python -m tests.fuzzing.fuzzer` runs it for longer."""

from collections import Counter

from tests.fuzzing.fuzzer import ALLOWED, fuzz

COUNTS = {"onnx": 250, "model": 40, "loops": 40, "tensors": 60, "numpy": 60}


def test_a_damaged_file_loads_and_runs_or_is_refused():
    cases = [(kind, number) for kind, count in COUNTS.items() for number in range(count)]
    outcomes = dict(fuzz(cases, kernels=25))
    assert {case: outcome for case, outcome in outcomes.items() if outcome not in ALLOWED} == {}
    seen = Counter((kind, outcome) for (kind, _), outcome in outcomes.items())
    assert all(seen[kind, outcome] for kind in COUNTS for outcome in ALLOWED), seen
