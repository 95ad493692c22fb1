"""What geruntime has found on this machine."""

import platform
from importlib.metadata import PackageNotFoundError, version

from geruntime.core.pool import num_threads
from geruntime.devices import devices
from geruntime.devices.cpu.compiler import compiler_command
from geruntime.devices.kernel_cache import cache_folder
from geruntime.transfer.variants import active_variant
from geruntime.views.markup import note, panel, table
from geruntime.views.rendering import Rendering
from geruntime.views.text import columns
from geruntime.views.units import count


def own_version() -> str:
    """Return the version that is installed."""
    try:
        return version("geruntime")
    except PackageNotFoundError:
        return "(not installed)"


def devices_view() -> Rendering:
    """Return the devices, the C compiler and the kernel cache."""
    cpu = f"{platform.machine()}, {active_variant()}, {count(num_threads(), 'thread')}"
    compiler = " ".join(compiler_command() or ["none: graphs run on the reference engine; set CC"])
    rows = [[name, cpu if name == "cpu" else "NVIDIA GPU"] for name in devices()]
    settings = [f"C compiler: {compiler}", f"kernel cache: {cache_folder()}"]
    title, header = f"geruntime {own_version()}", ["device", ""]
    text = "\n".join([title, columns(header, rows), *settings])
    return Rendering(panel("Devices", title, table(header, rows), map(note, settings)), text)
