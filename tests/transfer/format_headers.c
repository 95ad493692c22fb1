/* Uses the number-format headers as a generated kernel does, for test_format_headers.py. */
#include "formats.h"
#include "kernels.h"

#define EACH_TURN \
    for (int64_t i = 0, n; n = count - i < GE_LANES ? count - i : GE_LANES, i < count; i += GE_LANES)

#define DEFINE(T, REG, BYTES, ...)                                                                  \
    void from_float64_##T(char *dst, const double *src, int64_t count) {                            \
        EACH_TURN ge_store_##T(dst + i * BYTES, ge_##T##_from_f64(ge_load_float64(src + i, n)), n); \
    }                                                                                               \
    void spread_##T(char *dst, const char *src, int64_t count) {                                    \
        EACH_TURN ge_store_strided_##T(dst + 3 * i * BYTES, 3, ge_load_##T(src + i * BYTES, n), n); \
    }                                                                                               \
    void reverse_##T(char *dst, const char *src, int64_t count) {                                   \
        EACH_TURN ge_store_##T(dst + i * BYTES, ge_load_strided_##T(src - i * BYTES, -1, n), n);    \
    }                                                                                               \
    void fill_##T(char *dst, const char *src, int64_t count) {                                      \
        EACH_TURN ge_store_##T(dst + i * BYTES, ge_load_splat_##T(src), n);                         \
    }

GE_EACH_DTYPE(DEFINE, )
