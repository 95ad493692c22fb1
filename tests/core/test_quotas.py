import os

import pytest

from geruntime.core.quotas import usable_cpus, usable_memory

MIB = 1 << 20


def container(root, membership, files):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    if membership:
        contents["proc/self/cgroup"] = membership
    for name, text in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


TWO_CPUS = {"cpu,cpuacct/cpu.cfs_quota_us": 200, "cpu,cpuacct/cpu.cfs_period_us": 100}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "1600000 100000"}, 8),
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "400000 100000"}, 1),
        ("4:cpu,cpuacct:/x", TWO_CPUS, 2),
        ("5:cpuset:/\n4:cpuacct,cpu:/docker/x", TWO_CPUS, 2),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100}, 8),
        (None, {}, 8),
    ],
)
def test_cpus_follow_affinity_and_quota(membership, files, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(8), raising=False)
    assert usable_cpus(container(tmp_path, membership, files)) == expected


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"memory.max": 512 * MIB, "memory.high": "max"}, 512 * MIB),
        ("0::/a/b", {"a/memory.high": 256 * MIB, "a/b/memory.max": 512 * MIB}, 256 * MIB),
        ("9:memory:/docker/x\n0::/", {"memory/memory.limit_in_bytes": 512 * MIB}, 512 * MIB),
        ("9:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, None),
        ("0::/", {"memory.max": "max"}, None),
    ],
)
def test_memory_follows_the_tightest_limit(membership, files, expected, tmp_path):
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert usable_memory(container(tmp_path, membership, files)) == (expected or installed)
