"""A tensor-graph compiler and runtime for NumPy and ONNX that shows its work."""

from typing import TYPE_CHECKING

from geruntime.core import hooks
from geruntime.core.descriptors import GeTensor, RtTensor
from geruntime.core.device import Stream
from geruntime.core.errors import GeError
from geruntime.core.memory import Allocator, MemBlock, empty_cache, memory_stats
from geruntime.core.pool import set_num_threads
from geruntime.core.tensor import Tensor, empty, tensor, zeros

# The function hides the subpackage of the same name, so reach that with `from geruntime.devices import ...`.
from geruntime.devices import devices
from geruntime.graph.ir import Graph
from geruntime.onnx import from_onnx
from geruntime.tracing import ops
from geruntime.tracing.functions import trace
from geruntime.tracing.user_ops import register_op
from geruntime.transfer.batch import to_device, to_host

# These are imported when first asked for. The compiler alone would double the time of importing the package.
_LATE = {
    "compare": "geruntime.analysis.compare",
    "InferenceSession": "geruntime.frontends.inference_session",
    "from_torch": "geruntime.frontends.pytorch",
    "tune": "geruntime.analysis.tuning",
    "find_nan": "geruntime.analysis.nans",
    "Model": "geruntime.runtime.model",
    "compile": "geruntime.runtime.model",
    "jit": "geruntime.capture.jit",
    "Plan": "geruntime.runtime.plan",
    "Session": "geruntime.runtime.session",
    "Variable": "geruntime.runtime.session",
    "load_model": "geruntime.runtime.model",
    "load": "geruntime.runtime.tensor_files",
    "save": "geruntime.runtime.tensor_files",
    "from_storage": "geruntime.transfer.conversions",
    "copy": "geruntime.transfer.copying",
    "plan_copy": "geruntime.transfer.copying",
    "quantize": "geruntime.transfer.quantize",
}

if TYPE_CHECKING:
    from geruntime.analysis.compare import compare
    from geruntime.analysis.nans import find_nan
    from geruntime.analysis.tuning import tune
    from geruntime.capture.jit import jit
    from geruntime.frontends.inference_session import InferenceSession
    from geruntime.frontends.pytorch import from_torch
    from geruntime.runtime.model import Model, compile, load_model
    from geruntime.runtime.plan import Plan
    from geruntime.runtime.session import Session, Variable
    from geruntime.runtime.tensor_files import load, save
    from geruntime.transfer.conversions import from_storage
    from geruntime.transfer.copying import copy, plan_copy
    from geruntime.transfer.quantize import quantize
else:

    def __getattr__(name: str) -> object:
        if name not in _LATE:
            raise AttributeError(f"module 'geruntime' has no attribute {name!r}")
        return globals().setdefault(name, hooks.import_late(f"{_LATE[name]}:{name}"))


def __dir__() -> list[str]:
    return __all__


hooks.TARGETS.update(
    load_ipython_extension="ipython_ext:load_ipython_extension",
    astype="geruntime.transfer.conversions:astype",
    copy="geruntime.transfer.copying:assign",
    fill_view="geruntime.transfer.indexing:fill_view",
    gather="geruntime.transfer.indexing:gather",
    scatter="geruntime.transfer.indexing:scatter",
    to_format="geruntime.transfer.conversions:to_format",
    export_cuda_array="geruntime.devices.cuda.array_interface:export_cuda_array",
    import_cuda_array="geruntime.devices.cuda.array_interface:import_cuda_array",
    find_device="geruntime.devices:find_device",
    find_dlpack_device="geruntime.devices:find_dlpack_device",
    html="geruntime.views.render:notebook_html",
    text="geruntime.views.render:text",
    copy_plan_html="geruntime.views.copy_plan:copy_plan_html",
    plan_for="geruntime.devices.ascend.plan:plan_for",
    profile="geruntime.analysis.profile:profile",
    progress_bar="geruntime.frontends.progress_bar:ProgressBar",
    to_device="geruntime.transfer.batch:to_device",
    to_host="geruntime.transfer.batch:to_host",
)


def load_ipython_extension(shell: object) -> None:
    """Register the `npu` magics. `%load_ext geruntime` calls this."""
    hooks.hook("load_ipython_extension")(shell)


__all__ = [
    "Allocator",
    "GeError",
    "GeTensor",
    "Graph",
    "InferenceSession",
    "MemBlock",
    "Model",
    "Plan",
    "RtTensor",
    "Session",
    "Stream",
    "Tensor",
    "Variable",
    "compare",
    "compile",
    "copy",
    "devices",
    "empty",
    "empty_cache",
    "find_nan",
    "from_onnx",
    "from_storage",
    "from_torch",
    "jit",
    "load",
    "load_model",
    "memory_stats",
    "ops",
    "plan_copy",
    "quantize",
    "register_op",
    "save",
    "set_num_threads",
    "tensor",
    "to_device",
    "to_host",
    "trace",
    "tune",
    "zeros",
]
