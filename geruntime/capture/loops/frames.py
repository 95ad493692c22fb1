"""Reads and assigns the variables of a running function."""

import ctypes
from collections.abc import Mapping
from types import FrameType
from typing import Any


def locals_of(frame: FrameType) -> dict[str, Any]:
    """Return a function's variables, or none for a cell, whose variables are its globals."""
    if (snapshot := frame.f_locals) is frame.f_globals:
        return {}
    variables = dict(snapshot)
    if type(snapshot) is dict:  # which would keep the values alive
        snapshot.clear()
    return variables


def assign_locals(frame: FrameType, values: Mapping[str, Any]) -> None:
    """Assign some of a function's variables."""
    variables = frame.f_locals
    if type(variables) is not dict:  # from Python 3.13 on
        variables.update(values)
        return
    variables.clear()
    variables.update(values)
    ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)
    variables.clear()
