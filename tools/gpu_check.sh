#!/bin/sh
# Every check that needs a GPU. A failure does not stop the later ones, since time on a GPU may be short.
python=${1:-python3}
status=0
export GERUNTIME_REQUIRE_GPU=1
run() { echo "== $*"; "$@" || status=1; }

run env GERUNTIME_EXAMPLES=60 "$python" -m pytest tests/cuda --quiet --numprocesses 8
run "$python" benchmarks/gpu.py
# Tests provoke errors of the driver on purpose, and asking whether memory is pinned is answered with one.
for tool in memcheck racecheck synccheck; do
    run compute-sanitizer --tool $tool --error-exitcode 1 --report-api-errors no \
        "$python" -m pytest tests/cuda --quiet -k "each_kind or 64_bit or strided_copies or blocked or mixed_list"
done
exit $status
