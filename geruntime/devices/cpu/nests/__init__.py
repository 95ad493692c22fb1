"""Writes a loop, with all the loops in it, as one plain C function over scalars and mutable arrays."""

from geruntime.devices.cpu.nests.function import is_writable, write_nest

__all__ = ["is_writable", "write_nest"]
