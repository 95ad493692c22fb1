"""Tensors as operands of Python and NumPy. Eager arithmetic is all NumPy's, and so are its results."""

cimport cython

import operator

import numpy as np

from geruntime.core.sealing cimport seal
from geruntime.core.strided cimport MAX_RANK, Strided

from geruntime.core.errors import GeTypeError, GeValueError


@cython.no_gc
cdef class Operators(Strided):
    """The base of Tensor that gives it an ndarray's operators, its printing and its conversions to Python numbers."""

    cdef object values(self):
        """Return the values as an ndarray, widened where NumPy may lack the dtype."""
        return (self.astype("float32") if self.dtype == "hifloat8" else self).numpy()

    def tolist(self):
        """Return the values as nested lists of Python numbers."""
        return self.values().tolist()

    def item(self):
        """Return the only element as a Python number."""
        if self.size != 1:
            raise GeValueError(f"a tensor of shape {self.shape} is not a single number")
        return self.values().item()

    def __bool__(self):
        return bool(self.item())

    def __int__(self):
        return int(self.item())

    def __float__(self):
        return float(self.item())

    def __complex__(self):
        return complex(self.item())

    def __round__(self, ndigits=None):
        return round(self.item(), ndigits)

    def __index__(self):
        if self.rank or self.dtype.kind not in "iu":
            raise GeTypeError(f"a {self.dtype} tensor of shape {self.shape} is not an integer")
        return self.item()

    def __repr__(self):
        details = [f"dtype={self.dtype}"]
        if not 0 < self.size <= np.get_printoptions()["threshold"]:
            details.insert(0, f"shape={self.shape}")
        if self.format != "ND":
            details.append(f"format={self.format!r}")
        if not self.block.on_host:
            details.append(f"device={self.device!r}")
        values = np.array2string(self.values(), separator=", ", prefix="Tensor(")
        return f"Tensor({values}, {', '.join(details)})"

    def __format__(self, spec):
        return format(self.item(), spec) if spec else str(self)

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        outputs = options.get("out", ())
        for other in inputs + outputs:
            if overrides_ufuncs(other):
                result = other.__array_ufunc__(ufunc, method, *inputs, **options)
                if result is not NotImplemented:
                    return result
        arrays = {name: to_arrays(value) for name, value in options.items()}
        results = getattr(ufunc, method)(*to_arrays(inputs), **arrays)
        if not outputs:
            return results
        pairs = zip(outputs, results if len(outputs) > 1 else (results,))
        results = tuple([output if isinstance(output, Operators) else result for output, result in pairs])
        return results if len(outputs) > 1 else results[0]

    def __array_function__(self, function, types, args, options):
        others = [kind for kind in types if not issubclass(kind, (Operators, np.ndarray))]
        for other in leaves((args, tuple(options.values()))) if others else ():
            if type(other) in others:
                result = other.__array_function__(function, types, args, options)
                if result is not NotImplemented:
                    return result
        arrays = {name: to_arrays(value) for name, value in options.items()}
        if all([kind is np.ndarray or issubclass(kind, Operators) for kind in types]):
            # Dispatching again would never end if a tensor hides in some other kind of sequence.
            function = getattr(function, "_implementation", function)
        return function(*to_arrays(args), **arrays)

    def __neg__(self):
        return -np.asarray(self)

    def __pos__(self):
        return +np.asarray(self)

    def __abs__(self):
        return abs(np.asarray(self))

    def __invert__(self):
        return ~np.asarray(self)

    def __contains__(self, value):
        return value in np.asarray(self)

    def __richcmp__(self, other, int comparison):
        operation, ufunc = COMPARISONS[comparison]
        return binary(operation, ufunc, self, other)

    def __divmod__(self, other):
        return binary(divmod, np.divmod, self, other)

    def __rdivmod__(self, other):
        return binary(divmod, np.divmod, other, self)

    def __add__(self, other):
        return binary(operator.add, np.add, self, other)

    def __radd__(self, other):
        return binary(operator.add, np.add, other, self)

    def __iadd__(self, other):
        return in_place(np.add, self, other)

    def __sub__(self, other):
        return binary(operator.sub, np.subtract, self, other)

    def __rsub__(self, other):
        return binary(operator.sub, np.subtract, other, self)

    def __isub__(self, other):
        return in_place(np.subtract, self, other)

    def __mul__(self, other):
        return binary(operator.mul, np.multiply, self, other)

    def __rmul__(self, other):
        return binary(operator.mul, np.multiply, other, self)

    def __imul__(self, other):
        return in_place(np.multiply, self, other)

    def __matmul__(self, other):
        return binary(operator.matmul, np.matmul, self, other)

    def __rmatmul__(self, other):
        return binary(operator.matmul, np.matmul, other, self)

    def __imatmul__(self, other):
        return in_place(np.matmul, self, other)

    def __truediv__(self, other):
        return binary(operator.truediv, np.divide, self, other)

    def __rtruediv__(self, other):
        return binary(operator.truediv, np.divide, other, self)

    def __itruediv__(self, other):
        return in_place(np.divide, self, other)

    def __floordiv__(self, other):
        return binary(operator.floordiv, np.floor_divide, self, other)

    def __rfloordiv__(self, other):
        return binary(operator.floordiv, np.floor_divide, other, self)

    def __ifloordiv__(self, other):
        return in_place(np.floor_divide, self, other)

    def __mod__(self, other):
        return binary(operator.mod, np.remainder, self, other)

    def __rmod__(self, other):
        return binary(operator.mod, np.remainder, other, self)

    def __imod__(self, other):
        return in_place(np.remainder, self, other)

    def __pow__(self, other):
        return binary(operator.pow, np.power, self, other)

    def __rpow__(self, other):
        return binary(operator.pow, np.power, other, self)

    def __ipow__(self, other):
        return in_place(np.power, self, other)

    def __lshift__(self, other):
        return binary(operator.lshift, np.left_shift, self, other)

    def __rlshift__(self, other):
        return binary(operator.lshift, np.left_shift, other, self)

    def __ilshift__(self, other):
        return in_place(np.left_shift, self, other)

    def __rshift__(self, other):
        return binary(operator.rshift, np.right_shift, self, other)

    def __rrshift__(self, other):
        return binary(operator.rshift, np.right_shift, other, self)

    def __irshift__(self, other):
        return in_place(np.right_shift, self, other)

    def __and__(self, other):
        return binary(operator.and_, np.bitwise_and, self, other)

    def __rand__(self, other):
        return binary(operator.and_, np.bitwise_and, other, self)

    def __iand__(self, other):
        return in_place(np.bitwise_and, self, other)

    def __or__(self, other):
        return binary(operator.or_, np.bitwise_or, self, other)

    def __ror__(self, other):
        return binary(operator.or_, np.bitwise_or, other, self)

    def __ior__(self, other):
        return in_place(np.bitwise_or, self, other)

    def __xor__(self, other):
        return binary(operator.xor, np.bitwise_xor, self, other)

    def __rxor__(self, other):
        return binary(operator.xor, np.bitwise_xor, other, self)

    def __ixor__(self, other):
        return in_place(np.bitwise_xor, self, other)


seal(Operators)

# In the order of Py_LT to Py_GE.
cdef tuple COMPARISONS = (
    (operator.lt, np.less), (operator.le, np.less_equal), (operator.eq, np.equal),
    (operator.ne, np.not_equal), (operator.gt, np.greater), (operator.ge, np.greater_equal),
)
cdef tuple SEQUENCES = (list, tuple)
cdef object NDARRAY_OVERRIDE = np.ndarray.__array_ufunc__


cdef bint overrides_ufuncs(value) except -1:
    """Whether `value` is another library's array, or a traced value, which should see a tensor as it is."""
    override = getattr(type(value), "__array_ufunc__", None)
    return override is not None and override is not NDARRAY_OVERRIDE and not isinstance(value, Operators)


cdef object binary(operation, ufunc, left, right):
    if getattr(type(right), "__array_ufunc__", True) is None:
        return NotImplemented
    if overrides_ufuncs(left) or overrides_ufuncs(right):
        return ufunc(left, right)
    return operation(to_arrays(left), to_arrays(right))


cdef object in_place(ufunc, Operators target, other):
    if target.readonly:
        raise GeValueError("the tensor is read-only")
    if not target.blocked:
        return ufunc(target, other, out=(target,))
    values = np.array(target)
    target[...] = ufunc(values, other, out=(values,))
    return target


cdef object to_arrays(value):
    """Replace each tensor in nested sequences by its ndarray."""
    if isinstance(value, Operators):
        return np.asarray(value)
    if not isinstance(value, SEQUENCES) or not any([isinstance(leaf, Operators) for leaf in leaves(value)]):
        return value
    items = [to_arrays(item) for item in value]
    return tuple(items) if isinstance(value, tuple) else items


cdef list leaves(value, int depth=0):
    if not isinstance(value, SEQUENCES):
        return [value]
    if depth > 2 * MAX_RANK:
        raise GeValueError("a list is nested more deeply than any array, or contains itself")
    return [leaf for item in value for leaf in leaves(item, depth + 1)]
