"""Finds and reads the model file that a user names."""

from importlib.util import find_spec
from pathlib import Path

from geruntime.core.errors import GeRuntimeError, GeValueError
from geruntime.graph.ir import Graph, GraphFamily
from geruntime.onnx import from_onnx

HUB_PREFIX = "hf://"


def import_onnx(name: str) -> Graph | GraphFamily:
    """Return the graph of the ONNX file that `name` means."""
    return from_onnx(_locate(name))


def _locate(name: str) -> Path:
    """Return a local path. `hf://OWNER/REPOSITORY/FILE` is downloaded once, with the hub client's progress bar."""
    if not name.startswith(HUB_PREFIX):
        return Path(name).expanduser()
    parts = name.removeprefix(HUB_PREFIX).split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise GeValueError(f"expected {HUB_PREFIX}OWNER/REPOSITORY/FILE, got {name!r}")
    if find_spec("huggingface_hub") is None:
        raise GeRuntimeError(f"{HUB_PREFIX} needs the Hugging Face client: pip install huggingface_hub")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download("/".join(parts[:2]), parts[2]))
    except (OSError, ValueError) as error:
        raise GeRuntimeError(f"cannot download {name}: {error}") from None
