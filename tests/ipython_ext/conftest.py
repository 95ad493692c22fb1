import sys
from unittest import mock

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from geruntime.tasks.dispatch import remember_inputs


@pytest.fixture(scope="module")
def running_shell():
    main = sys.modules["__main__"]
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}), colors="nocolor")
    shell.run_line_magic("load_ext", "geruntime")
    # A reset collects garbage, which takes most of a second once other tests have loaded PyTorch and ONNX.
    shell.reset = mock.patch("gc.collect", mock.Mock())(shell.reset)
    yield shell
    remember_inputs(False)
    shell.magics_manager.registry["NpuCellMagic"]._cells._entries.clear()  # the shell itself lives on
    InteractiveShell.clear_instance()
    sys.modules["__main__"] = main


@pytest.fixture
def shell(running_shell):
    """A real IPython shell with the extension loaded, and no variables but `np` and `ge`."""
    running_shell.run_cell("import numpy as np, geruntime as ge")
    yield running_shell
    running_shell.reset()
    running_shell.InteractiveTB.tb = running_shell.last_execution_result = None
    for name in ("last_exc", "last_type", "last_value", "last_traceback"):
        vars(sys).pop(name, None)
