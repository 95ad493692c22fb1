"""A planned copy: both layouts, and the kernel that was chosen."""

from geruntime.core.tensor import Tensor
from geruntime.views.markup import Html, facts, note, panel, section, tag, with_text_form
from geruntime.views.storage import storage_html
from geruntime.views.tensor import describe
from geruntime.views.units import format_bytes


def copy_plan_html(dst: Tensor, src: Tensor, steps: list[str], workspace: int, saturate: bool) -> Html:
    """Return the view of a CopyPlan, whose `steps` each name a kernel or, indented, say how it runs."""
    figures = {
        "read": format_bytes(src.nbytes),
        "written": format_bytes(dst.nbytes),
        "workspace": format_bytes(workspace),
    }
    lines = []
    for step in steps:
        kernel, _, reason = step.partition(":")
        lines.append(
            note(step.strip()) if step.startswith(" ") else tag("div", tag("b", kernel), f":{reason}")
        )
    sides = (
        section(name, f"strides {own.strides}", storage_html(own), is_open=True)
        for name, own in (("Source", src), ("Destination", dst))
    )
    subtitle = f"{describe(src)} → {describe(dst)}{', saturating' if saturate else ''}"
    view = panel("Copy", subtitle, facts(figures), lines, sides)
    return with_text_form(view, "\n  ".join([f"copy {subtitle}", *steps]))
