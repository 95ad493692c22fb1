"""Writes random loop nests over scalars and arrays, and changes to their data that lead into corners.

Every float is a small multiple of a quarter, so sums are exact in any order, and results compare bit for bit.
"""

import random
import re
from dataclasses import dataclass
from textwrap import indent

SURROUNDINGS = """
import math
import numpy as np

def clamp(value, low, high):
    if value < low:
        return low
    return high if value > high else value

def first_above(vector, bound):
    for position in range(len(vector)):
        if vector[position] > bound:
            return position
    return -1

def swap(vector, first, second):
    vector[first], vector[second] = vector[second], vector[first]
"""
# Before each run. All arrays have `size` elements along each axis.
DATA = """
rng = np.random.default_rng({seed})
size, trips, divisor, large, half = {size}, {size} - 1, 3, 1000, 0.5
u, v, a, b = (rng.integers(-8, 17, shape) / 4 for shape in [size, size, (size, size), (size, size)])
ids, counts = rng.permutation(size), rng.integers(-3, 9, (size, size))
octets, singles = rng.integers(0, 256, size, np.uint8), (rng.integers(-8, 17, size) / 4).astype(np.float32)
log = []
"""
PARAMETERS = "u, v, a, b, ids, counts, octets, singles, rng, log, size, trips, divisor, large, half"
START = "k, m, s, t, flag = 1, 2, 0.5, 0, False"
VARIABLES = "k, m, s, t, flag"
# What a change brings about, and the name through which it does.
CHANGES = [
    "trips = 0", "trips = 1", "trips = -2", "trips = size + 3", "trips = np.int64(trips)", "divisor = 0",
    "divisor = -2", "divisor = np.int64(0)", "large = 2**61", "large = -(2**62)", "large = 2**70",
    "large = np.int64(2**61)", "half = 2", "half = np.float32(0.5)", "ids[-2] = size", "ids[3] = -size - 1",
    "ids[:] = ids - size", "ids[1:3] = 0", "ids = counts[1] % size", "v = u", "v = u[::-1]", "v = v[:-1]",
    "u = a[1]", "u = a[:, 2]", "u[2] = np.nan", "b = a", "b = a.T", "a = np.asfortranarray(a)", "a = a[:, ::-1]",
    "a.setflags(write=False)", "u.setflags(write=False)", "counts[1:] *= 2**60", "counts = counts.astype(np.int8)",
    "log = [1.5]",
]  # fmt: skip

# In the forms below, I is an index, N an integer, X a number of any type, C a condition and V a vector of `size`.
NAMES = {
    "I": ["0", "-1", "2"],
    "N": ["k", "m", "k", "2", "7", "-3", "size", "divisor"],
    "X": ["s", "t", "s", "half", "0.25", "1"],
    "C": ["flag"],
    "V": ["u", "v"],
}
FORMS = {
    "I": ["ids[$I]", "$I - 1", "$N % size", "size - 1 - $I % size", "($I + 1) % size", "first_above($V, $X)"],
    "N": ["$N + $N", "$N - $N", "$N * $N % 23", "$N // divisor", "$N % divisor", "-$N", "abs($N)", "$I", "$I",
          "$N & 12", "$N ^ $N", "$N >> 1", "$N << 2", "min($N, $N)", "max($N, 0)", "counts[$I, $I]",
          "int(octets[$I])", "int($X)", "round($X)", "math.floor($X)", "$N if $C else $N", "int($C)", "$N ** 2 % 11",
          "len(u[$I:])", "$V.argmax()", "$N * large", "sum($N for _ in range($I))", "($V > $X).sum()"],
    "X": ["u[$I]", "v[$I]", "a[$I, $I]", "b[$I][$I]", "u[$I]", "a[$I, $I]", "singles[$I]", "$X + $X", "$X - $X",
          "$N % 9", "$X * 3 % 8", "$X // 2", "-$X", "abs($X)", "min($X, $X)", "max($X, $X, 0)", "$X if $C else $X",
          "float($N % 9)", "$N % 9 / 4", "round($X / divisor)", "$X % divisor", "clamp($X, -2, 3.5)", "$V.sum()",
          "$V.max()", "u[$I:$I].sum()", "a[$I, :$I].sum()", "$V @ ids", "octets[$I] + octets[$I]", "np.floor($X)",
          "math.ceil(math.sqrt(abs($X)))", "sum(x for x in $V if x > $X)", "u[ids[:$I]].sum()"],
    "C": ["$X > $X", "$N < $N", "$N % 2 == 0", "$X <= 1", "$N != $N", "0 <= $N < 4", "$C and $C", "$C or $C",
          "not $C", "$N & 1", "($V > 3).any()", "$I < size and u[$I] > 0"],
    "V": ["a[$I]", "b[:, $I]", "$V + $V", "$V - $X", "$V[::-1]", "$V[ids]", "np.maximum($V, $X)", "np.roll($V, 1)",
          "np.where($V > 0, $V, $X)", "a.sum(axis=0)", "$V.copy()", "a @ ids % 8"],
}  # fmt: skip
DRAWS = {
    "I": ["rng.integers(size)"],
    "N": ["rng.integers(-3, 9)", "int(rng.exponential(3.0))", "rng.integers(divisor)"],
    "X": ["round(rng.normal(0.0, 2.0)) / 2", "rng.uniform(-4, 4) // 1"],
    "C": ["rng.random() < 0.5"],
    "V": ["rng.integers(0, 5, size) / 2"],
}
STATEMENTS = [
    "k = $N", "m = $N % 50", "k += $N", "k, m = m, $N", "s = $X % 16", "s += $X", "t += $X", "t = max(t, $X)",
    "flag = $C", "k = k * large + $N", "u[$I] = $X % 16", "v[$I] += $X", "a[$I, $I] = $X % 16", "b[$I][$I] -= $X",
    "singles[$I] = $X % 8", "counts[$I, $I] += $N", "octets[$I] = $N", "octets[$I] += 200", "swap(u, $I, $I)",
    "a[$I] = $V % 8", "u[$I:] += $X % 4", "b[:, $I] -= $V % 4", "v[1:] = u[:-1] + 1", "u += $V % 2", "u, v = v, u",
    "v = $V % 8", "u[u > $X] = 1", "log.append($X)", "log.append($N)", "row = a[$I]\nrow[$I] = $X % 16\ns = row[$I]",
    "old = u[$I]\nu[$I] = 3\ns = old", "a[1:-1, 1:-1] = (b[2:, 1:-1] + b[1:-1, :-2]) % 8",
    "if $C:\n    print(k, s)", "k = (k * large * large + $N) & 1023", "w = $V % 8\nw[$I] = 1\ns = w[$I]",
    "assert $C or k != 7", "log.append(($N, $V % 8))", "v = $V % 8\nlog.append(v)", "a[[0, $I]] = a[[$I, 0]]",
    "t = np.array([$X for _ in range(size)])[$I]", "picked = u[u > $X]\nu[$I] = 0\ns = picked.sum()",
    "pair = $X, $N\nt, m = pair",
]  # fmt: skip
# L is the new variable of a loop, B a block, and E a block that may leave the loop.
BRANCHES = ["if $C:\n$E", "if $C:\n$E\nelse:\n$B", "if $C:\n$B\nelif $C:\n$E\nelse:\n$B"]
LOOPS = [
    "for $LI in range(trips):", "for $LI in range(trips):", "for $LI in range(size):",
    "for $LI in range(1, len(u) - 1):", "for $LI in range($I, size, 2):", "for $LI in range(trips, -1, -1):",
    "for $LI in reversed(range(trips)):", "for $LI in range(0, size, divisor):", "for $LI in ids:", "for $LX in u:",
    "for $LV in a:", "for $LI in (0, 2, -1):", "for $LI, $LX in enumerate(v):",
    "for $LX, $LI in zip(u, ids[:trips]):", "for $LX in reversed(v):", "$LI = -1\nwhile {I} < trips:\n    {I} += 1",
    "$LI = trips\nwhile {I} > 0 and $C:\n    {I} -= 1",
    "for $LI, $LN in np.ndindex(trips, 2):", "for $LV in a[1:]:",
    "$LI = -1\nwhile True:\n    {I} += 1\n    if {I} >= trips:\n        break",
]  # fmt: skip


@dataclass(frozen=True)
class Nest:
    """A loop, and the data for each of its runs."""

    body: str
    data: tuple[str, ...]

    @property
    def cell(self):
        return re.sub(r"return (.*)", r"log.append(\1)", self.body) + "\n"

    @property
    def function(self):
        return f"def function({PARAMETERS}):\n{indent(self.body, '    ')}\n    return {VARIABLES}, u, v\n"


class _Author:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.draws = self.random.random() < 0.25
        self.variables = {kind: [] for kind in NAMES}
        self.count = 0

    def expression(self, kind, depth):
        if self.draws and self.random.random() < 0.08:
            return f"({self.random.choice(DRAWS[kind])})"
        if depth > 0 and self.random.random() < {"I": 0.25, "C": 0.95}.get(kind, 0.6):
            return f"({self.filled(self.random.choice(FORMS[kind]), depth - 1)})"
        own = self.variables[kind]
        return self.random.choice(own if own and self.random.random() < 0.75 else NAMES[kind])

    def filled(self, form, depth=2):
        return re.sub(r"\$([INXCV])", lambda found: self.expression(found[1], depth), form)

    def loop(self, nesting):
        outer = {kind: list(names) for kind, names in self.variables.items()}
        head, new = self.filled(self.random.choice(LOOPS), 1), {}
        for kind in re.findall(r"\$L(.)", head):
            self.count += 1
            new[kind] = f"{kind.lower()}{self.count}"
            head = head.replace(f"$L{kind}", new[kind])
            self.variables[kind].append(new[kind])
        lines = [head.format(**new), self.block(nesting - 1, most=3)]
        self.variables = outer
        if self.random.random() < 0.15:
            lines += ["else:", self.block(0, most=1)]
        return "\n".join(lines)

    def statement(self, nesting):
        chance = self.random.random() if nesting > 0 else 1
        if chance < 0.25:
            return self.loop(nesting)
        if chance < 0.5:
            branch = self.filled(self.random.choice(BRANCHES))
            return re.sub(r"\$([BE])", lambda found: self.block(nesting - 1, 2, found[1] == "E"), branch)
        return self.filled(self.random.choice(STATEMENTS))

    def block(self, nesting, most, may_leave=False):
        lines = [self.statement(nesting) for _ in range(self.random.randint(1, most))]
        if may_leave and self.random.random() < 0.5:
            lines[-1] = self.filled(
                self.random.choice(["break", "break", "continue", "continue", "return $X"])
            )
        return indent("\n".join(lines), "    ")


def random_nest(seed):
    author = _Author(seed)
    body = f"{START}\n{author.loop(3)}"
    words = set(re.findall(r"\w+", body))
    relevant = [change for change in CHANGES if re.match(r"\w+", change)[0] in words] or CHANGES
    changes = ["", *author.random.sample(relevant, min(3, len(relevant)))]
    return Nest(body, tuple(DATA.format(seed=n, size=6 + n % 2) + change for n, change in enumerate(changes)))
