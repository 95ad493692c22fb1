/* Copies of 4, 8 or 16 aligned bytes from global to shared memory, which go on while the thread does. */
#ifndef GE_CUDA_ASYNC_COPY_H
#define GE_CUDA_ASYNC_COPY_H

template <int BYTES> GE_INLINE void ge_start_copy(void *shared, const void *global) {
#if __CUDA_ARCH__ >= 800
    const uint32_t to = (uint32_t)__cvta_generic_to_shared(shared);
    const uint64_t from = __cvta_generic_to_global(global);
    if constexpr (BYTES == 16) asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
    else asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(to), "l"(from), "n"(BYTES) : "memory");
#else
    *(ge_vector<uint32_t, BYTES / 4> *)shared = *(const ge_vector<uint32_t, BYTES / 4> *)global;
#endif
}

/* Waits for the copies that this thread has started. */
GE_INLINE void ge_finish_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#else
    asm volatile("" ::: "memory");
#endif
}

#endif
