#!/usr/bin/env bash
# Builds a copy of the tree in build/KIND, and runs pytest there with the other arguments.
set -euo pipefail
cd "$(dirname "$0")/.."
kind=$1
shift
copy=$PWD/build/$kind

sources=(geruntime ipython_ext tests tools docs examples tutorials benchmarks README.md CHANGELOG.md LICENSE Makefile pyproject.toml setup.py)
reused=(build/cython)
case $kind in
    clang) export CC=clang ;;
    sanitize) export CC=$copy/tools/sanitizing-cc ;;
    sanitize-quick)
        export CC=$copy/tools/sanitizing-cc
        # Prebuilt kernels are instrumented, and tested, only for the instruction set that this processor uses.
        others=$(python -c 'from geruntime.transfer.variants import *; print(*set(VARIANTS) - {active_variant()})')
        for variant in $others; do reused+=(build/temp.*/"$variant"*); done
        [[ -z $others ]] || set -- "$@" -k "not (${others// / or })"
        ;;
    *) echo "usage: $0 sanitize|sanitize-quick|clang [pytest's arguments]" >&2 && exit 2 ;;
esac

# Files keep their times, so only what has changed is compiled again.
mkdir -p "$copy"
rm -rf "${sources[@]/#/$copy/}"
tar --create --format=posix --exclude='*.so' "${sources[@]}" "${reused[@]}" | tar --extract -C "$copy"
cd "$copy"
export PYTHONPATH=$copy
python setup.py --quiet build_ext --inplace

if [[ $kind == sanitize* ]]; then
    # Python itself is not instrumented, so the runtime is preloaded; it needs libstdc++ to follow C++ exceptions.
    # Leaks are left to the count of live blocks in tests/conftest.py.
    LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so)"
    export LD_PRELOAD PYTHONMALLOC=malloc UBSAN_OPTIONS=print_stacktrace=1
    export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:malloc_context_size=${MALLOC_CONTEXT:-0}
fi
exec python -m pytest --capture=sys "$@"
