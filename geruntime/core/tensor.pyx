"""Tensor, the strided array that users hold, and the ways to make one."""

cimport cython
from cpython.buffer cimport PyObject_CheckBuffer
from libc.string cimport memset

import math
from pickle import PickleBuffer

import numpy as np

from geruntime.core.dlpack cimport export_capsule, export_obstacle, heeds_read_only, import_dlpack, speaks_dlpack
from geruntime.core.dtypes cimport DType, as_dtype
from geruntime.core.memory cimport allocate_block
from geruntime.core.ndarrays cimport (
    bits_dtype,
    export_ndarray,
    import_ndarray,
    import_proxy,
    is_native,
    is_ndarray,
)
from geruntime.core.operators cimport Operators
from geruntime.core.sealing cimport seal
from geruntime.core.strided cimport as_shape, as_tuple

from geruntime.core import formats
from geruntime.core.errors import (
    GeBufferError,
    GeTypeError,
    GeValueError,
    MissingArgumentError,
    from_numpy,
)
from geruntime.core.hooks import hook
from geruntime.core.lists import map_items
from geruntime.core.memory import padded_size

cdef object ND = formats.Format.ND
cdef tuple BASIC_INDICES = (int, slice, np.integer, type(None), type(Ellipsis))


@cython.final
@cython.no_gc
cdef class Tensor(Operators):
    """An array of one of 19 dtypes, in one of 7 formats, on a device. `geruntime.tensor` makes one."""

    def __cinit__(self):
        self.format = ND

    @property
    def shape(self):
        """The origin shape: what the tensor means, whatever its format."""
        return self.origin_shape if self.blocked else as_tuple(self.extents, self.rank)

    @property
    def storage_shape(self):
        """The shape of the elements as the format stores them."""
        return formats.storage_shape(self.format, self.shape, self.c0)

    @property
    def ndim(self):
        """The number of axes."""
        return len(self.origin_shape) if self.blocked else self.rank

    @property
    def size(self):
        """The number of elements, without padding."""
        return math.prod(self.origin_shape) if self.blocked else self.element_count()

    @property
    def is_dense(self):
        """Whether the elements lie in row-major order of `shape`, with no gaps."""
        return not self.blocked and self.dense()

    def __len__(self):
        if self.rank == 0:
            raise GeTypeError("a tensor with no axes has no length")
        return self.shape[0]

    # Views. NumPy works each one out on a proxy over the same addresses, which it never reads.

    cdef Tensor alias(self):
        cdef Tensor alias = Tensor.__new__(Tensor)
        alias.set_layout(self.dtype, self.rank, self.extents, self.byte_strides)
        alias.share(self.block, self.data, self.readonly)
        return alias

    cdef Tensor unblocked(self):
        """Return the tensor, or if it is blocked an ND copy: read-only, so that no write to it is lost."""
        if not self.blocked:
            return self
        cdef Tensor copy = dense_copy(self)
        copy.readonly = True
        return copy

    cdef object proxy(self):
        return export_ndarray(self, bits_dtype(self.dtype))

    cdef Tensor from_proxy(self, object proxy):
        cdef Tensor view = Tensor.__new__(Tensor)
        import_proxy(view, proxy, self.dtype, self)
        return view

    def __getitem__(self, key):
        cdef Tensor source = self.unblocked()
        cdef tuple keys = key if isinstance(key, tuple) else (key,)
        if not any([item is Ellipsis for item in keys]):
            keys += (...,)  # Keeps NumPy from reading a single element.
        if not is_basic(keys):
            return hook("gather")(source, keys)
        try:
            return source.from_proxy(source.proxy()[keys])
        except (IndexError, TypeError, ValueError) as error:
            raise from_numpy(error) from None

    def __setitem__(self, key, value):
        if self.readonly:
            raise GeValueError("the tensor is read-only")
        cdef Tensor source = try_share(value, "the value")
        if source is None:
            source = tensor(value, dtype=self.dtype)
        if not self.blocked and is_basic(key if isinstance(key, tuple) else (key,)):
            hook("fill_view")(self[key], source)
        else:
            hook("scatter")(self, key, source)

    def __iter__(self):
        return map(self.unblocked().__getitem__, range(len(self)))

    @property
    def T(self):
        """A view with the axes reversed."""
        return self.transpose()

    def transpose(self, *axes):
        """Return a view with the axes in the given order, or reversed."""
        cdef Tensor source = self.unblocked()
        try:
            return source.from_proxy(source.proxy().transpose(*axes))
        except (TypeError, ValueError) as error:
            raise from_numpy(error, f"cannot transpose shape {self.shape} by {axes}") from None

    def reshape(self, *shape):
        """Return the elements in a new shape, one length of which may be -1: a view if the strides allow."""
        cdef Tensor source = self.unblocked()
        try:
            if not source.dense():
                # An array whose strides are all 0 takes any valid shape, so this only checks.
                np.broadcast_to(False, self.shape).reshape(*shape)
                try:
                    return source.from_proxy(source.proxy().reshape(*shape, copy=False))
                except ValueError:
                    source = dense_copy(source)
            return source.from_proxy(source.proxy().reshape(*shape))
        except (TypeError, ValueError) as error:
            raise from_numpy(error) from None

    def view(self, dtype):
        """Return a view of the same bytes as `dtype`. A change of element size scales the last axis."""
        cdef DType target = as_dtype(dtype)
        if self.format is not ND and target.itemsize == self.dtype.itemsize:
            return wrap_storage(self.storage().view(target), self.format, self.shape, self.c0)
        cdef Tensor source = self.unblocked(), view = Tensor.__new__(Tensor)
        try:
            import_proxy(view, source.proxy().view(bits_dtype(target)), target, source)
        except ValueError as error:
            raise from_numpy(error, f"cannot view {self.dtype} of shape {self.shape} as {target}") from None
        return view

    def storage(self):
        """Return an ND view of the stored elements, padding included, whose shape is `storage_shape`."""
        order = formats.AXIS_ORDERS.get(self.format)
        return self.alias() if order is None else self.transpose(order)

    # Copies.

    def copy(self):
        """Return a dense, writable copy in the same format."""
        return wrap_storage(dense_copy(self.storage()), self.format, self.shape, self.c0)

    def astype(self, dtype, *, saturate=False):
        """Return a copy cast to `dtype`. With `saturate`, overflow gives the largest finite value."""
        return hook("astype")(self, as_dtype(dtype), saturate)

    def to_format(self, format, *, dtype=None, c0=None):
        """Return a copy stored in `format`, cast to `dtype` if given, in blocks of `c0` if blocked."""
        target = None if dtype is None else as_dtype(dtype)
        return hook("to_format")(self, formats.as_format(format), target, c0)

    def to(self, device):
        """Return the tensor if it is on `device` already, or else a copy there."""
        if device == self.block.device or hook("find_device")(device).name == self.block.device:
            return self
        return hook("to_host")([self])[0] if device == "cpu" else hook("to_device")([self], device)[0]

    # The other two tensor types.

    def to_rt(self, *, data=True):
        """Return an RtTensor that shares the memory, which must be dense, or with `data=False` has none."""
        return CONVERSIONS["RtTensor"](self, data=data)

    def to_ge(self, *, data=True):
        """Return a GeTensor that shares the memory, which must be dense, or with `data=False` has none."""
        return CONVERSIONS["GeTensor"](self, data=data)

    def borrow(self):
        """Return an RtTensor that sees the memory without keeping it alive, and raises once it has gone."""
        return CONVERSIONS["RtTensor"](self, borrowed=True)

    @staticmethod
    def share_all(tensors):
        """Return a Tensor over the memory of each RtTensor, GeTensor or array in a list."""
        return map_items(tensors, share)

    # Other libraries, and Python's own types.

    def numpy(self):
        """Return an ndarray that shares the memory, or for a blocked or device tensor a read-only copy."""
        numpy_dtype = self.dtype.to_numpy()
        cdef Tensor source = (<Tensor>self.to("cpu")).unblocked().alias()
        source.readonly |= not self.block.on_host
        return export_ndarray(source, numpy_dtype)

    def __array__(self, dtype=None, copy=None):
        if not self.block.on_host:
            raise GeTypeError(f"the tensor is on {self.device}: use numpy() to copy it to the host")
        if self.blocked and copy is False:
            raise GeValueError(f"a {self.format} tensor cannot become an ndarray without a copy")
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        cdef Tensor source = self
        cdef bint versioned = max_version is not None and tuple(max_version) >= (1,)
        if stream is not None and self.block.on_host and dl_device is None:
            raise GeValueError("a host tensor takes no stream")
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if copy is False:
                raise GeBufferError(f"the tensor cannot leave {self.device} without a copy")
            source = self.to(hook("find_dlpack_device")(tuple(dl_device)).name)
        obstacle = export_obstacle(source, versioned)
        # A copy that nobody asked for must refuse writes, which were meant for the tensor.
        cdef bint is_stand_in = obstacle and not copy and source is self
        if is_stand_in and (copy is False or not (self.readonly or heeds_read_only(versioned))):
            raise GeBufferError(f"the tensor cannot be shared: {obstacle}; pass copy=True for a copy")
        if obstacle or (copy and source is self):
            source = dense_copy(source)
            source.readonly = is_stand_in
        if not source.block.on_host:  # A download has ended, whichever stream asked for it.
            hook("find_device")(source.block.device).hand_over(source.address, stream)
        return export_capsule(source.alias(), versioned, source is not self)

    def __dlpack_device__(self):
        return hook("find_device")(self.block.device).dlpack_device

    @property
    def __cuda_array_interface__(self):
        if self.block.on_host:
            raise AttributeError("a host tensor has no __cuda_array_interface__")
        return hook("export_cuda_array")(self)

    def tobytes(self):
        """Return the elements' bytes in row-major order of `shape`."""
        return (<Tensor>self.to("cpu")).unblocked().proxy().tobytes()

    def _repr_html_(self):
        return hook("html")(self)

    def __reduce_ex__(self, protocol):
        # Read-only memory stays so where it can be shared; a copy is writable.
        data = PickleBuffer(stored_bytes(self).data) if protocol >= 5 else self.storage().tobytes()
        layout = self.dtype.name, self.shape, self.format.value, self.c0
        return unpickle_tensor, (data, *layout, self.device, self.readonly and protocol >= 5)


seal(Tensor)

# To the other two tensor types, which are built on this one and enter themselves here.
CONVERSIONS = {}


cdef bint is_basic(tuple keys) except -1:
    """Whether NumPy answers these indices with a view."""
    for key in keys:
        if isinstance(key, bool) or not isinstance(key, BASIC_INDICES):
            return False
    return True


cpdef Tensor allocate(object shape, object dtype, object allocator=None, str device="cpu"):
    """Return a dense tensor whose elements are not set."""
    if allocator is None and device != "cpu":
        allocator = hook("find_device")(device).allocator
    cdef Tensor result = Tensor.__new__(Tensor)
    result.set_dense_layout(as_dtype(dtype), shape)
    result.block = allocate_block(result.element_count() * result.dtype.itemsize, allocator, device)
    result.data = result.block.data
    return result


def allocate_padded(shape, dtype, allocator, str device not None):
    """Return what `allocate` would, in a block of the padded size that a device's blocks have."""
    cdef Tensor result = Tensor.__new__(Tensor)
    result.set_dense_layout(as_dtype(dtype), shape)
    result.block = allocate_block(padded_size(result.nbytes), allocator, device)
    result.data = result.block.data
    return result


def empty(shape, dtype="float32", *, device="cpu"):
    """Return a dense tensor whose elements are not set."""
    if device == "cpu":
        return allocate(shape, dtype)
    target = hook("find_device")(device)
    return allocate_padded(shape, dtype, target.allocator, target.name)


def zeros(shape, dtype="float32", *, device="cpu"):
    """Return a dense tensor of zero bytes. That is 0 in every dtype but float8_e8m0, where it is 2**-127."""
    if device != "cpu":
        on_device = empty(shape, dtype, device=device)
        hook("copy")(on_device.reshape(-1), zeros((), dtype))
        return on_device
    cdef Tensor result = allocate(shape, dtype)
    cdef size_t size = result.block.size
    with nogil:
        memset(result.data, 0, size)
    return result


def copy_elements(Tensor target not None, Tensor source not None, stream=None):
    """Copy between two tensors of one shape and dtype on one device, whatever their rank."""
    if not source.block.on_host:
        hook("find_device")(source.block.device).copy_strided(target, source, stream, False)
    elif source.rank > 8 and not source.blocked:  # The copy operator stops at rank 8, but views do not.
        target.proxy()[...] = source.proxy()
    else:
        hook("copy")(target, source)


cdef Tensor dense_copy(Tensor source):
    """Return the elements in origin order, in a new ND tensor on the same device."""
    result = empty(source.shape, source.dtype, device=source.block.device)
    copy_elements(result, source)
    return result


def wrap_storage(Tensor storage not None, format, shape, c0=None):
    """Return the tensor in `format`, of origin shape `shape`, whose stored elements are `storage`."""
    format, shape = formats.as_format(format), as_shape(shape)
    c0 = formats.resolve_c0(format, storage.dtype, c0)
    expected = formats.storage_shape(format, shape, c0)
    if min(shape, default=0) < 0 or storage.shape != expected:
        raise GeValueError(f"{format} stores shape {shape} as {expected}, not {storage.shape}")
    if storage.blocked or not (format is ND or storage.dense()):
        raise GeValueError(f"the storage of a {format} tensor must be dense")
    order = formats.AXIS_ORDERS.get(format)
    cdef Tensor result = storage.alias() if order is None else storage.transpose(*map(order.index, range(4)))
    result.format, result.c0 = format, c0
    if format.blocked:
        result.blocked, result.origin_shape = True, shape
    return result


def stored_bytes(Tensor source not None):
    """Return the storage as a flat ndarray of bytes, which is a copy only if it has to be."""
    stored = source.storage().to("cpu")
    return (stored if stored.is_dense else stored.copy()).reshape(-1).view("uint8").numpy()


def unpickle_tensor(data, dtype, shape, format, c0, device, readonly):
    storage_shape = formats.storage_shape(formats.as_format(format), shape, c0)
    stored = share(np.frombuffer(data, np.uint8)).view(dtype).reshape(storage_shape)
    if stored.readonly and not readonly:
        stored = stored.copy()
    return wrap_storage(stored, format, shape, c0).to(device)


cdef Tensor try_share(value, str name):
    """Return a tensor over the memory of `value`, or None if it has none that a tensor can describe."""
    if type(value) is Tensor:
        return <Tensor>value
    cdef Tensor result = Tensor.__new__(Tensor)
    if not is_ndarray(value):
        if value is None:
            raise MissingArgumentError(f"{name} is None")
        if speaks_dlpack(value):
            import_dlpack(result, value)
            return result
        if hasattr(type(value), "__ge_tensor__"):  # RtTensor and GeTensor
            return value.__ge_tensor__()
        if hasattr(value, "__cuda_array_interface__"):
            proxy, device = hook("import_cuda_array")(value)
            import_ndarray(result, proxy)
            result.block.device, result.block.on_host = device, False
            return result
        if isinstance(value, np.generic) or not PyObject_CheckBuffer(value):
            return None
        value = np.asarray(memoryview(value))
    if type(value) is not np.ndarray and isinstance(value, np.ma.MaskedArray):  # np.ma is slow to import.
        raise GeTypeError(f"{name} is a masked array, and the mask would be lost: use filled()")
    if not is_native(value):
        return None
    try:
        import_ndarray(result, value)
    except GeTypeError as error:
        raise GeTypeError(f"{name}: {error}") from None
    return result


cpdef Tensor share(object array, str name="the array"):
    """Return a tensor that shares the memory of `array`, or raise: a write to it is never lost in a copy."""
    cdef Tensor result = try_share(array, name)
    if result is None:
        what = "is big-endian" if is_ndarray(array) else f"is a {type(array).__name__}"
        raise GeTypeError(f"{name} {what}, which has no memory that a tensor can share")
    return result


cpdef Tensor as_tensor(object value, str name="the array"):
    """Return a tensor that shares the memory of `value`, or failing that holds its values."""
    cdef Tensor result = try_share(value, name)
    return result if result is not None else convert(value, None, name)


cdef Tensor convert(value, numpy_dtype, str name):
    try:
        array = np.asarray(value, numpy_dtype)
    except (OverflowError, TypeError, ValueError) as error:
        raise from_numpy(error, f"cannot make a tensor of {name}") from None
    return share(array if is_native(array) else array.astype(array.dtype.newbyteorder()), name)


def tensor(array, *, dtype=None, device=None):
    """Return a Tensor that shares the memory of a NumPy array, a buffer or a DLPack object.

    Python numbers and lists, big-endian data, another `dtype` and another `device` each make a copy.
    """
    if dtype is None and device is None:
        return as_tensor(array)
    cdef DType target = None if dtype is None else as_dtype(dtype)
    cdef Tensor result = try_share(array, "the array")
    if result is None:
        # Without the dtype, NumPy would read a mix of small and very large Python integers as floats.
        exact = target is not None and target.kind in "iu" and isinstance(array, (int, list, tuple))
        result = convert(array, target.to_numpy() if exact else None, "the array")
    if target is not None and target is not result.dtype:
        result = result.astype(target)
    return result if device is None else result.to(device)
