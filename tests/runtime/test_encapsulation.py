import ast
from pathlib import Path

import numpy as np

import geruntime as ge

ROOT = Path(__file__).parents[2]


def foreign_attributes(path):
    """The attributes that a file reads or writes on anything but `self`."""
    nodes = [node for node in ast.walk(ast.parse(path.read_text("utf-8"))) if isinstance(node, ast.Attribute)]
    return {node.attr for node in nodes if getattr(node.value, "id", None) != "self"}


def test_only_the_runtime_touches_a_models_private_members():
    model = ge.compile(ge.trace(np.negative, np.ones(1)))
    private = {name for name in dir(model) if name.startswith("_") and not name.endswith("_")}
    assert private & foreign_attributes(ROOT / "geruntime/runtime/introspection.py")
    paths = [path for folder in ("geruntime", "ipython_ext") for path in (ROOT / folder).rglob("*.py")]
    found = {path: private & foreign_attributes(path) for path in paths if path.parent.name != "runtime"}
    assert not {path.name: names for path, names in found.items() if names}
