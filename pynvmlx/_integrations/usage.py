"""Means and peaks of GPU metrics over time windows of any length, in constant memory."""

import contextlib
import math
import threading
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pynvmlx import nvml
from pynvmlx._base.errors import NVMLError
from pynvmlx._collect import device_selection
from pynvmlx._collect.devices import Device
from pynvmlx._collect.sampler import Sampler
from pynvmlx._model.tables import Table

_MEANS = ("utilization_gpu", "power_draw")
_LOG_HZ = 10
_DRAIN_EVERY_S = 5.0
_KEEP_S = 600.0  # Draining the sampler needs the GIL, which a long native call may hold.


class Usage(NamedTuple):
    """One GPU's usage in one time window. A value is NaN if there was no reading."""

    utilization: float = math.nan
    power: float = math.nan
    memory_peak: float = math.nan


def has_numbered_keys(device: object) -> bool:
    """True if `device` can name several GPUs, so that a log's keys carry their numbers."""
    if isinstance(device, str):
        return device == "all"
    return isinstance(device, list | tuple | range) or getattr(device, "ndim", 0) == 1


class _Totals:
    def __init__(self) -> None:
        self.rows = 0
        self._sums = dict.fromkeys(_MEANS, 0.0)
        self._counts = dict.fromkeys(_MEANS, 0)
        self._memory_peak = math.nan

    def add(self, rows: Table) -> None:
        self.rows += len(rows)
        for name in _MEANS:
            self._sums[name] += float(np.nansum(rows[name]))
            self._counts[name] += int(np.count_nonzero(~np.isnan(rows[name])))
        self.add_memory(np.fmax.reduce(rows["memory_used"], initial=math.nan))

    def add_memory(self, used: float) -> None:
        self._memory_peak = float(np.fmax(self._memory_peak, used))

    def usage(self) -> Usage:
        utilization, power = (self._sums[n] / (self._counts[n] or math.nan) for n in _MEANS)
        return Usage(utilization, power, self._memory_peak)


def _keep_draining(meter: "weakref.ref[UsageMeter]", closed: threading.Event) -> None:
    """Hold the meter weakly, so that this thread ends even if the meter is never closed."""
    while not closed.wait(_DRAIN_EVERY_S) and (alive := meter()):
        alive.drain()
        del alive


class UsageMeter:
    """Samples from its construction until `close()`."""

    def __init__(self, gpus: Sequence[Device], hz: float) -> None:
        self._gpus = gpus
        self._totals = [_Totals() for _ in gpus]
        self._lock = threading.RLock()
        self._closed = threading.Event()
        self._sampler = Sampler(list(gpus), hz, [*_MEANS, "memory_used"], keep=_KEEP_S).start()
        self._thread = threading.Thread(
            target=_keep_draining,
            args=(weakref.ref(self), self._closed),
            name="pynvmlx-usage",
            daemon=True,
        )
        self._thread.start()

    def drain(self) -> None:
        """Move the sampler's rows into the totals."""
        with self._lock:
            rows = self._sampler._read()
            for gpu, totals in zip(self._gpus, self._totals, strict=True):
                totals.add(rows[rows["device"] == gpu.index])

    def take(self) -> list[Usage]:
        """Return each GPU's usage since the last call."""
        # Here, rows that were overwritten before they were read also count as a loss.
        overwritten = {"samples_overwritten": self._sampler.stats.overwritten}
        self._sampler._reporter.report(self._sampler._losses() | overwritten)
        with self._lock:
            self.drain()
            taken, self._totals = self._totals, [_Totals() for _ in self._gpus]
        for index, (gpu, totals) in enumerate(zip(self._gpus, taken, strict=True)):
            if not totals.rows:  # No sample fell in this window.
                totals.add(self._sampler.latest()[index : index + 1])
            # Memory allocated since the last sample belongs to this window.
            with contextlib.suppress(NVMLError):
                handle = nvml.deviceGetHandleByUUID(gpu.uuid)
                totals.add_memory(nvml.deviceGetMemoryInfo(handle).used)
        return [totals.usage() for totals in taken]

    def close(self) -> None:
        self._closed.set()
        self._sampler._halt()
        self._thread.join()


class UsageLog(UsageMeter):
    """A meter whose results are a row for a trainer's logger, with the keys of `GPUReport`."""

    def __init__(self, device: object) -> None:
        super().__init__(device_selection.resolve(device), _LOG_HZ)
        self._is_numbered = has_numbered_keys(device)

    def take_row(self) -> dict[str, float]:
        """What is not available is left out, since some logs are JSON, which has no NaN."""
        return {
            f"gpu{gpu.index if self._is_numbered else ''}/{key}": value
            for gpu, usage in zip(self._gpus, self.take(), strict=True)
            for key, value in usage._asdict().items()
            if not math.isnan(value)
        }
