"""A copy between two layouts that do not overlap: one walk for each of its strided subcopies."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free

from geruntime.core.tensor cimport Tensor
from geruntime.transfer.tiles cimport run_walk, worker_count
from geruntime.transfer.variants cimport Axis
from geruntime.transfer.walk cimport LARGEST_ITEM, Walk, plan_walk

from geruntime.transfer.explain import WalkSummary
from geruntime.transfer.layouts import layout_of, subcopies


@cython.final
cdef class Route:
    """The planned walks from the layout `src` to the layout `dst`."""

    def __cinit__(self, dst, src, *, bint saturate):
        cdef list parts = list(subcopies(dst, src))
        self.walks = <Walk *>PyMem_Calloc(len(parts), sizeof(Walk))
        if self.walks == NULL:
            raise MemoryError
        cdef Walk *walk
        for part in parts:
            walk = &self.walks[self.count]
            walk.dst_offset, walk.src_offset = part.dst_offset, part.src_offset
            for extent, dst_stride, src_stride in part.axes:
                walk.axes[walk.rank] = Axis(extent, dst_stride, src_stride)
                walk.rank += 1
            plan_walk(walk, dst.dtype, src.dtype, saturate)
            self.count += 1

    def __dealloc__(self):
        PyMem_Free(self.walks)

    cdef int run(self, char *dst, const char *src) except -1:
        cdef Py_ssize_t i
        for i in range(self.count):
            run_walk(&self.walks[i], dst, src)
        return 0

    def summaries(self):
        """Return what was decided for each walk."""
        return [summarize(&self.walks[i]) for i in range(self.count)]


cdef object summarize(const Walk *walk):
    outermost_first = range(walk.rank - 1, -1, -1)
    return WalkSummary(
        extents=tuple([walk.axes[axis].extent for axis in outermost_first]),
        dst_strides=tuple([walk.axes[axis].dst_stride for axis in outermost_first]),
        src_strides=tuple([walk.axes[axis].src_stride for axis in outermost_first]),
        tile=tuple([walk.tile[axis] for axis in outermost_first]),
        dst_size=walk.dst_size,
        src_size=walk.src_size,
        casts=walk.cast != NULL,
        streams=walk.streams,
        threads=worker_count(walk),
        variant=walk.kernels.name.decode(),
    )


cdef int copy_apart(Tensor dst, Tensor src, bint saturate) except -1:
    if dst.blocked or src.blocked:
        Route(layout_of(dst), layout_of(src), saturate=saturate).run(dst.data, src.data)
        return 0

    # Strided tensors are a single region, which is planned here without making a Python object.
    cdef Walk walk
    cdef int axis, src_axis
    walk.rank, walk.dst_offset, walk.src_offset = dst.rank, 0, 0
    for axis in range(dst.rank):
        if dst.extents[axis] == 0:
            return 0
        walk.axes[axis] = Axis(dst.extents[axis], dst.byte_strides[axis], 0)
        src_axis = axis - dst.rank + src.rank
        if src_axis >= 0 and src.extents[src_axis] > 1:
            walk.axes[axis].src_stride = src.byte_strides[src_axis]
    if src.element_count() == 1 and src.dtype is not dst.dtype:
        fill(&walk, dst, src, saturate)
    else:
        plan_walk(&walk, dst.dtype, src.dtype, saturate)
        run_walk(&walk, dst.data, src.data)
    return 0


cdef int fill(Walk *walk, Tensor dst, Tensor scalar, bint saturate) except -1:
    """Cast a single number once, rather than once for each place that it goes to."""
    cdef char element[LARGEST_ITEM]
    cdef Walk single
    single.rank, single.dst_offset, single.src_offset = 0, 0, 0
    plan_walk(&single, dst.dtype, scalar.dtype, saturate)
    run_walk(&single, element, scalar.data)
    plan_walk(walk, dst.dtype, dst.dtype, False)
    return run_walk(walk, dst.data, element)
