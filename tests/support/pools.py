"""Stand-ins for the memory pools of PyTorch and CuPy, and a reader of memory snapshots.

tests/gpu/test_memory_on_gpu.py checks the same behaviours on the frameworks themselves.
"""

import collections
import ctypes
import importlib.util
import sys
import sysconfig
import weakref
from types import SimpleNamespace

from pynvmlx._native import discovery
from support import children, stacks

MIB = 2**20
PEAK, LATEST, FAILURE = 1, 2, 3


def build(folder):
    """The paths are what the core knows the libraries by."""
    (folder / "cupy/cuda").mkdir(parents=True)
    native, python = children.TESTS / "native", f"-I{sysconfig.get_path('include')}"
    children.compile_c((native / "c10_cuda.c").read_text(), folder / "libc10_cuda.so", "-ldl")
    children.compile_c(
        (native / "cupy_memory.c").read_text(), folder / "cupy/cuda/memory.so", python
    )
    return folder


class TorchPool:
    def __init__(self, folder):
        self._library = library = ctypes.CDLL(f"{folder}/libc10_cuda.so")
        self.allocate, self.free = library.allocate, library.release
        self.empty_cache = library.empty_cache
        self.allocate.argtypes, self.allocate.restype = [ctypes.c_int64], ctypes.c_void_p
        self.free.argtypes = [ctypes.c_void_p]

    def variable(self, name):
        return ctypes.c_int64.in_dll(self._library, name)


def import_cupy(folder):
    spec = importlib.util.spec_from_file_location(
        "cupy.cuda.memory", f"{folder}/cupy/cuda/memory.so"
    )
    memory = sys.modules[spec.name] = importlib.util.module_from_spec(spec)

    class OutOfMemoryError(MemoryError):
        def __init__(self, size, total, limit=0):
            super().__init__(f"{size} more than {total} is over {limit}")

    def fail(*arguments):
        ctypes.PyDLL(spec.origin).raise_from_here(
            *map(ctypes.py_object, (OutOfMemoryError, arguments))
        )

    class MemoryPool:
        def __init__(self, limit=2**60):
            self._free, self._used, self._total = collections.defaultdict(list), 0, 0
            self._limit, self._driver = limit, ctypes.CDLL(discovery.report("cuda")[0])
            self._weakref = weakref.ref(self)

        def malloc(self, size):
            if self._total + size > self._limit:
                fail(size, self._total, self._limit)
            address = self._free[size].pop() if self._free[size] else self._reserve(size)
            self._used += size
            block = memory.PooledMemory()
            block.ptr, block.size, block.pool = address, size, self._weakref
            return block, memory.MemoryPointer()

        def _reserve(self, size):
            address, call = ctypes.c_void_p(), ctypes.CDLL(spec.origin).call_driver
            for _ in range(2):
                if not call(
                    self._driver.cuMemAlloc_v2, ctypes.byref(address), ctypes.c_size_t(size)
                ):
                    self._total += size
                    return address.value
                self.free_all_blocks()
            return fail(size, self._total)

        def free(self, address, size):
            self._used -= size
            self._free[size].append(address)

        def free_all_blocks(self):
            for size, addresses in self._free.items():
                while addresses:
                    self._driver.cuMemFree_v2(ctypes.c_void_p(addresses.pop()))
                    self._total -= size

        def used_bytes(self):
            return self._used

        def total_bytes(self):
            return self._total

    memory.MemoryPool, memory.OutOfMemoryError = MemoryPool, OutOfMemoryError
    sys.modules["cupy.cuda.device"] = SimpleNamespace(get_device_id=lambda: 0)
    return memory


def function_of(trace, stack_id, among):
    return next((f for f in reversed(stacks.functions(trace, stack_id)) if f in among), None)


def held(trace, snapshot, *among):
    """The live bytes of a row of `memory_totals`, by the innermost of those functions, or None."""
    rows = trace.memory_by_stack
    rows = rows[(rows["time_ns"] <= snapshot["time_ns"]) & (rows["device"] == snapshot["device"])]
    found = collections.Counter()
    for stack_id, size in dict(rows[["stack_id", "live_bytes"]].tolist()).items():
        assert size >= 0
        found[function_of(trace, stack_id, among)] += size
    return +found


def peak(trace):
    return trace.memory_totals[trace.memory_totals["live_bytes"].argmax()]


def failures(trace):
    return trace.memory_totals[trace.memory_totals["moment"] == FAILURE]
