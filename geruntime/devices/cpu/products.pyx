"""The prebuilt matrix products, which generated kernels call. This is the module that they are linked into."""

from geruntime.transfer.variants import VARIANTS, active_variant


cdef extern from "product/dispatch.h":
    ctypedef struct ge_products:
        pass
    const ge_products ge_product_variants[][2]
    bint ge_has_dot_product(int variant)

# Asked once, since a virtual machine takes microseconds to answer.
cdef list dot_products = [ge_has_dot_product(variant) for variant in range(len(VARIANTS))]


def has_dot_product():
    """Tell whether the processor has an instruction for sums of products of bytes, in the active instruction set."""
    return dot_products[VARIANTS.index(active_variant())]


def active_products(bint dot_product=True):
    """Return the address of the `ge_products` for the instruction set that the copy kernels use."""
    return <size_t>&ge_product_variants[<int>VARIANTS.index(active_variant())][<int>(dot_product and has_dot_product())]
