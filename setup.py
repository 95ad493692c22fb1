"""Builds the Cython extensions. Everything else about the package is in pyproject.toml."""

import os
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup

PACKAGE = Path("geruntime")
HEADERS = sorted(str(path) for path in PACKAGE.rglob("*.h"))

DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "cdivision": True,
    # Both would add names that the stubs do not declare.
    "auto_pickle": False,
    "autotestdict": False,
}


def extension(source: Path) -> Extension:
    """Describe the extension module that one .pyx file becomes."""
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        include_dirs=[str(PACKAGE / "core" / "include"), str(source.parent), np.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        depends=HEADERS,
        extra_compile_args=["-O2", "-g0", "-ffp-contract=off"],
    )


setup(
    ext_modules=cythonize(
        [extension(source) for source in sorted(PACKAGE.rglob("*.pyx"))],
        build_dir="build/cython",
        compiler_directives=DIRECTIVES,
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
