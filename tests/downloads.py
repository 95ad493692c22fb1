"""Downloads for tests, which skip only where there is no network."""

import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError


def download(repository, filename):
    try:
        return hf_hub_download(repository, filename)
    except LocalEntryNotFoundError:  # raised when the hub cannot be reached and the cache has no copy
        pytest.skip(f"no network to download {repository}")
