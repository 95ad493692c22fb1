"""A stand-in for NVRTC, which builds the generated source with the host's C++ compiler."""

import itertools
import re
import subprocess
from ctypes import c_uint64
from functools import cache
from hashlib import sha256
from pathlib import Path

from geruntime.devices.kernel_cache import INCLUDE

EMULATION = Path(__file__).parent / "emulation"
CXX = (
    "g++", "-std=c++17", "-O0", "-w", "-fPIC", "-fvisibility=hidden", "-fno-exceptions", "-ffp-contract=off", "-pipe",
    "-fsanitize=alignment,kernel-address", "--param=asan-instrumentation-with-call-threshold=0",
    f"-I{EMULATION}", f"-I{INCLUDE}", f"-I{INCLUDE / 'cuda'}",
)  # fmt: skip


class EmulatedNvrtc:
    def __init__(self, folder):
        self.folder, self.numbers = folder, itertools.count()
        self.precompiled = cache(self.precompile)
        sources = [*sorted(EMULATION.iterdir()), Path(__file__)]
        self.version = sha256(b"".join(path.read_bytes() for path in sources)).digest()

    def compile(self, text, architecture):
        """The "machine code" is a shared library, behind its length."""
        symbols = re.findall(r"void (\w+)\(const __grid_constant__ (ge_launch<.*?>)", text)
        entries = [
            f'extern "C" __global__ const int {name}_size = sizeof({launch});\n'
            f'extern "C" __global__ void {name}_entry(const {launch} *launch) {{ {name}(*launch); }}\n'
            for name, launch in symbols
        ]
        code = self.folder / f"{next(self.numbers)}.o"
        header = self.precompiled(tuple(re.findall(r"^#define (GE_\w+) (\w+)$", text, re.MULTILINE)))
        command = [*CXX, "-include", header, "-x", "c++", "-", "-c", "-o", code]
        run = subprocess.run(
            command, input=text + "".join(entries), text=True, capture_output=True, check=False
        )
        assert run.returncode == 0, f"{run.stderr[:3000]}\n{text}"
        subprocess.run(
            ["gcc", "-shared", "-nostdlib", code, "-lm", "-o", code.with_suffix(".so")], check=True
        )
        image = code.with_suffix(".so").read_bytes()
        return bytes(c_uint64(len(image))) + image

    def precompile(self, settings):
        header = self.folder / f"{next(self.numbers)}.h"
        names = ["cuda_builtins.h", "block.h", "formats.h", "reduce.h", "erf.h", "trigonometry.h"]
        lines = [
            *(f"#define {name} {value}" for name, value in settings),
            *(f'#include "{name}"' for name in names),
        ]
        header.write_text("\n".join(lines))
        subprocess.run([*CXX, "-x", "c++-header", header, "-o", f"{header}.gch"], check=True)
        return header
