"""The prebuilt attention. This is the module that it is linked into."""

from geruntime.transfer import variants


cdef extern from "attention/dispatch.h":
    const void *ge_attention_variants[][4]

cdef tuple SYMBOLS = ("ge_attend_f32", "ge_join_spans_f32", "ge_attend_f64", "ge_join_spans_f64")


def attention_kernels():
    """Return the address of each kernel by its symbol, for the instruction set that the copy kernels use."""
    cdef int variant = variants.VARIANTS.index(variants.active_variant())
    return {symbol: <size_t>ge_attention_variants[variant][<int>number] for number, symbol in enumerate(SYMBOLS)}
