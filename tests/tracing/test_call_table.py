"""The manual's table of calls is generated from the handlers. `python -m tests.tracing.test_call_table` writes it."""

import re
from collections import defaultdict
from functools import partial
from pathlib import Path
from types import FunctionType

import numpy as np

from geruntime.tracing import hosting
from geruntime.tracing.handlers import HANDLERS
from geruntime.tracing.ufuncs import has_rule

PAGE = Path(__file__).parents[2] / "docs" / "tracing.md"
MARK = "<!-- This table is generated: python -m tests.tracing.test_call_table -->\n"
# The modules whose handlers make each row.
ROWS = {
    "Elementwise": "ufuncs complex_parts",
    "Making": "creation windows",
    "Arranging": "arrays arranging patterns",
    "Choosing and writing": "indexing choosing compacting",
    "Reductions": "reductions reduction_options ufunc_forms",
    "Statistics": "statistics",
    "Order and counting": "ordering searching counting",
    "Products": "products polynomials",
    "`np.linalg`": "linear_algebra",
    "`np.fft`": "fourier",
}


def innermost(handler):
    """Return a handler without those that were put in front of it."""
    while isinstance(handler, partial):
        usual = handler.args[-1] if handler.args else None
        handler = usual if isinstance(usual, partial | FunctionType) else handler.func
    return handler


def table():
    row_of = {module: row for row, modules in ROWS.items() for module in modules.split()}
    names = defaultdict(set)
    names["Elementwise", False] = {
        x.__name__ for x in vars(np).values() if isinstance(x, np.ufunc) and has_rule(x, ())
    }
    for function, handler in HANDLERS.items():
        home = getattr(function, "__module__", None) or ""
        if home.startswith("numpy") and function is not np.ufunc:
            inner = innermost(handler)
            package = re.match(r"numpy\.(linalg|fft)", home)
            row = f"`np.{package[1]}`" if package else row_of[inner.__module__.rpartition(".")[2]]
            names[row, inner.__code__.co_filename == hosting.__file__].add(function.__name__)
    lines = ["| Kind | Fused | Host tasks |", "| --- | --- | --- |"]
    for row in ROWS:
        fused, hosted = (
            f"`{' '.join(sorted(own))}`" if (own := names[row, x]) else "" for x in (False, True)
        )
        lines.append(f"| {row} | {fused} | {hosted} |")
    return "\n".join(lines) + "\n"


def current_page():
    before, _, rest = PAGE.read_text("utf-8").partition(MARK)
    return before + MARK + "\n" + table() + "\n" + rest.split("\n\n", 1)[1]


def test_the_table_is_current():
    assert PAGE.read_text("utf-8") == current_page()


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
