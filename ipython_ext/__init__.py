"""The IPython extension: magics that parse, call the library and display."""

from IPython.core.interactiveshell import InteractiveShell

from geruntime.tasks.dispatch import remember_inputs
from ipython_ext.display import show_progress
from ipython_ext.line_magic import NpuLineMagic
from ipython_ext.magics import NpuCellMagic


def load_ipython_extension(shell: InteractiveShell) -> None:
    """Register the `npu` magics. `%load_ext ipython_ext` and `%load_ext geruntime` both call this."""
    shell.register_magics(NpuCellMagic(shell), NpuLineMagic(shell))
    show_progress(shell)
    remember_inputs(True)
