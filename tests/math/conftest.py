import platform

import pytest
from math_harness import EMULATOR, Harness, register_bytes

NATIVE = ["-march=native" if platform.machine() == "x86_64" else "-mcpu=native"]


@pytest.fixture(scope="session", params=["native-4", "native-8", "baseline-4", "baseline-8"])
def harness(request, tmp_path_factory):
    """A build for this processor or any of its family, with lanes of 4 or of 8 bytes filling a register."""
    target, lane_bytes = request.param.split("-")
    if target == "native" and EMULATOR:
        pytest.skip("a cross compiler has no native target")
    flags = NATIVE if target == "native" else []
    return Harness(tmp_path_factory.mktemp(request.param), flags, register_bytes(flags) // int(lane_bytes))
