"""A strided view of a MemBlock: the part of a tensor that C code and the buffer protocol see."""

cimport cython
from cpython.buffer cimport (
    PyBUF_ANY_CONTIGUOUS,
    PyBUF_C_CONTIGUOUS,
    PyBUF_F_CONTIGUOUS,
    PyBUF_FORMAT,
    PyBUF_ND,
    PyBUF_STRIDES,
    PyBUF_WRITABLE,
    PyBuffer_IsContiguous,
)
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int64_t, uintptr_t

import operator

from geruntime.core.dtypes cimport DType
from geruntime.core.memory cimport MemBlock, foreign_block
from geruntime.core.sealing cimport seal

from geruntime.core.errors import GeBufferError, GeTypeError, GeValueError


cdef extern from *:
    bint add_overflows "__builtin_add_overflow"(int64_t a, int64_t b, int64_t *total)
    bint multiply_overflows "__builtin_mul_overflow"(int64_t a, int64_t b, int64_t *product)

# The struct module has no letter for bfloat16 or an 8-bit float.
cdef dict BUFFER_FORMATS = {
    "bool": b"?", "int8": b"b", "int16": b"h", "int32": b"i", "int64": b"l",
    "uint8": b"B", "uint16": b"H", "uint32": b"I", "uint64": b"L",
    "float16": b"e", "float32": b"f", "float64": b"d", "complex64": b"Zf", "complex128": b"Zd",
}


@cython.no_gc
cdef class Strided:
    """Elements of one dtype, laid out by strides. It holds one count of its block."""

    def __init__(self, *args, **options):
        raise GeTypeError("make a Tensor with geruntime.tensor, geruntime.empty or geruntime.zeros")

    def __dealloc__(self):
        if self.rank > INLINE_RANK:
            PyMem_Free(self.extents)
        if self.block is not None:
            self.block.release()

    cdef int set_layout(self, DType dtype, int rank, const int64_t *extents, const int64_t *steps) except -1:
        """Set the dtype, extents and strides. With no `steps`, the strides are dense."""
        if not 0 <= rank <= MAX_RANK:
            raise GeValueError(f"a tensor has at most {MAX_RANK} axes, not {rank}")
        self.extents = self._inline
        if rank > INLINE_RANK:
            self.extents = <int64_t *>PyMem_Malloc(2 * rank * sizeof(int64_t))
            if self.extents == NULL:
                raise MemoryError
        self.byte_strides = self.extents + rank
        self.dtype, self.rank = dtype, rank

        cdef int64_t step = dtype.itemsize
        cdef int axis
        for axis in range(rank - 1, -1, -1):
            self.extents[axis] = extents[axis]
            self.byte_strides[axis] = steps[axis] if steps else step
            if extents[axis] < 0:
                raise GeValueError(f"shape {as_tuple(extents, rank)} has a negative length")
            if extents[axis] and multiply_overflows(step, extents[axis], &step):
                raise too_large(as_tuple(extents, rank), dtype)
        return 0

    cdef int set_dense_layout(self, DType dtype, object shape) except -1:
        cdef int64_t extents[MAX_RANK]
        cdef tuple lengths = as_shape(shape)
        cdef int axis
        try:
            for axis in range(min(len(lengths), MAX_RANK)):
                extents[axis] = lengths[axis]
        except OverflowError:
            raise too_large(lengths, dtype) from None
        return self.set_layout(dtype, len(lengths), extents, NULL)

    cdef void share(self, MemBlock block, char *data, bint readonly) noexcept:
        block.retain()
        self.block, self.data, self.readonly = block, data, readonly

    cdef int adopt(self, char *data, bint readonly, object owner) except -1:
        """Use host memory that `owner` keeps alive, as a new block that just covers the layout."""
        cdef int64_t size = 0, below = 0, reach
        cdef int axis
        if self.element_count():
            size = self.dtype.itemsize
            for axis in range(self.rank):
                if (
                    multiply_overflows(self.extents[axis] - 1, self.byte_strides[axis], &reach)
                    or multiply_overflows(reach, -1 if reach < 0 else 1, &reach)
                    or add_overflows(size, reach, &size)
                ):
                    shape = as_tuple(self.extents, self.rank)
                    raise GeValueError(f"shape {shape} with strides {self.strides} overflows 64 bits")
                if self.byte_strides[axis] < 0:
                    below += reach
        self.block = foreign_block(<char *>(<uintptr_t>data - below), size, owner)
        self.data, self.readonly = data, readonly
        return 0

    cdef int64_t element_count(self) noexcept nogil:
        cdef int64_t count = 1
        cdef int axis
        for axis in range(self.rank):
            count *= self.extents[axis]
        return count

    cdef bint dense(self) noexcept nogil:
        """Whether the elements lie in row-major order with no gaps."""
        cdef int64_t step = self.dtype.itemsize
        cdef int axis
        for axis in range(self.rank - 1, -1, -1):
            if self.extents[axis] != 1 and self.byte_strides[axis] != step:
                return self.element_count() == 0
            step *= self.extents[axis]
        return True

    @property
    def address(self):
        """Where the first element is, on the tensor's device."""
        return <uintptr_t>self.data

    @property
    def strides(self):
        """The step along each axis in bytes; for a blocked tensor, along each axis of its storage."""
        return as_tuple(self.byte_strides, self.rank)

    @property
    def nbytes(self):
        """The size of the stored elements, a blocked format's padding included."""
        return self.element_count() * self.dtype.itemsize

    @property
    def device(self):
        """The name of the device that holds the memory."""
        return self.block.device

    @property
    def use_count(self):
        """How many tensors, views and exported arrays share the memory."""
        return self.block._count

    def __getbuffer__(self, Py_buffer *view, int flags):
        if self.blocked or not self.block.on_host:
            raise GeBufferError("a blocked or device tensor has no buffer: use numpy() or storage()")
        if flags & PyBUF_WRITABLE and self.readonly:
            raise GeBufferError("the tensor is read-only")
        view.format = NULL
        if flags & PyBUF_FORMAT:
            if self.dtype.name not in BUFFER_FORMATS:
                raise GeBufferError(f"the buffer protocol has no {self.dtype}: use numpy() or view('uint8')")
            view.format = <bytes>BUFFER_FORMATS[self.dtype.name]
        view.buf = self.data
        view.itemsize = self.dtype.itemsize
        view.len = self.element_count() * view.itemsize
        view.readonly = self.readonly
        view.ndim = self.rank
        view.shape = <Py_ssize_t *>self.extents
        view.strides = <Py_ssize_t *>self.byte_strides
        view.suboffsets = view.internal = NULL

        cdef char order = required_order(flags)
        if order and not PyBuffer_IsContiguous(view, order):
            raise GeBufferError("the tensor is not contiguous: use copy()")
        if not requests(flags, PyBUF_STRIDES):
            view.strides = NULL
        if not requests(flags, PyBUF_ND):
            view.ndim, view.shape = 1, NULL
        view.obj = self
        self.block.retain()

    def __releasebuffer__(self, Py_buffer *view):
        self.block.release()


seal(Strided)


cdef inline bint requests(int flags, int request) noexcept:
    return flags & request == request


cdef char required_order(int flags) noexcept:
    if requests(flags, PyBUF_C_CONTIGUOUS) or not requests(flags, PyBUF_STRIDES):
        return b"C"
    if requests(flags, PyBUF_F_CONTIGUOUS):
        return b"F"
    return <char>b"A" if requests(flags, PyBUF_ANY_CONTIGUOUS) else 0


cdef object too_large(tuple shape, DType dtype):
    return GeValueError(f"the size of a {dtype} tensor of shape {shape} overflows 64 bits")


cdef tuple as_tuple(const int64_t *values, int count):
    return tuple([values[i] for i in range(count)])


cpdef tuple as_shape(object shape):
    """Return an integer, or a sequence of them, as a tuple of Python integers."""
    if type(shape) is tuple:
        for length in <tuple>shape:
            if type(length) is not int:
                break
        else:
            return <tuple>shape
    try:
        try:
            return (operator.index(shape),)
        except TypeError:
            return tuple([operator.index(length) for length in shape])
    except TypeError:
        raise GeTypeError(f"a shape is an integer or a sequence of integers, not {shape!r}") from None
