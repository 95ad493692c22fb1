"""The `%npu` line magic."""

import re
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from IPython.core.error import TryNext, UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import Magics, line_magic, magics_class, needs_local_scope, no_var_expand

import geruntime as ge
from geruntime.analysis.profile import Profile
from geruntime.capture.jit import JitFunction, required_names
from geruntime.frontends.system import devices_view
from geruntime.runtime.introspection import definition_of, last_inputs_of, last_plan_of, peek_plan
from geruntime.views import render
from geruntime.views.code import code_html, code_text
from geruntime.views.markup import Content, facts, panel
from geruntime.views.memory import memory_html, memory_text
from geruntime.views.plan import figures, fused_svg, plan_text, signature
from geruntime.views.rendering import Rendering
from geruntime.views.tasks import tasks_html, tasks_text
from ipython_ext.display import explorer, inspector, is_silenced

# For each part of a plan: its title, its HTML and its text.
_PARTS: dict[str, tuple[str, Callable[[ge.Plan], Content], Callable[[ge.Plan], str]]] = {
    "graph": ("Graph", lambda plan: [facts(figures([plan])), fused_svg(plan)], plan_text),
    "memory": ("Memory", memory_html, memory_text),
    "tasks": ("Tasks", tasks_html, tasks_text),
    "code": ("Code", lambda plan: code_html(plan, open_first=True), code_text),
}
COMMANDS = ("inspect", *_PARTS, "profile", "compare", "load", "devices")
_LOAD_OPTION = re.compile(r"(?<!\S)--(weights|compute)[=\s]+(\S+)")
_COMPARE_OPTION = re.compile(r"(?<!\S)--([a-z]+)[=\s]+(\S+)")


@dataclass(frozen=True, slots=True)
class _Subject:
    """As much as is known of the model that an expression means."""

    graph: ge.Graph | None = None
    plan: ge.Plan | None = None
    model: ge.Model | None = None
    feeds: Mapping[str, Any] | None = None


@magics_class
class NpuLineMagic(Magics):
    """Holds `%npu`."""

    shell: InteractiveShell

    def __init__(self, shell: InteractiveShell) -> None:
        super().__init__(shell)
        shell.set_hook(
            "complete_command", lambda _, event: self._complete(event), re_key=r"\s*(\w+\s*=\s*)?%npu\s"
        )

    @no_var_expand
    @needs_local_scope
    @line_magic
    def npu(self, line: str, local_ns: dict[str, Any] | None = None) -> Any:
        """Look inside a tensor or a model.

        ::

          %npu inspect EXPR     a tensor or an array in the inspector; a model in the explorer
          %npu graph EXPR       the graph, with a box for each fused kernel
          %npu memory EXPR      the arena, as offset against time
          %npu tasks EXPR       the tasks by stream
          %npu code EXPR        each kernel's tile buffers and source
          %npu profile EXPR     time each task, and return the Profile
          %npu compare [--precision DTYPE] [--tolerance T] EXPR
                                each node's error in a narrow float, and return the Comparison
          %npu load [--weights DTYPE] [--compute int8] FILE.onnx
                                compile a file, or hf://OWNER/REPOSITORY/FILE, and return the Model
          %npu devices          what this machine can run on

        EXPR is a Model, a Graph or a Plan, or `model, feeds` with a dict of inputs. A model alone is shown as it was
        last called, with values from the variables that have its inputs' names.
        """
        result = self._run(line, local_ns)
        return None if is_silenced(line) else result

    def _run(self, line: str, local_ns: dict[str, Any] | None) -> Any:
        command, argument = [*line.split(maxsplit=1), "", ""][:2]
        if command not in COMMANDS:
            raise UsageError(
                f"%npu takes one of {', '.join(COMMANDS)}. To compile code, begin a cell with %%npu"
            )
        if bool(argument) == (command == "devices"):
            needs = {"devices": "no argument", "load": "a file"}.get(command, "an expression")
            raise UsageError(f"%npu {command} takes {needs}")
        variables = self.shell.user_ns | (local_ns or {})
        try:
            if command == "devices":
                return devices_view()
            if command == "load":
                return self._load(argument)
            if command == "compare":
                return self._compare(argument, variables)
            return _show(command, argument.strip(), self._evaluate(argument, variables), variables)
        except (ge.GeError, OSError) as error:
            raise UsageError(str(error)) from None

    def _complete(self, event: Any) -> list[str]:
        earlier = event.text_until_cursor.removesuffix(event.symbol).partition("%npu")[2].split()
        if earlier[:1] == ["load"] or "." in event.symbol:
            raise TryNext
        return [name for name in self.shell.user_ns if name[0] != "_"] if earlier else list(COMMANDS)

    def _evaluate(self, expression: str, variables: dict[str, Any]) -> object:
        try:
            return eval(expression, variables)
        except Exception as error:
            raise UsageError(f"{expression}: {type(error).__name__}: {error}") from None

    def _compare(self, argument: str, variables: dict[str, Any]) -> object:
        options: dict[str, Any] = dict(_COMPARE_OPTION.findall(argument))
        if unknown := {*options} - {"precision", "tolerance"}:
            raise UsageError(f"%npu compare takes --precision and --tolerance, not --{min(unknown)}")
        if "tolerance" in options:
            options["tolerance"] = self._evaluate(options["tolerance"], variables)
        subject = _subject_of(self._evaluate(_COMPARE_OPTION.sub("", argument), variables), variables)
        if subject is None or subject.model is None or subject.feeds is None:
            raise UsageError("%npu compare needs a model and its inputs, as in: %npu compare model, {'x': x}")
        if own := definition_of(subject.model).options.precision:
            options.setdefault("precision", own.dtype)
        return ge.compare(subject.model, subject.feeds, **options)

    def _load(self, argument: str) -> ge.Model:
        options = dict(_LOAD_OPTION.findall(argument))
        try:
            (name,) = shlex.split(self.shell.var_expand(_LOAD_OPTION.sub("", argument)))
        except ValueError:
            raise UsageError(
                "%npu load takes one file, --weights and --compute; put a name with spaces in quotes"
            ) from None
        return ge.compile(ge.from_onnx(name), **{key: self.shell.var_expand(x) for key, x in options.items()})


def _show(command: str, name: str, value: object, variables: Mapping[str, Any]) -> Any:
    if command == "graph" and isinstance(value, ge.Graph):
        return Rendering(render.html(value), render.text(value))
    subject = _subject_of(value, variables)
    if subject is None:
        if command == "inspect":
            with suppress(ge.GeError):
                value = value if isinstance(value, ge.Tensor) else ge.tensor(value)
            if isinstance(value, ge.Tensor):
                return inspector(value, name, variables)
        wanted = "a tensor, an array, " if command == "inspect" else ""
        raise UsageError(
            f"%npu {command} takes {wanted}a Model, a Graph or a Plan, not {type(value).__name__}. "
            f"A model's inputs go in a dict: %npu {command} model, {{'x': x}}"
        )
    name = name.partition(",")[0] if isinstance(value, tuple) else name
    if command == "profile":
        if subject.model and subject.feeds is not None:
            return subject.model.profile(subject.feeds)
    elif command == "inspect":
        if shown := subject.plan or subject.graph:
            return explorer(shown, name, subject.model, subject.feeds)
    elif command == "graph" and subject.graph and not subject.plan:
        return Rendering(render.html(subject.graph), render.text(subject.graph))
    elif subject.plan:
        title, html, text = _PARTS[command]
        return Rendering(
            panel(title, f"{name} {signature(subject.plan.graph)}", html(subject.plan)), text(subject.plan)
        )
    raise UsageError(f"%npu {command} needs the model's inputs, as in: %npu {command} model, {{'x': x}}")


def _subject_of(value: object, variables: Mapping[str, Any]) -> _Subject | None:
    match value:
        case Profile():
            return _Subject(plan=value.plan)
        case ge.Plan():
            return _Subject(plan=value)
        case ge.Graph():
            return _subject_of(ge.compile(value), variables)
        case (ge.Graph() as graph, Mapping() as feeds):
            return _subject_of((ge.compile(graph), feeds), variables)
        case (ge.Model() as model, Mapping() as feeds):
            return _Subject(plan=model.plan(feeds), model=model, feeds=feeds)
        case ge.Model():
            return _as_last_called(value, variables)
    return None


def _as_last_called(model: ge.Model, variables: Mapping[str, Any]) -> _Subject:
    """Find inputs for a model. Variables that merely have the right names must not replace the user's own call."""
    source, last = definition_of(model).source, last_plan_of(model)
    graph = source if isinstance(source, ge.Graph) else None
    for feeds in (last_inputs_of(model), _named_inputs(model, variables)):
        with suppress(Exception):  # A traced function may raise anything, given the wrong arguments.
            if feeds is None or not _fits(last, feeds):
                continue
            if last is None or peek_plan(model, feeds).program is last.program:
                return _Subject(graph, model.plan(feeds), model, feeds)
    return _Subject(graph, last, model)


def _named_inputs(model: ge.Model, variables: Mapping[str, Any]) -> dict[str, Any] | None:
    source = definition_of(model).source
    if isinstance(model, JitFunction):
        names = required_names(model)
    elif isinstance(source, ge.Graph):
        names = list(source.inputs)
    else:
        return None
    return {name: variables[name] for name in names} if all(name in variables for name in names) else None


def _fits(plan: ge.Plan | None, feeds: Mapping[str, Any]) -> bool:
    return plan is None or all(
        getattr(feeds[name], "shape", ()) == plan.sizes.shape(node.shape)
        for name, node in plan.source.inputs.items()
        if name in feeds
    )
