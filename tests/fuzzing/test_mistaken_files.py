"""Each loader takes any path, and says what a file is that is not what it reads."""

import io
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy

import geruntime as ge
from geruntime.devices import kernel_cache
from geruntime.frontends.cli import main
from tests.onnx.onnx_support import parse

X = np.float32([1, 2])
NET = parse("(float[2] x) => (y) { y = Add(x, w) }", w=X)
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 90405214\n"


def written(save):
    save(file := io.BytesIO(), X)
    return file.getvalue()


NO_FILE = {
    "pointer": (POINTER, "is a Git LFS pointer.*git lfs pull"),
    "pointer from Windows": (POINTER.replace(b"\n", b"\r\n"), "is a Git LFS pointer"),
    "page": (
        b"\n\n<!DOCTYPE html>\n<html><title>Sign in</title></html>",
        "is an HTML page; download the file",
    ),
    "empty": (b"", "is empty"),
}
FORMATS = {
    "onnx": (NET.SerializeToString(), "is an ONNX model; geruntime.from_onnx"),
    "safetensors": (safetensors.numpy.save({"x": X}), "is a safetensors file; geruntime.load"),
    "npy": (written(np.save), "is a NumPy file"),
    "npz": (written(np.savez), "is a zip archive"),
}


def put(path, contents):
    path.write_bytes(contents)
    return path


def save_with_external_data(path, location):
    model = onnx.ModelProto.FromString(NET.SerializeToString())
    onnx.save(model, path, save_as_external_data=True, location=location, size_threshold=0)
    return path


@pytest.mark.parametrize(
    ("load", "given"),
    [
        (load, given)
        for load, own in {ge.from_onnx: "onnx", ge.load: "safetensors", ge.load_model: "safetensors"}.items()
        for given in NO_FILE | FORMATS
        if given != own
    ],
)
def test_the_loaders(tmp_path, load, given):
    contents, message = (NO_FILE | FORMATS)[given]
    with pytest.raises(ge.GeError, match=f"the file {message}"):
        load(put(tmp_path / "the file", contents))


@pytest.mark.parametrize("given", NO_FILE)
def test_external_data(tmp_path, given):
    path, (contents, message) = save_with_external_data(tmp_path / "net.onnx", "data"), NO_FILE[given]
    put(tmp_path / "data", contents)
    with pytest.raises(ge.GeError, match=f"tensor 'w'.*data {message}"):
        ge.from_onnx(path)


@pytest.mark.parametrize("suffix", ["npy", "npz"])
@pytest.mark.parametrize("given", [*NO_FILE, "onnx", "safetensors"])
def test_the_inputs_of_the_command_line(tmp_path, capsys, suffix, given):
    contents, message = (NO_FILE | FORMATS)[given]
    files = put(tmp_path / "net.onnx", NET.SerializeToString()), put(tmp_path / f"x.{suffix}", contents)
    assert main(["run", *map(str, files)]) == 1
    assert f"x.{suffix} {message.partition('.*')[0]}" in capsys.readouterr().err


@pytest.mark.parametrize("kind", [str, Path])
@pytest.mark.parametrize("name", ["mes modèles (1)", "e\u0301 模型 'a' $x=1, %s"])
def test_any_path_works_everywhere(tmp_path, monkeypatch, kind, name):
    def path(suffix):
        return kind(tmp_path / name / f"{name}{suffix}")

    (tmp_path / name).mkdir()
    monkeypatch.setenv("GERUNTIME_CACHE_DIR", os.fspath(path(" cache")))
    monkeypatch.setattr(kernel_cache, "_loaded", {})
    model = ge.compile(ge.from_onnx(save_with_external_data(path(".onnx"), f"{name}.data")))
    assert any(Path(path(" cache")).rglob("ge_kernel_*"))
    model.save(path(".ge"))
    model.profile({"x": X}).save(path(".json"))
    ge.save(path(".safetensors"), {"x": X})
    assert ge.load_model(path(".ge"))(**ge.load(path(".safetensors"))).tolist() == [2, 4]
    onnx_file, inputs, output = (os.fspath(path(suffix)) for suffix in (".onnx", ".safetensors", ".npy"))
    assert main(["run", onnx_file, inputs, "-o", output]) == 0
    assert np.load(output).tolist() == [2, 4]
