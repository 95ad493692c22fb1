from libc.stdint cimport int64_t

ctypedef void (*ChunkBody)(void *context, int64_t chunk, int worker) noexcept nogil
ctypedef void (*IdleBody)(void *context) noexcept nogil

# Calls `body` once for each chunk and returns when all are done. The caller takes part as worker 0, and
# `worker < max_workers`. A nested call, or one made while the pool serves another caller, runs inline.
cdef void parallel_for(int64_t chunks, int max_workers, ChunkBody body, void *context) noexcept nogil

# The same, and the caller calls `idle` every 50 ms for as long as it only waits for the others.
cdef void parallel_for_or_idle(
    int64_t chunks, int max_workers, ChunkBody body, IdleBody idle, void *context
) noexcept nogil

cdef int thread_count() noexcept nogil
