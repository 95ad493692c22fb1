"""What docs/api.md lists is public, and public_api.txt is its snapshot, as the code has it.

After a change that is meant, `python -m tests.test_public_api` writes the snapshot again.
"""

import argparse
import ast
import inspect
import re
import sys
from functools import reduce
from pathlib import Path

import numpy as np
import pytest

import geruntime as ge
import geruntime.frontends.onnx_backend
from geruntime.analysis.profile import LoopTime
from geruntime.analysis.tuning import Tuned
from geruntime.compiler.options import pass_names
from geruntime.core.dtypes import DTYPES
from geruntime.core.formats import Format
from geruntime.devices.ascend.checking import Check
from geruntime.frontends import cli
from geruntime.tasks.definitions import TaskType
from geruntime.tasks.dispatch import Dispatcher
from ipython_ext.line_magic import COMMANDS, NpuLineMagic
from ipython_ext.magics import NpuCellMagic

SNAPSHOT = Path(__file__).with_name("public_api.txt")
DOCS = Path(__file__).parents[1] / "docs"


def listed():
    """The entries in the first column of the reference's tables."""
    cells = re.findall(r"(?m)^\| (`.+?`) \|", (DOCS / "api.md").read_text("utf-8"))
    return [entry for cell in cells for entry in re.findall(r"`(.+?)`", cell)]


def examples():
    """An object for each variable that the reference uses."""
    feeds = {"x": np.ones(4, np.float32)}
    graph = ge.trace(lambda x: x * x, **feeds)
    model, session, t = ge.compile(graph), ge.Session(), ge.zeros(4)
    plan, profile, report = model.plan(feeds), model.profile(feeds), ge.compare(graph, feeds)
    (row,) = report.nodes.values()
    ascend_plan = model.plan(feeds, target="ascend910b1")
    return {
        "geruntime": geruntime, "ge": ge, "graph": graph, "model": model, "session": session,
        "variable": session.variable(t), "plan": plan, "kernel": plan.kernels[0], "task": plan.tasks[0],
        "profile": profile, "timing": profile.tasks[0], "report": report, "row": row,
        "ascend_plan": ascend_plan, "ascend_task": ascend_plan.tasks[0], "check": Check(ascend_plan.chip, []),
        "tuned": Tuned(model, {}, 0.0, 1.0, 0.0, []),
        "loop": LoopTime(graph.nodes[-1], 0.0, 0),
        "t": t, "r": t.to_rt(), "g": t.to_ge(), "copy_plan": ge.plan_copy(t, 1), "stream": ge.Stream(),
        "stats": ge.memory_stats(), "allocator": ge.Allocator(), "block": ge.MemBlock(t.address, 16, owner=t),
        "error": ge.GeError(), "inference_session": object.__new__(ge.InferenceSession),
    }  # fmt: skip


def signature_in_stub(extension_type, special_method):
    """Cython keeps no signature of a special method."""
    stub = Path(sys.modules[extension_type.__module__].__file__)
    tree = ast.parse(stub.with_name(stub.name.partition(".")[0] + ".pyi").read_text("utf-8"))
    classes = {node.name: node.body for node in tree.body if isinstance(node, ast.ClassDef)}
    for base in extension_type.__mro__:
        for node in classes.get(base.__name__, ()):
            if getattr(node, "name", None) == special_method:
                for argument in [item for item in ast.walk(node) if isinstance(item, ast.arg)]:
                    argument.annotation = None
                return f"({ast.unparse(node.args).removeprefix('self, ')})"
    return "()"


def signature_of(function):
    if isinstance(function, type) and not inspect.isfunction(function.__init__):
        return signature_in_stub(function, "__init__")
    if isinstance(function, ge.Model):
        return signature_in_stub(Dispatcher, "__call__")
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([entry.replace(annotation=entry.empty) for entry in parameters]))


def as_in_the_code(entry, objects):
    path, is_call, _ = entry.partition("(")
    variable, *attributes = path.split(".")
    value = reduce(getattr, attributes, objects[variable])
    return path + signature_of(value) if is_call or inspect.isroutine(value) else path


def arguments_of(command, parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                yield from arguments_of(f"{command} {name}", subparser)
        elif action.dest != "help":
            value = {0: "", None: "{}", "?": "[{}]", "*": "[{}...]"}[action.nargs].format(
                action.metavar or "VALUE"
            )
            default = f"(default: {action.default})" if action.default and value else ""
            yield " ".join(filter(None, [command, *action.option_strings, value, default]))


def flags():
    return {
        "notebook.md": list(arguments_of("%%npu", NpuCellMagic.npu.parser)),
        "inspecting.md": [
            *(f"%npu {command}" for command in COMMANDS),
            *(f"%npu compare {flag}" for flag in re.findall(r"--\w+ [A-Z]+", NpuLineMagic.npu.__doc__)),
        ],
        "cli.md": list(arguments_of("geruntime", cli._parser())),
    }


def snapshot():
    objects = examples()
    sections = [
        [as_in_the_code(entry, objects) for entry in listed()],
        *flags().values(),
        [f"dtype {dtype}" for dtype in DTYPES],
        [f"format {format}" for format in Format],
        [f"pass {name}" for name in pass_names()],
        [f"task type {kind.name} = {kind.value}" for kind in TaskType],
        [f"plan.to_dict()[{key!r}]" for key in objects["plan"].to_dict()],
    ]
    return "\n\n".join("\n".join(sorted(lines)) for lines in sections) + "\n"


def test_the_snapshot_is_current():
    assert snapshot() == SNAPSHOT.read_text("utf-8")


def test_the_reference_has_the_signatures_of_the_code():
    objects = examples()
    assert listed() == [as_in_the_code(entry, objects) for entry in listed()]


@pytest.mark.parametrize(("prefix", "module"), [("ge", ge), ("ge.ops", ge.ops)], ids=["ge", "ge.ops"])
def test_the_reference_lists_what_is_exported_and_each_has_a_docstring(prefix, module):
    paths = [entry.partition("(")[0].rpartition(".") for entry in listed()]
    assert {name for parent, _, name in paths if parent == prefix} == set(module.__all__)
    assert all(getattr(module, name).__doc__ for name in module.__all__)


@pytest.mark.parametrize("page", flags())
def test_each_flag_is_in_the_manual(page):
    spelt = set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", (DOCS / page).read_text("utf-8")))
    assert {word for line in flags()[page] for word in line.split() if word.startswith("-")} <= spelt


if __name__ == "__main__":
    SNAPSHOT.write_text(snapshot(), "utf-8")
