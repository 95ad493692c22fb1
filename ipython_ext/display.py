"""Chooses between a widget and plain text, and shows the progress of long compiles."""

import tokenize
from collections.abc import Mapping
from contextlib import suppress
from io import StringIO
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.core.interactiveshell import ExecutionInfo, InteractiveShell
from IPython.display import DisplayHandle, display

from geruntime.core import progress
from geruntime.core.tensor import Tensor
from geruntime.frontends.progress_bar import ProgressBar
from geruntime.graph.ir import Graph
from geruntime.runtime.model import Model
from geruntime.runtime.plan import Plan
from geruntime.views import render
from geruntime.views.markup import join, tag
from geruntime.views.memory import memory_text
from geruntime.views.plan import plan_text
from geruntime.views.rendering import Rendering
from geruntime.views.storage import sharers
from geruntime.views.tasks import tasks_text
from geruntime.views.tensor import tensor_text
from geruntime.views.text import printable
from ipython_ext.subjects import describe_inputs
from ipython_ext.widgets.explorer import ModelExplorer
from ipython_ext.widgets.frame import Frame
from ipython_ext.widgets.inspector import TensorInspector


def has_widgets(shell: InteractiveShell | None) -> bool:
    """Tell whether `shell` is a kernel's, whose front end may be a browser."""
    return getattr(shell, "kernel", None) is not None


def is_silenced(code: str) -> bool:
    """Tell whether `code` ends in a semicolon, which hides its value. IPython 7 does not ask that of a magic."""
    if ";" not in code:
        return False
    with suppress(SyntaxError, tokenize.TokenError):  # A file's name need not be Python.
        tokens = tokenize.generate_tokens(StringIO(code).readline)
        return [x.string for x in tokens if x.string.strip() and x.type != tokenize.COMMENT][-1:] == [";"]
    return False


def inspector(tensor: Tensor, name: str, variables: Mapping[str, object]) -> Frame | Rendering:
    """Return the tensor inspector, or in a terminal its text."""
    names = [own for own in sharers(tensor, variables) if own != name]
    if not has_widgets(get_ipython()):
        return Rendering(None, tensor_text(tensor, name=name, names=names))
    return _closed_with_its_cell(TensorInspector(tensor, name=name, sharers=names))


def explorer(
    subject: Graph | Plan, name: str, model: Model | None, feeds: Mapping[str, Any] | None, inputs: str = ""
) -> Frame | Rendering:
    """Return the model explorer, or in a terminal its text."""
    if has_widgets(get_ipython()):
        return _closed_with_its_cell(
            ModelExplorer(subject, name=name, model=model, feeds=feeds, inputs=inputs)
        )
    if isinstance(subject, Graph):
        return Rendering(None, render.text(subject))
    profile = model.profile(feeds) if model and feeds is not None else None
    parts = [
        plan_text(subject, title=name),
        printable(inputs),
        memory_text(subject),
        tasks_text(subject, profile),
    ]
    return Rendering(None, "\n\n".join(filter(None, parts)))


def explore(model: Model, feeds: Mapping[str, Any], *, name: str = "Model") -> None:
    """Display the model explorer."""
    display(
        explorer(model.plan(feeds), name, model, feeds, describe_inputs("those that the cell read", feeds))
    )


def _closed_with_its_cell(widget: Frame) -> Frame:
    """Close `widget` when its cell runs again or is deleted, which would leave it holding memory."""
    shell: Any = get_ipython()
    cell = shell.get_parent().get("metadata", {}).get("cellId")

    def before_cell(info: ExecutionInfo) -> None:
        deleted = shell.get_parent().get("metadata", {}).get("deletedCells", ())
        if getattr(info, "cell_id", None) == cell or cell in deleted:  # IPython 7 has no id.
            widget.close()
            shell.events.unregister("pre_run_cell", before_cell)

    if cell:
        shell.events.register("pre_run_cell", before_cell)
    return widget


class NotebookProgressBar(ProgressBar):
    """Draws in the running cell's output, and leaves nothing there."""

    def draw(self, bar: DisplayHandle | None, text: str, done: int, total: int) -> Any:
        # With no value the bar sweeps to and fro, which looks more alive than an empty one.
        html = join(tag("progress", value=done or None, max=total), f" {text}: {done} of {total}")
        if bar is None:
            return display(Rendering(html, text), display_id=True)
        bar.update(Rendering(html, text))
        return bar

    def erase(self, bar: DisplayHandle) -> None:
        bar.update({"text/plain": ""}, raw=True)


def show_progress(shell: InteractiveShell) -> None:
    """Show a bar during every long compile from now on."""
    others = [listener for listener in progress.listeners if not isinstance(listener, ProgressBar)]
    progress.listeners[:] = [*others, NotebookProgressBar() if has_widgets(shell) else ProgressBar()]
