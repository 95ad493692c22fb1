"""Builds the Cython extensions. Everything else about the package is in pyproject.toml."""

import os
import re
import runpy
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.modified import newer_group

PACKAGE = Path("geruntime")

DIRECTIVES = {
    "language_level": 3,
    "cdivision": True,
    # Both would add names that the stubs do not declare.
    "auto_pickle": False,
    "autotestdict": False,
}

KERNELS = PACKAGE / "kernels"
COPY = KERNELS / "copy"
PRODUCT = KERNELS / "product"
INCLUDE = KERNELS / "include"
# The package cannot be imported before it is built.
SETS_FILE = PACKAGE / "devices" / "cpu" / "instruction_sets.py"
SETS = runpy.run_path(SETS_FILE)
# Once out of registers, GCC otherwise rebuilds each vector constant from an integer on every turn of a loop.
CONSTANTS_FROM_MEMORY = "-mtune-ctrl=^inter_unit_moves_to_vec"
# For each architecture, the variants that prebuilt.h lists.
VARIANTS = {"x86_64": ["baseline", "avx2", "avx512"], "aarch64": ["neon"]}


def variants():
    """Yield the name, the instruction set and the flags of each variant that kernels are built in."""
    machine = sysconfig.get_platform().rpartition("-")[2].replace("arm64", "aarch64")
    common = ["-g0", "-ffp-contract=off", "-fno-trapping-math", "-fvisibility=hidden", "-Wno-psabi"]
    for name in VARIANTS.get(machine, ["baseline"]):
        isa = SETS["INSTRUCTION_SETS"][name]
        yield name, isa, [*isa.flags, f"-DVARIANT={name}", *common]


def copy_objects(name, isa, flags):
    """Yield a folder name, a source file and its flags for each object file of a variant's copy kernels."""
    lanes = isa.register_bytes // 4
    yield name, COPY / "casts.c", [*flags, "-O2", f"-DGE_LANES={lanes}", "-DWIDE=0"]
    yield f"{name}-wide", COPY / "casts.c", [*flags, "-O2", f"-DGE_LANES={lanes // 2}", "-DWIDE=1"]
    yield name, COPY / "moves.c", [*flags, "-O3", f"-DGE_LANES={lanes}"]


def product_objects(name, isa, flags):
    """Yield the same for its matrix products."""
    for register, itemsize in {"f32": 4, "u32": 4, "f64": 8, "u64": 8}.items():
        settings = [*isa.product_flags(itemsize), f"-DREGISTER={register}"]
        yield f"{name}-{register}", PRODUCT / "product.c", [*flags, "-O2", *settings]
    yield name, PRODUCT / "widened.c", [*flags, "-O2", *isa.product_flags(4)]
    for own, kernels in SETS["INTEGER_KERNELS"].items():
        if kernels.instruction_set == name:
            settings = [*kernels.dot_flags, *kernels.settings, "-UVARIANT", f"-DVARIANT={own}"]
            for source in ("bytes.c", "rounded.c"):
                yield own, PRODUCT / source, [*flags, "-O2", *settings]


def attention_objects(name, isa, flags):
    """Yield the same for its attention."""
    for register, itemsize in {"f32": 4, "f64": 8}.items():
        settings = [*isa.product_flags(itemsize), f"-DREGISTER={register}"]
        yield f"{name}-{register}", KERNELS / "attention" / "attention.c", [*flags, "-O2", *settings]


PREBUILT = {
    "geruntime.devices.cpu.attention": attention_objects,
    "geruntime.transfer.variants": copy_objects,
    "geruntime.devices.cpu.products": product_objects,
}


def with_includes(source: Path) -> set[Path]:
    """Return a C or Cython file and all of our headers that it reads."""
    names = re.findall(r'^(?:#include|cdef extern from) "(.+?)"', source.read_text(), re.MULTILINE)
    places = [folder / name for name in names for folder in (source.parent, KERNELS, INCLUDE)]
    headers = filter(Path.exists, places)
    return {source}.union(*map(with_includes, headers))


class BuildWithKernels(build_ext):
    """Compiles the prebuilt kernels once for each instruction set, which an Extension's one set of flags cannot."""

    def run(self):
        # An editable install would build in a temporary folder, and so all over again each time.
        if self.inplace:
            tag = f"{sysconfig.get_platform()}-{sys.implementation.cache_tag}"
            self.build_temp, self.build_lib = f"build/temp.{tag}", f"build/lib.{tag}"
        # Here and not in the call of setup(), so that an sdist or the metadata does not wait for Cython.
        translated = cythonize(self.extensions, build_dir="build/cython", compiler_directives=DIRECTIVES)
        for ext, in_c in zip(self.extensions, translated, strict=True):
            ext.sources, ext.depends = in_c.sources, in_c.depends
        super().run()

    def build_extension(self, ext):
        if ext.name in PREBUILT:
            jobs = [job for variant in variants() for job in PREBUILT[ext.name](*variant)]
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                ext.extra_objects = list(pool.map(lambda job: self.compile_kernel(*job), jobs))
            ext.depends = [*ext.depends, *ext.extra_objects]
        super().build_extension(ext)

    def compile_kernel(self, folder, source, flags):
        output = str(Path(self.build_temp, folder))
        (target,) = self.compiler.object_filenames([str(source)], output_dir=output)
        if self.force or newer_group({SETS_FILE, *with_includes(source)}, target):
            if self.accepts(CONSTANTS_FROM_MEMORY):
                flags = [*flags, CONSTANTS_FROM_MEMORY]
            self.compiler.compile([str(source)], output, include_dirs=[str(INCLUDE)], extra_postargs=flags)
        return target

    def accepts(self, flag):
        command = [*self.compiler.compiler_so, flag, "-Werror", "-E", "-x", "c", os.devnull]
        return subprocess.run(command, capture_output=True).returncode == 0


def extension(source: Path) -> Extension:
    """Describe the extension module that one .pyx file becomes."""
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        include_dirs=[str(KERNELS), str(INCLUDE), str(source.parent), np.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        depends=sorted(map(str, with_includes(source) - {source})),
        extra_compile_args=["-O2", "-g0", "-ffp-contract=off"],
    )


setup(
    ext_modules=[extension(source) for source in sorted(PACKAGE.rglob("*.pyx"))],
    cmdclass={"build_ext": BuildWithKernels},
    options={"build_ext": {"parallel": os.cpu_count()}},
)
