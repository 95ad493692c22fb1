"""What a copy refuses, in the order of aclnnInplaceCopy, and whether two tensors overlap."""

from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport llabs

import numpy as np

from geruntime.core.tensor cimport Tensor, as_tensor, share

from geruntime.core.errors import GeValueError, MissingArgumentError


cdef extern from *:
    bint multiply_overflows "__builtin_mul_overflow"(int64_t a, int64_t b, int64_t *product)

cpdef enum Limit:
    MAX_COPY_RANK = 8

cdef enum:
    # Whether two strided views meet is NP-complete. Slices take a few steps; the rest count as overlapping.
    MAX_OVERLAP_WORK = 100_000

cdef struct Span:
    uintptr_t begin
    uintptr_t end


cdef tuple checked_operands(object dst, object src):
    """Return both as Tensors, or raise for the first check that fails."""
    if dst is None or src is None:
        raise MissingArgumentError(f"{'dst' if dst is None else 'src'} is None")
    cdef Tensor to = share(dst, "dst"), source = as_tensor(src, "src")
    check_rank(to, "dst")
    check_rank(source, "src")
    if not broadcasts(source, to):
        raise GeValueError(f"src of shape {source.shape} does not broadcast to dst of shape {to.shape}")
    if to.readonly:
        raise GeValueError("dst is read-only")
    check_size(to, source)
    if overlaps_itself(to):
        raise GeValueError(f"dst overlaps itself: it has shape {to.shape} and strides {to.strides}")
    return to, source


cdef int check_rank(Tensor tensor, str name) except -1:
    if (tensor.ndim if tensor.blocked else tensor.rank) > MAX_COPY_RANK:
        raise GeValueError(f"{name} has {tensor.ndim} axes, and a copy takes at most {MAX_COPY_RANK}")
    return 0


cdef bint broadcasts(Tensor src, Tensor dst) except -1:
    if src.blocked or dst.blocked:
        aligned = zip(reversed(src.shape), reversed(dst.shape))
        return src.ndim <= dst.ndim and all([length in (1, wanted) for length, wanted in aligned])
    if src.rank > dst.rank:
        return False
    cdef int axis
    for axis in range(src.rank):
        if src.extents[axis] != 1 and src.extents[axis] != dst.extents[axis + dst.rank - src.rank]:
            return False
    return True


cdef int check_size(Tensor dst, Tensor src) except -1:
    cdef int64_t traffic
    if multiply_overflows(dst.element_count(), dst.dtype.itemsize + src.dtype.itemsize, &traffic):
        raise GeValueError(f"the size of a copy of shape {dst.shape} overflows 64 bits")
    return 0


cdef Span span_of(Tensor tensor) noexcept:
    """Return the addresses between which all of a tensor's bytes lie."""
    if tensor.element_count() == 0:
        return Span(0, 0)
    cdef Span span = Span(<uintptr_t>tensor.data, <uintptr_t>tensor.data + tensor.dtype.itemsize)
    cdef int64_t reach
    cdef int axis
    for axis in range(tensor.rank):
        reach = (tensor.extents[axis] - 1) * tensor.byte_strides[axis]
        span.begin += min(reach, 0)
        span.end += max(reach, 0)
    return span


cpdef bint overlap(Tensor a, Tensor b) except -1:
    """Whether two tensors on one device have a byte in common. Interleaved ones do not."""
    cdef Span first = span_of(a), second = span_of(b)
    if first.end <= second.begin or second.end <= first.begin:
        return False
    return proxies_overlap(a.proxy(), b.proxy())


cpdef bint overlaps_itself(Tensor tensor) except -1:
    """Whether two of a tensor's elements have a byte in common."""
    if strides_nest(tensor) or tensor.element_count() == 0:
        return False
    # Two elements at one address differ first along some axis. Shift both until one has index 0 there.
    proxy = tensor.proxy()
    for _ in range(tensor.rank):
        if proxies_overlap(proxy[:1], proxy[1:]):
            return True
        proxy = proxy[0]
    return False


cdef bint strides_nest(Tensor tensor) noexcept:
    """Whether each axis steps over all that those with shorter strides reach, as in any ordinary view."""
    cdef int64_t reach, step, other_step
    cdef int axis, other
    for axis in range(tensor.rank):
        if tensor.extents[axis] <= 1:
            continue
        reach, step = tensor.dtype.itemsize, llabs(tensor.byte_strides[axis])
        for other in range(tensor.rank):
            other_step = llabs(tensor.byte_strides[other])
            if other != axis and other_step <= step:
                reach += (tensor.extents[other] - 1) * other_step
        if step < reach:
            return False
    return True


cdef bint proxies_overlap(a, b) except -1:
    try:
        return np.shares_memory(a, b, max_work=MAX_OVERLAP_WORK)
    except (np.exceptions.TooHardError, OverflowError):
        return True
