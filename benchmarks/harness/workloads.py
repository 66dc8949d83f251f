"""Launch-bound programs, where a profiler's cost shows most."""

import ctypes
import functools
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from harness import floors
from pynvmlx._cli.demo.driver import Driver

_EMPTY_KERNEL = b"""
.version 7.0
.target sm_50
.address_size 64
.visible .entry nothing(.param .s64 unused) { ret; }
"""

# It lasts as many nanoseconds as its argument says.
_TIMED_KERNEL = b"""
.version 7.0
.target sm_50
.address_size 64
.visible .entry linger(.param .s64 duration) {
    .reg .pred %is_over;
    .reg .s64 %until, %time;
    ld.param.s64 %until, [duration];
    mov.u64 %time, %globaltimer;
    add.s64 %until, %until, %time;
AGAIN:
    mov.u64 %time, %globaltimer;
    setp.ge.s64 %is_over, %time, %until;
    @!%is_over bra AGAIN;
    ret;
}
"""


@dataclass
class Workload:
    step: Callable[[], object]
    wait: Callable[[], object]
    steps: int  # A host's speed drifts, so many short runs are more precise than a few long ones.
    prepare: Callable[[], object] = lambda: None  # What a profiler has to see before the steps.

    def run(self, steps: int | None = None) -> None:
        for _ in range(steps or self.steps):
            self.step()
        self.wait()


def _native(is_graph: bool) -> Workload:
    driver, non_blocking = Driver(), 1
    stream = driver.create("cuStreamCreate", non_blocking)
    (kernel,) = driver.load(_EMPTY_KERNEL, "nothing")
    step = floors.launcher(kernel, stream, 1000)
    if is_graph:
        graph = ctypes.c_void_p()
        driver.call("cuStreamBeginCapture_v2", stream, 0)
        step()
        driver.call("cuStreamEndCapture", stream, ctypes.byref(graph))
        replay = driver.create("cuGraphInstantiateWithFlags", graph, ctypes.c_ulonglong(0))
        step = functools.partial(driver.call, "cuGraphLaunch", replay, stream)
    return Workload(step, lambda: driver.call("cuStreamSynchronize", stream), 40 if is_graph else 8)


def native_kernels() -> Workload:
    """A step is 1,000 empty kernels, launched from C++."""
    return _native(is_graph=False)


def native_graph() -> Workload:
    """A step is one replay of 1,000 empty kernels, in a process that holds no framework."""
    return _native(is_graph=True)


def one_kernel() -> Workload:
    """A step is one short kernel."""
    driver, one = Driver(), (1, 1, 1)
    (kernel,) = driver.load(_TIMED_KERNEL, "linger")
    step = functools.partial(driver.launch, kernel, one, one, [ctypes.c_longlong(1000)])
    return Workload(step, lambda: driver.call("cuCtxSynchronize"), 1)


def waiting_loop(gpu_loss: float = 0, host_loss: float = 0) -> Workload:
    """A step is 1 ms on the host and then 1 ms on the GPU. Each loss is a share of a whole step."""
    driver, one = Driver(), (1, 1, 1)
    (kernel,) = driver.load(_TIMED_KERNEL, "linger")
    half_ns = ctypes.c_longlong(round((0.5 + gpu_loss) * 10**6))

    def step() -> None:
        until = time.perf_counter() + (1 + 2 * host_loss) / 1000
        while time.perf_counter() < until:
            pass
        driver.launch(kernel, one, one, [half_ns])
        driver.launch(kernel, one, one, [half_ns])
        driver.call("cuCtxSynchronize")

    return Workload(step, lambda: None, 200)


def gpu_bound_loop() -> Workload:
    """A step is 20 kernels of 0.5 ms, for which the host then waits."""
    driver, one = Driver(), (1, 1, 1)
    (kernel,) = driver.load(_TIMED_KERNEL, "linger")

    def step() -> None:
        for _ in range(20):
            driver.launch(kernel, one, one, [ctypes.c_longlong(500_000)])
        driver.call("cuCtxSynchronize")

    return Workload(step, lambda: None, 10)


def cupy_kernels() -> Workload:
    """A step is 100 kernels."""
    import cupy

    x, y = cupy.ones(1024, "f"), cupy.ones(1024, "f")

    def step() -> None:
        for _ in range(100):
            cupy.add(x, y, out=x)

    return Workload(step, cupy.cuda.runtime.deviceSynchronize, 40)


def cupy_temporaries() -> Workload:
    """A step is 100 kernels, each of whose results is a new array."""
    import cupy

    x = cupy.ones(1024, "f")

    def step() -> None:
        for _ in range(50):
            x * x + x

    return Workload(step, cupy.cuda.runtime.deviceSynchronize, 40)


def cupy_allocations() -> Workload:
    from cupy.cuda import runtime

    return Workload(lambda: runtime.free(runtime.malloc(4 << 20)), runtime.deviceSynchronize, 100)


def graph_replay() -> Workload:
    """A step is one replay of 1,000 kernels. Preparing captures the graph anew."""
    import cupy

    kernels, stream = cupy_kernels(), cupy.cuda.Stream(non_blocking=True)
    graphs: list[Any] = []

    def capture() -> None:
        with stream:
            stream.begin_capture()
            for _ in range(10):
                kernels.step()
            graphs[:] = [stream.end_capture()]

    kernels.run(1)
    capture()
    return Workload(lambda: graphs[0].launch(stream), stream.synchronize, 80, capture)


def torch_training() -> Workload:
    import torch

    layer = torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 4).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.randn(8, 64, 256, device="cuda")

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return Workload(step, torch.cuda.synchronize, 4)


def jax_loop() -> Workload:
    import jax

    roll = jax.numpy.roll
    diffuse = jax.jit(lambda u: u + 0.1 * (roll(u, 1, 0) + roll(u, -1, 0) - 2 * u))
    state = [jax.numpy.ones((256, 256))]

    def step() -> None:
        for _ in range(100):
            state[0] = diffuse(state[0])

    return Workload(step, lambda: state[0].block_until_ready(), 10)
