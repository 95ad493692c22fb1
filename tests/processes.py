"""The child processes that tests start."""

import os
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parent.parent


def python(*arguments, cwd=None, check=True, **variables):
    """Run a fresh interpreter that imports this checkout, with `variables` added to its environment."""
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | variables
    ended = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=environment, capture_output=True, text=True, timeout=300
    )
    assert not (check and ended.returncode), ended.stderr
    return ended


def run_script(script, **options):
    return python("-c", textwrap.dedent(script), **options)


def slow_compiler(folder, seconds):
    """Return a value for CC that waits before it compiles."""
    compiler = folder / "slow-cc"
    compiler.write_text(f'#!/bin/sh\nsleep {seconds}\nexec cc "$@"\n')
    compiler.chmod(0o700)
    return shlex.quote(str(compiler))
