"""The kernels for narrow operands in the instruction sets that this processor may lack."""

import subprocess
from pathlib import Path

import pytest

from geruntime.devices.cpu.compiler import INCLUDE, compiler_command
from geruntime.devices.cpu.instruction_sets import INSTRUCTION_SETS, INTEGER_KERNELS
from tests import aarch64

KERNELS = INCLUDE.parent / "product"
SOURCES = [KERNELS / f"{name}.c" for name in ("bytes", "rounded", "widened", "product")]
DRIVER = Path(__file__).with_name("narrow_driver.c")
AGREEMENT = "140 of 140 cases agree\n"


def build(compiler, name, program, *flags):
    kernels = INTEGER_KERNELS[name]
    settings = [*kernels.settings, *INSTRUCTION_SETS[kernels.instruction_set].product_flags(4)]
    settings += [
        "-DREGISTER=f32",
        "-DVARIANT=test",
        "-ffp-contract=off",
        "-fwrapv",
        "-Wno-psabi",
        f"-I{INCLUDE}",
    ]
    subprocess.run([*compiler, DRIVER, *SOURCES, *settings, *flags, "-lm", "-o", program], check=True)
    return program


@pytest.mark.parametrize(
    "name", ["avx_vnni", "avx512_vnni", pytest.param("avx512", marks=pytest.mark.exhaustive)]
)
def test_their_blocks_with_the_instructions_written_out(name, tmp_path):
    program = build(compiler_command(), name, tmp_path / "driver", "-DPLAIN_DOT")
    assert subprocess.check_output(program, text=True) == AGREEMENT


@aarch64.needs_tools
@pytest.mark.parametrize("name", ["neon_dot", pytest.param("neon", marks=pytest.mark.exhaustive)])
def test_neon_under_qemu(name, tmp_path):
    program = build(
        [aarch64.COMPILER], name, tmp_path / "driver", "-O2", "-static", *INTEGER_KERNELS[name].dot_flags
    )
    assert subprocess.check_output([aarch64.EMULATOR, program], text=True) == AGREEMENT
