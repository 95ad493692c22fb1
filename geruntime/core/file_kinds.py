"""Tells what a file is when it is not what was asked for, so that the error can name the cause and the fix."""

import os
import re
from pathlib import Path

_HEAD_BYTES = 256

# What stands in for a file that never arrived.
_STAND_INS = {
    rb"version https://\S+/spec/v1\r?\noid ": (
        "is a Git LFS pointer, not the file that it stands for; run `git lfs pull`, or download the file itself"
    ),
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html[\s>])": (
        "is an HTML page; download the file itself, not the page that shows it or asks you to sign in"
    ),
}
# Each format's name, how a file of it begins, and what reads it.
_FORMATS = {
    "safetensors": (
        rb'(?s).{4}\0{4}\{["}]',
        "is a safetensors file; geruntime.load reads its tensors, and geruntime.load_model a model saved in it",
    ),
    "onnx": (
        rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a][^\0]",
        "is an ONNX model; geruntime.from_onnx reads those, under a name that ends in .onnx",
    ),
    "onnx text": (
        rb"(\xef\xbb\xbf)?\s*[<{]?\s*\"?ir_?[vV]ersion\"?\s*:",
        "is an ONNX model as text; geruntime.from_onnx reads a file whose name ends in .json, .textproto or .onnxtxt",
    ),
    "ort": (
        rb"(?s).{4}ORTM",
        "is in ONNX Runtime's own .ort format; use the .onnx file that it was converted from",
    ),
    "compressed": (rb"\x1f\x8b\x08|\xfd7zXZ\0|BZh\d1AY|\x28\xb5\x2f\xfd", "is compressed; unpack it"),
    "npy": (rb"\x93NUMPY", "is a NumPy file; numpy.load reads those"),
    "zip": (
        rb"PK\x03\x04",
        "is a zip archive, as a .npz file and a PyTorch checkpoint are; export what it holds, or unpack it",
    ),
}


def stand_in(path: str | os.PathLike[str]) -> str | None:
    """Return a message if `path` is a Git LFS pointer or a web page. Raw data can be told from nothing else."""
    return _message(path, _head(Path(path)), _STAND_INS)


def mistaken_file(path: str | os.PathLike[str], *expected: str) -> str | None:
    """Return a message if `path`, which could not be read as one of the formats `expected`, is something else."""
    return _message(path, _head(Path(path)), _signs_of_others(expected))


def mistaken_data(data: bytes, *expected: str) -> str | None:
    """Return what `mistaken_file` would for a file that holds `data`."""
    return _message("the data", data[:_HEAD_BYTES], _signs_of_others(expected))


def _signs_of_others(expected: tuple[str, ...]) -> dict[bytes, str]:
    empty = {rb"\Z": "is empty; its download or export did not finish, so fetch or write it again"}
    return empty | _STAND_INS | dict(entry for name, entry in _FORMATS.items() if name not in expected)


def _head(path: Path) -> bytes | None:
    if not path.is_file():  # reading a pipe again would wait for ever
        return None
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _message(path: object, head: bytes | None, signs: dict[bytes, str]) -> str | None:
    found = (text for sign, text in signs.items() if head is not None and re.match(sign, head))
    return next((f"{path} {text}" for text in found), None)
