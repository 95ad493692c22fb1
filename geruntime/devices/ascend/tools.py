"""Finds and runs the programs that judge a kernel: Huawei's compiler, and MLIR's and LLVM's tools."""

import re
import shutil
import subprocess
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from geruntime.core.errors import GeRuntimeError
from geruntime.devices.ascend.chip import Chip

# The vendor's tools are built on this release, and print what only it is sure to read.
LLVM_VERSION = 19
LLVM_TOOLS = ("mlir-opt", "mlir-translate", "llc")
LLVM_HINT = f"install them with `apt-get install mlir-{LLVM_VERSION}-tools llvm-{LLVM_VERSION}`"
TIMEOUT = 600

# All that the vendor's compiler says about a good kernel, where CANN is not installed.
_NO_HIVMC = re.compile(
    "Cannot find hivmc|hivmc --version|detect hivmc version|External hivmc run fails|Failed to run Bi"
)
_PLACED = re.compile(r"pointer_cast\((.*)\) : memref<((?:\d+x)+)[a-z]+(\d+), #hivm.address_space<ub>>")


class ToolError(GeRuntimeError):
    """A tool turned a kernel down."""


class Verdict(NamedTuple):
    """What the vendor's compiler made of a kernel."""

    error: str | None
    # The end of the last buffer that it placed in the Unified Buffer.
    buffer_bytes: int


def vendor_tool(name: str) -> str:
    """Return the path of a program from the ascendnpu-ir package."""
    spec = find_spec("ascendnpuir")
    if not spec or not spec.origin:
        raise GeRuntimeError(
            f"checking a kernel needs Huawei's {name}; install it with `pip install 'geruntime[ascend]'`"
        )
    return str(Path(spec.origin).parent / "bin" / name)


def llvm_tool(name: str) -> str | None:
    """Return the path of one of `LLVM_TOOLS`, if it is installed."""
    return shutil.which(f"{name}-{LLVM_VERSION}")


def run(command: Sequence[str], text: str = "") -> str:
    """Return what a program prints for this input."""
    done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=TIMEOUT, check=False)
    if done.returncode:
        raise ToolError(f"{Path(command[0]).name} ended with status {done.returncode}: {done.stderr[:2000]}")
    return done.stdout


def compile_arguments(chip: Chip, stem: str) -> list[str]:
    """Return the arguments with which bishengir-compile builds STEM.mlir."""
    return [f"{stem}.mlir", "-enable-hivm-compile=true", f"--target={chip.name}", "-o", f"{stem}.o"]


def judge(chip: Chip, source: str, folder: Path) -> Verdict:
    """Have the vendor's compiler verify a kernel, place its buffers and synchronise it."""
    (folder / "kernel.mlir").write_text(source)
    command = [vendor_tool("bishengir-compile"), *compile_arguments(chip, "kernel")]
    command.append("--mlir-print-ir-after=hivm-plan-memory")
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=TIMEOUT, check=False)
    lines = done.stderr.splitlines()
    errors = [line for line in lines if re.search(r"error:|ERROR", line) and not _NO_HIVMC.search(line)]
    has_finished = not done.returncode or (done.returncode == 1 and "External hivmc run fails" in done.stderr)
    if errors or not has_finished:
        message = "\n".join(dict.fromkeys(errors)).replace(f"{folder}/", "")
        return Verdict(message or f"it ended with status {done.returncode}: {done.stderr[-2000:]}", 0)
    ends = [0]
    for addresses, shape, bits in _PLACED.findall(done.stderr):
        size = int(bits)
        for extent in shape.split("x")[:-1]:
            size *= int(extent)
        ends += [int(address) + size // 8 for address in re.findall(r"%c(\d+)", addresses)]
    return Verdict(None, max(ends))
