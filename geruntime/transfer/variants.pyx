"""Chooses the instruction set that copies run on. This is the one module that the kernels are linked into."""

import os

from geruntime.core.dtypes cimport DType, as_dtype

from geruntime.core.errors import GeValueError


cdef extern from "copy/dispatch.h":
    enum:
        GE_DTYPE_COUNT
        GE_VARIANT_COUNT
    const char **ge_dtype_names
    const Kernels **ge_variants
    int ge_supported_variant_count()

cdef const Kernels *active
cdef int table_index_by_code[64]

VARIANTS = tuple([ge_variants[i].name.decode() for i in range(<int>GE_VARIANT_COUNT)])
SUPPORTED_VARIANTS = VARIANTS[:ge_supported_variant_count()]


def active_variant():
    """Return the name of the variant that new copies and plans use."""
    return active.name.decode()


def limit_variant(name):
    """Use the best variant that the processor supports, but none above `name`."""
    global active
    if name not in VARIANTS:
        raise GeValueError(f"GERUNTIME_SIMD must be one of {', '.join(VARIANTS)}, not {name!r}")
    active = ge_variants[min(VARIANTS.index(name), len(SUPPORTED_VARIANTS) - 1)]


cdef const Kernels *active_kernels() noexcept:
    return active


cdef CastLoop find_cast(DType dst, DType src) noexcept:
    cdef int row = table_index_by_code[dst.code], column = table_index_by_code[src.code]
    cdef CastLoop narrow = active.narrow_casts[0][row][column]
    return narrow if narrow != NULL else active.wide_casts[0][row][column]


cdef int index
for index in range(GE_DTYPE_COUNT):
    table_index_by_code[as_dtype(ge_dtype_names[index].decode()).code] = index
limit_variant(os.environ.get("GERUNTIME_SIMD") or VARIANTS[-1])
