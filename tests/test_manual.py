"""The examples in the README and the docs run, each page's in one notebook, and the links lead somewhere."""

import ast
import re

import pytest
from IPython.core.inputtransformer2 import TransformerManager

import geruntime as ge
from tests.notebooks import execute, notebook_of
from tests.processes import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```(?:python|ipython)\n(.*?)^```", re.DOTALL | re.MULTILINE)
NEEDS_A_GPU = re.compile(r"""["']cuda\b|--device cuda""")
CODE_BLOCK = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)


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


def prose_of(page):
    return CODE_BLOCK.sub("", page.read_text("utf-8"))


def links_of(page):
    """The file and the anchor of each link that stays within the project."""
    prose = re.sub(r"`[^`]*`", "", prose_of(page))
    links = [link.partition("#") for link in re.findall(r"\]\(([^)\s]+)\)", prose) if "://" not in link]
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in links]


def anchors_of(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"(?m)^#+ (.+)", prose_of(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_resolve(page):
    for target, anchor in links_of(page):
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), f"{target.name} has no #{anchor}"


def test_the_readme_links_to_every_page():
    readme, *manual = PAGES
    assert {page.resolve() for page in manual} <= {target for target, _ in links_of(readme)}
