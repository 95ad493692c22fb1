"""`__cuda_array_interface__`, version 3, in both directions."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from geruntime.core.device import get_device
from geruntime.core.errors import GeBufferError
from geruntime.core.tensor import Tensor
from geruntime.graph.reference_ops import is_narrow


def export_cuda_array(tensor: Tensor) -> dict[str, Any]:
    """Describe a GPU tensor. The consumer is told to wait for the default stream, which follows all of ours."""
    from geruntime.devices.cuda.driver import DEFAULT_STREAM

    dtype = tensor.dtype
    if tensor.c0 or (is_narrow(dtype) and dtype.name != "float16"):
        # An AttributeError sends a consumer that asks with hasattr on to DLPack.
        raise AttributeError(
            f"__cuda_array_interface__ cannot describe {dtype} in {tensor.format}: use DLPack"
        )
    get_device(tensor.device).hand_over(tensor.address, None)
    return {
        "version": 3,
        "shape": tensor.shape,
        "typestr": dtype.numpy.str,
        "data": (tensor.address if tensor.size else 0, tensor.readonly),
        "strides": None if tensor.is_dense else tensor.strides,
        "stream": DEFAULT_STREAM,
    }


def import_cuda_array(producer: Any) -> tuple[np.ndarray[Any, Any], str]:
    """Return an ndarray over the producer's addresses, which must never be read, and the name of their GPU."""
    get_device("cuda")  # says why, if there is none
    from geruntime.devices.cuda.device import CudaDevice
    from geruntime.devices.cuda.driver import DEFAULT_STREAM, pointer_attribute

    given, kind = producer.__cuda_array_interface__, type(producer).__name__
    try:
        (address, readonly), shape, dtype = given["data"], tuple(given["shape"]), np.dtype(given["typestr"])
        layout = {"shape": shape, "typestr": dtype.str, "strides": given.get("strides")}
        # NumPy allocates when it is given no address.
        interface = {"version": 3, "data": (address or 8, bool(readonly)), **layout}
        proxy = np.asarray(SimpleNamespace(__array_interface__=interface, producer=producer))
    except (KeyError, TypeError, ValueError) as error:
        raise GeBufferError(f"the {kind} has a malformed __cuda_array_interface__: {error!r}") from None
    if given.get("mask") is not None or not dtype.isnative:
        raise GeBufferError(f"the {kind} is masked or big-endian, which a tensor cannot be")
    ordinal = pointer_attribute("DEVICE_ORDINAL", address) if proxy.size else 0
    if ordinal is None:
        raise GeBufferError(f"the {kind} is at {address:#x}, which is not memory of a GPU")
    device = get_device(f"cuda:{ordinal}")
    assert isinstance(device, CudaDevice)
    device.gpu.context.order(given.get("stream") or DEFAULT_STREAM, DEFAULT_STREAM)
    return proxy, device.name
