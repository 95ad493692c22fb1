"""Runs notebooks in a real kernel."""

import os

import nbformat
from nbclient import NotebookClient

from tests.downloads import download
from tests.processes import ROOT


def notebook_of(cells):
    return nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])


def outputs_of(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def execute(notebook, folder):
    if any("MiniLM-L6" in cell.source for cell in notebook.cells if cell.cell_type == "code"):
        download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    environment = os.environ | {"PYTHONPATH": str(ROOT), "IPYTHONDIR": str(folder / ".ipython")}
    client = NotebookClient(notebook, kernel_name="python3", store_widget_state=False, timeout=300)
    client.execute(cwd=folder, env=environment)
    # A view that raises does not fail its cell.
    errors = ["\n".join(output.traceback) for output in outputs_of(notebook) if output.output_type == "error"]
    assert not errors, errors[0]
    return notebook
