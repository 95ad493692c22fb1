from enum import IntEnum

class Limit(IntEnum):
    MAX_COPY_RANK = 8

__pyx_capi__: dict[str, object]
