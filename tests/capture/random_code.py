"""Writes random Python: array code with views, writes, state, branches and errors, and changes to make between runs.

Every number is a small multiple of a quarter, so sums are exact in any order, and results compare bit for bit.
"""

import random
import re
from dataclasses import dataclass
from textwrap import indent

SURROUNDINGS = """
import collections, contextlib, dataclasses
import numpy as np

def fresh(*shape, dtype=float):
    return rng.integers(-4, 9, shape).astype(dtype)

class Box:
    def __init__(self):
        self.w, self.gain, self.total = fresh(4, 4), 2.0, fresh(4)
    def scaled(self, x):
        return x * self.gain % 7
    @property
    def first(self):
        return self.w[0]

@dataclasses.dataclass
class Pack:
    m: np.ndarray
    v: np.ndarray

Pair = collections.namedtuple("Pair", "left right")

def helper(x, by=1):
    return x + by + offset

def bump(x):
    x += 1
    return x

def rows(x):
    for row in x:
        yield row * 2

def closure(held):
    def read():
        return held
    def rebind(value):
        nonlocal held
        held = value
    return read, rebind

rng = np.random.default_rng(0)
G, box, offset, steps, log = fresh(4, 4), Box(), 1, 2, []
H, small, ids = G[1], np.zeros(4, np.int8), np.array([2, 0, 1, 3])
state, items = {"v": fresh(4), "scale": 0.5}, [fresh(4, 4), fresh(4)]
read_held, rebind_held = closure(fresh(4))
a, b, u, t, k, flag = fresh(4, 4), fresh(4, 4), fresh(4), 1.5, 1, True
pack = Pack(fresh(4, 4), fresh(4))
"""
PARAMETERS = "a, b, u, t, k, pack, flag=flag"

# In the forms below, M is a 4 x 4 matrix, V a vector of 4, S a number, I an index and C a condition.
NAMES = {
    "M": ["a", "a", "b", "G", "box.w", "items[0]", "pack.m"],
    "V": ["u", "u", "H", "box.total", "box.first", "state['v']", "items[1]", "read_held()", "pack.v"],
    "S": ["t", "2", "0.5", "k", "box.gain", "offset", "state['scale']"],
    "I": ["0", "-1", "2", "k", "ids[0]"],
    "C": ["flag", "k > 1", "offset == 1", "type(a) is np.ndarray", "a is b", "len(u) == 4"],
}
VIEWS = {
    "M": ["$M.T", "$M[::-1]", "$M[:, ::-1]", "$M.reshape(2, 8).reshape(4, 4)", "np.asarray($M)", "$M[...]",
          "$M.astype(float, copy=False)", "np.flip($M)", "$M.ravel().reshape(4, 4)"],
    "V": ["$M[$I]", "$M[:, $I]", "$V[::-1]", "$M.ravel()[::4]", "$M.reshape(-1)[2:6]", "$M[:2, 2:].ravel()",
          "np.split($M, 4)[1][0]", "$M.reshape(16)[$I:][:4]"],
}  # fmt: skip
COMPUTED = {
    "M": ["($M + $M)", "($M - $V)", "($M * $S % 7)", "($M @ $M % 5)", "np.maximum($M, $S)", "$M.copy()", "-$M",
          "np.where($M > $S, $M, $V)", "$M[:, ids]", "$M[ids]", "np.triu($M)", "np.tile($V, (4, 1))", "helper($M)",
          "np.stack([$V, $V, $V, $V], 1)", "(np.outer($V, $V) % 5)", "np.roll($M, 1, 0)", "box.scaled($M)",
          "np.zeros_like($M)", "$M.cumsum(0)", "np.einsum('ij,j->ji', $M, $V % 3)", "abs($M)", "$M.astype(int)"],
    "V": ["($V + $S)", "($V - $V)", "$M.sum(0)", "$M.max(1)", "($M @ $V % 5)", "$V[ids]", "helper($V, by=$S)",
          "np.concatenate([$V[:1], $V[1:]])", "np.clip($V, 0, 3)", "$M.mean(1).round()", "sum([$V, $V])",
          "np.diag($M)", "($V > 0) * 1.0", "np.arange(4.0)", "$V.astype('f4')"],
    "S": ["$V.sum()", "$M.max()", "$V[$I]", "$M[$I, $I]", "($S + $S)", "-$S", "$M.shape[0]", "($S * 2)",
          "$M[$M > 2].sum()", "$M[$V > 6].max()", "len($V[$V > 1])"],
    "I": ["$V.argmax()", "$M.sum(0).argmin()", "ids[$I]"],
}  # fmt: skip
# What a graph cannot hold, or has an effect besides.
WILD = {
    "M": ["np.sort($M, 0)", "fresh(4, 4)", "np.array(list(rows($M)))", "bump($M)", "np.array($M.tolist())"],
    "V": ["np.array([x * 2 for x in $V])", "rng.integers(0, 5, 4)", "np.resize($M[$M > -99], 4)", "next(rows($M))",
          "max([$V, $V], key=lambda x: x.sum())", "np.broadcast_to($S, 4)"],
    "S": ["float($V.sum())", "len(log)", "$V[0].item()", "(4 // k)", "max($V)"],
    "I": ["int($V.argmax())", "(k + 2)", "($V.argmax() + 1)"],
    "C": ["$V.sum() > 5", "($M > 7).any()", "np.array_equal($V, $V)", "np.shares_memory($M, $V)"],
}  # fmt: skip
# In statements, a lower-case letter is a name or a view of one, and N is a new variable of the kind that follows.
STATEMENTS = [
    "$NM = $M", "$NV = $V", "$NS = $S", "$NM = $m", "$NV = $v", "$NM = $M", "$NV = $V", "$NI = $I",
    "$m[$I] = $V", "$m[1:, ::2] += $S", "$v[$I] = $S", "$v[:] = $V", "$m[...] -= $V", "$v[1:] = $V[:-1].copy()",
    "np.add($M, 1, out=$m)", "$m.fill($S)", "$m[$M > 3] = 0", "$m.ravel()[:3] = $S", "$NM = $m\n$LM += 1",
    "$m[ids] = $M", "$m[[$I, $I]] += $V", "$m[ids % 2, ids] = $V", "np.add.at($v, ids // 2, $S)", "$m[$V > 2] -= $V",
    "mask = $M > 2\n$m[mask] = $M[mask] + 1", "$NV = $M[$V > 1].sum(0)",
    "$NI = $I\n$NS = $M.ravel()[$LI:$LI + 3].sum()", "small[$I] = $S * 8", "$NV, $NM = $V, $M",
    "$NV = (2 ** (ids - k + 1))", "$NS = $S\nfor $NI in ids:\n    $LS = $LS + $V[$LI]",
    "$NV = $V[ids + k - 1][:1] + $V",
]  # fmt: skip
EFFECTS = [
    "print($S + 0.0)", "print($V + 0.0)", "log.append($V)", "log.append($v)", "box.total = box.total + $V",
    "box.w = $M", "G = $M", "offset += 1", "state['v'] = $v", "items[0] = $m", "rebind_held($V)", "state['v'] += 1",
    "$v[ids] = $V", "$v.sort()", "np.copyto($m, $V)", "assert $C, 'no'", "$NV = $V + np.ones(3)", "pack.v = $V",
    "$NV = $M[ids * k].sum(0)", "small[0] = $S * 40", "print(format($S + 0.0, '.1f'), $M.shape)", "$v.flat[1] = $S",
]  # fmt: skip
BLOCKS = [
    "if $C:\n$B", "if $C:\n$B\nelse:\n$B", "for _ in range(steps):\n$B", "for $NV in $m:\n$B",
    "try:\n$B\nexcept (IndexError, OverflowError) as error:\n    print(type(error).__name__)\n$B",
    "for $NI in range(k + 3):\n$B", "for $NI in range(4):\n$B\n    if $V[$LI] > 4:\n        break\n$B",
    "try:\n$B\nfinally:\n$B", "with contextlib.suppress(IndexError, ValueError):\n$B",
    "with np.errstate(all='raise'):\n    $NS = (0 * $V / $V).sum()",
]  # fmt: skip
RESULTS = [
    "$M", "$V", "$m", "$S", "None", "($M, $v)", "[$V]", "($V,)", "{'x': $M, 'y': [$S, $v]}", "Pair($V, ($m, None))",
    "Pack($M, $V)", "($M, $M, $V)",
]  # fmt: skip
CHANGES = [
    "a = fresh(4, 4)", "a += 1", "u = fresh(4)", "t = -t / 2", "t = 3.0", "k = 2", "k = 0", "k = 1", "flag = not flag",
    "G[0] += 2", "G = fresh(4, 4)", "H = fresh(4)", "box.gain = 3.0", "box.gain = 1", "box.w[1] = 5", "box = Box()",
    "box.w = fresh(4, 4).T", "offset += 1", "steps = 1", "state['scale'] = 2.0", "state = dict(state, v=fresh(4))",
    "items[0] = fresh(4, 4)", "rebind_held(fresh(4))", "ids[0] = 4", "ids = np.array([3, -1, 0, 2])",
    "a = fresh(4, 4, dtype=int)", "u = np.broadcast_to(2.0, 4)", "pack = Pack(b, u)",
    "b = b.copy(); b.setflags(write=False)", "helper.__defaults__ = (3,)",
    "def helper(x, by=2):\n    return x - by", "Box.scaled = lambda self, x: x - self.gain",
]  # fmt: skip
REARRANGEMENTS = [
    "b = a", "b = a.T", "u = a[2]", "u = G[:, 0]", "a = G", "a, b, G = (np.asfortranarray(x) for x in (a, b, G))",
    "a = fresh(8, 8)[::2, 1::2]", "a, b, u, box.w = G[::-1], G.T, G[2], G[:]",
]  # fmt: skip


@dataclass(frozen=True)
class Code:
    """A body, the expression that it ends with, and what changes before each of its runs."""

    statements: tuple[str, ...]
    result: str
    changes: tuple[str, ...]

    @property
    def cell(self):
        return "\n".join([*self.statements, f"result = {self.result}"]) + "\n"

    @property
    def function(self):
        body = "\n".join(["global G, offset", *self.statements, f"return {self.result}"])
        return f"def function({PARAMETERS}):\n{indent(body, '    ')}\n"


class _Author:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.wildness = self.random.choice([0, 0, 0.1, 0.3])
        self.variables = {kind: [] for kind in NAMES}
        self.count = 0

    def is_wild(self):
        return self.random.random() < self.wildness

    def name(self, kind):
        own = self.variables[kind]
        return self.random.choice(own[-3:] if own and self.random.random() < 0.6 else NAMES[kind])

    def place(self, kind, depth):
        if depth <= 0 or self.random.random() < 0.4:
            return self.name(kind)
        return re.sub(
            r"\$([MV])", lambda found: self.place(found[1], depth - 1), self.random.choice(VIEWS[kind])
        )

    def expression(self, kind, depth):
        forms = WILD[kind] if self.is_wild() else COMPUTED.get(kind, []) * 2 + VIEWS.get(kind, [])
        if depth <= 0 or not forms or self.random.random() < (0.6 if kind in "SI" else 0.15):
            return self.name(kind)
        return f"({self.filled(self.random.choice(forms), depth - 1)})"

    def statement(self, depth):
        if depth and self.random.random() < 0.12 + self.wildness / 3:
            outer = {kind: list(names) for kind, names in self.variables.items()}
            block = self.filled(self.random.choice(BLOCKS), 1, depth - 1)
            self.variables = outer  # those of a block may be unbound after it
            return block
        return self.filled(self.random.choice(EFFECTS if self.is_wild() else STATEMENTS), 2)

    def filled(self, form, depth, nesting=0):
        """Return `form` with its gaps filled. A new variable can be used from the next line on."""
        lines = []
        for line in form.split("\n"):
            new = []

            def fill(found, new=new):
                match tuple(found[1]):
                    case "N", kind:
                        self.count += 1
                        new.append((kind, f"{kind.lower()}{self.count}"))
                        return new[-1][1]
                    case "L", kind:
                        return self.variables[kind][-1]
                    case ("B",):
                        outer = {kind: list(names) for kind, names in self.variables.items()}
                        body = [self.statement(nesting) for _ in range(self.random.randint(1, 2))]
                        self.variables = outer
                        return indent("\n".join(body), "    ")
                    case (kind,) if kind.islower():
                        return self.filled(self.place(kind.upper(), 2), 1)
                return self.expression(found[1], depth)

            lines.append(re.sub(r"\$([NL]?[A-Za-z])", fill, line))
            for kind, name in new:
                self.variables[kind].append(name)
        return "\n".join(lines)


def random_code(seed):
    author = _Author(seed)
    statements = tuple(author.statement(2) for _ in range(author.random.randint(1, 5)))
    result = author.filled(author.random.choice(RESULTS), 1)
    # Most changes touch something that the code names.
    words = set(re.findall(r"\w+", " ".join([*statements, result]))) | {"def"}
    relevant = [change for change in CHANGES if re.match(r"\w+", change)[0] in words]
    pools = [relevant, relevant, relevant, CHANGES, REARRANGEMENTS, REARRANGEMENTS]
    author.random.shuffle(pools)
    return Code(statements, result, ("", "", *map(author.random.choice, pools)))
