"""What the graph of a body tells about its loop: the counter, the sums, and where each array comes from."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from geruntime.compiler.nests import work_of
from geruntime.core.dtypes import INT64
from geruntime.devices.cpu.nests.code import LARGEST_LITERAL
from geruntime.graph import dims, table
from geruntime.graph.control import BindSize, Loop, Result, results_of
from geruntime.graph.draws import Draw, Shuffle
from geruntime.graph.ir import Graph, Node
from geruntime.graph.op import OPS


@dataclass(frozen=True, slots=True)
class Count:
    """A carried integer that goes by `step` while it is short of `stop`. Both are the same on every trip."""

    position: int
    step: Node
    stop: Node
    is_rising: bool
    # Whether nothing else ends the loop.
    is_exact: bool


def count_of(loop: Loop) -> Count | None:
    """Return the counter of a loop that `range` could have made."""
    inputs, (go_on, *successors) = [*loop.body.inputs.values()], loop.body.results

    inner = {node.op.label for node in loop.body.nodes if isinstance(node.op, BindSize)}

    def is_steady(node: Node) -> bool:
        if isinstance(node.op, table.Size):
            return not inner & dims.symbols_in(node.op.dim)
        return isinstance(node.op, table.Constant) or node in inputs[loop.carried :]

    for test in _conjuncts(go_on):
        if test.op is OPS["less"] and test.inputs[0].dtype is INT64:
            for (following, stop), is_rising in ((test.inputs, True), (test.inputs[::-1], False)):
                if following in successors and following.op is OPS["add"]:
                    position, (counter, step) = successors.index(following), following.inputs
                    if counter is inputs[position] and is_steady(step) and is_steady(stop):
                        return Count(position, step, stop, is_rising, is_exact=test is go_on)
    return None


def _conjuncts(condition: Node) -> Iterator[Node]:
    pending = [condition]
    while pending:
        node = pending.pop()
        if node.op is OPS["bitwise_and"]:
            pending += node.inputs
        else:
            yield node


def sums_in(loop: Loop) -> list[int]:
    """Return the positions of the carried floats that are only ever added to, so that the order is free."""
    body = loop.body
    reads = Counter([*(source for node in body.nodes for source in node.inputs), *body.results])

    def is_sum(total: Node, following: Node) -> bool:
        added_to = {OPS["add"]: following.inputs, OPS["subtract"]: following.inputs[:1]}.get(following.op, ())
        is_float = total.dtype.kind == "f" and total.dtype.itemsize >= 4 and not total.rank
        return is_float and total in added_to and reads[total] == reads[following] == 1

    pairs = zip(body.inputs.values(), body.results[1:], strict=False)
    return [position for position, pair in enumerate(pairs) if is_sum(*pair)]


def source_of(body: Graph, node: Node) -> int | None:
    """Return the position of the input that `node` is, but for updates."""
    while not isinstance(node.op, table.Input):
        if isinstance(node.op, table.Update | table.Reshape | table.Transpose):
            node = node.inputs[0]
        elif (
            isinstance(node.op, Result)
            and (position := operand_for(node.inputs[0], node.op.index)) is not None
        ):
            node = node.inputs[0].inputs[1 + position]
        else:
            return None
    return [*body.inputs.values()].index(node)


def operand_for(holder: Node, result: int) -> int | None:
    """Return the position of the operand whose memory a result of a loop or a branch had best take over."""
    if isinstance(holder.op, Loop):
        return result
    found = (source_of(body, body.results[result]) for body in holder.bodies)
    return next((position for position in found if position is not None), None)


def rotated_in(loop: Loop) -> dict[int, int]:
    """Return the arrays that trade places on each trip: for each position, the one whose array it gets."""
    body = loop.body
    found = {at: source_of(body, node) for at, node in enumerate(body.results[1:]) if node.rank}
    moves = {at: source for at, source in found.items() if source is not None and source != at}
    return moves if sorted(moves.values()) == [*moves] else {}


def may_be_long(loop: Loop) -> bool:
    """Tell whether a trip holds a loop, or an array whose size may be large."""
    nodes = loop.body.walk()
    return any(
        isinstance(node.op, Loop) or dims.when_large(work_of(node)) > LARGEST_LITERAL for node in nodes
    )


def has_draws(loop: Loop) -> bool:
    """Tell whether a loop draws random numbers."""
    return any(isinstance(node.op, Draw | Shuffle) for node in loop.body.walk())


def is_only_overwritten(loop: Loop, position: int) -> bool:
    """Tell whether no trip reads a carried value, though some may leave it as it is."""
    return _only_reaches(loop.body, [*loop.body.inputs.values()][position], 1 + position)


def _only_reaches(body: Graph, node: Node, result: int | None) -> bool:
    """Tell whether a node is at most handed on, through loops and branches, to that one of a body's results."""
    if any(own is node and at != result for at, own in enumerate(body.results)):
        return False
    for reader in (x for x in body.nodes if node in x.inputs):
        if not reader.bodies or reader.inputs[0] is node or reader.inputs.count(node) > 1:
            return False
        position, results = reader.inputs.index(node) - 1, results_of(body)[reader]
        index = next((at for at in range(len(results)) if operand_for(reader, at) == position), None)
        inner = None if index is None else index + isinstance(reader.op, Loop)
        if not all(_only_reaches(x, [*x.inputs.values()][position], inner) for x in reader.bodies):
            return False
        if index is not None and not _only_reaches(body, results[index], result):
            return False
    return True
