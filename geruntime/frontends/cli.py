"""The `geruntime` command."""

import argparse
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from geruntime.analysis.statistics import statistics
from geruntime.core import progress
from geruntime.core.atomic_write import replacing, writable_target
from geruntime.core.errors import GeError, GeValueError
from geruntime.core.pool import set_num_threads
from geruntime.core.tensor import tensor, zeros
from geruntime.devices.ascend.chip import CHIPS
from geruntime.frontends.array_files import check_suffix, name_and_file, read_feeds, write_outputs
from geruntime.frontends.progress_bar import ProgressBar
from geruntime.frontends.system import devices_view, own_version
from geruntime.graph.dims import Sizes, symbols_in
from geruntime.graph.ir import Graph
from geruntime.onnx import family_of, files_of, from_onnx
from geruntime.onnx.imported import ImportedFamily
from geruntime.runtime.introspection import definition_of
from geruntime.runtime.model import Model, compile
from geruntime.views import render
from geruntime.views.ascend import ascend_html
from geruntime.views.markup import Html, page
from geruntime.views.plan import graph_summary, plan_html
from geruntime.views.tensor import describe, tensor_html
from geruntime.views.text import columns, printable
from geruntime.views.units import format_number, format_seconds

MAX_REPORTED_OUTPUTS = 8


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status."""
    options = _parse(arguments)
    progress.listeners.append(bar := ProgressBar())
    try:
        options.command(options)
    except (GeError, OSError) as error:
        print("geruntime:", *map(printable, str(error).splitlines()), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        progress.listeners.remove(bar)
    return 0


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser()
    # argparse leaves over the inputs that follow an option.
    options, rest = parser.parse_known_args(arguments)
    if rest and ("inputs" not in options or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        options.inputs = [*options.inputs, *rest]
    return options


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="geruntime", description="Run an ONNX model, or see how it is compiled."
    )
    parser.add_argument("--version", action="version", version=f"geruntime {own_version()}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    model_help = "an ONNX file, or hf://OWNER/REPOSITORY/FILE"

    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("model", metavar="MODEL", help=model_help)
    shared.add_argument(
        "inputs", nargs="*", metavar="INPUT", help="NAME=FILE.npy, or a .npy, .npz or .safetensors file"
    )
    shared.add_argument("--device", default="cpu", help="where to run (default: cpu)")
    shared.add_argument("--precision", metavar="DTYPE", help="compute in a narrow float, such as bfloat16")
    shared.add_argument("--weights", metavar="DTYPE", help="keep weights in bfloat16, float16, int8 or int4")
    shared.add_argument("--compute", metavar="DTYPE", help="int8, to multiply matrices as integers")
    shared.add_argument("--threads", type=int, metavar="N", help="the size of the CPU's thread pool")

    run = commands.add_parser("run", parents=[shared], help="run a model, and summarise or save its outputs")
    run.add_argument("-o", "--output", type=Path, metavar="FILE", help="a .npy, .npz or .safetensors file")
    run.add_argument(
        "--fetch", action="append", default=[], metavar="NAME", help="also return an inner value"
    )
    run.set_defaults(command=_run)

    report = commands.add_parser(
        "report", parents=[shared], help="write the plan and a profile as one HTML file"
    )
    report.add_argument(
        "-o", "--output", type=Path, default="report.html", metavar="FILE", help="default: report.html"
    )
    report.add_argument(
        "--size", action="append", type=_size, default=[], metavar="NAME=N",
        help="with no INPUT, the model is fed zeros: the length of a named dimension (default: 1)",
    )  # fmt: skip
    report.add_argument(
        "--target", choices=CHIPS, help="show the plan for this chip instead, and run nothing"
    )
    report.set_defaults(command=_report)

    info = commands.add_parser("info", help="describe this machine, or a model")
    info.add_argument("model", nargs="?", metavar="MODEL", help=model_help)
    info.set_defaults(command=_info)
    return parser


def _size(text: str) -> tuple[str, int]:
    if not (parts := re.fullmatch(r"(.+)=([0-9]+)", text)):
        raise argparse.ArgumentTypeError(f"expected NAME=N, got {text!r}")
    return parts[1], int(parts[2])


def _info(options: argparse.Namespace) -> None:
    if options.model is None:
        print(devices_view())
        return
    graph = from_onnx(options.model)
    print(graph_summary(graph) if isinstance(graph, Graph) else printable(repr(graph)))


def _run(options: argparse.Namespace) -> None:
    if options.output:
        _check_output(options)
        check_suffix(options.output)
    model = _compile(options)
    feeds = _feeds(options, model)
    model.plan(feeds)
    start = time.perf_counter()
    results = model.run(feeds, fetch=options.fetch)
    seconds = time.perf_counter() - start
    outputs = {name: tensor(value).to("cpu") for name, value in results.items()}
    if options.output:
        write_outputs(options.output, outputs)
    rows = []
    for name, value in outputs.items():
        stats = statistics(value)
        figures = map(
            format_number, (stats.minimum, stats.maximum, stats.mean, stats.nans + stats.infinities)
        )
        rows.append([name, describe(value), *figures])
    print(columns(["output", "type", "min", "max", "mean", "not finite"], rows, numeric=range(2, 6)))
    print(
        f"ran once in {format_seconds(seconds)}" + (f", and wrote {options.output}" if options.output else "")
    )


def _report(options: argparse.Namespace) -> None:
    if options.inputs and options.size:
        raise GeValueError("--size is for a report with no INPUT: the files decide the sizes")
    _check_output(options)
    model = _compile(options)
    feeds = _feeds(options, model) if options.inputs else _zeros(model, dict(options.size))
    title = Path(options.model).name
    if options.target:
        views = [ascend_html(model.plan(feeds, target=options.target), title=title, is_open=True)]
    else:
        views = [
            plan_html(model.plan(feeds), title=title, is_open=True),
            Html(render.html(model.profile(feeds))),
        ]
        outputs = list(model.run(feeds).items()) if options.inputs else []
        views += [tensor_html(tensor(value), name=name) for name, value in outputs[:MAX_REPORTED_OUTPUTS]]
    with replacing(options.output) as draft:
        draft.write_text(page(title, views), "utf-8")
    print(f"wrote {options.output}")


def _compile(options: argparse.Namespace) -> Model:
    if options.threads is not None:
        set_num_threads(options.threads)
    narrowing = {name: getattr(options, name) for name in ("precision", "weights", "compute")}
    return compile(from_onnx(options.model), device=options.device, **narrowing)


def _feeds(options: argparse.Namespace, model: Model) -> dict[str, Any]:
    source = definition_of(model).source
    family = family_of(source) if isinstance(source, Graph) else source
    assert isinstance(family, ImportedFamily)
    return read_feeds(options.inputs, list(model.inputs), family.optional_names)


def _zeros(model: Model, given: dict[str, int]) -> dict[str, Any]:
    if not isinstance(graph := definition_of(model).source, Graph):
        raise GeValueError("this model's graph depends on its inputs, so give some")
    labels = {label for node in graph.inputs.values() for dim in node.shape for label in symbols_in(dim)}
    if unknown := given.keys() - labels:
        raise GeValueError(f"no input has a dimension named {min(unknown)!r}; the names are {sorted(labels)}")
    sizes = Sizes(dict.fromkeys(labels, 1) | given)
    return {name: zeros(sizes.shape(node.shape), node.dtype) for name, node in graph.inputs.items()}


def _check_output(options: argparse.Namespace) -> None:
    """Refuse, before any slow work, an output that cannot be written or that would destroy what is read."""
    target = writable_target(options.output)
    if target.exists():
        read = [*files_of(options.model), *(path for _, path in map(name_and_file, options.inputs))]
        if any(path.exists() and path.samefile(target) for path in read):
            raise GeValueError(
                f"{options.output} is also an input, or a part of the model; write to another file"
            )
