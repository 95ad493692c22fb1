"""Every Python example in the README and the docs runs. Those of one page share a notebook."""

import ast
import re

import pytest
from IPython.core.inputtransformer2 import TransformerManager

import geruntime as ge
from tests.notebooks import ROOT, execute, notebook_of

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```(?:python|ipython)\n(.*?)^```", re.DOTALL | re.MULTILINE)
NEEDS_A_GPU = re.compile(r"""["']cuda\b|--device cuda""")


def cells_of(page):
    """A cell magic starts a cell, even in the middle of an example."""
    examples = EXAMPLE.findall(page.read_text("utf-8"))
    return [cell for example in examples for cell in re.split(r"(?m)^(?=%%)", example) if cell.strip()]


@pytest.mark.parametrize("page", [page for page in PAGES if cells_of(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    cells = cells_of(page)
    for cell in cells:
        ast.parse(TransformerManager().transform_cell(cell))
    has_gpu = len(ge.devices()) > 1
    execute(notebook_of(cell for cell in cells if has_gpu or not NEEDS_A_GPU.search(cell)), tmp_path)
