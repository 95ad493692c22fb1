"""Runs a kernel's own text on the CPU, by way of the vendor's lowering to MLIR's standard dialects.

That lowering lacks a few instructions, which are written out here first. Tiles stay views of their blocks, so a wrong
lifetime gives a wrong result, as it would on the chip.
"""

import os
import re
import shlex
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np

from geruntime.core.integers import round_up
from geruntime.devices.ascend.tools import LLVM_TOOLS, ToolError, llvm_tool, run, vendor_tool
from geruntime.graph.reference_ops import Array

# The bytes around each buffer, which a kernel must leave as they are.
GUARD_BYTES, GUARD = 4096, 0xFF

_PASSES = """
    one-shot-bufferize canonicalize buffer-loop-hoisting convert-linalg-to-loops expand-strided-metadata lower-affine
    convert-scf-to-cf arith-expand=include-bf16=true convert-math-to-llvm finalize-memref-to-llvm
    convert-func-to-llvm=use-bare-ptr-memref-call-conv=true convert-arith-to-llvm convert-cf-to-llvm
    reconcile-unrealized-casts
"""
# A process of its own, so that a wrong address cannot hurt Python. Its arguments: a file, the cores, and offsets.
_MAIN = """
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
void kernel(%s);
int main(int count, char **given) {
    int file = open(given[1], O_RDWR);
    char *memory = mmap(0, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    for (long core = 0; core < atol(given[2]); core++) kernel(%s);
}
"""
_TYPE = r"memref<[^>]*>|\w+"
_INSTRUCTION = re.compile(
    r"hivm\.hir\.(vcast|vcmp|copy) ins\((.*?) : (.*)\) outs\((\S+) : (.*)\)(?:.* <(\w+)>)?"
)
_ARANGE = re.compile(r"hivm\.hir\.varange offset\[(\S+)\] strides\[(\S+), (\S+)\] outs\((\S+) : (.*)\)")


def _element(type: str) -> str:
    return type.partition(",")[0].rpartition("x")[2]


def _each_element(names: Sequence[str], types: Sequence[str], lines: Sequence[str]) -> str:
    """Return a loop that sets %r from the elements %x0, %x1 of all but the last operand, and stores it in that."""
    maps = [f"affine_map<(i, j) -> {'(i, j)' if 'memref' in type else '()'}>" for type in types]
    arguments = ", ".join(f"%x{number}: {_element(type)}" for number, type in enumerate(types))
    inputs = f"ins({', '.join(names[:-1])} : {', '.join(types[:-1])})" if names[1:] else ""
    return (
        f'linalg.generic {{indexing_maps = [{", ".join(maps)}], iterator_types = ["parallel", "parallel"]}} '
        f"{inputs} outs({names[-1]} : {types[-1]}) {{ ^bb0({arguments}): {' '.join(lines)} "
        f"linalg.yield %r : {_element(types[-1])} }}"
    )


def _conversion(source: str, result: str, mode: str) -> str:
    if source == result:
        return f"math.{mode.replace('rint', 'roundeven')} %x0 : {source}"
    if "f" in source and "f" not in result:
        return f'llvm.call_intrinsic "llvm.fpto{"u" if "u" in result else "s"}i.sat"(%x0) : ({source}) -> {result}'
    if "f" in result and "f" not in source:
        op = "uitofp" if "u" in source else "sitofp"
    else:
        widens = int(result[-2:]) > int(source[-2:])
        op = ("extf" if widens else "truncf") if "f" in source else ("extsi" if widens else "trunci")
    return f"arith.{op} %x0 : {source} to {result}"


def _written_out(match: re.Match[str]) -> str:
    op, sources, source_types, result, result_type, mode = match.groups()
    names, types = [*sources.split(", "), result], [*re.findall(_TYPE, source_types), result_type]
    source = _element(types[0])
    if op == "copy":
        return f"linalg.copy ins({sources} : {source_types}) outs({result} : {result_type})"
    if op == "vcast":
        return _each_element(names, types, [f"%r = {_conversion(source, _element(result_type), mode)}"])
    test = f"cmpf o{mode}" if "f" in source else f"cmpi {'' if mode == 'eq' else 's'}{mode}"
    return _each_element(names, types, [f"%r = arith.{test}, %x0, %x1 : {source}"])


def _positions(match: re.Match[str]) -> str:
    start, down, across, result, type = match.groups()
    lines = [
        "%i = linalg.index 0 : index %j = linalg.index 1 : index",
        f"%p = affine.apply affine_map<(i, j)[s, a, b] -> (s + i * a + j * b)>(%i, %j)[{start}, {down}, {across}]",
        f"%r = arith.index_cast %p : index to {_element(type)}",
    ]
    return _each_element([result], [type], lines)


def _for_the_host(source: str) -> str:
    """Return a kernel that takes its core's number, without what only the chip has."""
    source = re.sub(r"func\.func @\w+\((.*)\)\n.*", r"func.func @kernel(\1, %block: i64) {", source)
    source = re.sub(r".*(annotation\.mark|get_block_idx).*\n", "", source)
    # Here a mask takes a byte for each element, which its block has no room for.
    source = re.sub(r"memref\.view .* to (memref<\w+xi1,.*)", r"memref.alloc() : \1", source)
    source = _ARANGE.sub(_positions, _INSTRUCTION.sub(_written_out, source))
    return re.sub(r"ui8\b", "i8", source)


def build(source: str, parameters: int, folder: Path) -> Path:
    """Return a program in `folder` that runs a kernel with so many parameters."""
    optimiser, translator, compiler = (str(llvm_tool(name)) for name in LLVM_TOOLS)
    text = run(
        [vendor_tool("bishengir-opt"), "--execution-engine-convert-hivm-to-upstream"], _for_the_host(source)
    )
    text = run(
        [translator, "--mlir-to-llvmir"], run([optimiser, *(f"--{name}" for name in _PASSES.split())], text)
    )
    program, code = folder / "kernel", str(folder / "host.o")
    run([compiler, "-O0", "--relocation-model=pic", "--filetype=obj", "-o", code], text)
    arguments = "".join(f"memory + atol(given[{3 + number}]), " for number in range(parameters))
    main = _MAIN % ("void *, " * parameters + "long", arguments + "core")
    cc = shlex.split(os.environ.get("CC", "")) or ["cc"]
    run([*cc, code, "-x", "c", "-", "-lm", "-o", str(program)], main)
    return program


def launch(program: Path, cores: int, buffers: Sequence[Array]) -> list[Array]:
    """Run a built kernel, one core after another, and return what its flat `buffers` hold afterwards."""
    *starts, size = accumulate((round_up(x.nbytes, 64) + GUARD_BYTES for x in buffers), initial=GUARD_BYTES)
    places = [slice(start, start + x.nbytes) for start, x in zip(starts, buffers, strict=True)]
    memory, path = np.full(size, GUARD, np.uint8), program.with_name("memory")
    for place, buffer in zip(places, buffers, strict=True):
        memory[place] = buffer.view(np.uint8)
    memory.tofile(path)
    run([str(program), str(path), str(cores), *map(str, starts)])
    memory = np.fromfile(path, np.uint8)
    path.unlink()
    results = [memory[place].copy().view(x.dtype) for place, x in zip(places, buffers, strict=True)]
    for place in places:
        memory[place] = GUARD
    if (memory != GUARD).any():
        raise ToolError("it writes outside its buffers")
    return results
