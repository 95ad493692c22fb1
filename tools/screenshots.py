"""Makes docs/images/*.png from real JupyterLab. Run it as `python -m tools.screenshots [--dark] [FOLDER]`."""

import argparse
import io
import tempfile
from pathlib import Path

from PIL import Image

from tools.browser import ROOT, Lab, browser_page, jupyter_lab

CELLS = [
    """%load_ext geruntime
import numpy as np, geruntime as ge

angles = np.arange(192)[:, None] * np.geomspace(0.2, 0.08, 32)
waves = np.hstack([np.sin(angles), np.cos(angles)])
q, k, v = (waves + np.random.default_rng(0).normal(0, 0.2, (3, 192, 64))).astype(np.float32)
rows, columns = np.ogrid[-3:3:40j, -4:4:72j]
field = np.sin(rows * columns * np.arange(1, 4)[:, None, None]) * np.exp(-(rows**2 + columns**2) / 12)
weights = ge.tensor(field).to_format("FRACTAL_NZ", dtype="hifloat8")""",
    """%%npu block -o y
scores = q @ k.T / 8
e = np.exp(scores - scores.max(axis=-1, keepdims=True))
p = e / e.sum(axis=-1, keepdims=True)
y = np.sqrt(p) @ v""",
    "%npu inspect block",
    "%npu inspect weights",
    *["# room, so that the frame of the active cell is in no picture"] * 2,
]


def save(lab: Lab, cell: int, path: Path) -> None:
    """Save a cell as a PNG of 256 colours, which is a third of the size."""
    lab.page.mouse.move(0, 0)
    picture = Image.open(io.BytesIO(lab.cell(cell).screenshot())).convert("RGB")
    picture.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2, dither=Image.Dither.NONE).save(
        path, optimize=True
    )
    print(f"{path}: {path.stat().st_size // 1024} KiB")


def main() -> None:
    """Run the cells, click as a user would, and save three of them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT / "docs/images")
    parser.add_argument("--dark", action="store_true")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as folder,
        browser_page(width=1110, height=3000, scale=1.5) as page,
        jupyter_lab(page, Path(folder)) as lab,
    ):
        lab.open("screenshots.ipynb", CELLS)
        if options.dark:
            lab.command("apputils:change-theme", theme="JupyterLab Dark")
        lab.command("notebook:run-all-cells")
        explorer, inspector = (lab.cell(number).locator(".ge-widget") for number in (2, 3))
        explorer.locator('.ge-graph [data-pick="node:e"]').click()
        for widget in (explorer, inspector):
            widget.locator("[data-pick=plane]").click(position={"x": 120, "y": 70})
            widget.locator('.ge-chosen[data-pick^="cell:"]:not([data-pick="cell:0:0"])').wait_for()
        lab.cell(len(CELLS) - 1).locator(".jp-InputPrompt").click()
        for number, name in enumerate(["card", "explorer", "inspector"], 1):
            save(lab, number, options.folder / f"{name}.png")


if __name__ == "__main__":
    main()
