"""The facts about a chip that planning needs, from AscendNPU-IR's description of its targets and its instructions."""

from collections.abc import Mapping
from dataclasses import dataclass

from geruntime.compiler.options import Target
from geruntime.core.dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    UINT16,
    UINT32,
    UINT64,
    DType,
)
from geruntime.core.errors import GeValueError


@dataclass(frozen=True, eq=False)
class Chip:
    """One model of NPU."""

    # As the vendor's compiler spells it.
    name: str
    vector_cores: int
    # Each core's Unified Buffer, and the blocks on which its rows must start.
    buffer_bytes: int
    alignment: int
    # The dtypes of each arithmetic instruction, and the pairs that vcast converts in one step.
    instructions: Mapping[str, tuple[DType, ...]]
    casts: frozenset[tuple[DType, DType]]
    # What a kernel computes each dtype in.
    carriers: Mapping[DType, DType]
    # Those that it can hold, but has no arithmetic for.
    stored_only: tuple[DType, ...]

    @property
    def target(self) -> Target:
        """What the schedules are told."""
        return Target(self.alignment, self.buffer_bytes, self.buffer_bytes, queue_slots=2)

    def has(self, dtype: DType) -> bool:
        """Tell whether a tensor on the chip may have this dtype."""
        return dtype in self.carriers or dtype in self.stored_only


_FLOATS, _INTEGERS = (FLOAT16, FLOAT32), (INT16, INT32, INT64)
_BOTH_WAYS = [
    *((FLOAT32, other) for other in (FLOAT16, BFLOAT16, INT16, INT32, INT64)),
    *((FLOAT16, other) for other in (INT8, UINT8, INT16)),
    (INT32, INT64),
]

ASCEND_910B1 = Chip(
    name="Ascend910B1",
    vector_cores=48,
    buffer_bytes=192 * 1024,
    alignment=32,
    instructions={
        **dict.fromkeys(("vadd", "vsub", "vmul", "vmax", "vmin", "vabs"), _FLOATS + _INTEGERS),
        **dict.fromkeys(("vdiv", "vexp", "vln", "vsqrt"), _FLOATS),
        **dict.fromkeys(("vand", "vor"), _INTEGERS),
    },
    casts=frozenset([*_BOTH_WAYS, *((b, a) for a, b in _BOTH_WAYS), (INT32, INT16)]),
    carriers={x: x for x in _FLOATS + _INTEGERS}
    | {BOOL: FLOAT16, BFLOAT16: FLOAT32, INT8: INT16, UINT8: INT16},
    stored_only=(UINT16, UINT32, UINT64),
)

CHIPS = {chip.name.lower(): chip for chip in [ASCEND_910B1]}


def find_chip(target: str) -> Chip:
    """Return the chip that a user's `target=` names."""
    if not isinstance(target, str) or target.lower() not in CHIPS:
        raise GeValueError(f"there is no target {target!r}; the targets are {', '.join(CHIPS)}")
    return CHIPS[target.lower()]
