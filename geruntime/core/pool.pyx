"""The one thread pool that copies and kernels run on."""

from libc.stdint cimport int64_t

from numbers import Integral

from geruntime.core.errors import GeTypeError, GeValueError
from geruntime.core.quotas import usable_cpus


cdef extern from "thread_pool.h" nogil:
    enum: GE_MAX_THREADS
    int ge_own_limit
    void ge_pool_init()
    void ge_parallel_for(int64_t chunks, int max_workers, ChunkBody body, void *context)
    void ge_parallel_for_or_idle(int64_t chunks, int max_workers, ChunkBody body, IdleBody idle, void *context)
    int ge_thread_limit()
    void ge_set_thread_limit(int limit)


cdef void parallel_for(int64_t chunks, int max_workers, ChunkBody body, void *context) noexcept nogil:
    ge_parallel_for(chunks, max_workers, body, context)


cdef void parallel_for_or_idle(
    int64_t chunks, int max_workers, ChunkBody body, IdleBody idle, void *context
) noexcept nogil:
    ge_parallel_for_or_idle(chunks, max_workers, body, idle, context)


cdef int thread_count() noexcept nogil:
    return ge_thread_limit()


def num_threads():
    """Return how many threads a copy or a kernel may use, the calling one included."""
    return ge_thread_limit()


def set_num_threads(n):
    """Let copies and kernels use `n` threads. The default is one for each CPU that the process may use."""
    if not isinstance(n, Integral):
        raise GeTypeError(f"the number of threads must be an integer, not {type(n).__name__}")
    if not 1 <= n <= GE_MAX_THREADS:
        raise GeValueError(f"the number of threads must be from 1 to {GE_MAX_THREADS}, not {n}")
    ge_set_thread_limit(n)


cdef class own_thread_count:
    """A context in which the work of this thread alone uses `n` threads. With 0 it follows `set_num_threads`."""

    cdef int inside, outside

    def __init__(self, n):
        self.inside = min(n, GE_MAX_THREADS)

    def __enter__(self):
        global ge_own_limit
        self.outside, ge_own_limit = ge_own_limit, self.inside

    def __exit__(self, *error):
        global ge_own_limit
        ge_own_limit = self.outside


ge_pool_init()
ge_set_thread_limit(min(usable_cpus(), GE_MAX_THREADS))
