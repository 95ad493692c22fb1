"""Runs source text with and without geruntime, and describes all that a program could tell the two apart by."""

import contextlib
import io
import itertools
import linecache
import traceback
import warnings
from collections import deque
from types import FunctionType

import numpy as np

from geruntime.capture.cells import run_cell
from geruntime.capture.records import CellOptions
from geruntime.core.errors import GeError

_numbers = itertools.count()


def _as_file(source):
    """Return a file name under which `source` can be found, as a notebook's cells can."""
    name = f"<ipython-input-{next(_numbers)}-observed>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    return name


class World:
    """A namespace that code runs in."""

    def __init__(self, source):
        self.names = {"__name__": "__main__"}
        self.run(source)

    def run(self, source):
        exec(compile(source, _as_file(source), "exec"), self.names)

    def run_as_cell(self, source):
        return run_cell(source, self.names, filename=_as_file(source), options=CellOptions())

    def observe(self, action, *, ignoring=()):
        """Return what `action` prints and raises, and then all that the namespace holds, as lines of text."""
        output, lines = io.StringIO(), []
        with contextlib.redirect_stdout(output), warnings.catch_warnings(action="ignore"):
            try:
                action()
            except Exception as error:
                kinds = " ".join(kind.__name__ for kind in type(error).__mro__)
                lines.append(
                    f"raised {kinds}"
                    if isinstance(error, GeError)
                    else f"raised {type(error).__name__}: {error}"
                )
        lines += [f"printed {line}" for line in output.getvalue().splitlines()]
        names = sorted(name for name in self.names if not name.startswith("__") and name not in ignoring)
        return lines + _Description({name: self.names[name] for name in names}).lines


class _Description:
    """Every value that can be reached from some names, which of them are one object, and which share memory."""

    def __init__(self, values):
        self.lines, self._seen, self._arrays = [], {}, {}
        for name, value in values.items():
            self._add(name, value)
        for (first, a), (second, b) in itertools.combinations(self._arrays.items(), 2):
            if np.shares_memory(a, b):
                self.lines.append(f"{first} shares memory with {second}")

    def _add(self, path, value):
        kind = type(value)
        if issubclass(kind, np.generic | int | float | complex | str | bytes | range | slice | None):
            self.lines.append(f"{path}: {kind.__name__} {_numbers_of(value)}")
            return
        if not issubclass(kind, tuple) and id(value) in self._seen:
            self.lines.append(f"{path} is {self._seen[id(value)][0]}")
            return
        self._seen[id(value)] = path, value
        self.lines.append(f"{path}: {kind.__name__} {self._summary(path, value)}")
        for label, part in _parts(value):
            self._add(path + label, part)

    def _summary(self, path, value):
        if isinstance(value, np.random.Generator):
            return value.bit_generator.state
        if type(value).__module__.startswith(("pandas", "numpy.ma")) or isinstance(value, set | frozenset):
            return repr(value)
        if not isinstance(value, np.ndarray):
            return ""
        self._arrays[path] = value
        strides = [stride for stride, size in zip(value.strides, value.shape, strict=True) if size > 1]
        access = "" if value.flags.writeable else " read-only"
        return f"{value.dtype}{value.shape} {strides if value.size else ''}{access} {_numbers_of(value)}"


def _numbers_of(value):
    """Return a value's text. Floats have lost their last bits and the sign of zero, which depend on a sum's order."""
    if not isinstance(value, np.ndarray | np.generic | float) or np.asarray(value).dtype.kind != "f":
        return value.tolist() if isinstance(value, np.ndarray) else repr(value)
    digits = 11 if np.asarray(value).itemsize == 8 else 4
    return " ".join(f"{number + 0.0:.{digits}g}" for number in np.ravel(value).tolist())


def _parts(value):
    if isinstance(value, dict):
        yield from ((f"[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, list | tuple | deque):
        yield from ((f"[{index}]", item) for index, item in enumerate(value))
    elif isinstance(value, FunctionType) and value.__module__ == "__main__":
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            yield f".{name}", cell.cell_contents
    if type(value).__module__ == "__main__":
        names = [*getattr(value, "__dict__", ()), *getattr(type(value), "__slots__", ())]
        yield from ((f".{name}", getattr(value, name)) for name in names if hasattr(value, name))


def differences(ours, theirs):
    """Return the lines in which two observations differ. A cell may restate an error as a GeError of its kind."""
    if ours[0].startswith("raised Ge") and theirs[0].split()[1].rstrip(":") in ours[0].split():
        ours, theirs = ours[1:], theirs[1:]
    if ours == theirs:
        return []
    only = [f"ours:  {x}" for x in ours if x not in theirs] + [f"plain: {x}" for x in theirs if x not in ours]
    return only or ["the same lines, in another order"]


def _telling_where(action):
    """Return an action that also prints the lines that an error of `action` passes through."""

    def act():
        try:
            action()
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            print([(frame.name, frame.lineno) for frame in frames if frame.filename.endswith("-observed>")])
            raise

    return act


def compare(ours, run_ours, plain, run_plain, context):
    """Run in both worlds, and return whether Python raised."""
    found = ours.observe(_telling_where(run_ours), ignoring=["function"])
    expected = plain.observe(_telling_where(run_plain), ignoring=["function"])
    wrong = differences(found, expected)
    assert not wrong, "\n".join([context, *wrong])
    return expected[0].startswith("raised")
