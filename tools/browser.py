"""Drives a private JupyterLab in headless Chromium, for the tests and the screenshots."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import nbformat
from playwright.sync_api import Locator, Page, sync_playwright

ROOT = Path(__file__).parent.parent
PATIENCE_SECONDS = 120
SHUTDOWN_SECONDS = 10
# Without these, Chromium keeps trying to reach its maker.
FLAGS = (
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync",
)  # fmt: skip


def find_chromium() -> str | None:
    """Return the browser that CHROMIUM names, or one on the PATH."""
    names = (os.environ.get("CHROMIUM"), "chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, filter(None, names))), None)


@contextmanager
def browser_page(*, width: int = 1180, height: int = 1600, scale: float = 1) -> Iterator[Page]:
    """Yield a blank page."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=FLAGS)
        page = browser.new_page(viewport={"width": width, "height": height}, device_scale_factor=scale)
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        yield page
        browser.close()


class Lab:
    """A notebook that is open in JupyterLab."""

    def __init__(self, page: Page, folder: Path, address: str, token: str) -> None:
        self.page = page
        self.folder = folder
        self._address, self._token = address, token

    def open(self, name: str, cells: Sequence[str] | None = None) -> None:
        """Open a notebook, writing it first if `cells` are given."""
        if cells is not None:
            kernel = {"name": "python3", "display_name": "Python 3"}
            written = [nbformat.v4.new_code_cell(cell) for cell in cells]
            nbformat.write(
                nbformat.v4.new_notebook(cells=written, metadata={"kernelspec": kernel}), self.folder / name
            )
        self.page.goto(f"{self._address}doc/tree/{name}?token={self._token}")
        self.page.wait_for_function(
            "() => window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )

    def command(self, name: str, **arguments: object) -> None:
        """Run one of JupyterLab's commands, and wait for it."""
        self.page.evaluate(
            "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }", [name, arguments]
        )

    def cell(self, number: int) -> Locator:
        """Return a cell with its output."""
        return self.page.locator(".jp-Notebook .jp-CodeCell").nth(number)


@contextmanager
def jupyter_lab(page: Page, folder: Path) -> Iterator[Lab]:
    """Serve `folder` on the loopback address, with settings of its own, and stop when the block ends."""
    token, state = secrets.token_hex(), folder / ".jupyter"
    settings = {
        "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
        # Every cell is in the page, even if it is off the screen.
        "notebook-extension/tracker": {"windowingMode": "none"},
    }
    for plugin, values in settings.items():
        path = state / "config/lab/user-settings/@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(values))
    (state / "config/labconfig").mkdir()
    (state / "config/labconfig/page_config.json").write_text(json.dumps({"buildCheck": False}))
    folders = {f"JUPYTER_{name.upper()}_DIR": str(state / name) for name in ("config", "data", "runtime")}
    environment = (
        os.environ | folders | {"JUPYTER_TOKEN": token, "IPYTHONDIR": str(state), "PYTHONPATH": str(ROOT)}
    )
    command = [
        sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0",
        "--expose-app-in-browser", "--LabApp.extension_manager=readonly", "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate", "--log-level=ERROR",
    ]  # fmt: skip
    with subprocess.Popen(command, cwd=folder, env=environment) as server:
        try:
            yield Lab(page, folder, _address(server, state / "runtime"), token)
        finally:
            server.terminate()
            with suppress(subprocess.TimeoutExpired):
                server.wait(SHUTDOWN_SECONDS)
            server.kill()  # JupyterLab now and then hangs on its way out


def _address(server: subprocess.Popen[bytes], runtime: Path) -> str:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        # The page that opens a browser is written after the file that has the address.
        if any(runtime.glob("jpserver-*-open.html")):
            return json.loads(next(runtime.glob("jpserver-*.json")).read_text())["url"]
        time.sleep(0.1)
    raise RuntimeError("JupyterLab did not start")
