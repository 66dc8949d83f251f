"""CuPy programs for test_findings_on_gpu.py, which `support.planted` runs.

Those with the argument `mended` have one fault, on the line marked as planted.
"""

import contextlib
import ctypes
import os
import time

import cupy
import cupyx
import numpy as np
from support import planted

US, MS = 10**3, 10**6
_SPIN = r"""
extern "C" __global__ void spin(long long ns) {
    long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do { asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)); } while (now - start < ns);
}"""

spin = cupy.RawKernel(_SPIN, "spin")
wait = cupy.cuda.runtime.deviceSynchronize
MULTIPROCESSORS = cupy.cuda.Device().attributes["MultiProcessorCount"]


def compute(ns, blocks=MULTIPROCESSORS):
    """It takes the same time on any GPU."""
    spin((blocks,), (32,), (np.int64(ns),))


def idle(mended):
    """A third of the time, in pauses that two stack samples fit in."""

    def step(number):
        compute(40 * MS)
        if mended:
            time.sleep(0.02)
            wait()
        else:
            wait()
            time.sleep(0.02)  # planted

    return step, 10


def launch(mended):
    """A row takes the GPU less time than any launch takes the host."""
    x = cupy.zeros((1024, 32768), "f")

    def step(number):
        for rows in [x] if mended else x:
            rows += 1  # planted

    return step, 15


def sync(mended):
    """Launching again after a wait takes about as long as the kernel."""
    residual = cupy.zeros((), "f")

    def step(number):
        compute(30 * US)
        if number % 200 == 0 or not mended:
            residual.get()  # planted

    return step, 2000


def pageable(mended):
    batch = (cupyx.empty_pinned if mended else np.empty)((2**23,), "f")
    batch[:] = 1
    x = cupy.empty(batch.shape, "f")

    def step(number):
        x.set(batch)  # planted
        compute(2 * MS)

    return step, 20


def allocation(mended):
    """It runs long enough for several stack samples to find it freeing."""
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()  # A block that is split for two arrays would not be freed.
    x = cupy.zeros(2**24, "f")

    def step(number):
        cupy.add(x, 1)
        if not mended:
            pool.free_all_blocks()  # planted

    return step, 1000


def underfill(mended):
    """The blocks share the same work out."""
    blocks = MULTIPROCESSORS if mended else 2

    def step(number):
        spin((blocks,), (32,), (np.int64(20 * MS // blocks),))  # planted

    return step, 15


def promotion(mended):
    """The sums keep the elementwise kernels from being a chain."""
    x, weights = cupy.ones(2**25, "f"), cupy.ones(2**25, "f" if mended else "d")

    def step(number):
        x.sum()
        cupy.add(x, x)
        y = x * weights  # planted
        y.sum()
        cupy.add(y, y)

    return step, 100


def serialization(mended):
    streams = [cupy.cuda.Stream(non_blocking=mended) for _ in range(2)]
    counter = cupy.zeros(8, "f")

    def step(number):
        for stream in streams:
            with stream:
                compute(MS, MULTIPROCESSORS // 2)
            cupy.add(counter, 1, out=counter)  # planted

    return step, 50


def migration(mended):
    size = 2**22
    memory = cupy.cuda.malloc_managed(4 * size)
    x = cupy.ndarray(size, "f", memory)
    on_host = np.ctypeslib.as_array((ctypes.c_float * size).from_address(memory.ptr))
    x.fill(1)

    def step(number):
        cupy.add(x, 1, out=x)
        wait()
        if not mended:
            on_host[::1024] += 1  # planted

    return step, 40


def errors(mended):
    def step(number):
        threads = 2048 if number % 5 == 4 and not mended else 32
        with contextlib.suppress(cupy.cuda.driver.CUDADriverError):
            spin((MULTIPROCESSORS,), (threads,), (np.int64(MS),))  # planted

    return step, 20


def lag(mended):
    """The ranks run one after the other, so that they do not share the GPU."""
    ns = (10 if os.environ["RANK"] == "1" and not mended else 5) * MS

    def step(number):
        spin((MULTIPROCESSORS,), (32,), (np.int64(ns),))  # planted

    return step, 15


def recompilation(mended):
    """It must run last, because it switches off the cache of kernels on disk."""
    os.environ["CUPY_CACHE_IN_MEMORY"] = "1"

    def step(number):
        source = _SPIN if mended else _SPIN.replace("< ns", f"< ns + {number}")
        cupy.RawKernel(source, "spin")((MULTIPROCESSORS,), (32,), (np.int64(MS),))  # planted

    return step, 12


def half_gemms():
    x = cupy.ones((4096, 4096), "e")
    return lambda number: x @ x, 200


def graph_of_short_kernels():
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        for _ in range(100):
            compute(10 * US)
        graph = stream.end_capture()
    return lambda number: graph.launch(stream), 50


def copies_beside_kernels():
    batch, x = cupyx.zeros_pinned((2**22,), "f"), cupy.empty(2**22, "f")
    copying = cupy.cuda.Stream(non_blocking=True)

    def step(number):
        compute(3 * MS)
        x.set(batch, stream=copying)

    return step, 30


def fused_float64():
    x, y = cupy.ones((2, 2**24))
    update = cupy.ElementwiseKernel("float64 x", "float64 y", "y = 0.5 * y + x * x", "update")

    def step(number):
        update(x, y)
        y.sum()

    return step, 200


if __name__ == "__main__":
    planted.run(globals(), wait)
