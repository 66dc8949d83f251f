"""The little of CuPy that pynvmlx uses, over the simulated driver, on which CuPy cannot start.

tests/gpu/test_cupy_on_gpu.py checks the same behaviours on CuPy itself.
"""

import collections
import contextlib
import ctypes
import threading
from types import ModuleType, SimpleNamespace

from support import simulation


def modules():
    """Entries for sys.modules. `cupy.contexts` holds the devices that were ever selected."""
    cupy, cuda = ModuleType("cupy"), ModuleType("cupy.cuda")
    cupy.__path__, cuda.__path__, cupy.cuda, cupy.contexts = [], [], cuda, set()
    driver = ctypes.CDLL(str(simulation.FOLDER / simulation.LIBRARIES["CUDA"]))
    thread, process = threading.local(), SimpleNamespace()

    def get_device_id():
        driver.cuInit(0)
        return getattr(thread, "device", 0)

    class Device:
        __module__ = "cupy.cuda.device"

        def __init__(self, index):
            self.id = index

        def __enter__(self):
            self.previous, thread.device = get_device_id(), self.id
            cupy.contexts.add(self.id)

        def __exit__(self, *exception):
            thread.device = self.previous

    class Pointer:
        def __init__(self, used, size):
            self.device_id, self.used, self.size = get_device_id(), used, size
            used[self.device_id] += size

        def __del__(self):
            self.used[self.device_id] -= self.size

    class MemoryPool:
        def __init__(self):
            self.used, self.held = collections.Counter(), collections.Counter()

        def malloc(self, size):
            pointer = Pointer(self.used, size)
            self.held |= self.used
            return pointer

        def used_bytes(self):
            return self.used[get_device_id()]

        def total_bytes(self):
            return self.held[get_device_id()]

    class ndarray:
        ndim = 1

        def __init__(self, size):
            self.data = cuda.get_allocator()(size)
            self.device = Device(get_device_id())

    def set_allocator(allocator):
        if getattr(thread, "allocator", None):
            raise ValueError("not inside using_allocator")
        process.allocator = allocator or (lambda size: Pointer(collections.Counter(), size))

    @contextlib.contextmanager
    def using_allocator(allocator):
        thread.allocator = allocator
        yield
        thread.allocator = None

    cupy.ndarray = cupy.empty = ndarray
    vars(cuda).update(
        Device=Device,
        MemoryPool=MemoryPool,
        get_device_id=get_device_id,
        is_available=lambda: driver.cuInit(0) == 0,
        get_allocator=lambda: getattr(thread, "allocator", None) or process.allocator,
        set_allocator=set_allocator,
        using_allocator=using_allocator,
        runtime=SimpleNamespace(deviceSynchronize=driver.cuCtxSynchronize),
    )
    set_allocator(MemoryPool().malloc)
    return {"cupy": cupy, "cupy.cuda": cuda}
