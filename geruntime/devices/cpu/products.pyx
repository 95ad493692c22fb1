"""The prebuilt matrix products, which generated kernels call. This is the module that they are linked into."""

from geruntime.transfer.variants import VARIANTS, active_variant


cdef extern from "product/dispatch.h":
    ctypedef struct ge_products:
        pass
    const ge_products *ge_product_variants


def active_products():
    """Return the address of the `ge_products` for the instruction set that the copy kernels use."""
    return <size_t>(ge_product_variants + <int>VARIANTS.index(active_variant()))
