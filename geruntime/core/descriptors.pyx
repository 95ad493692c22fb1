"""RtTensor and GeTensor: a descriptor, and optionally dense data shared with a Tensor."""

cimport cython
from libc.stdint cimport uintptr_t

import math
from copy import deepcopy
from enum import StrEnum
from functools import partial

from geruntime.core.dtypes cimport as_dtype
from geruntime.core.memory cimport MemBlock
from geruntime.core.strided cimport as_shape
from geruntime.core.tensor cimport Tensor, allocate, as_tensor

from geruntime.core import formats
from geruntime.core.errors import GeTypeError, GeValueError
from geruntime.core.hooks import hook
from geruntime.core.lists import map_items
from geruntime.core.tensor import CONVERSIONS as _CONVERSIONS, wrap_storage

VARYING = -1
cdef tuple OPTIONS = ("format", "storage_shape", "origin_format", "c0", "placement")


class Placement(StrEnum):
    """Where a tensor's data is, or is to be. A placement equals its name."""

    HOST = "host"
    DEVICE = "device"
    UNSET = "unset"


@cython.no_gc_clear
cdef class Described:
    """What RtTensor and GeTensor have in common. The constructor makes a descriptor with no data."""

    def __init__(
        self, shape, dtype, *, format="ND", storage_shape=None, origin_format=None, c0=None, placement="host"
    ):
        if self.block is not None:
            raise GeValueError("a tensor that has data cannot be described anew")
        if placement not in list(Placement):
            raise GeValueError(f"unknown placement {placement!r}; the placements are {', '.join(Placement)}")
        self.placement = Placement(placement)
        self.dtype, self.shape, self.format = as_dtype(dtype), as_shape(shape), formats.as_format(format)
        self.origin_format = self.format.origin if origin_format is None else formats.as_format(origin_format)
        self.c0 = formats.resolve_c0(self.format, self.dtype, c0)
        if storage_shape is None:
            storage_shape = formats.storage_shape(self.format, tensor_shape(self), self.c0)
        self.storage_shape = as_shape(storage_shape)
        # A GeTensor is known before its sizes are, but blocks cannot be counted without them.
        least = VARYING if type(self) is GeTensor and not self.format.blocked else 0
        for lengths in (self.shape, self.storage_shape):
            if min(lengths, default=0) < least:
                raise GeValueError(f"shape {lengths} has a negative length")

    def __dealloc__(self):
        if self.block is not None and not self.borrowed:
            self.block.release()

    cdef void attach(self, MemBlock block, char *data, bint readonly, bint borrowed) noexcept:
        if not borrowed:
            block.retain()
        self.block, self.data, self.readonly, self.borrowed = block, data, readonly, borrowed
        self.generation = block.generation

    cdef int check_alive(self) except -1:
        if self.block is None:
            raise GeValueError(f"{self!r} is only a descriptor, and has no data")
        if not self.has_data:
            raise GeValueError(f"the memory that {self!r} borrowed has been freed")
        return 0

    cdef Described convert(self, type kind, bint data, bint borrowed):
        cdef Described result = kind.__new__(kind)
        result.dtype, result.shape, result.storage_shape = self.dtype, self.shape, self.storage_shape
        result.format, result.origin_format, result.c0 = self.format, self.origin_format, self.c0
        result.placement = self.placement
        if data and self.block is not None:
            self.check_alive()
            result.attach(self.block, self.data, self.readonly, borrowed)
        if kind is GeTensor and type(self) is GeTensor:
            (<GeTensor>result).attributes = deepcopy((<GeTensor>self).attributes)
        return result

    @property
    def has_data(self):
        """False for a descriptor alone, and for a borrowed view whose memory has been freed."""
        return self.block is not None and self.generation == self.block.generation

    @property
    def address(self):
        """Where the data starts, or 0 for a descriptor alone."""
        if self.block is not None:
            self.check_alive()
        return <uintptr_t>self.data

    @property
    def nbytes(self):
        """The size of the data that the storage shape calls for."""
        return math.prod(sized(self).storage_shape) * self.dtype.itemsize

    @property
    def use_count(self):
        """How many tensors, views and exported arrays share the memory; 0 if there is none."""
        return self.block._count if self.has_data else 0

    def to_tensor(self):
        """Return a Tensor that shares the data."""
        cdef Tensor storage = Tensor.__new__(Tensor)
        storage.set_dense_layout(self.dtype, sized(self).storage_shape)
        self.check_alive()
        storage.share(self.block, self.data, self.readonly)
        return wrap_storage(storage, self.format, tensor_shape(self), self.c0)

    def to_rt(self, *, data=True):
        """Return an RtTensor with this descriptor that shares the data, or with `data=False` has none."""
        return sized(self).convert(RtTensor, data, False)

    def to_ge(self, *, data=True):
        """Return a GeTensor with this descriptor that shares the data, or with `data=False` has none."""
        return self.convert(GeTensor, data, False)

    def borrow(self):
        """Return an RtTensor that sees the data without keeping it alive."""
        return sized(self).convert(RtTensor, True, True)

    def describe(self):
        """Return the descriptor as a GeTensor that has no data and no placement."""
        cdef Described result = self.convert(GeTensor, False, False)
        result.placement = Placement.UNSET
        return result

    def to_host(self):
        """Return a tensor of the same type over a copy of the data in 64-byte-aligned host memory."""
        cdef Tensor copy = hook("to_host")([self])[0] if self.nbytes else allocate(0, self.dtype)
        return with_data(self, copy)

    def numpy(self):
        """Return what `Tensor.numpy` would."""
        return self.to_tensor().numpy()

    def __array__(self, dtype=None, copy=None):
        return self.to_tensor().__array__(dtype, copy)

    def __ge_tensor__(self):
        return self.to_tensor()

    def __reduce__(self):
        if self.block is not None:
            storage = self.to_tensor().storage() if self.nbytes else allocate(0, self.dtype)
            return with_data, (self.convert(type(self), False, False), storage)
        options = {name: getattr(self, name) for name in OPTIONS}
        attributes = (<GeTensor>self).attributes if type(self) is GeTensor else None
        return unpickle_descriptor, (type(self), self.shape, self.dtype, options, attributes)

    def __repr__(self):
        layout = ""
        if self.format != "ND" or self.storage_shape != self.shape:
            layout = f", format={self.format!r}, storage_shape={self.storage_shape}"
        return f"{type(self).__name__}({self.shape}, {self.dtype}{layout}, placement='{self.placement}')"


@cython.final
@cython.no_gc_clear
cdef class RtTensor(Described):
    """The executor's tensor: dense, with an origin and a storage shape, a format and a placement."""

    @staticmethod
    def share_all(tensors, *, data=True):
        """Return `to_rt` of each tensor or array in a list."""
        return map_items(tensors, lambda item: as_described(item).to_rt(data=data))

    @staticmethod
    def borrow_all(tensors):
        """Return `borrow` of each tensor in a list."""
        return map_items(tensors, borrow_from)


@cython.final
@cython.no_gc_clear
cdef class GeTensor(Described):
    """The compiler's tensor: a descriptor with free-form `attributes`, and data if it is constant.

    An axis of length -1 is one that varies.
    """

    def __cinit__(self):
        self.attributes = {}

    @staticmethod
    def share_all(tensors, *, data=True):
        """Return `to_ge` of each tensor or array in a list."""
        return map_items(tensors, lambda item: as_described(item).to_ge(data=data))

    def clone(self):
        """Return a deep copy."""
        return self.to_ge() if self.block is None else with_data(self, self.to_tensor().storage().copy())


def from_tensor(type kind not None, Tensor source not None, *, data=True, borrowed=False):
    """Return the RtTensor or GeTensor for `source`."""
    if data and not source.storage().is_dense:
        raise GeValueError(
            f"{kind.__name__} is dense, and cannot share shape {source.shape} with strides {source.strides}: "
            "use copy() first"
        )
    placement = Placement.HOST if source.block.on_host else Placement.DEVICE
    cdef Described result = kind(
        source.shape, source.dtype, format=source.format, c0=source.c0, placement=placement
    )
    if data:
        result.attach(source.block, source.data, source.readonly, borrowed)
    return result


_CONVERSIONS.update({kind.__name__: partial(from_tensor, kind) for kind in (RtTensor, GeTensor)})


cdef tuple tensor_shape(Described described):
    return formats.in_tensor_order(described.shape, described.origin_format, described.format)


cdef Described sized(Described described):
    if VARYING in described.shape or VARYING in described.storage_shape:
        raise GeValueError(f"{described!r} has an axis that varies, and so no size")
    return described


cdef object as_described(value):
    return value if isinstance(value, Described) else as_tensor(value)


def borrow_from(value):
    if not isinstance(value, (Tensor, Described)):
        raise GeTypeError(f"only a tensor can lend its memory, not {type(value).__name__}")
    return value.borrow()


def with_data(Described descriptor not None, Tensor storage not None):
    """Return a tensor like `descriptor` whose data is the dense `storage`."""
    if storage.nbytes != descriptor.nbytes or not storage.is_dense:
        raise GeValueError(f"{descriptor!r} needs {descriptor.nbytes} dense bytes")
    cdef Described result = descriptor.convert(type(descriptor), False, False)
    result.attach(storage.block, storage.data, storage.readonly, False)
    result.placement = Placement.HOST if storage.block.on_host else Placement.DEVICE
    return result


def unpickle_descriptor(kind, shape, dtype, options, attributes):
    result = kind(shape, dtype, **options)
    if attributes:
        result.attributes.update(attributes)
    return result
