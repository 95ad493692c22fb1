import re
from pathlib import Path

import pytest


@pytest.mark.parametrize("page", ["precision.md", "saving.md"])
def test_the_examples_hold(page, tmp_path, monkeypatch):
    text = (Path(__file__).parents[2] / "docs" / page).read_text("utf-8")
    examples = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert examples
    monkeypatch.chdir(tmp_path)
    exec("\n".join(examples), {})
