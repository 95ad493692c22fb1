/* Reads the tiling data, the units of both launches and each operand with its size, and writes the operands back. */
#include <stdio.h>
#include <stdlib.h>

#include "attention.c"

enum { OPERANDS = GE_FILL + 1, TILE_BYTES = 1 << 20 };

static void *read_bytes(int64_t count) {
    void *bytes = aligned_alloc(64, ceil_div(count + 1, 64) * 64);
    if (fread(bytes, 1, count, stdin) != (size_t)count) exit(1);
    return bytes;
}

int main(void) {
    const int64_t *tiling = read_bytes(sizeof(ge_attention)), *units = read_bytes(2 * sizeof *units);
    const int64_t *sizes = read_bytes(OPERANDS * sizeof *sizes);
    void *operands[OPERANDS];
    for (int i = 0; i < OPERANDS; i++) operands[i] = read_bytes(sizes[i]);
    const ge_launch launch = {operands, tiling};
    char *tiles = aligned_alloc(64, TILE_BYTES);
    for (int64_t unit = 0; unit < units[0]; unit++) GE_OF_VARIANT(GE_JOIN(ge_attend, REGISTER))(&launch, unit, tiles);
    for (int64_t unit = 0; unit < units[1]; unit++)
        GE_OF_VARIANT(GE_JOIN(ge_join_spans, REGISTER))(&launch, unit, tiles);
    fwrite(operands[GE_RESULT], 1, sizes[GE_RESULT], stdout);
}
