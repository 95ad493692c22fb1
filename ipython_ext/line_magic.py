"""The `%npu` line magic."""

import ast
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

import numpy as np
from IPython.core.error import TryNext, UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import Magics, line_magic, magics_class, needs_local_scope, no_var_expand
from IPython.display import display
from IPython.utils.text import DollarFormatter

import geruntime as ge
from geruntime.analysis.line_times import LineProfile, timing_lines
from geruntime.analysis.profile import Profile
from geruntime.capture.jit import JitFunction
from geruntime.frontends.system import devices_view
from geruntime.runtime.definition import PythonFunction
from geruntime.runtime.introspection import definition_of
from geruntime.runtime.model import NO_CONSTANTS
from geruntime.tracing.trace import is_supported
from geruntime.views import render
from geruntime.views.ascend import NOT_RUN, ascend_code_html, ascend_code_text
from geruntime.views.code import code_html, code_text
from geruntime.views.markup import Content, facts, note, panel
from geruntime.views.memory import memory_html, memory_text
from geruntime.views.nans import ALL_FINITE
from geruntime.views.plan import figures, fused_svg, plan_text, signature
from geruntime.views.rendering import Rendering
from geruntime.views.tasks import tasks_html, tasks_text
from ipython_ext.command_line import next_step, split_options, without_ending, words_of
from ipython_ext.display import explorer, inspector
from ipython_ext.subjects import GONE, Subject, subject_of

# For each part of a plan: its title, its HTML and its text.
_PARTS: dict[str, tuple[str, Callable[[ge.Plan], Content], Callable[[ge.Plan], str]]] = {
    "graph": ("Graph", lambda plan: [facts(figures([plan])), fused_svg(plan)], plan_text),
    "memory": ("Memory", memory_html, memory_text),
    "tasks": ("Tasks", tasks_html, tasks_text),
    "code": ("Code", lambda plan: code_html(plan, open_first=True), code_text),
}
COMMANDS = ("inspect", *_PARTS, "profile", "nan", "compare", "tune", "load", "devices")
_NARROWING = ("precision", "weights", "compute", "keep")
_OPTIONS = {
    "compare": (*_NARROWING, "tolerance"),
    "tune": ("tolerance",),
    "load": _NARROWING,
    "code": ("target",),
}
# What takes the value of a cell's last line, in Python 3.11 and later.
_PRINTING = ("PRINT_EXPR", "CALL_INTRINSIC_1")
# For each kind of array that is not of numbers: what it holds, and what to inspect instead.
_NOT_NUMBERS = {
    **dict.fromkeys("UST", ("strings", "np.strings.str_len(x), or x.astype(float)")),
    "M": ("dates", "x.astype('int64')"),
    "m": ("durations", "x.astype('int64')"),
    "O": ("Python objects", "x.astype(float)"),
    "V": ("records", "one field, x['name']"),
}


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
          %npu code --target ascend910b1 EXPR
                                the same for an Ascend chip, with a map of its Unified Buffer
          %npu profile EXPR     the time by op, layer, line and task, and return the Profile
          %npu profile f(x)     make a call, and show its time by line
          %npu nan EXPR         the first node that makes a NaN or an infinity, and return its name
          %npu compare [--precision DTYPE] [--weights DTYPE] [--compute int8] [--keep A,B] [--tolerance T] EXPR
                                each node's error in narrow numbers, and return the Comparison
          %npu tune [--tolerance T] EXPR
                                try narrow forms, and return the fastest within the tolerance
          %npu load [--precision DTYPE] [--weights DTYPE] [--compute int8] [--keep A,B] FILE
                                compile a file, or hf://OWNER/REPOSITORY/FILE, and return the Model
          %npu devices          what this machine can run on

        EXPR is a Model, a Graph, a Plan or a quoted path, or `model, feeds` with a dict of inputs. A model alone is
        shown on the inputs of its last call or, if it was never called, on the variables that have their names.
        """
        line, has_semicolon = without_ending(line)
        result, step = self._run(line, local_ns), next_step()
        if step == "POP_TOP" or (has_semicolon and step in _PRINTING):
            # A semicolon hides a value, as that of `load` is. A view was asked for.
            if result is not None and not (has_semicolon and isinstance(result, ge.Model)):
                display(result)
            return None
        return result

    def _run(self, line: str, local_ns: dict[str, Any] | None) -> Any:
        command, argument = [*line.split(maxsplit=1), "", ""][:2]
        if command not in COMMANDS:
            raise UsageError(
                f"%npu takes one of {', '.join(COMMANDS)}. To compile code, begin a cell with %%npu"
            )
        given, argument = split_options(command, argument, _OPTIONS.get(command, ()))
        if bool(argument) == (command == "devices"):
            needs = {"devices": "no argument", "load": "a file"}.get(command, "an expression")
            raise UsageError(f"%npu {command} takes {needs}")
        variables = self.shell.user_ns | (local_ns or {})
        options: dict[str, Any] = {name: self._option(name, text, variables) for name, text in given.items()}
        try:
            if command == "devices":
                return devices_view()
            if command == "load":
                return ge.compile(_opened(self._path(argument, variables)), **options)
            if command == "profile":
                return self._profile(argument, variables)
            value, name = self._evaluate(argument, variables), _name_in(argument)
            if command in ("nan", "compare", "tune"):
                return _answer(command, name, value, variables, options)
            if "target" in options:
                return _code_for(str(options["target"]), name, value, variables)
            return _show(command, name, value, variables)
        except (ge.GeError, OSError) as error:
            raise UsageError(str(error)) from None

    def _complete(self, event: Any) -> list[str]:
        earlier = event.text_until_cursor.removesuffix(event.symbol).partition("%npu")[2].split()
        if earlier[:1] == ["load"] or "." in event.symbol:
            raise TryNext
        return [name for name in self.shell.user_ns if name[0] != "_"] if earlier else list(COMMANDS)

    def _evaluate(self, expression: str, variables: dict[str, Any]) -> object:
        """Return the value of an expression, with the model of any file that it names."""
        try:
            value = eval(expression, variables)
        except Exception as error:
            if not _is_file(expression):
                raise UsageError(f"{expression}: {type(error).__name__}: {error}") from None
            value = expression
        match value:
            case str() | os.PathLike() if _is_file(value):
                return _opened(value)
            case (str() | os.PathLike() as path, Mapping() as feeds):
                return _opened(path), feeds
        return value

    def _option(self, name: str, text: str, variables: dict[str, Any]) -> object:
        if name == "tolerance" or text.startswith("["):
            return self._evaluate(text, variables)
        words = words_of(_expanded(text, variables), separators=", ")
        return words if name == "keep" else ",".join(words)

    def _path(self, argument: str, variables: dict[str, Any]) -> str | os.PathLike[str]:
        if isinstance(path := variables.get(argument), str | os.PathLike):
            return path
        if len(words := words_of(_expanded(argument, variables))) != 1:
            raise UsageError("%npu load takes one file; put a name with spaces in quotes")
        return words[0]

    def _profile(self, expression: str, variables: dict[str, Any]) -> Profile | LineProfile:
        """Time a model's tasks or, for a call that is not one graph and gives no model, its lines."""
        if isinstance(call := _parsed(expression), ast.Call):
            function: Any = self._evaluate(ast.unparse(call.func), variables)
            call.func = ast.parse("lambda *a, **k: (a, k)", mode="eval").body
            given: Any = self._evaluate(ast.unparse(call), variables)
            with timing_lines() as times:
                value = function(*given[0], **given[1])
            subject = subject_of(value, variables) or subject_of(function, variables)
            if subject is None or subject.feeds is None:
                return replace(times, title=expression)
        else:
            value = self._evaluate(expression, variables)
            subject = subject_of(value, variables)
        model, feeds, inputs = _ready("profile", _name_in(expression), value, subject)
        return cast(Profile, replace(model.profile(feeds), inputs=inputs))


def _expanded(text: str, variables: Mapping[str, Any]) -> str:
    """Fill in `{name}` and `$name`. The shell's own way would see this module's local variables."""
    with suppress(Exception):  # The braces may be part of a file's name.
        return str(DollarFormatter().vformat(text, [], variables))
    return text


def _parsed(expression: str) -> ast.expr | None:
    with suppress(SyntaxError):  # A file's name need not be Python.
        return ast.parse(expression, mode="eval").body
    return None


def _name_in(expression: str) -> str:
    """Return the part of an expression that names the model."""
    tree = _parsed(expression)
    return ast.unparse(tree.elts[0]) if isinstance(tree, ast.Tuple) and tree.elts else expression


def _is_file(path: Any) -> bool:
    return bool(re.fullmatch(r"hf://.*|\S*\.(onnx|ge)", str(path))) or os.path.isfile(path)  # noqa: PTH113


def _opened(path: str | os.PathLike[str]) -> Any:
    """Return the graph of an ONNX file, or the Model that `save` wrote."""
    return ge.load_model(path) if str(path).endswith(".ge") else ge.from_onnx(path)


def _no_model(command: str, value: object) -> UsageError:
    wanted = "a tensor, an array, " if command == "inspect" else ""
    return UsageError(
        f"%npu {command} takes {wanted}a Model, a Graph or a Plan, not {type(value).__name__}. "
        f"A model's inputs go in a dict: %npu {command} model, {{'x': x}}"
    )


def _no_inputs(command: str, name: str, subject: Subject) -> UsageError:
    why = f", since {GONE}" if GONE in subject.inputs else ""
    call = f", or a call to time by line: %npu profile {name}(x)" * (command == "profile")
    return UsageError(
        f"%npu {command} needs the model's inputs{why}. Give them: %npu {command} {name}, {{'x': x}}{call}"
    )


def _ready(
    command: str, name: str, value: object, subject: Subject | None
) -> tuple[ge.Model, Mapping[str, Any], str]:
    """Return a model, its feeds and a sentence on those, or say which is missing."""
    if subject is None:
        raise _no_model(command, value)
    if subject.model is None or subject.feeds is None:
        raise _no_inputs(command, name, subject)
    return subject.model, subject.feeds, subject.inputs


def _answer(
    command: str, name: str, value: Any, variables: Mapping[str, Any], options: dict[str, Any]
) -> object:
    """Run `nan`, `compare` or `tune`."""
    model, feeds, inputs = _ready(command, name, value, subject_of(value, variables))
    if command == "nan":
        if (source := ge.find_nan(model, feeds)) is None:
            display(Rendering(None, f"{ALL_FINITE}\n{inputs}"))
        else:
            source.inputs = inputs
        return source
    named, own = value[0] if isinstance(value, tuple) else value, definition_of(model).options
    if isinstance(named, JitFunction) and (command == "tune" or {"weights", "compute"} & {*options}):
        raise UsageError(NO_CONSTANTS)
    recompile = _recompiling(name, named, keeps_device=command == "compare")
    if command == "tune":
        return replace(ge.tune(model, feeds, **options), inputs=inputs, recompile=recompile)
    options = {**own.narrowing, **options, "keep": [*dict.fromkeys([*own.keep, *options.get("keep", ())])]}
    return replace(ge.compare(model, feeds, **options), inputs=inputs, recompile=recompile)


def _recompiling(name: str, named: object, *, keeps_device: bool) -> str:
    """Return the start of a statement that compiles what the user has named again."""
    if not isinstance(named, ge.Model):
        return f"model = ge.compile({name if _parsed(name) and not _is_file(name) else repr(name)}"
    definition = definition_of(named)
    start = f"{name if name.isidentifier() else 'model'} = "
    if isinstance(source := definition.source, PythonFunction):
        start += f"ge.jit({name}.__wrapped__" + f", dynamic={source.dynamic!r}" * bool(source.dynamic)
    else:
        start += f"ge.compile({name}"
    return start + f", device={definition.device!r}" * (keeps_device and definition.device != "cpu")


def _as_tensor(name: str, value: Any) -> ge.Tensor:
    if isinstance(value, np.ndarray) and value.dtype.kind in _NOT_NUMBERS and not is_supported(value.dtype):
        holds, instead = _NOT_NUMBERS[value.dtype.kind]
        raise UsageError(
            f"{name} holds {holds} ({value.dtype}), and the inspector shows numbers. Try {instead}"
        )
    try:
        return value if isinstance(value, ge.Tensor) else ge.tensor(value)
    except ge.GeError:
        raise _no_model("inspect", value) from None


def _code_for(target: str, name: str, value: object, variables: Mapping[str, Any]) -> Rendering:
    model, feeds, inputs = _ready("code", name, value, subject_of(value, variables))
    plan = model.plan(feeds, target=target)
    subtitle = f"{name} {signature(plan.graph)} for {plan.chip.name}"
    html = panel("Code", subtitle, note(inputs), note(NOT_RUN), ascend_code_html(plan))
    return Rendering(html, f"{ascend_code_text(plan)}\n{inputs}")


def _show(command: str, name: str, value: object, variables: Mapping[str, Any]) -> Any:
    if command == "graph" and isinstance(value, ge.Graph):
        return Rendering(render.html(value), render.text(value))
    if (subject := subject_of(value, variables)) is None:
        if command != "inspect":
            raise _no_model(command, value)
        return inspector(_as_tensor(name, value), name, variables)
    if command == "inspect":
        if shown := subject.plan or subject.graph:
            return explorer(shown, name, subject.model, subject.feeds, subject.inputs)
    elif subject.plan:
        title, html, text = _PARTS[command]
        subtitle, inputs = f"{name} {signature(subject.plan.graph)}", subject.inputs
        return Rendering(
            panel(title, subtitle, note(inputs) if inputs else None, html(subject.plan)),
            f"{text(subject.plan)}\n{inputs}".rstrip(),
        )
    elif command == "graph" and subject.graph:
        return Rendering(render.html(subject.graph), render.text(subject.graph))
    raise _no_inputs(command, name, subject)
