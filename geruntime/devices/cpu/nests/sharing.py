"""Proves the trips of a loop independent, and moves them into a function that any thread can run a part with."""

import re
from collections.abc import Iterator, Mapping, Sequence

from geruntime.codegen.source import UNNAMED, function, indented
from geruntime.devices.cpu.nests.accesses import Access
from geruntime.devices.cpu.nests.bounds import Stretch
from geruntime.devices.cpu.nests.code import Code, all_of, c_type, declaration, operand
from geruntime.devices.cpu.nests.values import Uniform


def independence(
    code: Code, stretch: Stretch, reads: Sequence[Access], writes: Sequence[Access]
) -> list[str] | None:
    """Return the tests under which no trip touches what another writes, or None if there are none.

    Each written array needs an axis on which a trip keeps to a place of its own, or reads one that no trip writes.
    """
    tests = []
    for pointer in dict.fromkeys(access.pointer for access in writes):
        own = [[access for access in some if access.pointer == pointer] for some in (reads, writes)]
        if (found := next(_separations(code, stretch, *own), None)) is None:
            return None
        tests += found
    return [*dict.fromkeys(tests)]


def _separations(
    code: Code, stretch: Stretch, reads: list[Access], writes: list[Access]
) -> Iterator[list[str]]:
    shape = writes[0].shape
    if any(access.shape != shape for access in (*reads, *writes)):
        return
    for axis, size in enumerate(shape):
        read, (place, *others) = (
            dict.fromkeys(code.indices.get(x.index[axis], x.index[axis]) for x in some if x.index is not None)
            for some in (reads, writes)
        )
        read.pop(place, None)
        slope = stretch.slope(place)
        if not others and slope not in (None, 0) and all(map(stretch.is_steady, (size, *read))):
            line = f"{place}, {slope}, {stretch.trips}"
            tests = [
                f"ge_stays_inside({line}, {size})",
                *(f"ge_stays_apart({line}, {other})" for other in read),
            ]
            yield tests if isinstance(slope, int) else [f"{slope} != 0", *tests]


def share(
    code: Code, stretch: Stretch, trip: list[str], tests: list[str], lasts: Mapping[Uniform, Uniform]
) -> None:
    """Run the statements of `trip` for a whole stretch, on the pool if the `tests` hold.

    `lasts` maps each variable that they only assign to the one that is to get its last value.
    """
    code.includes.add("nest_sharing.h")
    words = dict.fromkeys(re.findall(r"\w+", " ".join([str(stretch.step), *trip])))
    given = [str(stretch.counter), *(name for name in words if stretch.steady(name))]
    part = _define_part(code, stretch, trip, given, [*lasts])
    shared = code.name("shared", f"{part}_t")
    code.write(
        f"{part}_t {shared} = {{{', '.join(given)}}};", f"GE_SHARE({part}, &{shared}, {stretch.trips},"
    )
    code.write(*indented(indented(f"{all_of(tests)});".splitlines())))
    for own, home in lasts.items():
        last, flag = f"{shared}.{own.term}", "" if home.is_new == 1 else f", {home.is_new} = true"
        code.write(f"if ({last}.part) {home.term} = {last}.value{flag};")


def _define_part(
    code: Code, stretch: Stretch, trip: list[str], given: list[str], lasts: list[Uniform]
) -> str:
    """Add a `ge_part` and the record of its variables, which begins with the counter. Return its name."""
    part, counter = f"{UNNAMED}_part{len(code.functions)}", stretch.counter
    fields = [f"{code.variables[name]} {name};".replace("* ", "*restrict ") for name in given]
    fields += [f"GE_LAST({c_type(last.dtype)}) {last.term};" for last in lasts]
    lines = [
        f"int64_t {counter} = shared->{counter} + first * {operand(stretch.step)};",
        *(f"{declaration(code.variables[name], name)} = shared->{name};" for name in given[1:]),
        *(f"{c_type(last.dtype)} {last.term} = 0;" for last in lasts),
        *(f"bool {last.is_new} = false;" for last in lasts),
        "while (count--) {",
        *indented(trip),
        "}",
        *(f"GE_OFFER(shared->{last.term}, {last.term}, {last.is_new});" for last in lasts),
        "return self.work;",
        "done:",
        "return -1;",
    ]
    parameters = (
        f"const ge_nest *nest, ge_worker_state self, {part}_t *restrict shared, int64_t first, int64_t count"
    )
    record = "\n".join(["typedef struct {", *indented(fields), f"}} {part}_t;"])
    code.functions[part] = f"{record}\n\n{function(f'GE_NEST_LOOP int64_t {part}({parameters})', lines)}"
    return part
