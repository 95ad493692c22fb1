import errno
import json
import os
import resource
import signal
import stat

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import geruntime as ge
from geruntime.core.atomic_write import replacing
from geruntime.core.dtypes import DTYPES
from geruntime.core.formats import Format, resolve_c0, storage_shape
from geruntime.core.tensor import wrap_storage
from geruntime.runtime.tensor_files import load_with_metadata
from tests.edited_files import write_safetensors
from tests.processes import run_script
from tests.transfer.copy_support import random_array

COMMON_DTYPES = [dtype for dtype in DTYPES if dtype not in ("hifloat8", "complex128")]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


def fingerprint(tensors):
    return {name: (t.dtype, t.shape, t.format, t.c0, t.storage().tobytes()) for name, t in tensors.items()}


def test_every_dtype_and_format_comes_back_bit_for_bit(path):
    tensors = {}
    for dtype in DTYPES:
        for shape in [(), (2, 0, 3), (3, 5)]:
            tensors[f"{dtype} {shape}"] = ge.tensor(random_array(shape, dtype.name)).T
        for format in Format:
            c0 = resolve_c0(format, dtype, 8 if format == "FRACTAL_Z" else None)
            storage = ge.tensor(random_array(storage_shape(format, (2, 3, 1, 5), c0), dtype.name))
            tensors[f"{dtype}/{format}é"] = wrap_storage(storage, format, (2, 3, 1, 5), c0)
    ge.save(path, tensors, metadata={"epoch": "3"})
    loaded, metadata = load_with_metadata(path)
    assert fingerprint(loaded) == fingerprint(tensors)
    assert metadata == {"epoch": "3"}
    assert all(tensor.address % 64 == 0 and not tensor.readonly for tensor in loaded.values())


def test_pytorch_reads_our_files_and_we_read_its(path):
    ours = {dtype.name: ge.tensor(random_array((3, 4), dtype.name)) for dtype in COMMON_DTYPES}
    ge.save(str(path), ours)
    theirs = safetensors.torch.load_file(path)
    assert fingerprint({name: ge.tensor(tensor) for name, tensor in theirs.items()}) == fingerprint(ours)
    other = path.with_name("theirs")
    safetensors.torch.save_file(theirs, other, metadata={"format": "pt"})
    assert fingerprint(ge.load(other)) == fingerprint(ours)


def test_what_the_format_lacks_travels_as_bytes(path):
    wide, codes = np.array([1 + 2j, 3j]), ge.tensor(b"\x08\x10").view("hifloat8")
    ge.save(path, {"wide": wide, "codes": codes, "torch": torch.ones(1)})
    theirs = safetensors.numpy.load_file(path)
    assert (theirs["wide"].shape, theirs["wide"].tobytes()) == ((2, 16), wide.tobytes())
    assert (theirs["codes"].tolist(), theirs["torch"].tolist()) == ([8, 16], [1])


def test_no_tensors(path):
    ge.save(path, {})
    assert ge.load(path) == {}


def test_every_truncation_and_a_surplus_are_reported(path):
    ge.save(path, {"w": np.arange(4.0)})
    whole = path.read_bytes()
    for damaged in [*(whole[:length] for length in range(1, len(whole))), whole + b"\0", b"\xff" * 64]:
        path.write_bytes(damaged)
        with pytest.raises(ge.GeError, match=r"weights\.safetensors is truncated, corrupt or not"):
            ge.load(path)


LAYOUT = {"dtype": "hifloat8", "shape": [4], "format": "ND", "c0": None}


@pytest.mark.parametrize(
    ("entry", "layouts", "message"),
    [
        ({"shape": [5]}, "{}", "corrupt"),
        ({"shape": [2**62, 4]}, "{}", "corrupt"),
        ({"data_offsets": [4, 0]}, "{}", "corrupt"),
        ({"dtype": "F4", "shape": [8]}, "{}", "'w' has the unknown dtype F4"),
        ({}, "{", "metadata is wrong"),
        ({}, "[]", "metadata is wrong"),
        ({}, json.dumps({"w": {}}), "metadata is wrong"),
        ({}, json.dumps({"w": LAYOUT | {"shape": [400]}}), "metadata is wrong"),
        ({}, json.dumps({"w": LAYOUT | {"shape": [-1]}}), "metadata is wrong"),
        ({}, json.dumps({"w": LAYOUT | {"shape": [2**70]}}), "metadata is wrong"),
        ({}, json.dumps({"w": LAYOUT | {"format": "FRACTAL_NZ", "c0": 0}}), "metadata is wrong"),
        ({"dtype": "I8"}, json.dumps({"w": LAYOUT}), "hifloat8 is stored as int8"),
    ],
)
def test_a_header_that_lies_is_reported(path, entry, layouts, message):
    described = {"dtype": "U8", "shape": [4], "data_offsets": [0, 4]} | entry
    write_safetensors(path, {"__metadata__": {"geruntime": layouts}, "w": described}, b"abcd")
    with pytest.raises(ge.GeError, match=message):
        ge.load(path)


def test_a_write_that_fails_half_way_leaves_the_old_file(path):
    ge.save(path, {"w": np.ones(2)})
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 22, limits[1]))
    try:
        with pytest.raises(ge.GeError, match=r"cannot write .*weights") as caught:
            ge.save(path, {"w": np.zeros(1 << 20)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(path))
    assert ge.load(path)["w"].tolist() == [1, 1]
    assert list(path.parent.iterdir()) == [path]


def test_saving_keeps_links_and_permissions(path):
    umask = os.umask(0o022)
    try:
        ge.save(path, {"w": [1]})
    finally:
        os.umask(umask)
    assert stat.S_IMODE(path.stat().st_mode) == 0o644
    path.chmod(0o640)
    link = path.with_name("latest")
    link.symlink_to(path)
    loaded = ge.load(link)
    ge.save(link, {"w": loaded["w"] + 1})
    assert (link.is_symlink(), stat.S_IMODE(path.stat().st_mode)) == (True, 0o640)
    assert (loaded["w"].tolist(), ge.load(path)["w"].tolist()) == ([1], [2])


@pytest.mark.parametrize(
    ("tensors", "metadata", "message"),
    [
        ([np.ones(1)], None, "must be a dict"),
        ({1: np.ones(1)}, None, "must be a string"),
        ({"\ud800": np.ones(1)}, None, "UTF-8"),
        ({"w": None}, None, r"tensors\['w'\] is None"),
        ({"__metadata__": np.ones(1)}, None, "reserved"),
        ({}, {"geruntime": ""}, "reserved"),
        ({}, {"epoch": 3}, r"metadata\['epoch'\] must be a string"),
    ],
)
def test_a_refused_save_writes_nothing(path, tensors, metadata, message):
    with pytest.raises(ge.GeError, match=message):
        ge.save(path, tensors, metadata=metadata)
    assert not list(path.parent.iterdir())


def test_only_a_regular_file_is_replaced(path):
    os.mkfifo(path)
    with pytest.raises(ge.GeError, match="not a regular file"):
        ge.save(path, {})
    assert path.is_fifo()


def test_the_next_save_removes_what_a_killed_one_left(tmp_path):
    # Unless it is ignored, the signal for a file that grows too large kills the writer amid the data.
    script = """
        import resource, signal, geruntime as ge
        save, weights = ge.save, ge.zeros(1 << 20)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        save("first.safetensors", {"w": weights})
    """
    assert run_script(script, cwd=tmp_path, check=False).returncode == -signal.SIGXFSZ
    assert list(tmp_path.iterdir())
    ge.save(tmp_path / "second.safetensors", {})
    assert [path.name for path in tmp_path.iterdir()] == ["second.safetensors"]


def test_a_save_leaves_the_draft_of_another_that_is_at_work(tmp_path):
    with replacing(tmp_path / "slow") as draft:
        draft.write_text("whole")
        ge.save(tmp_path / "quick.safetensors", {})
    assert (tmp_path / "slow").read_text() == "whole"


def test_a_path_may_begin_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    ge.save("~/w.safetensors", {"w": [1, 2]})
    assert (
        ge.load("~/w.safetensors")["w"].tolist()
        == ge.load(tmp_path / "w.safetensors")["w"].tolist()
        == [1, 2]
    )
