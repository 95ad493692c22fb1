"""What kernels rely on from the C compiler, under the flags that it is given."""

import ctypes

import numpy as np
import pytest

from geruntime.devices.cpu.compiler import CCompiler, compiler_command
from geruntime.devices.cpu.instruction_sets import INSTRUCTION_SETS
from geruntime.transfer import variants

# The stores by lane make GCC vectorize the loop's body, once it has turned the branch into a condition.
TRIPLE_SOME = """
typedef double row __attribute__((vector_size(64), aligned(8)));
void triple_some(double *x, const int *is_wanted, long count) {
    for (long i = 0; i < count; i++, x += 8) {
        row v = *(row *)x;
        if (is_wanted[i]) v = v * 3;
        x[0] = v[0], x[1] = v[1], x[2] = v[2], x[3] = v[3], x[4] = v[4], x[5] = v[5], x[6] = v[6], x[7] = v[7];
    }
}
"""


@pytest.mark.parametrize("variant", variants.SUPPORTED_VARIANTS)
def test_a_scalar_condition_governs_every_lane(variant, tmp_path):
    compiler, library = CCompiler(compiler_command(), INSTRUCTION_SETS[variant].flags), tmp_path / "triple.so"
    compiler.start(TRIPLE_SOME, library).result()
    x, is_wanted = np.ones((3, 8)), np.int32([1, 0, 1])
    ctypes.CDLL(library).triple_some(x.ctypes, is_wanted.ctypes, ctypes.c_long(3))
    assert x.tolist() == [[3] * 8, [1] * 8, [3] * 8]
