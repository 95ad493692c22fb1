"""The CUDA back end. NVIDIA's packages are imported only once a GPU is asked for."""

from collections.abc import Sequence

from geruntime.core.device import Device, NoDeviceError


def discover() -> Sequence[Device]:
    """List the GPUs, or raise NoDeviceError with the reason why there are none."""
    try:
        from geruntime.devices.cuda import driver
    except ImportError as error:
        raise NoDeviceError(f"it needs the packages of geruntime[cuda] ({error})") from None
    count = driver.device_count()
    from geruntime.devices.cuda.device import CudaDevice

    return [CudaDevice(ordinal) for ordinal in range(count)]
