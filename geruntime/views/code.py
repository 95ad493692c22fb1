"""Highlighted source, of kernels and of the Python that they came from, and each kernel's tile buffers."""

import linecache
import re
from collections.abc import Container, Iterable, Iterator, Mapping

from pygments.lexers import get_lexer_by_name
from pygments.token import Token, is_token_subtype

from geruntime.codegen.source import Nest
from geruntime.compiler.loop_ir import LoopIR
from geruntime.compiler.program import Instruction, PrebuiltInstruction
from geruntime.graph.dims import NO_SIZES, Sizes
from geruntime.graph.ir import Origin
from geruntime.graph.op import Kind
from geruntime.runtime.absorbed import prebuilt_kernels
from geruntime.runtime.plan import Kernel, Plan
from geruntime.transfer.permutations import TransposeType, permutation_of, transpose_type
from geruntime.views.labels import node_key, op_summary, short_name
from geruntime.views.markup import Content, Html, bar, facts, join, note, section, table, tag
from geruntime.views.text import clip, printable
from geruntime.views.units import count, format_bytes, format_extents

MAX_SOURCES = 24
CONTEXT_LINES = 2
_TONES = {
    Token.Keyword: "ge-matmul",
    Token.Comment.Preproc: "ge-matmul",
    Token.Comment.PreprocFile: "ge-map",
    Token.Comment: "ge-plain",
    Token.Literal.Number: "ge-reduce",
    Token.Literal.String: "ge-map",
    Token.Name.Function: "ge-move",
}


def highlighted(source: str, language: str) -> list[list[Content]]:
    """Return the pieces of each line."""
    lines: list[list[Content]] = [[]]
    for token, text in get_lexer_by_name(language, stripnl=False, tabsize=4).get_tokens(source):
        tone = next((tone for kind, tone in _TONES.items() if is_token_subtype(token, kind)), None)
        if token is Token.Name and text.startswith("ge_"):
            tone = "ge-move"
        for position, piece in enumerate(text.split("\n")):
            if position:
                lines.append([])
            lines[-1].append(tag("span", piece, class_=tone) if tone and piece else piece)
    return lines[:-1]


def listing(lines: list[list[Content]], first: int, picks: Mapping[int, str]) -> Html:
    """Return numbered lines. `picks` says what a click on each chooses."""
    rows = (
        tag("div", tag("i", str(number)), line, data_pick=picks.get(number))
        for number, line in enumerate(lines, first)
    )
    # Jupyter's export drops the indentation from anything but a pre.
    return tag("pre", tag("div", rows), class_="ge-scroll ge-code")


def source_html(kernel: Kernel) -> Html:
    """Return a kernel's source, with each variable's node named beside the line that computes it."""
    lines, picks = highlighted(kernel.source, "c"), {}
    for number, line in enumerate(kernel.source.splitlines(), 1):
        if (found := re.search(r"\bv(\d+) =", line)) and int(found[1]) < len(kernel.instruction.value_nodes):
            node = kernel.instruction.value_nodes[int(found[1])]
            picks[number] = node_key(node)
            lines[number - 1].append(tag("em", short_name(node, 24)))
    return listing(lines, 1, picks)


def nest_html(nest: Nest) -> Html:
    """Return the source of a whole loop."""
    return listing(highlighted(nest.source.text, "c"), 1, {})


def python_html(origin: Origin) -> Html | None:
    """Return the line that a node came from among its neighbours, if Python still has the file or the cell."""
    first = max(origin.line - CONTEXT_LINES, 1)
    lines = linecache.getlines(origin.file)[first - 1 : origin.line + CONTEXT_LINES] if origin.line else []
    if not lines:
        return None
    return listing(highlighted("".join(lines), "python"), first, {origin.line: "line"})


def transpose_classes(ir: LoopIR, vector_axis: int, sizes: Sizes = NO_SIZES) -> list[str]:
    """Return the Graph Engine's names for the transposes in a kernel's loads and stores."""
    classes = set()
    for transfer in map(ir.instructions.__getitem__, () if ir.inner else ir.transfers):
        strides = sizes.shape(transfer.accesses[0].strides)
        classes.add(transpose_type(permutation_of(strides, vector_axis, is_load=transfer.kind is Kind.LOAD)))
    return [kind.name for kind in sorted(classes - {TransposeType.INVALID})]


def tiles_html(kernel: Kernel, plan: Plan) -> Html:
    """Return how a kernel is cut into tiles, and what each block of its tile memory holds."""
    tiling, layout = kernel.tiling, kernel.tiling.layout
    figures = {
        "schedule": str(layout.schedule.case).replace("_", " "),
        "loops": format_extents(tiling.extents),
        "one tile": format_extents(tiling.tile),
        "tiles": f"{tiling.units:,}",
        "tile memory": format_bytes(tiling.tile_bytes),
    }
    if classes := transpose_classes(kernel.instruction.ir, layout.schedule.vector_axis, plan.sizes):
        figures["transposes"] = ", ".join(classes)
    if not layout.blocks:
        return join(facts(figures), note("Every value stays in registers."))

    def named(purpose: str) -> str:
        return re.sub(
            r"\bv(\d+)", lambda found: short_name(kernel.instruction.value_nodes[int(found[1])], 28), purpose
        )

    rows: list[list[Content]] = []
    for block in layout.blocks:
        nbytes = layout.block_bytes(block, tiling.tile)
        live_ranges = " → ".join(
            named(x.purpose) for live_range in block.live_ranges for x in live_range.tensors
        )
        share = bar(nbytes / (tiling.tile_bytes or 1), "ge-move")
        rows.append(
            [
                block.name,
                str(block.kind).replace("_", " "),
                format_bytes(nbytes),
                share,
                clip(live_ranges, 90),
            ]
        )
    return join(facts(figures), table(["tile buffer", "kind", "size", "", "holds"], rows, numeric=[2]))


def _distinct(kernels: Iterable[Kernel]) -> list[list[Kernel]]:
    """Return the kernels, with those that share their source together."""
    users: dict[str, list[Kernel]] = {}
    for kernel in kernels:
        users.setdefault(kernel.generated.symbol, []).append(kernel)
    return list(users.values())


def _summary(users: list[Kernel]) -> str:
    shared = f" · shared by {len(users):,} kernels" if users[1:] else ""
    return clip(op_summary(users[0].instruction), 60) + shared


def prebuilt_text(kernel: PrebuiltInstruction) -> str:
    """Return where the source of a kernel that is not generated is."""
    return f"{kernel.symbol} is prebuilt, from geruntime/kernels/{kernel.node.op}/."


def code_html(
    plan: Plan, *, among: Container[Instruction] | None = None, open_first: bool = False
) -> Iterator[Html]:
    """Yield a section for each nest, and each distinct kernel, of the whole plan or `among` some instructions."""
    nests = [(x, nest) for x, nest in plan.nests.items() if among is None or x in among]
    for position, (instruction, nest) in enumerate(nests[:MAX_SOURCES]):
        name, ops = short_name(instruction.node, 60), clip(op_summary(instruction), 60)
        yield section(name, ops, nest_html(nest), is_open=open_first and not position)
    distinct = _distinct(x for x in plan.kernels if among is None or x.instruction in among)
    for position, users in enumerate(distinct[:MAX_SOURCES]):
        kernel = users[0]
        parts = tiles_html(kernel, plan), source_html(kernel)
        yield section(
            short_name(kernel.instruction.node, 60),
            _summary(users),
            parts,
            is_open=open_first and not position,
        )
    prebuilt = dict.fromkeys(
        prebuilt_text(x) for x in prebuilt_kernels(plan.program) if among is None or x in among
    )
    yield from map(note, prebuilt)
    if not distinct and not nests:
        yield note("No kernel was generated.")
    if distinct[MAX_SOURCES:]:
        yield note(f"And {count(len(distinct) - MAX_SOURCES, 'more kernel')}: see plan.kernels[i].source.")


def code_text(plan: Plan) -> str:
    """Return the source of each nest, and each distinct kernel."""
    nests = (
        f"== {printable(x.node.name)}: {op_summary(x)}\n{nest.source.text}" for x, nest in plan.nests.items()
    )
    sources = (
        f"== {printable(users[0].name)}: {_summary(users)}\n{users[0].source}"
        for users in _distinct(plan.kernels)
    )
    prebuilt = dict.fromkeys(map(prebuilt_text, prebuilt_kernels(plan.program)))
    return "\n".join([*nests, *sources, *prebuilt]) or "No kernel was generated."
