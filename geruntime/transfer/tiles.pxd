from geruntime.transfer.walk cimport Walk


# The two sides must not overlap.
cdef void run_walk(const Walk *walk, char *dst, const char *src) noexcept nogil
cdef int worker_count(const Walk *walk) noexcept nogil
