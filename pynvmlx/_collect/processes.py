"""List the processes on each GPU, with their memory and utilization."""

import contextlib
import os
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from pynvmlx import nvml
from pynvmlx._base.errors import NVMLError
from pynvmlx._collect import device_selection
from pynvmlx._collect.devices import Device
from pynvmlx._model.losses import warn_at_caller
from pynvmlx._model.tables import Table
from pynvmlx._native import sampling

_ROW = np.dtype(
    [
        ("device", "i4"),
        ("pid", "i8"),
        ("name", "O"),
        ("is_self", "?"),
        ("memory_used", "f8"),
        ("utilization_gpu", "f8"),
        ("utilization_memory", "f8"),
    ]
)
_UTILIZATION_US = 10**6


def _memory_by_pid(handle: nvml.Device) -> dict[int, float]:
    tables = [nvml.deviceGetComputeRunningProcesses(handle)]
    for others in nvml.deviceGetGraphicsRunningProcesses, nvml.deviceGetMPSComputeRunningProcesses:
        with contextlib.suppress(NVMLError):
            tables.append(others(handle))
    return {
        pid: np.nan if used < 0 else used
        for pid, used in np.concatenate(tables)[["pid", "usedGpuMemory"]].tolist()
    }


def _utilization_by_pid(handle: nvml.Device) -> dict[int, tuple[float, float]] | None:
    """It lacks the processes that were idle, and is None if the GPU does not tell."""
    try:
        rows = nvml.deviceGetProcessUtilization(handle, time.time_ns() // 1000 - _UTILIZATION_US)
    except NVMLError as error:
        return {} if error.status == nvml.ERROR_NOT_FOUND else None
    rows = rows[np.argsort(rows["timeStamp"])][["pid", "smUtil", "memUtil"]]
    return {pid: (sm, memory) for pid, sm, memory in rows.tolist()}


def _name(pid: int) -> str | None:
    try:
        return nvml.systemGetProcessName(pid)
    except NVMLError:
        return None


def _rows(gpu: Device, own_pid: int | str) -> Iterator[tuple[Any, ...]]:
    handle = nvml.deviceGetHandleByUUID(gpu.uuid)
    memory = _memory_by_pid(handle)
    shares = _utilization_by_pid(handle) if memory else {}
    for pid, used in sorted(memory.items()):
        # A pid of the host may be that of quite another process in this container.
        name = _name(pid) if own_pid in (0, os.getpid()) else None
        own = (np.nan, np.nan) if shares is None else shares.get(pid, (0, 0))
        yield gpu.index, pid, name, pid == own_pid, used, *own


def processes(device: Any = "all") -> Table:
    """A row for each process on each GPU. This does not initialise CUDA.

    The columns are `device`, `pid`, `name`, `is_self`, `memory_used` in bytes, and
    `utilization_gpu` and `utilization_memory` in percent of the last second.
    """
    gpus, own_pid, rows = device_selection.resolve(device), sampling.own_pid(), []
    for gpu in gpus:
        try:
            rows += list(_rows(gpu, own_pid))
        except NVMLError as error:
            warn_at_caller(f"GPU {gpu.index}'s processes are left out. {error}", RuntimeWarning)
    if rows and isinstance(own_pid, str):
        warn_at_caller(f"No row has is_self. {own_pid}", RuntimeWarning)
    return np.array(rows, _ROW)
