"""The function around a nest's loop, which takes the operands and leaves the results in their place."""

from geruntime.codegen import vocabulary
from geruntime.codegen.source import UNNAMED, KernelSource, Nest, function, indented
from geruntime.compiler.dead_code import dead_code
from geruntime.compiler.nests import constants_in
from geruntime.compiler.options import Target
from geruntime.compiler.pointwise import pointwise
from geruntime.compiler.thin_products import first_sums
from geruntime.devices.cpu.nests import calls, totals  # noqa: F401 (for their rules)
from geruntime.devices.cpu.nests.bodies import variable
from geruntime.devices.cpu.nests.code import Code
from geruntime.devices.cpu.nests.loops import LoopWriter
from geruntime.devices.cpu.nests.points import PointwiseWriter, lanes_for
from geruntime.devices.cpu.nests.rules import rule_for
from geruntime.devices.cpu.nests.scalars import has_c
from geruntime.devices.cpu.nests.values import Uniform, Value, View
from geruntime.graph import table
from geruntime.graph.control import Loop, Result
from geruntime.graph.ir import Node
from geruntime.graph.rewriting import everywhere, rewrite


def is_writable(loop: Node) -> bool:
    """Tell whether there is C for every node in a loop."""
    return all(_has_c(node) for body in loop.bodies for node in body.walk())


def _has_c(node: Node) -> bool:
    if isinstance(node.op, table.Function):
        return has_c(node.op, node.inputs[0].dtype)
    return isinstance(node.op, table.Input | Result) or rule_for(node.op) is not None


def write_nest(node: Node, target: Target) -> Nest:
    """Return the function that runs a loop."""
    assert isinstance(node.op, Loop)
    body = everywhere(node.op.body, lambda graph: dead_code(rewrite(graph, first_sums)))
    loop, code = node.op.with_bodies([body]), Code(target.register_bytes)
    constants = constants_in(node)
    carried = range(1, 1 + loop.carried)
    arrays = [_parameter(code, x, at in carried) for at, x in enumerate([*node.inputs, *constants])]
    for constant, array in zip(constants, arrays[len(node.inputs) :], strict=True):
        code.known[constant] = array.pointer

    homes = [variable(code, x) if x.is_single else x for x in arrays[1 : carried.stop]]
    invariants = [_fixed(code, x) for x in arrays[carried.stop : len(node.inputs)]]
    code.prologue += code.lines
    code.lines = []
    kept = {array.pointer for array in arrays[carried.stop :]}
    if parts := pointwise(loop):
        PointwiseWriter(code, loop, parts, [*homes, *invariants], kept).write(arrays[0])
    else:
        LoopWriter(code, loop, homes, invariants, kept, is_outermost=True).write(arrays[0], homes)
    for home, array in zip(homes, arrays[1:], strict=False):
        if isinstance(home, Uniform):
            array.put(code, array.origin, home.term)
    lanes = lanes_for(parts, code.register_bytes) if parts else code.register_bytes // 8
    return Nest(_source(code, arrays, lanes), tuple(code.arguments), tuple(code.faults))


def _parameter(code: Code, node: Node, is_written: bool) -> View:
    shape = code.shape(node.shape)
    name = code.name("a", f"{'' if is_written else 'const '}{vocabulary.element(node.dtype)} *")
    return View(node.dtype, shape, name, shape)


def _fixed(code: Code, array: View) -> Value:
    if not array.is_single:
        return array
    term = array.at(code, array.origin)
    code.fixed.add(str(term))
    return Uniform(array.dtype, array.shape, term)


def _source(code: Code, arrays: list[View], lanes: int) -> KernelSource:
    """The arrays are parameters, since only there do C compilers heed `restrict`."""
    parameters = [
        "const ge_nest *nest",
        *(f"{code.variables[x.pointer]}restrict {x.pointer}" for x in arrays),
    ]
    is_shared, count = bool(code.functions), code.scratch_count
    slots = f"{count} * nest->workers" if is_shared else count
    lines = [
        *code.prologue,
        "ge_worker_state self = ge_calling_thread(nest);",
        "int64_t trips = 0;",
        *([f"ge_scratch scratch[{slots}];", f"ge_clear(scratch, {slots});"] if count else []),
        *([f"self.scratch = scratch, self.scratch_count = {count};"] if count else []),
        "",
        *code.lines,
        "done:",
        "*nest->trips += trips;",
        *([f"ge_release(scratch, {slots});"] if count else []),
    ]
    listed = "\n".join(indented(indented(f"{parameter}," for parameter in parameters))).removesuffix(",")
    call = f"{UNNAMED}_loop(nest, {', '.join(f'operands[{at}]' for at in range(len(arrays)))});"
    functions = (
        *_called(code.functions, lines),
        function(f"GE_NEST_LOOP void {UNNAMED}_loop(\n{listed})", lines),
        function(f"void {UNNAMED}(const ge_nest *nest)", ["void *const *operands = nest->operands;", call]),
    )
    includes = [f"<{name}>" if name == "tgmath.h" else f'"{name}"' for name in sorted(code.includes)]
    settings = ("GE_LANES", str(lanes)), ("GE_ONLY_FLOAT32", "0")
    text = "\n\n".join(functions)
    draft = KernelSource(
        UNNAMED, settings, ('"nest_support.h"', *includes), tuple(code.definitions), text, ()
    )
    return draft.named()


def _called(functions: dict[str, str], lines: list[str]) -> list[str]:
    """Return the functions that these statements need. The others were written for a draft of some loop."""
    needed = ["\n".join(lines)]
    for name, text in reversed(functions.items()):
        if any(f"{name}," in caller for caller in needed):
            needed.append(text)
    return needed[:0:-1]
