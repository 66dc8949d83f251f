"""Just enough of the CUDA driver to launch kernels, with no toolkit and no framework."""

import ctypes
from collections.abc import Sequence
from typing import Any

from pynvmlx._base.errors import Error
from pynvmlx._native import discovery

Shape = tuple[int, int, int]


class Driver:
    """Retains the primary context of one GPU, and makes it current on the calling thread."""

    def __init__(self, index: int = 0) -> None:
        discovery.load_cuda()
        self._library = ctypes.CDLL(discovery.report("cuda")[0])
        self.call("cuInit", 0)
        device = ctypes.c_int()
        self.call("cuDeviceGet", ctypes.byref(device), index)
        self._context = self.create("cuDevicePrimaryCtxRetain", device)
        self.make_current()

    def call(self, function: str, *arguments: Any) -> None:
        if status := getattr(self._library, function)(*arguments):
            name = ctypes.c_char_p(b"an unknown error")
            self._library.cuGetErrorName(status, ctypes.byref(name))
            raise Error(f"{function} failed with {(name.value or b'').decode()} ({status}).")

    def create(self, function: str, *arguments: Any) -> ctypes.c_void_p:
        """Call a function whose first argument receives a handle or an address."""
        result = ctypes.c_void_p()
        self.call(function, ctypes.byref(result), *arguments)
        return result

    def make_current(self) -> None:
        self.call("cuCtxSetCurrent", self._context)

    def load(self, ptx: bytes, *names: str) -> list[ctypes.c_void_p]:
        module = self.create("cuModuleLoadData", ptx)
        return [self.create("cuModuleGetFunction", module, name.encode()) for name in names]

    def allocate(self, size: int) -> ctypes.c_void_p:
        return self.create("cuMemAlloc_v2", ctypes.c_size_t(size))

    def upload(self, address: ctypes.c_void_p, data: bytes) -> None:
        self.call("cuMemcpyHtoD_v2", address, data, ctypes.c_size_t(len(data)))

    def download(self, address: ctypes.c_void_p, target: bytearray) -> None:
        data = (ctypes.c_char * len(target)).from_buffer(target)
        self.call("cuMemcpyDtoH_v2", data, address, ctypes.c_size_t(len(target)))

    def clear(self, address: ctypes.c_void_p, size: int, stream: Any = None) -> None:
        self.call("cuMemsetD8Async", address, 0, ctypes.c_size_t(size), stream)

    def launch(
        self,
        kernel: ctypes.c_void_p,
        grid: Shape,
        block: Shape,
        arguments: Sequence[Any],
        shared_bytes: int = 0,
        stream: Any = None,
    ) -> None:
        addresses = (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        self.call("cuLaunchKernel", kernel, *grid, *block, shared_bytes, stream, addresses, None)
