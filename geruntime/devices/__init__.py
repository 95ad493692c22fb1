"""The back ends behind the device seam, and how to find one by name."""

from geruntime.core.device import Device, NoDeviceError
from geruntime.core.errors import GeBufferError, GeValueError
from geruntime.core.hooks import import_late

# For each kind of device, a function that lists those present. A back end is imported when first asked for.
BACK_ENDS = {"cpu": "geruntime.devices.cpu.device:discover", "cuda": "geruntime.devices.cuda:discover"}
_found: dict[str, list[Device]] = {}
_why_none: dict[str, str] = {}


def _discover(target: str) -> list[Device]:
    if target not in _found:
        try:
            listed = import_late(target)()
        except NoDeviceError as error:
            listed, _why_none[target] = [], f": {error}"
        _found.setdefault(target, listed)  # If two threads race, both get the first list.
    return _found[target]


def _all_devices() -> list[Device]:
    return [device for target in BACK_ENDS.values() for device in _discover(target)]


def devices() -> list[str]:
    """Return the names of the devices on this machine, "cpu" first."""
    return [device.name for device in _all_devices()]


def find_device(name: str) -> Device:
    """Return the device called `name`. A kind alone, with no ":N", means the first of that kind."""
    target = BACK_ENDS.get(name.partition(":")[0]) if isinstance(name, str) else None
    for device in _discover(target) if target else ():
        if name in (device.name, device.name.partition(":")[0]):
            return device
    reason = _why_none.get(target or "", "")
    raise GeValueError(f"there is no device {name!r}{reason}; this machine has {', '.join(devices())}")


def find_dlpack_device(identity: tuple[int, int]) -> Device:
    """Return the device with DLPack's (device type, ordinal)."""
    for device in _all_devices():
        if device.dlpack_device == identity:
            return device
    raise GeBufferError(f"DLPack device {identity} is none of this machine's: {', '.join(devices())}")
