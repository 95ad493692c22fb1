"""A stand-in for libcuda, so that NVIDIA's real bindings and all of the back end run with no GPU.

Device memory is host memory that only queued work may touch.
"""

import ctypes
import mmap
import subprocess
from collections import Counter
from ctypes import CFUNCTYPE, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p

import numpy as np

from geruntime.core.integers import round_up
from tests.cuda.emulated_nvrtc import EMULATION, EmulatedNvrtc
from tests.cuda.emulated_streams import (
    DEFAULT_STREAM,
    ILLEGAL_ADDRESS,
    INVALID_CONTEXT,
    NO_DEVICE,
    NOT_SUPPORTED,
    OUT_OF_MEMORY,
    UNKNOWN,
    DriverError,
    Queue,
    Streams,
    function,
    put,
    require,
)

MEMORY_BYTES = 1 << 30
RED_ZONE = 256
MULTIPROCESSOR_COUNT, MAJOR, MINOR = 16, 75, 76

libc = ctypes.CDLL(None)


class EmulatedGpu(Streams):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.nvrtc = EmulatedNvrtc(folder)
        library = folder / "libcuda.so.1"
        flags = ["-O2", "-U_FORTIFY_SOURCE", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
        subprocess.run(["gcc", *flags, EMULATION / "blocks.c", "-o", library], check=True)
        self.library = ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
        self.maps = [
            mmap.mmap(-1, MEMORY_BYTES, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS) for _ in range(2)
        ]
        self.base, self.shadow = (ctypes.addressof(ctypes.c_char.from_buffer(m)) for m in self.maps)
        self.protect(0)
        self.callbacks = {"find": CFUNCTYPE(c_void_p, c_char_p, c_int)(self.find)}
        finder = ctypes.cast(self.callbacks["find"], c_void_p).value
        exported = {
            "memory": self.base,
            "is_allocated": self.shadow,
            "memory_size": MEMORY_BYTES,
            "find_function": finder,
        }
        for name, value in exported.items():
            c_uint64.in_dll(self.library, name).value = value

        self.is_present, self.has_batches, self.processors = False, True, 2
        self.calls, self.errors = Counter(), []
        self.blocks, self.pinned, self.depth = {}, {}, 0

    def find(self, name, version):
        name = name.decode()
        method = getattr(self, name, None)
        if method is None:
            return None

        def called(*arguments):
            self.calls[name] += 1
            try:
                require(self.depth or not method.needs_context, INVALID_CONTEXT)
                method(*arguments)
            except DriverError as error:
                return error.args[0]
            except Exception as error:  # ctypes would print it and go on
                self.errors.append(error)
                return UNKNOWN
            return 0

        callback = self.callbacks.setdefault(name, CFUNCTYPE(c_int, *method.arguments)(called))
        return ctypes.cast(callback, c_void_p).value

    def protect(self, access):
        assert libc.mprotect(c_void_p(self.base), c_size_t(MEMORY_BYTES), access) == 0

    # Devices and contexts

    @function("u", needs_context=False)
    def cuInit(self, flags):
        require(self.is_present, NO_DEVICE)

    @function("p", needs_context=False)
    def cuDriverGetVersion(self, out):
        put(out, 13_000, c_int)

    @function("p", needs_context=False)
    def cuDeviceGetCount(self, out):
        put(out, 1, c_int)

    @function("pu", needs_context=False)
    def cuDeviceGet(self, out, ordinal):
        put(out, ordinal, c_int)

    @function("puu", needs_context=False)
    def cuDeviceGetAttribute(self, out, which, device):
        put(out, {MULTIPROCESSOR_COUNT: self.processors, MAJOR: 9, MINOR: 0}[which], c_int)

    @function("pu", needs_context=False)
    def cuDevicePrimaryCtxRetain(self, out, device):
        self.new(out, "context")

    @function("p", needs_context=False)
    def cuCtxPushCurrent(self, context):
        self.get(context, str)
        self.depth += 1

    @function("p")
    def cuCtxPopCurrent(self, out):
        self.depth -= 1

    # Memory

    @function("pp")
    def cuMemAlloc(self, out, size):
        require(size)
        address = self.base + RED_ZONE
        for start, length in sorted(self.blocks.items()):
            if address + size + RED_ZONE <= start:
                break
            address = round_up(start + length, RED_ZONE) + RED_ZONE
        require(address + size + RED_ZONE <= self.base + MEMORY_BYTES, OUT_OF_MEMORY)
        self.blocks[address] = size
        ctypes.memset(self.shadow + address - self.base, 1, size)
        put(out, address)

    @function("p")
    def cuMemFree(self, address):
        ctypes.memset(self.shadow + address - self.base, 0, self.blocks.pop(address))

    @function("pp")
    def cuMemAllocHost(self, out, size):
        memory = np.empty(size, np.uint8)
        self.pinned[memory.ctypes.data] = memory
        put(out, memory.ctypes.data)

    @function("p")
    def cuMemFreeHost(self, address):
        del self.pinned[address]

    def is_on_device(self, address, size=1):
        offset = address - self.base
        return 0 <= offset <= MEMORY_BYTES - size and self.maps[1].find(b"\0", offset, offset + size) < 0

    def is_pinned(self, address):
        return any(0 <= address - start < memory.size for start, memory in self.pinned.items())

    @function("pup", needs_context=False)
    def cuPointerGetAttribute(self, out, which, address):
        memory_type, ordinal = 2, 9
        require(self.is_pinned(address) or self.is_on_device(address))
        put(out, {memory_type: 1 if self.is_pinned(address) else 2, ordinal: 0}[which], c_uint)

    def move(self, to, source, size, stream, on_device):
        def run():
            require(all(self.is_on_device(address, size) for address in on_device), ILLEGAL_ADDRESS)
            ctypes.memmove(to, source, size)

        self.enqueue(stream, run)

    @function("pppp")
    def cuMemcpyHtoDAsync(self, to, source, size, stream):
        require(self.is_pinned(source))  # The driver does not promise when it reads pageable memory.
        self.move(to, source, size, stream, [to])

    @function("pppp")
    def cuMemcpyDtoHAsync(self, to, source, size, stream):
        require(self.is_pinned(to))
        self.move(to, source, size, stream, [source])

    @function("pppp")
    def cuMemcpyDtoDAsync(self, to, source, size, stream):
        self.move(to, source, size, stream, [to, source])

    @function("pppppppp")
    def cuMemcpyBatchAsync(
        self, destinations, sources, sizes, count, attributes, firsts, attribute_count, stream
    ):
        require(self.has_batches, NOT_SUPPORTED)
        require(stream != DEFAULT_STREAM and not self.get(stream, Queue).capture)
        require(
            (attribute_count, c_uint64.from_address(firsts).value, c_int.from_address(attributes).value)
            == (1, 0, 1)
        )
        columns = [list((c_uint64 * count).from_address(table)) for table in (destinations, sources, sizes)]
        for to, source, size in reversed(list(zip(*columns, strict=True))):
            self.move(to, source, size, stream, [source if self.is_pinned(to) else to])

    # Kernels

    @function("pp")
    def cuModuleLoadData(self, out, image):
        path = self.folder / f"{next(self.numbers)}.module"
        path.write_bytes(ctypes.string_at(image + 8, c_uint64.from_address(image).value))
        self.new(out, ctypes.CDLL(path))

    @function("ppp")
    def cuModuleGetFunction(self, out, handle, name):
        module, name = self.get(handle, ctypes.CDLL), ctypes.string_at(name).decode()
        self.new(out, (module[f"{name}_entry"], c_int.in_dll(module, f"{name}_size").value))

    @function("puuuuuuuppp")
    def cuLaunchKernel(self, handle, grid, y, z, block, block_y, block_z, shared, stream, parameters, extra):
        entry, size = self.get(handle, tuple)
        require(y == z == block_y == block_z == 1 and not extra)
        require(0 < grid < 2**31 and 0 < block <= 256 and shared <= 48 << 10)
        arguments = np.frombuffer(
            ctypes.string_at(c_uint64.from_address(parameters).value, size), np.int64
        ).copy()

        def run():
            status = self.library.emulate_launch(entry, c_void_p(arguments.ctypes.data), grid, block, shared)
            require(not status, status)

        self.enqueue(stream, run)
