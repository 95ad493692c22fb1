"""Real JupyterLab in a real browser."""

import os
import re

import nbformat
import pytest
from nbconvert import HTMLExporter
from playwright.sync_api import expect

from tools.browser import PATIENCE_SECONDS, browser_page, find_chromium, jupyter_lab

CELLS = [
    """%load_ext geruntime
import numpy as np, geruntime as ge
x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
t = ge.tensor(x * 100).copy()
hostile = "<img src=x onerror=window.attacked=1>"
graph = ge.trace(lambda **named: named[hostile] + 1, **{hostile: x})""",
    "%%npu block\nh = x * 2\ny = h + 1000",
    "%npu inspect t",
    "%npu inspect block",
    "%npu inspect graph",
    "from ipywidgets.widgets.widget import _instances\nsum(hasattr(w, 'snapshot') for w in _instances.values())",
]


@pytest.fixture
def lab(tmp_path):
    if not find_chromium() and not os.environ.get("CI"):
        pytest.skip("needs Chromium on the PATH, or named by CHROMIUM")
    expect.set_options(timeout=PATIENCE_SECONDS * 250)
    with browser_page(height=2800) as page, jupyter_lab(page, tmp_path) as lab:
        yield lab


def assert_widgets_left(lab, counting_cell, count):
    lab.cell(counting_cell).locator(".jp-InputPrompt").click()
    for _ in range(PATIENCE_SECONDS // 4):
        lab.page.wait_for_timeout(1000)
        lab.command("notebook:run-cell")
        if (left := lab.cell(counting_cell).locator(".jp-OutputArea-output").inner_text().strip()) == count:
            break
    assert left == count


def test_a_user_reads_a_loops_c_and_time_and_deletes_its_cell(lab):
    loop = "%%npu --inspect\nlevel = 0.0\nfor value in x.ravel():\n    level += 0.01 * (value - level)"
    lab.open("loop.ipynb", [CELLS[0], loop, CELLS[-1]])
    lab.command("notebook:run-all-cells")
    explorer = lab.cell(1).locator(".ge-widget")
    explorer.locator('.ge-graph [data-pick^="node:subtract"]').click()
    expect(explorer.locator(".ge-selection .ge-code .ge-chosen")).to_contain_text("level += 0.01")
    explorer.locator(".lm-TabBar-tab", has_text="Kernel").click()
    expect(explorer.locator(".widget-tab .ge-code:visible").first).to_contain_text(
        re.compile(r"(for|while) \(")
    )
    explorer.locator(".lm-TabBar-tab", has_text="Tasks").click()
    expect(explorer.locator(".widget-tab tbody tr:visible", has_text="loop").first).to_contain_text(
        re.compile(r"\d [nµm]s")
    )
    expect(lab.cell(2).locator(".jp-OutputArea-output")).to_have_text("1")

    lab.cell(1).locator(".jp-InputPrompt").click()
    lab.command("notebook:delete-cell")
    assert_widgets_left(lab, 1, "0")


def test_a_user_runs_a_cell_moves_a_slider_picks_a_node_and_saves(lab):
    errors = []
    lab.page.on("pageerror", errors.append)
    lab.open("visit.ipynb", CELLS)
    lab.command("notebook:run-all-cells")
    expect(lab.cell(1).locator(".ge-panel")).to_contain_text("2 ops → 1 kernel")

    inspector = lab.cell(2).locator(".ge-widget")
    expect(inspector.locator(".ge-values .ge-chosen")).to_have_text("0.0")
    expect(lab.cell(2).locator(".ge-snapshot")).to_be_hidden()
    inspector.locator(".noUi-handle").first.press("ArrowRight")
    expect(inspector.locator(".ge-values .ge-chosen")).to_have_text("1200.0")
    inspector.locator("[data-pick=plane]").click(position={"x": 100, "y": 70})
    expect(inspector.locator(".ge-values .ge-chosen")).to_have_text("2300.0")

    explorer = lab.cell(3).locator(".ge-widget")
    for name, line, last in (("h", "h = x * 2", "22.0"), ("y", "y = h + 1000", "1022.0")):
        explorer.locator(f'.ge-graph [data-pick="node:{name}"]').click()
        expect(explorer.locator(".ge-selection .ge-code .ge-chosen")).to_contain_text(line)
        expect(explorer.locator('[data-pick="cell:2:3"]')).to_have_text(last)
    explorer.locator(".lm-TabBar-tab", has_text="Kernel").click()
    expect(explorer.locator(".widget-tab .ge-code .ge-chosen")).to_contain_text("add")

    explorer.locator('.ge-graph [data-pick="node:y"]').press("ArrowUp")
    lab.page.keyboard.press("Enter")
    expect(explorer.locator(".ge-selection .ge-heading b")).to_have_text("h")
    # Following a link replaces the links, and the focus stays among them.
    explorer.locator('.ge-selection [data-pick="node:y"]').press("Enter")
    expect(explorer.locator(".ge-selection .ge-heading b")).to_have_text("y")
    expect(explorer.locator(".ge-selection .ge-chip").first).to_be_focused()

    lab.cell(4).locator('.ge-widget .ge-graph [data-pick^="node:<img"]').click()
    expect(lab.cell(4).locator(".ge-selection .ge-heading")).to_contain_text("<img src=x")
    assert lab.page.evaluate("window.attacked") is None

    # Running a widget's cell again replaces the widget, and closing it leaves its picture.
    lab.command("notebook:run-all-cells")
    expect(inspector.locator(".ge-values .ge-chosen")).to_have_text("0.0")
    expect(lab.cell(5).locator(".jp-OutputArea-output")).to_have_text("3")
    inspector.locator(".ge-close").click()
    expect(lab.cell(2).locator(".ge-snapshot svg").first).to_be_visible()

    # Clearing a widget's output lets go of it too.
    lab.cell(4).locator(".jp-InputPrompt").click()
    lab.command("notebook:clear-cell-output")
    assert_widgets_left(lab, 5, "1")

    lab.command("docmanager:save")
    saved = nbformat.read(lab.folder / "visit.ipynb", as_version=4)
    nbformat.validate(saved)
    lab.command("notebook:shutdown-kernel")
    nbformat.write(saved, lab.folder / "copy.ipynb")
    lab.open("copy.ipynb")
    for number in (1, 2, 3):
        expect(lab.cell(number).locator(".ge-panel svg").first).to_be_visible()
    expect(lab.cell(3).get_by_text("widget")).to_be_hidden()

    # Sanitised, in an export or in a notebook that is not trusted, each view is its text.
    saved.metadata["title"] = "changed elsewhere"
    for cell in saved.cells:
        cell.metadata.pop("trusted", None)
    nbformat.write(saved, lab.folder / "untrusted.ipynb")
    lab.open("untrusted.ipynb")
    expect(lab.cell(1).locator("pre.ge-text")).to_be_visible()
    untrusted = lab.page.locator(".jp-Notebook").inner_text()
    export = lab.page.context.browser.new_page()
    export.route("**/*", lambda route: route.abort())  # An export links to scripts elsewhere.
    export.set_content(HTMLExporter(sanitize_html=True).from_notebook_node(saved)[0])
    for text in (untrusted, export.inner_text("body")):
        assert "2 ops → 1 kernel" in text
        assert not any(raw in text for raw in ("<svg", "<td", "<th", "ge-view", "display:", "stream 0"))
    # anywidget reports any module that takes two seconds to load, and then draws it all the same.
    assert not [error for error in errors if "Failed to initialize model" not in error.message]
