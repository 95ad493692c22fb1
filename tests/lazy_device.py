"""A stand-in for an asynchronous device, which the `lazy` fixture plugs in."""

import ctypes
from functools import partial

import numpy as np

import geruntime as ge
from geruntime.core.device import Device
from geruntime.transfer.batch_memcpy import copy_items


class Ledger(ge.Allocator):
    """Serves poisoned NumPy buffers, up to a quota, and poisons them again when they come back."""

    def __init__(self, quota=100):
        self.quota, self.requests, self.live = quota, [], {}

    def malloc(self, size):
        if len(self.live) == self.quota:
            raise MemoryError("over quota")
        buffer = np.full(size, 0xAA, np.uint8)
        self.requests.append(size)
        self.live[buffer.ctypes.data] = buffer
        return ge.MemBlock(buffer.ctypes.data, size, owner=buffer)

    def free(self, block):
        self.live.pop(block.address)[:] = 0xDD


class LazyDevice(Device):
    """A device whose memory is really the host's, and whose streams do nothing until they are waited for."""

    name, dlpack_device, asynchronous = "lazy:0", (12, 0), True

    def reset(self):
        self.allocator, self.calls, self.batch_error = Ledger(), [], None

    def enqueue(self, name, work, stream):
        self.calls.append(name)
        if stream is None:
            work()
        else:
            stream.queue.append(work)

    def copy(self, item, stream):
        self.enqueue("copy", lambda: ctypes.memmove(item.destination, item.source, item.size), stream)

    def copy_batch(self, items, stream):
        if self.batch_error:
            self.calls.append("refused")
            raise self.batch_error()
        self.enqueue(f"batch of {len(items)} {items[0].attribute.value}", lambda: copy_items(items), stream)

    def copy_strided(self, dst, src, stream, saturate):
        arrays = [self.peek(tensor) for tensor in (dst, src)]
        copy = partial(ge.copy, saturate=True) if saturate else np.copyto
        self.enqueue("strided", lambda: copy(*arrays), stream)

    def peek(self, tensor):
        for start, buffer in self.allocator.live.items():
            if 0 <= tensor.address - start < len(buffer):
                return np.ndarray(tensor.shape, tensor.dtype, buffer, tensor.address - start, tensor.strides)
        raise AssertionError("the tensor is not on this device")

    def create_queue(self):
        return []

    def synchronize(self, stream):
        while stream.queue:
            stream.queue.pop(0)()


LAZY = LazyDevice()


def discover():
    return [LAZY]
