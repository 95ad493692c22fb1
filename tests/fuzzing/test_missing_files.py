"""All that reads or writes a file fails alike: with a GeError that is also the OSError of `open`."""

import os
import pickle
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path

import numpy as np
import onnx
import pytest

import geruntime as ge
from geruntime.frontends.cli import main
from tests.onnx.onnx_support import parse

X = np.float32([1, 2])
NET = parse("(float[2] x) => (y) { y = Add(x, w) }", w=X)
NOBODY = 65534

UNREACHABLE = {
    "nowhere/f.npy": "there is no folder nowhere",
    "folder.npy": "it is a folder",
    "x.npy/f.npy": "Not a directory",
    "loop.npy": "Too many levels",
    "f" * 300 + ".npy": "File name too long",
    "sealed/f.npy": "Permission denied",
}
FAULTS = {
    "read": UNREACHABLE | {"absent.npy": "No such file", "secret.npy": "Permission denied"},
    "write": UNREACHABLE | {"frozen.npy": "it is read-only", "frozen/f.npy": "its folder is read-only"},
}


@contextmanager
def unprivileged():
    """No permission stops root."""
    user = os.geteuid()
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)


@pytest.fixture(autouse=True)
def files():
    # Only its owner can reach tmp_path.
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path(folder).chmod(0o777)
        onnx.save(NET, "net.onnx")
        np.save("x.npy", X)
        Path("loop.npy").symlink_to("loop.npy")
        for name, mode in {"folder.npy": 0o777, "frozen": 0o555, "sealed": 0}.items():
            Path(name).mkdir(mode)
        for name, mode in {"frozen.npy": 0o444, "secret.npy": 0}.items():
            Path(name).touch(mode)
        yield


@pytest.fixture
def calls():
    model = ge.compile(ge.from_onnx(NET))
    writers = [lambda path: ge.save(path, {"x": X}), model.save, model.profile({"x": X}).save]
    readers = [ge.load, ge.load_model, ge.from_onnx]
    return {"read": readers, "write": writers}


def assert_fails_as_open_does(call, path, action):
    with unprivileged():
        with pytest.raises(ge.GeError, match=f"^cannot {action} .*{path}: {FAULTS[action][path]}") as caught:
            call(path)
        with pytest.raises(OSError, match=path) as expected:
            Path(path).open(action[0])  # noqa: SIM115
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert isinstance(error, expected.type)
        assert (error.errno, str(error)) == (expected.value.errno, str(caught.value))
        assert error.filename.endswith(path)


@pytest.mark.parametrize("action", FAULTS)
def test_the_library(calls, action):
    before = sorted(Path().iterdir())
    for call in calls[action]:
        for path in FAULTS[action]:
            assert_fails_as_open_does(call, path, action)
    assert sorted(Path().iterdir()) == before


@pytest.mark.parametrize("path", ["absent.npy", "folder.npy", "secret.npy", "sealed/f.npy"])
def test_an_onnx_models_external_data(path):
    model = onnx.ModelProto.FromString(NET.SerializeToString())
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], path, length=0)
    model.graph.initializer[0].dims[:] = [0]
    model.graph.initializer[0].ClearField("raw_data")
    Path("net.onnx").write_bytes(model.SerializeToString())
    assert_fails_as_open_does(lambda _: ge.from_onnx("net.onnx"), path, "read")


@pytest.mark.parametrize(
    ("command", "action"),
    [
        ("info {}", "read"),
        ("run net.onnx {}", "read"),
        # The output is checked before the model is read.
        ("run absent.onnx x.npy -o {}", "write"),
        ("report absent.onnx -o {}", "write"),
    ],
)
def test_the_command_line(command, action, capsys):
    assert main(["run", "net.onnx", "x.npy"]) == 0  # imports and compiles while it has the right to
    for path, reason in FAULTS[action].items():
        with unprivileged():
            assert main(command.format(path).split()) == 1
        assert capsys.readouterr().err.startswith(f"geruntime: cannot {action} {path}: {reason}")


@pytest.mark.parametrize(
    ("path", "builtin"),
    [(None, TypeError), (3, TypeError), ("", ValueError), ("a\0b", ValueError), ("\ud800", ValueError)],
    ids=ascii,
)
def test_what_is_no_path(calls, path, builtin):
    for call in calls["read"] + calls["write"]:
        with pytest.raises(builtin, match=r"path|no file can have the name") as caught:
            call(path)
        assert caught.value.status == 161002
