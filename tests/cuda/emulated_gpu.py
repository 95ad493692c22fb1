"""A stand-in for libcuda and cuBLAS, so that NVIDIA's real bindings and all of the back end run with no GPU.

Device memory is host memory that only queued work may touch. Work runs as late as it can: when something waits for
it, and then only what that depends on. Kernels are the generated source, built by the host's C++ compiler.
"""

import ctypes
import itertools
import mmap
import re
import subprocess
import time
from collections import Counter
from ctypes import CFUNCTYPE, c_char_p, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from dataclasses import dataclass, field
from functools import cache
from hashlib import sha256
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from geruntime.devices.cpu.compiler import INCLUDE

EMULATION = Path(__file__).parent / "emulation"
MEMORY_BYTES = 1 << 30
RED_ZONE = 256
INVALID_VALUE, OUT_OF_MEMORY, NO_DEVICE, INVALID_CONTEXT, INVALID_HANDLE = 1, 2, 100, 201, 400
ILLEGAL_ADDRESS, NOT_SUPPORTED, CAPTURE_UNSUPPORTED, CAPTURE_UNJOINED, UNKNOWN = 700, 801, 900, 904, 999
DEFAULT_STREAM = 1
MULTIPROCESSOR_COUNT, MAJOR, MINOR = 16, 75, 76

CXX = (
    "g++", "-std=c++17", "-O0", "-w", "-fPIC", "-fvisibility=hidden", "-fno-exceptions", "-ffp-contract=off", "-pipe",
    "-fsanitize=alignment,kernel-address", "--param=asan-instrumentation-with-call-threshold=0",
    f"-I{EMULATION}", f"-I{INCLUDE}", f"-I{INCLUDE / 'cuda'}",
)  # fmt: skip
libc = ctypes.CDLL(None)


class DriverError(Exception):
    pass


def require(condition, status=INVALID_VALUE):
    if not condition:
        raise DriverError(status)


@dataclass(eq=False)
class Work:
    run: object
    after: list
    is_done: bool = False


@dataclass(eq=False)
class Queue:
    is_blocking: bool = True
    last: Work = None
    capture: list = None  # the streams of the capture that it is part of


@dataclass(eq=False)
class Event:
    is_timed: bool
    last: Work = None
    capture: list = None
    reached: list = field(default_factory=list)


def in_order(last):
    """Return the work that `last` still needs, in one order that its dependencies allow."""
    ordered, seen, stack = [], set(), [(last, False)]
    while stack:
        work, is_ready = stack.pop()
        if is_ready:
            ordered.append(work)
        elif work and not work.is_done and work not in seen:
            seen.add(work)
            stack += [(work, True), *((earlier, False) for earlier in work.after)]
    return ordered


def put(address, value, kind=c_uint64):
    kind.from_address(address).value = value


def function(signature, *, needs_context=True):
    """Mark a function of the driver. In `signature`, p is a pointer or a size, and u is 32 bits wide."""

    def mark(method):
        method.arguments = [{"p": c_uint64, "u": c_uint}[letter] for letter in signature]
        method.needs_context = needs_context
        return method

    return mark


class EmulatedGpu:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self.version = sha256(
            b"".join(p.read_bytes() for p in [*sorted(EMULATION.iterdir()), Path(__file__)])
        )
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
        self.numbers = itertools.count(1 << 20)
        self.objects = {DEFAULT_STREAM: Queue()}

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

    def new(self, address, thing):
        number = next(self.numbers)
        self.objects[number] = thing
        put(address, number)

    def get(self, handle, kind):
        require(isinstance(self.objects.get(handle), kind), INVALID_HANDLE)
        return self.objects[handle]

    def protect(self, access):
        assert libc.mprotect(c_void_p(self.base), c_size_t(MEMORY_BYTES), access) == 0

    # Order

    def enqueue(self, handle, run=None, after=None):
        queue, default = self.get(handle, Queue), self.objects[DEFAULT_STREAM]
        earlier = [queue.last, after]
        if queue is default:
            earlier += [x.last for x in list(self.objects.values()) if isinstance(x, Queue) and x.is_blocking]
        elif queue.is_blocking:
            earlier.append(default.last)
        queue.last = Work(run, earlier)
        return queue.last

    def finish(self, last):
        self.protect(mmap.PROT_READ | mmap.PROT_WRITE)
        try:
            for work in in_order(last):
                run, work.run, work.after, work.is_done = work.run, None, [], True
                if run:
                    run()
        finally:
            self.protect(0)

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
            address = -(-(start + length) // RED_ZONE) * RED_ZONE + RED_ZONE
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

        return self.enqueue(stream, run)

    @function("pppp")
    def cuMemcpyHtoDAsync(self, to, source, size, stream):
        self.move(
            to, source if self.is_pinned(source) else ctypes.string_at(source, size), size, stream, [to]
        )

    @function("pppp")
    def cuMemcpyDtoHAsync(self, to, source, size, stream):
        work = self.move(to, source, size, stream, [source])
        if not self.is_pinned(to):
            self.finish(work)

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

    # Streams and events

    @function("pu")
    def cuStreamCreate(self, out, flags):
        self.new(out, Queue(is_blocking=not flags))

    @function("p")
    def cuStreamDestroy(self, handle):
        self.finish(self.objects.pop(handle).last)

    @function("p")
    def cuStreamSynchronize(self, handle):
        require(not self.get(handle, Queue).capture, CAPTURE_UNSUPPORTED)
        self.finish(self.enqueue(handle))

    @function("pu")
    def cuEventCreate(self, out, flags):
        self.new(out, Event(is_timed=not flags & 2))

    @function("p")
    def cuEventDestroy(self, handle):
        del self.objects[handle]

    @function("pp")
    def cuEventRecord(self, handle, stream):
        event = self.get(handle, Event)
        event.capture = self.get(stream, Queue).capture
        event.last = self.enqueue(
            stream, None if event.capture else lambda: event.reached.append(time.perf_counter())
        )

    @function("ppu")
    def cuEventRecordWithFlags(self, handle, stream, flags):
        event = self.get(handle, Event)
        require(flags == 1 and self.get(stream, Queue).capture)
        self.enqueue(stream, lambda: event.reached.append(time.perf_counter()))

    @function("ppu")
    def cuStreamWaitEvent(self, stream, handle, flags):
        queue, event = self.get(stream, Queue), self.get(handle, Event)
        if event.capture and not queue.capture:
            queue.capture, queue.last = event.capture, None
            event.capture.append(queue)
        require(queue.capture is event.capture, CAPTURE_UNSUPPORTED)
        self.enqueue(stream, after=event.last)

    @function("p")
    def cuEventSynchronize(self, handle):
        self.finish(self.get(handle, Event).last)

    @function("ppp")
    def cuEventElapsedTime(self, out, *handles):
        start, end = events = [self.get(handle, Event) for handle in handles]
        require(all(event.is_timed and event.reached for event in events), INVALID_HANDLE)
        put(out, (end.reached[-1] - start.reached[-1]) * 1e3, c_float)

    # Graphs

    @function("pu")
    def cuStreamBeginCapture(self, handle, mode):
        queue = self.get(handle, Queue)
        require(not queue.is_blocking and not queue.capture, CAPTURE_UNSUPPORTED)
        queue.capture, queue.last = [queue], None

    @function("pp")
    def cuStreamEndCapture(self, handle, out):
        queue = self.get(handle, Queue)
        nodes, members = in_order(queue.last), queue.capture
        is_joined = all(member.last is None or member.last in nodes for member in members)
        for member in members:
            member.capture = member.last = None
        require(is_joined, CAPTURE_UNJOINED)
        self.new(out, [node.run for node in nodes if node.run])

    @function("ppp")
    def cuGraphInstantiateWithFlags(self, out, graph, flags):
        self.new(out, tuple(self.get(graph, list)))

    @function("pp")
    def cuGraphLaunch(self, graph, stream):
        for run in self.get(graph, tuple):
            self.enqueue(stream, run)

    cuGraphDestroy = cuGraphExecDestroy = cuEventDestroy

    # Kernels

    def compile(self, text, architecture):
        """Stand in for NVRTC. The "machine code" is a shared library, behind its length."""
        symbols = re.findall(r"void (\w+)\(const __grid_constant__ (ge_launch<.*?>)", text)
        entries = [
            f'extern "C" __global__ const int {name}_size = sizeof({launch});\n'
            f'extern "C" __global__ void {name}_entry(const {launch} *launch) {{ {name}(*launch); }}\n'
            for name, launch in symbols
        ]
        code = self.folder / f"{next(self.numbers)}.o"
        header = self.precompiled(tuple(re.findall(r"^#define (GE_\w+) (\w+)$", text, re.MULTILINE)))
        command = [*CXX, "-include", header, "-x", "c++", "-", "-c", "-o", code]
        run = subprocess.run(
            command, input=text + "".join(entries), text=True, capture_output=True, check=False
        )
        assert run.returncode == 0, f"{run.stderr[:3000]}\n{text}"
        subprocess.run(
            ["gcc", "-shared", "-nostdlib", code, "-lm", "-o", code.with_suffix(".so")], check=True
        )
        image = code.with_suffix(".so").read_bytes()
        return bytes(c_uint64(len(image))) + image

    @cache  # noqa: B019 (there is one of these, for the life of the process)
    def precompiled(self, settings):
        header = self.folder / f"{next(self.numbers)}.h"
        names = ["cuda_builtins.h", "block.h", "formats.h", "reduce.h", "erf.h", "trigonometry.h"]
        lines = [
            *(f"#define {name} {value}" for name, value in settings),
            *(f'#include "{name}"' for name in names),
        ]
        header.write_text("\n".join(lines))
        subprocess.run([*CXX, "-x", "c++-header", header, "-o", f"{header}.gch"], check=True)
        return header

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

    def cublas(self):
        """Return a library whose products are NumPy's, with the checks and the column-major order of cuBLAS."""
        state = {}

        def matrices(address, kind, leading, stride, rows, columns, batch):
            dtype = np.dtype(["f4", "f8"][kind])
            steps = [step * dtype.itemsize for step in (stride, 1, leading)]
            last = sum((n - 1) * step for n, step in zip((batch, rows, columns), steps, strict=True))
            require(leading >= rows and self.is_on_device(address, last + dtype.itemsize), ILLEGAL_ADDRESS)
            return np.ndarray((batch, rows, columns), dtype, self.maps[0], address - self.base, steps)

        def gemm(handle, flips_a, flips_b, m, n, k, alpha, *rest):
            a, b, beta, c, (batch, compute, _) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
            assert (alpha._obj.value, beta._obj.value, "workspace" in state) == (1, 0, True)
            self.calls[f"gemm {compute}"] += 1

            def run():
                left = matrices(*a, k, m, batch).mT if flips_a else matrices(*a, m, k, batch)
                right = matrices(*b, n, k, batch).mT if flips_b else matrices(*b, k, n, batch)
                with np.errstate(all="ignore"):
                    matrices(*c, m, n, batch)[...] = left @ right

            self.enqueue(state["stream"], run)

        return SimpleNamespace(
            cublasCreate_v2=lambda out: 0,
            cublasSetStream_v2=lambda handle, stream: state.clear() or state.update(stream=stream),
            cublasSetWorkspace_v2=lambda handle, address, size: state.update(workspace=address),
            cublasGemmStridedBatchedEx=lambda *arguments: gemm(*arguments),
        )
