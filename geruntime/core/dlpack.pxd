from geruntime.core.strided cimport Strided


cdef bint heeds_read_only(bint versioned) except -1
cdef object export_capsule(Strided source, bint versioned, bint copied)
cdef int import_dlpack(Strided target, object producer) except -1
cdef bint speaks_dlpack(object value) except -1
cdef object export_obstacle(Strided source, bint versioned)
