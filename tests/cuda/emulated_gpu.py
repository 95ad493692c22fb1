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
    Streams,
    function,
    put,
    require,
)

MEMORY_BYTES = 1 << 30
RED_ZONE = 256
MULTIPROCESSOR_COUNT, MAJOR, MINOR, MAPS_REGISTERED = 16, 75, 76, 91
GPUS = 2

libc = ctypes.CDLL(None)


def lies_in(arrays, address):
    return any(0 <= address - start < array.nbytes for start, array in arrays.items())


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
        self.blocks, self.pinned, self.ordinals = {}, {}, {}
        self.contexts = []  # the ordinals of those that have been pushed
        self.registered, self.maps_registered, self.capacity = {}, True, MEMORY_BYTES

    def find(self, name, version):
        name = name.decode()
        method = getattr(self, name, None)
        if method is None:
            return None

        def called(*arguments):
            self.calls[name] += 1
            try:
                require(self.contexts or not method.needs_context, INVALID_CONTEXT)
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
        put(out, GPUS, c_int)

    @function("pu", needs_context=False)
    def cuDeviceGet(self, out, ordinal):
        put(out, ordinal, c_int)

    @function("puu", needs_context=False)
    def cuDeviceGetAttribute(self, out, which, device):
        known = {
            MULTIPROCESSOR_COUNT: self.processors,
            MAJOR: 9,
            MINOR: 0,
            MAPS_REGISTERED: self.maps_registered,
        }
        put(out, known[which], c_int)

    @function("pu", needs_context=False)
    def cuDevicePrimaryCtxRetain(self, out, device):
        self.new(out, device)

    @function("p", needs_context=False)
    def cuCtxPushCurrent(self, context):
        self.contexts.append(self.get(context, int))

    @function("p")
    def cuCtxPopCurrent(self, out):
        self.contexts.pop()

    # Memory

    def require_room(self, size=1):
        require(sum(self.blocks.values()) + size <= self.capacity, OUT_OF_MEMORY)

    @function("pp")
    def cuMemAlloc(self, out, size):
        require(size)
        self.require_room(size)
        address = self.base + RED_ZONE
        for start, length in sorted(self.blocks.items()):
            if address + size + RED_ZONE <= start:
                break
            address = round_up(start + length, RED_ZONE) + RED_ZONE
        require(address + size + RED_ZONE <= self.base + MEMORY_BYTES, OUT_OF_MEMORY)
        self.blocks[address], self.ordinals[address] = size, self.contexts[-1]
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
        return lies_in(self.pinned | self.registered, address)

    def ordinal_of(self, address):
        return next((self.ordinals[x] for x, size in self.blocks.items() if 0 <= address - x < size), 0)

    @function("pup", needs_context=False)
    def cuPointerGetAttribute(self, out, which, address):
        memory_type, ordinal = 2, 9
        require(self.is_pinned(address) or self.is_on_device(address))
        put(
            out,
            {memory_type: 1 if self.is_pinned(address) else 2, ordinal: self.ordinal_of(address)}[which],
            c_uint,
        )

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
        require(stream != DEFAULT_STREAM)
        require(
            (attribute_count, c_uint64.from_address(firsts).value, c_int.from_address(attributes).value)
            == (1, 0, 1)
        )
        columns = [list((c_uint64 * count).from_address(table)) for table in (destinations, sources, sizes)]
        for to, source, size in reversed(list(zip(*columns, strict=True))):
            require(
                self.maps_registered
                or not (lies_in(self.registered, to) or lies_in(self.registered, source)),
                ILLEGAL_ADDRESS,
            )
            self.move(to, source, size, stream, [source if self.is_pinned(to) else to])

    # Kernels

    @function("pp")
    def cuModuleLoadData(self, out, image):
        self.require_room()
        path = self.folder / f"{next(self.numbers)}.module"
        path.write_bytes(ctypes.string_at(image + 8, c_uint64.from_address(image).value))
        self.new(out, ctypes.CDLL(path))

    @function("ppp")
    def cuModuleGetFunction(self, out, handle, name):
        module, name = self.get(handle, ctypes.CDLL), ctypes.string_at(name).decode()
        self.new(out, (module[f"{name}_entry"], c_int.in_dll(module, f"{name}_size").value))

    @function("puuuuuuuppp")
    def cuLaunchKernel(self, handle, grid, y, z, block, block_y, block_z, shared, stream, parameters, extra):
        self.require_room()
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
