"""DLPack in both directions: the versioned ABI (1.1) and the legacy one."""

cimport cython
from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree
from cpython.object cimport PyObject
from cpython.pycapsule cimport (
    PyCapsule_CheckExact,
    PyCapsule_GetPointer,
    PyCapsule_IsValid,
    PyCapsule_New,
    PyCapsule_SetName,
)
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from geruntime.core.dtypes cimport as_dtype
from geruntime.core.strided cimport Strided

from geruntime.core.errors import GeBufferError, GeTypeError
from geruntime.core.hooks import hook


cdef extern from "Python.h" nogil:
    bint interpreter_is_alive "Py_IsInitialized"()
    PyObject *PyEval_GetGlobals()

cdef struct DLTensor:
    void *data
    int32_t device_type, device_id
    int32_t ndim
    uint8_t code, bits
    uint16_t lanes
    int64_t *shape
    int64_t *strides  # in elements; NULL means dense
    uint64_t byte_offset

cdef struct Legacy:
    DLTensor tensor
    void *context
    void (*deleter)(Legacy *) noexcept nogil

cdef struct Versioned:
    uint32_t major, minor
    void *context
    void (*deleter)(Versioned *) noexcept nogil
    uint64_t flags
    DLTensor tensor

cdef union Managed:
    Legacy legacy
    Versioned versioned

cdef enum:
    MAJOR = 1
    MINOR = 1
    READ_ONLY = 1
    IS_COPIED = 2
    DEVICE_CPU = 1
    DEVICE_CUDA = 2
    DEVICE_PINNED_HOST = 3
    DEVICE_CUDA_MANAGED = 13
    LEGACY_STREAM = 1  # CUDA's, which all of our streams follow

cdef dict TYPE_CODES = {
    "int8": 0, "int16": 0, "int32": 0, "int64": 0, "uint8": 1, "uint16": 1, "uint32": 1, "uint64": 1,
    "float16": 2, "float32": 2, "float64": 2, "bfloat16": 4, "complex64": 5, "complex128": 5, "bool": 6,
    "float8_e4m3fn": 10, "float8_e5m2": 12, "float8_e8m0": 14,
}
cdef dict NAMES = {(code, 8 * as_dtype(name).itemsize, 1): name for name, code in TYPE_CODES.items()}


cdef object export_obstacle(Strided source, bint versioned):
    """Return why only a copy of `source` can be exported, or None."""
    if source.blocked:
        return "DLPack cannot describe a blocked tensor"
    if source.readonly and not heeds_read_only(versioned):
        return "PyTorch, and DLPack before 1.0, have no read-only tensors"
    for axis in range(source.rank):
        if source.extents[axis] > 1 and source.byte_strides[axis] % source.dtype.itemsize:
            return "DLPack cannot describe strides that are not whole elements"
        if source.extents[axis] > 1 and source.byte_strides[axis] < 0 and consumer_is_pytorch():
            return "PyTorch has no negative strides"
    return None


cdef bint heeds_read_only(bint versioned) except -1:
    return versioned and not consumer_is_pytorch()


cdef bint consumer_is_pytorch() except -1:
    """PyTorch 2.13 aborts the process on a negative stride, and only the calling module tells it apart."""
    cdef PyObject *caller = PyEval_GetGlobals()
    return caller != NULL and str((<dict>caller).get("__name__")).partition(".")[0] == "torch"


cdef object export_capsule(Strided source, bint versioned, bint copied):
    """Return a capsule that keeps `source` alive until its consumer lets go."""
    if source.dtype.name not in TYPE_CODES:
        raise GeBufferError(f"DLPack has no {source.dtype}: use view('uint8') or astype('float32')")
    cdef DLTensor tensor
    tensor.device_type, tensor.device_id = hook("find_device")(source.block.device).dlpack_device
    tensor.code, tensor.bits, tensor.lanes = TYPE_CODES[source.dtype.name], 8 * source.dtype.itemsize, 1
    tensor.data, tensor.byte_offset = source.data, 0
    tensor.ndim, tensor.shape = source.rank, source.extents

    cdef Managed *managed = <Managed *>PyMem_RawCalloc(1, sizeof(Managed) + source.rank * sizeof(int64_t))
    if managed == NULL:
        raise MemoryError
    tensor.strides = <int64_t *>(managed + 1)
    cdef int64_t stride
    for axis in range(source.rank):
        stride = source.byte_strides[axis] // source.dtype.itemsize
        tensor.strides[axis] = stride if source.extents[axis] > 1 else abs(stride)  # See consumer_is_pytorch.

    Py_INCREF(source)
    if not versioned:
        managed.legacy = Legacy(tensor, <void *>source, delete_legacy)
        return PyCapsule_New(managed, "dltensor", delete_unconsumed)
    cdef uint64_t flags = READ_ONLY * source.readonly | IS_COPIED * copied
    managed.versioned = Versioned(MAJOR, MINOR, <void *>source, delete_versioned, flags, tensor)
    return PyCapsule_New(managed, "dltensor_versioned", delete_unconsumed)


cdef void end_export(void *managed, void *source) noexcept nogil:
    """A consumer may call this from any thread, and even after the interpreter has gone."""
    PyMem_RawFree(managed)
    if interpreter_is_alive():
        with gil:
            Py_DECREF(<object>source)


cdef void delete_legacy(Legacy *managed) noexcept nogil:
    end_export(managed, managed.context)


cdef void delete_versioned(Versioned *managed) noexcept nogil:
    end_export(managed, managed.context)


cdef void delete_unconsumed(object capsule) noexcept:
    if PyCapsule_IsValid(capsule, "dltensor"):
        delete_legacy(<Legacy *>PyCapsule_GetPointer(capsule, "dltensor"))
    elif PyCapsule_IsValid(capsule, "dltensor_versioned"):
        delete_versioned(<Versioned *>PyCapsule_GetPointer(capsule, "dltensor_versioned"))


@cython.internal
cdef class Imported:
    """Owns a tensor taken from a capsule, and tells its producer when it is no longer used."""

    cdef Legacy *legacy
    cdef Versioned *versioned

    def __dealloc__(self):
        if self.legacy and self.legacy.deleter:
            self.legacy.deleter(self.legacy)
        if self.versioned and self.versioned.deleter:
            self.versioned.deleter(self.versioned)


cdef bint speaks_dlpack(object value) except -1:
    return PyCapsule_CheckExact(value) or hasattr(type(value), "__dlpack__")


cdef object request_capsule(producer):
    if PyCapsule_CheckExact(producer):
        return producer
    if hasattr(producer, "is_neg") and producer.is_neg():  # PyTorch would export the values without the sign.
        raise GeBufferError("the PyTorch tensor has a pending negation: use resolve_neg()")
    try:
        kind, ordinal = producer.__dlpack_device__() if hasattr(producer, "__dlpack_device__") else (DEVICE_CPU, 0)
        if kind != DEVICE_CUDA and kind != DEVICE_CUDA_MANAGED:
            return ask(producer, {})
        with device_of(kind, ordinal).current():  # which is the GPU whose stream is meant
            return ask(producer, {"stream": LEGACY_STREAM})
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise GeBufferError(f"the {type(producer).__name__} will not share its memory: {error}") from error


cdef object ask(producer, dict handshake):
    try:
        return producer.__dlpack__(max_version=(MAJOR, MINOR), **handshake)
    except TypeError:
        return producer.__dlpack__(**handshake)


cdef object device_of(int kind, int ordinal):
    """Managed memory is a GPU's, as far as kernels and copies can tell."""
    return hook("find_dlpack_device")((DEVICE_CUDA if kind == DEVICE_CUDA_MANAGED else kind, ordinal))


cdef int import_dlpack(Strided target, object producer) except -1:
    """Make the new `target` share the memory of a capsule, or of an object that has `__dlpack__`."""
    capsule = request_capsule(producer)
    cdef Imported owner = Imported.__new__(Imported)
    if PyCapsule_IsValid(capsule, "dltensor_versioned"):
        owner.versioned = <Versioned *>PyCapsule_GetPointer(capsule, "dltensor_versioned")
        PyCapsule_SetName(capsule, "used_dltensor_versioned")
        if owner.versioned.major != MAJOR:
            raise GeBufferError(f"DLPack {owner.versioned.major}.{owner.versioned.minor} is not supported")
        return describe(target, &owner.versioned.tensor, owner.versioned.flags & READ_ONLY != 0, owner)
    if PyCapsule_IsValid(capsule, "dltensor"):
        owner.legacy = <Legacy *>PyCapsule_GetPointer(capsule, "dltensor")
        PyCapsule_SetName(capsule, "used_dltensor")
        # The legacy ABI cannot say that writing is allowed, and JAX uses it for its immutable arrays.
        return describe(target, &owner.legacy.tensor, True, owner)
    raise GeBufferError("the capsule holds no DLPack tensor, or has been consumed already")


cdef int describe(Strided target, const DLTensor *tensor, bint readonly, Imported owner) except -1:
    name = NAMES.get((tensor.code, tensor.bits, tensor.lanes))
    if name is None:
        raise GeTypeError(
            f"unknown dtype: DLPack type code {tensor.code} with {tensor.lanes} x {tensor.bits} bits"
        )
    device = "cpu"
    if tensor.device_type != DEVICE_CPU and tensor.device_type != DEVICE_PINNED_HOST:
        device = device_of(tensor.device_type, tensor.device_id).name

    target.set_layout(as_dtype(name), tensor.ndim, tensor.shape, NULL)
    if tensor.strides:
        for axis in range(target.rank):
            target.byte_strides[axis] = tensor.strides[axis] * target.dtype.itemsize
    if tensor.data == NULL and target.element_count():
        raise GeBufferError("the DLPack tensor has elements but no memory")
    target.adopt(<char *>tensor.data + tensor.byte_offset, readonly, owner)
    target.block.device, target.block.on_host = device, device == "cpu"
    return 0
