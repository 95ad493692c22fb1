import nbformat
import pytest

from tests.notebooks import execute, outputs_of
from tests.processes import ROOT

WIDGET = "application/vnd.jupyter.widget-view+json"


@pytest.mark.parametrize("path", sorted(ROOT.glob("tutorials/*.ipynb")), ids=lambda path: path.stem)
def test_a_tutorial_runs_and_keeps_its_pictures_when_saved(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    assert not outputs_of(notebook), "tutorials are committed without outputs"
    nbformat.write(execute(notebook, tmp_path), tmp_path / path.name)

    saved = nbformat.read(tmp_path / path.name, as_version=4)
    nbformat.validate(saved)
    shown = [output.get("data", {}) for output in outputs_of(saved)]
    assert any("<svg" in data.get("text/html", "") for data in shown)
    for position, data in enumerate(shown):
        if data.get("text/plain") in ("<TensorInspector>", "<ModelExplorer>"):
            assert WIDGET in data
            assert "<svg" in shown[position - 1]["text/html"]
