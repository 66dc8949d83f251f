"""NVML and kernel times for CuPy programs. Importing this module does not import CuPy."""

import math
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pynvmlx import nvml
from pynvmlx._base import checks
from pynvmlx._base.errors import Error, NVMLError
from pynvmlx._collect import device_selection
from pynvmlx._collect.devices import Device
from pynvmlx._collect.tracer import trace
from pynvmlx._integrations import cupy_pool
from pynvmlx._integrations.nvml_alias import NvmlAlias
from pynvmlx._model import tables
from pynvmlx._model.arrays import longest_first
from pynvmlx._model.tables import Table
from pynvmlx._native import discovery

__all__ = ["benchmark", "handle", "install", "memory"]

_ALIAS = "cupy.cuda.nvml"
_MEMORY_COLUMNS = ("pool_used", "pool_held", "memory_used", "memory_free", "memory_total")
_MEMORY_DTYPE = np.dtype(
    [("device", tables.DTYPES["samples"]["device"]), *((name, "f8") for name in _MEMORY_COLUMNS)]
)


def _import_cupy() -> Any:
    try:
        import cupy
    except ModuleNotFoundError as error:
        if error.name != "cupy":
            raise
        raise ModuleNotFoundError(
            "pynvmlx.cupy needs CuPy: pip install cupy-cuda13x, or cupy-cuda12x for CUDA 12",
            name="cupy",
        ) from error
    return cupy


def _gpus(device: Any) -> list[Device]:
    if device is None:
        device = _import_cupy().cuda.get_device_id()
    elif (cupy := sys.modules.get("cupy")) and isinstance(device, cupy.ndarray):
        device = device.device
    return device_selection.resolve(device)


def install() -> None:
    """Add `cupy.cuda.nvml`, which has the names of `pynvmlx.nvml` and needs no `init()`.

    It does not initialise CUDA, and calling it again is harmless.
    """
    cuda = _import_cupy().cuda
    present = getattr(cuda, "nvml", None)
    if present is not None and not isinstance(present, NvmlAlias):
        raise Error(f"{_ALIAS} exists already, as {present!r}. Use pynvmlx.nvml by its own name.")
    discovery.load_nvml()
    cuda.nvml = sys.modules[_ALIAS] = present or NvmlAlias(_ALIAS)


def handle(device: Any = None) -> nvml.Device:
    """Return the NVML handle of `device`, or of CuPy's current device. It initializes NVML.

    `device` is a CuPy device or array, or anything else that names one GPU to `Sampler`. The match
    is by UUID, so it holds under CUDA_VISIBLE_DEVICES and for a MIG instance.
    """
    gpus = _gpus(device)
    if len(gpus) > 1:
        raise ValueError(f"A handle is for one GPU, but {device!r} names {len(gpus)}")
    return nvml.deviceGetHandleByUUID(gpus[0].uuid)


def _driver_memory(gpu: Device) -> tuple[float, float, float]:
    try:
        info = nvml.deviceGetMemoryInfo(nvml.deviceGetHandleByUUID(gpu.uuid))
    except NVMLError as error:
        if error.status not in (nvml.ERROR_NOT_SUPPORTED, nvml.ERROR_NO_PERMISSION):
            raise
        return math.nan, math.nan, math.nan
    return info.used, info.free, info.total


def memory(device: Any = None, *, pool: Any = None) -> Table:
    """Return a row for each GPU, with the bytes in CuPy's pool and the driver's memory figures.

    `pool_used` is in live arrays, and `pool_held` adds what the pool keeps for reuse.
    `memory_used`, `memory_free` and `memory_total` are the whole device's. What is not available
    is NaN.

    Args:
        device: As for `handle`, or several GPUs; None for the current one.
        pool: A `MemoryPool` or `MemoryAsyncPool`; None for the one that CuPy allocates from.
    """
    cupy = _import_cupy()
    if pool is None:
        pool = cupy_pool.current(cupy)
    elif not cupy_pool.is_pool(pool):
        raise TypeError(f"pool must be a CuPy MemoryPool or MemoryAsyncPool, not {pool!r}")
    rows = []
    for gpu in _gpus(device):
        used = held = math.nan
        if pool is not None:
            with cupy_pool.on_device(cupy, gpu.index):
                used, held = pool.used_bytes(), pool.total_bytes()
        rows.append((gpu.index, used, held, *_driver_memory(gpu)))
    return np.array(rows, _MEMORY_DTYPE)


def benchmark(
    func: Callable[..., object],
    args: tuple[Any, ...] = (),
    kwargs: Mapping[str, Any] | None = None,
    n_repeat: int = 100,
    *,
    n_warmup: int = 10,
    max_duration: float = math.inf,
) -> Table:
    """Return the GPU time of the work that `func(*args, **kwargs)` launches, longest first.

    There is a row for each kernel, for each direction of copy and for memsets. The columns are
    those of `Trace.summary("kernel")`, over all the repeats, and then `count_per_call` and
    `ns_per_call`. The current device is synchronised after each call.

    Args:
        n_repeat: Calls that are timed.
        n_warmup: Calls before those, in which CuPy compiles its kernels and fills its pool.
        max_duration: Seconds after which no further timed call begins. There is at least one.
    """
    if not callable(func):
        raise TypeError(f"func must be callable, as in benchmark(f, (x,)), not {func!r}")
    if not isinstance(args, tuple):
        raise TypeError(f"args must be a tuple, such as (x,), not a {type(args).__name__}")
    if not isinstance(kwargs, Mapping | None):
        raise TypeError(f"kwargs must be a dict, not a {type(kwargs).__name__}")
    n_repeat = checks.count("n_repeat", n_repeat, 1)
    n_warmup = checks.count("n_warmup", n_warmup, 0)
    limit_ns = checks.nanoseconds("max_duration", max_duration, allow_zero=True)
    synchronize = _import_cupy().cuda.runtime.deviceSynchronize
    kwargs = kwargs or {}

    for _ in range(n_warmup):
        func(*args, **kwargs)
    synchronize()
    calls = 0
    with trace(timeout=math.inf) as timed:
        deadline = time.monotonic_ns() + limit_ns
        while calls == 0 or (calls < n_repeat and time.monotonic_ns() < deadline):
            func(*args, **kwargs)
            synchronize()
            calls += 1
    kernels, copies = timed.summary("kernel"), timed.summary("copy")
    columns = {name: np.append(kernels[name], copies[name]) for name in kernels.dtype.names or ()}
    total_ns = columns["total_ns"]
    columns |= {
        "share": total_ns * (100 / max(total_ns.sum(), 1)),
        "count_per_call": columns["count"] / calls,
        "ns_per_call": total_ns / calls,
    }
    return longest_first(tables.from_columns(**columns))
