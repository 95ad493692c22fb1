"""The 19 element types, and the ways to name one."""

cimport cython

from geruntime.core.sealing cimport seal

import ml_dtypes
import numpy as np

from geruntime.core.errors import GeTypeError, UnsupportedError

# Names, NumPy dtypes and NumPy scalar types, each with the DType that it means.
cdef dict known = {}


@cython.final
cdef class DType:
    """An element type. It equals its name and its NumPy dtype, and prints as the name.

    `kind` is NumPy's letter, except that every float has "f". `code` is the Graph Engine's DataType value.
    """

    def __init__(self, *args, **options):
        raise GeTypeError("there are no other dtypes: give one by its name or its NumPy dtype")

    cdef object to_numpy(self):
        if self._numpy is None:
            bind_numpy(self, import_hifloat8())
        return self._numpy

    @property
    def numpy(self):
        """The NumPy dtype. That of hifloat8 needs the en_dtypes package."""
        return self.to_numpy()

    @property
    def dtype(self):
        """The attribute that NumPy reads, so that a DType works wherever NumPy takes a dtype."""
        return self.to_numpy()

    def __eq__(self, other):
        if isinstance(other, DType):
            return self is other
        if isinstance(other, np.dtype) and not other.isnative:
            return False
        if isinstance(other, (str, np.dtype, type)):
            return self is find(other)
        return NotImplemented

    def __hash__(self):
        return hash(self.name)

    def __reduce__(self):
        return as_dtype, (self.name,)

    def __repr__(self):
        return self.name


seal(DType)


cdef object import_hifloat8():
    try:
        from en_dtypes import hifloat8
    except ImportError:
        raise UnsupportedError(
            "NumPy has no hifloat8 without the en_dtypes package: install geruntime[hifloat8], "
            "or use astype('float32') for the values or view('uint8') for the bits"
        ) from None
    return hifloat8


cdef bind_numpy(DType dtype, scalar_type):
    dtype._numpy = np.dtype(scalar_type)
    known[dtype._numpy] = known[scalar_type] = known[dtype._numpy.name] = dtype


cdef DType define(str name, str kind, int itemsize, int code, scalar_type):
    cdef DType dtype = DType.__new__(DType)
    dtype.name, dtype.kind, dtype.itemsize, dtype.code = name, kind, itemsize, code
    known[name] = dtype
    if scalar_type is not None:
        bind_numpy(dtype, scalar_type)
    return dtype


cdef DType find(spec):
    """Return the DType that `spec` means, or None."""
    if spec is None:  # NumPy would read it as float64.
        return None
    try:
        found = known.get(spec)
        return found if found is not None else known.get(np.dtype(spec).name)
    except (TypeError, ValueError, SyntaxError):
        return None


cpdef DType as_dtype(object spec):
    """Return the DType for a name, a NumPy dtype of either byte order, a scalar type or a DType."""
    if type(spec) is DType:
        return <DType>spec
    cdef DType found = find(spec)
    if found is None and isinstance(spec, np.dtype) and spec.kind == "O":
        raise GeTypeError(
            "unknown dtype object: the elements are Python objects, as with text, None or integers beyond 64 bits; "
            "if they are numbers, convert them with astype"
        )
    if found is None:
        raise GeTypeError(f"unknown dtype {spec!r}; the dtypes are {', '.join(map(str, DTYPES))}")
    return found


BOOL = define("bool", "b", 1, 12, np.bool_)
INT8 = define("int8", "i", 1, 2, np.int8)
INT16 = define("int16", "i", 2, 6, np.int16)
INT32 = define("int32", "i", 4, 3, np.int32)
INT64 = define("int64", "i", 8, 9, np.int64)
UINT8 = define("uint8", "u", 1, 4, np.uint8)
UINT16 = define("uint16", "u", 2, 7, np.uint16)
UINT32 = define("uint32", "u", 4, 8, np.uint32)
UINT64 = define("uint64", "u", 8, 10, np.uint64)
FLOAT16 = define("float16", "f", 2, 1, np.float16)
BFLOAT16 = define("bfloat16", "f", 2, 27, ml_dtypes.bfloat16)
FLOAT32 = define("float32", "f", 4, 0, np.float32)
FLOAT64 = define("float64", "f", 8, 11, np.float64)
COMPLEX64 = define("complex64", "c", 8, 16, np.complex64)
COMPLEX128 = define("complex128", "c", 16, 17, np.complex128)
FLOAT8_E4M3FN = define("float8_e4m3fn", "f", 1, 36, ml_dtypes.float8_e4m3fn)
FLOAT8_E5M2 = define("float8_e5m2", "f", 1, 35, ml_dtypes.float8_e5m2)
FLOAT8_E8M0 = define("float8_e8m0", "f", 1, 37, ml_dtypes.float8_e8m0fnu)
HIFLOAT8 = define("hifloat8", "f", 1, 34, None)

DTYPES = (
    BOOL, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64, FLOAT16, BFLOAT16, FLOAT32, FLOAT64,
    COMPLEX64, COMPLEX128, FLOAT8_E4M3FN, FLOAT8_E5M2, FLOAT8_E8M0, HIFLOAT8,
)
