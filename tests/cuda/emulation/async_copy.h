/* In place of the header with cp.async. Here nothing arrives until the thread waits for it. */
template <int BYTES> GE_INLINE void ge_start_copy(void *shared, const void *global) {
    emulate_start_copy(shared, global, BYTES);
}
GE_INLINE void ge_finish_copies() { emulate_finish_copies(); }
