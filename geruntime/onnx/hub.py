"""Downloads from the Hugging Face Hub, with its own client, cache and progress bar."""

from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath

from geruntime.core.errors import GeRuntimeError, GeValueError

HUB_PREFIX = "hf://"


def download(address: str, neighbours: Callable[[Path], Iterable[str]]) -> Path:
    """Return the local copy of a file. Those that `neighbours` names for it come too, from the same commit."""
    try:
        from huggingface_hub import hf_hub_download, parse_hf_uri
    except ImportError:
        raise GeRuntimeError(
            f"{HUB_PREFIX} needs the Hugging Face client: pip install -U huggingface_hub"
        ) from None
    try:
        uri = parse_hf_uri(address)
    except ValueError as error:
        raise GeValueError(f"expected {HUB_PREFIX}OWNER/REPOSITORY/FILE: {error}") from None
    if not uri.is_repo or not uri.path_in_repo:
        raise GeValueError(f"expected {HUB_PREFIX}OWNER/REPOSITORY/FILE, got {address!r}")

    def fetch(file: PurePosixPath, revision: str | None) -> Path:
        try:
            return Path(hf_hub_download(uri.id, str(file), repo_type=uri.type, revision=revision))
        except Exception as error:  # The client passes on those of its HTTP library, which it may change.
            raise GeRuntimeError(f"cannot download {file} of {uri.id}: {error}") from None

    file = PurePosixPath(uri.path_in_repo)
    path = fetch(file, uri.revision)
    commit = path.parents[len(file.parts) - 1].name
    for name in map(PurePosixPath, neighbours(path)):
        if not name.is_absolute() and ".." not in name.parts:  # which reading the model then refuses
            fetch(file.parent / name, commit)
    return path
