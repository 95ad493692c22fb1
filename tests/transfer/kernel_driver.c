/* Calls the prebuilt kernels without Python, for test_neon_kernels.py. Bytes come in and go out on the standard streams.
 *
 *   cast SOURCE COUNT                   casts to every dtype in turn, first plainly and then saturating
 *   move SIZE UNIT [EXTENT DST SRC]...  moves a box from the middle of SIZE bytes to the middle of as many zeros
 *   stream SIZE OFFSET                  copies all but OFFSET bytes at each end
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dispatch.h"

#define BYTES_OF(T, REG, BYTES, ...) BYTES,
static const int itemsizes[] = {GE_EACH_DTYPE(BYTES_OF, )};

static char *read_bytes(size_t size) {
    char *bytes = malloc(size);
    if (fread(bytes, 1, size, stdin) != size) exit(1);
    return bytes;
}

static void cast(const Kernels *kernels, const char *name, int64_t count) {
    int source = 0;
    while (strcmp(ge_dtype_names[source], name)) source++;
    char *src = read_bytes(count * itemsizes[source]), *dst = malloc(count * 16);
    for (int saturate = 0; saturate < 2; saturate++) {
        for (int target = 0; target < GE_DTYPE_COUNT; target++) {
            CastLoop narrow = (*kernels->narrow_casts)[target][source];
            (narrow ? narrow : (*kernels->wide_casts)[target][source])(dst, src, count, saturate);
            fwrite(dst, itemsizes[target], count, stdout);
        }
    }
}

int main(int count, char **words) {
    const Kernels *kernels = ge_variants[ge_supported_variant_count() - 1];
    if (strcmp(kernels->name, "neon")) return 1;
    if (!strcmp(words[1], "cast")) {
        cast(kernels, words[2], atol(words[3]));
        return 0;
    }
    int64_t size = atol(words[2]), number = atol(words[3]);
    char *src = read_bytes(size), *dst = calloc(size, 1);
    if (!strcmp(words[1], "stream")) {
        kernels->stream(dst + number, src + number, size - 2 * number);
        kernels->fence();
    } else {
        Axis axes[GE_MAX_AXES];
        int rank = 0;
        for (char **word = words + 4; word < words + count; word += 3)
            axes[rank++] = (Axis){atol(word[0]), atol(word[1]), atol(word[2])};
        kernels->move(dst + size / 2, src + size / 2, axes, rank, number);
    }
    fwrite(dst, 1, size, stdout);
}
