"""The sizes that the compiler must share with the prebuilt kernels, read from their headers."""

cdef extern from "prebuilt.h":
    enum: GE_CACHE_LINE

cdef extern from "product.h":
    enum: GE_PANEL_COLUMNS, GE_SLICE_K, GE_LEFT_PITCH, GE_BLOCK_ROWS
    enum: GE_FEW_ROWS, GE_GROUP_PANELS, GE_CHUNK, GE_CHUNK_BYTES

CACHE_LINE = GE_CACHE_LINE
PANEL_COLUMNS = GE_PANEL_COLUMNS
SLICE_K = GE_SLICE_K
LEFT_PITCH = GE_LEFT_PITCH
BLOCK_ROWS = GE_BLOCK_ROWS
FEW_ROWS = GE_FEW_ROWS
GROUP_PANELS = GE_GROUP_PANELS
CHUNK = GE_CHUNK
CHUNK_BYTES = GE_CHUNK_BYTES
