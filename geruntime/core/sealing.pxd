from cpython.object cimport PyObject
from cpython.type cimport PyType_Modified


cdef extern from "Python.h":
    ctypedef struct TypeObject "PyTypeObject":
        PyObject *tp_dict


cdef inline int seal(type kind) except -1:
    """Make Python's `kind.__new__(kind)` raise.

    Cython turns that same expression into a call of the type's slot, which stays as it is.
    """
    from geruntime.core.errors import refuse_blank_object
    (<dict>(<TypeObject *>kind).tp_dict)["__new__"] = staticmethod(refuse_blank_object)
    PyType_Modified(kind)
    return 0
