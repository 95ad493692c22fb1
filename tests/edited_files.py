"""Writes files that geruntime never would."""

import json
import zlib

import geruntime as ge
from geruntime.runtime.tensor_files import load_with_metadata


def write_safetensors(path, header, data):
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def edit_model(source, target, change):
    """Copy a model file with its description changed, and its checksum made to match."""
    tensors, metadata = load_with_metadata(source)
    document = json.loads(metadata["geruntime.model"])
    change(document)
    text = json.dumps(document)
    metadata |= {"geruntime.model": text, "geruntime.crc32": str(zlib.crc32(text.encode()))}
    ge.save(target, tensors, metadata=metadata)
    return target
