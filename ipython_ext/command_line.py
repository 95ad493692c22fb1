"""Reads what follows `%npu`, and what becomes of its value."""

import dis
import re
import shlex
import sys
from collections.abc import Collection
from types import FrameType

from IPython.core.error import UsageError

_QUOTED = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
# Within a word, as in a file's name, a # begins no comment.
_BEFORE_COMMENT = re.compile(rf"(?:{_QUOTED}|(?<![\s;])#|[^#])*")
_OPTION = re.compile(rf"{_QUOTED}|(?<!\S)--([a-z]+)(?:[=\s]+((?:{_QUOTED}|,\s+|\S)+))?")


def without_ending(line: str) -> tuple[str, bool]:
    """Return a line without its comment and its semicolon, and whether it had a semicolon."""
    code = _BEFORE_COMMENT.findall(line)[0].strip()
    return code.rstrip("; "), code.endswith(";")


def split_options(command: str, argument: str, known: Collection[str]) -> tuple[dict[str, str], str]:
    """Return the value of each `--option`, and the rest. An option that is repeated has its values joined."""
    options: dict[str, str] = {}
    for name, value in _OPTION.findall(argument):
        if name and name not in known:
            raise UsageError(
                f"%npu {command} takes {', '.join(f'--{x}' for x in known) or 'no option'}, not --{name}"
            )
        if name and not value:
            raise UsageError(f"--{name} needs a value")
        if name:
            options[name] = f"{options[name]},{value}" if name in options else value
    return options, _OPTION.sub(lambda found: "" if found[1] else found[0], argument).strip()


def words_of(text: str, *, separators: str = " \t") -> list[str]:
    """Return the words of a text, without their quotes."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = separators, True, ""
    try:
        return list(lexer)
    except ValueError as error:
        raise UsageError(f"{text}: {error}") from None


def next_step() -> str:
    """Return the name of the instruction that will take the running line magic's value."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "run_line_magic":
        frame = frame.f_back
    if not (caller := frame and frame.f_back):
        return ""
    return next(x.opname for x in dis.get_instructions(caller.f_code) if x.offset > caller.f_lasti)
