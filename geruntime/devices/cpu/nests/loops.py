"""Writes loops: an innermost one in stretches that need no checks, and an outer one for the pool if it can be."""

from collections.abc import Sequence
from dataclasses import dataclass

from geruntime.codegen import vocabulary
from geruntime.core.dtypes import BOOL, INT64
from geruntime.devices.cpu.nests import analysis, sharing, values
from geruntime.devices.cpu.nests.accesses import Access
from geruntime.devices.cpu.nests.bodies import assign, publish, variable, write_body
from geruntime.devices.cpu.nests.bounds import AssumedBounds, Bounds, Stretch
from geruntime.devices.cpu.nests.code import Code, all_of, as_dim, may_fail
from geruntime.devices.cpu.nests.rules import rule, source_value
from geruntime.devices.cpu.nests.scope import Scope
from geruntime.devices.cpu.nests.values import Uniform, Value, View
from geruntime.graph.control import Loop
from geruntime.graph.dims import Dim
from geruntime.graph.ir import Node

# A loop with a longer body gains too little from a second copy without checks to repay compiling it.
MAX_DOUBLED_LINES = 200
# Fewer terms are summed sooner one by one than in a vector.
MIN_VECTOR_TERMS = 16


@rule(Loop)
def _loop(scope: Scope, node: Node, op: Loop) -> None:
    code, (go, *operands) = scope.code, node.inputs
    carried, invariants = operands[: op.carried], operands[op.carried :]
    for source in invariants:
        scope[source] = values.computed(code, scope[source])
    starts = [scope[source] for source in carried]
    homes = [
        variable(code, scope[source]) if scope[source].is_single else scope.claim(source, operands[at + 1 :])
        for at, source in enumerate(carried)
    ]
    LoopWriter(code, op, homes, [scope[x] for x in invariants], scope.kept()).write(scope[go], starts)
    publish(scope, node, homes)


@dataclass(frozen=True, slots=True)
class _Trip:
    """The statements of one trip, and the elements that they touch in arrays that outlive it."""

    lines: list[str]
    reads: list[Access]
    writes: list[Access]

    @property
    def is_brief(self) -> bool:
        """Whether it takes a short time at any sizes."""
        return not any(word in line for line in self.lines for word in ("GE_POLL", "GE_SHARE", "self.work"))


class LoopWriter:
    """Writes a loop whose carried values are in `homes`, and leaves them there."""

    def __init__(
        self,
        code: Code,
        loop: Loop,
        homes: Sequence[Value],
        invariants: Sequence[Value],
        kept: set[str],
        is_outermost: bool = False,
    ) -> None:
        self._code, self._loop, self._homes, self._invariants = code, loop, list(homes), invariants
        self._kept = kept.union(*(value.pointers for value in invariants))
        self._tally = ["trips++;"] if is_outermost else []
        self._rotated: dict[int, int] = {}

    def write(self, go: Value, starts: Sequence[Value]) -> None:
        """Write it. The carried values begin as `starts`."""
        self._go = variable(self._code, go)
        arrays = self._through_pointers()
        self._write_trips(starts)
        if arrays:
            moved = [self._homes[at] for at in self._rotated]
            with self._code.block(f"if ({' || '.join(f'{a} != {b.pointer}' for a, b in arrays.items())})"):
                assign(self._code, [*arrays.values()], [values.copied(self._code, x) for x in moved])

    def _through_pointers(self) -> dict[str, View]:
        """Reach the arrays that trade places through variables, so that only those move. Return what each began as."""
        code, moves, began = self._code, analysis.rotated_in(self._loop), {}
        arrays = {at: home for at in moves if isinstance(home := self._homes[at], View) and home.is_dense}
        if len(arrays) < len(moves) or any(arrays[a].shape != arrays[b].shape for a, b in moves.items()):
            return {}
        self._rotated = moves
        for at, array in arrays.items():
            pointer = code.name("r", type_ := f"{vocabulary.element(array.dtype)} *")
            code.write(f"{type_}{pointer} = {array.pointer};")
            self._homes[at], began[pointer] = View(array.dtype, array.shape, pointer, array.shape), array
            code.writes.append(Access(array.pointer, (), None))
        return began

    def _write_trips(self, starts: Sequence[Value]) -> None:
        code, count = self._code, analysis.count_of(self._loop)
        stretch = self._stretch(count, starts[count.position]) if count else None
        lasts = self._lasts(count) if stretch and not isinstance(stretch.trips, int) else None
        trip = self._trip(Bounds(code), lasts or {})
        if count and stretch and lasts is not None and not trip.is_brief:
            tests = sharing.independence(code, stretch, trip.reads, trip.writes)
            if tests is not None:
                return self._on_the_pool(count, stretch, trip, tests, lasts)
        if lasts:
            trip = self._trip(Bounds(code), {})
        if count and stretch and trip.is_brief and len(trip.lines) <= MAX_DOUBLED_LINES:
            return self._in_stretches(count, stretch, trip)
        return code.place(
            f"while ({self._go.term})", [*trip.lines, *self._tally, f"GE_POLL({len(trip.lines)});"]
        )

    def _trip(self, bounds: Bounds, stand_ins: dict[int, Uniform]) -> _Trip:
        code, homes = self._code, [stand_ins.get(at, home) for at, home in enumerate(self._homes)]
        around, read, written = set(code.variables), len(code.reads), len(code.writes)
        with code.aside() as lines:
            results = write_body(bounds, self._loop.body, [*homes, *self._invariants], self._kept)
            assign(code, [self._go, *(homes[self._rotated.get(at, at)] for at in range(len(homes)))], results)
            pointers = {at: homes[at].pointers.pop() for at in self._rotated}
            code.write(
                *(f"__auto_type {pointers[a]}_next = {pointers[b]};" for a, b in self._rotated.items())
            )
            code.write(*(f"{pointer} = {pointer}_next;" for pointer in pointers.values()))
        reads, writes = (
            [x for x in log if x.pointer in around] for log in (code.reads[read:], code.writes[written:])
        )
        return _Trip(lines, reads, writes)

    # Counted loops

    def _steady(self, node: Node) -> Dim:
        operands = dict(zip(self._loop.body.inputs.values(), [*self._homes, *self._invariants], strict=True))
        return as_dim((operands.get(node) or source_value(self._code, node)).at(self._code, ()))

    def _stretch(self, count: analysis.Count, start: Value) -> Stretch:
        """Return the loop's next trips. Their number is a variable, unless it is all of a few that C can unroll."""
        code = self._code
        first, counter = (as_dim(x.at(code, ())) for x in (start, self._homes[count.position]))
        step, stop = self._steady(count.step), self._steady(count.stop)
        steady = code.variables.keys() - {
            str(x.term) for x in (self._go, *self._homes) if isinstance(x, Uniform)
        }
        span = (stop - first) * step
        is_short = isinstance(stop, int) and isinstance(span, int) and step == (1 if count.is_rising else -1)
        trips = max(span, 1) if is_short and isinstance(span, int) and span < MIN_VECTOR_TERMS else None
        trips_dim = trips or as_dim(code.variable(INT64, "n"))
        return Stretch(counter, step, trips_dim, lambda name: name in steady or name in code.fixed)

    def _ends(self, count: analysis.Count, stretch: Stretch) -> tuple[Dim, Dim, Dim]:
        """Return the lower and the higher of the counter and its stop, and by how much a trip brings them closer."""
        counter, stop = stretch.counter, self._steady(count.stop)
        return (counter, stop, stretch.step) if count.is_rising else (stop, counter, -stretch.step)

    def _in_stretches(self, count: analysis.Count, stretch: Stretch, checked: _Trip) -> None:
        """Write an innermost loop as runs of trips, each with one test for its checks and one poll."""
        code, go, trips = self._code, self._go.term, stretch.trips
        if isinstance(trips, int):
            with code.block(f"if ({go})"):
                self._write_stretch(count, stretch, checked)
            return
        near, far, stride = self._ends(count, stretch)
        with code.block(f"while ({go})"):
            code.write(f"const int64_t {trips} = ge_trips({near}, {far}, {stride}, GE_MOST_TRIPS);")
            self._write_stretch(count, stretch, checked)
            if count.is_exact:  # said again here, where it does not keep the loop from vectorising
                code.write(f"{go} = {near} < {far};")
            code.write(f"GE_POLL({trips * len(checked.lines)});")

    def _write_stretch(self, count: analysis.Count, stretch: Stretch, checked: _Trip) -> None:
        code, bounds = self._code, AssumedBounds(self._code, stretch)
        quick, k = self._trip(bounds, {}), code.name("k", "int64_t")
        head = f"for (int64_t {k} = 0; {k} < {stretch.trips}{'' if count.is_exact else f' && {self._go.term}'}; {k}++)"
        tests, hints = list(bounds.assumptions), []
        if count.is_exact and not isinstance(stretch.trips, int) and (totals := self._reorderable(quick)):
            tests.insert(0, f"{stretch.trips} >= {MIN_VECTOR_TERMS}")
            hints.append(f"GE_SUMMING({', '.join(totals)})")
        if not tests:
            code.place(head, [*checked.lines, *self._tally])
            return
        with code.block(f"if (GE_USUALLY({all_of(tests)}))"):
            code.write(*hints)
            code.place(head, [*quick.lines, *self._tally])
        with code.block("else"):
            code.place(head, [*checked.lines, *self._tally])

    def _reorderable(self, trip: _Trip) -> list[str]:
        """Return the sums of a loop that does nothing but total."""
        has_arrays = any(line.lstrip().startswith("for") for line in trip.lines)
        if has_arrays or trip.writes or may_fail(trip.lines) or analysis.has_draws(self._loop):
            return []
        return [str(self._homes[position].at(self._code, ())) for position in analysis.sums_in(self._loop)]

    # Independent trips

    def _lasts(self, count: analysis.Count | None) -> dict[int, Uniform] | None:
        """Return a thread's own variable for each carried scalar, or None if trips hand anything on but the count."""
        code, loop = self._code, self._loop
        scalars = {at: home for at, home in enumerate(self._homes) if isinstance(home, Uniform)}
        if not count or not count.is_exact or self._rotated or analysis.has_draws(loop):
            return None
        del scalars[count.position]
        if not analysis.may_be_long(loop) or not all(
            analysis.is_only_overwritten(loop, at) for at in scalars
        ):
            return None
        return {
            at: Uniform(x.dtype, x.shape, code.variable(x.dtype), code.variable(BOOL))
            for at, x in scalars.items()
        }

    def _on_the_pool(
        self,
        count: analysis.Count,
        stretch: Stretch,
        trip: _Trip,
        tests: list[str],
        lasts: dict[int, Uniform],
    ) -> None:
        code, trips, (near, far, stride) = self._code, stretch.trips, self._ends(count, stretch)
        pairs = {own: home for at, own in lasts.items() if isinstance(home := self._homes[at], Uniform)}
        lines = [f"bool {self._go.term};", *trip.lines, f"GE_POLL({len(trip.lines)});"]
        with code.block(f"while ({self._go.term})"):
            code.write(f"const int64_t {trips} = ge_trips({near}, {far}, {stride}, GE_MOST_SHARED_TRIPS);")
            sharing.share(code, stretch, lines, tests, pairs)
            code.write(f"{stretch.counter} += {trips * stretch.step};", f"{self._go.term} = {near} < {far};")
            code.write(*(f"trips += {trips};" for _ in self._tally))
