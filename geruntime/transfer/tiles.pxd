from geruntime.transfer.walk cimport Walk


# The two sides must not overlap. It gives up the GIL unless the copy is brief.
cdef int run_walk(const Walk *walk, char *dst, const char *src) except -1
cdef int worker_count(const Walk *walk) noexcept nogil
