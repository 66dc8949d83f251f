"""Measure the time, energy, memory and utilization of a block, from NVML alone."""

from __future__ import annotations

import contextvars
import functools
import inspect
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from pynvmlx import nvml
from pynvmlx._base import formatting
from pynvmlx._base.errors import NVMLError
from pynvmlx._collect.devices import Device
from pynvmlx._collect.sampler import Sampler
from pynvmlx._model.tables import Table
from pynvmlx._native import discovery

if TYPE_CHECKING:
    from typing_extensions import Self

_Function = TypeVar("_Function", bound=Callable[..., Any])

_HZ = 100
_METRICS = "energy", "power_limit", "memory_used", "utilization_gpu"
_FIGURES = "energy_j", "energy_error_j", "memory_peak", "utilization_gpu"
_ROW = np.dtype([("device", "i4"), *((name, "f8") for name in _FIGURES)])

#: The counter is up to 0.1 s old when it is read, and is read up to 0.1 s before the block ends.
_UNSEEN_S = 0.2
#: For tens of milliseconds an H200 draws a third more than its limit.
_PEAK_OVER_LIMIT = 1.5


class _Block:
    """One entry into a measurement."""

    def __init__(self, device: Any, *, synchronizes: bool) -> None:
        self._sampler = Sampler(device, hz=_HZ, metrics=_METRICS, keep=1)
        self._gpus, self._synchronizes = self._sampler._gpus, synchronizes
        self._synchronize()
        self._sampler.start()
        self._start = time.perf_counter()

    def _synchronize(self) -> None:
        for gpu in self._gpus if self._synchronizes else ():
            discovery.cuda_synchronize(gpu.index)

    def end(self, *, has_failed: bool) -> tuple[float, Table, list[str]]:
        try:
            if not has_failed:
                self._synchronize()
            seconds = time.perf_counter() - self._start
        finally:
            is_own = self._sampler._halt()
        rows = np.array([(gpu.index, *[np.nan] * len(_FIGURES)) for gpu in self._gpus], _ROW)
        if not is_own:
            return seconds, rows, ["The block began in the process that this one was forked from."]
        core, last = self._sampler._started(), self._sampler.latest()
        notes = core.notes()
        for gpu, row, latest, statistics in zip(
            self._gpus, rows, last, core.statistics(), strict=True
        ):
            # The sampler's last readings may be older than the last allocation, or the GPU's loss.
            try:
                used: float = nvml.deviceGetMemoryInfo(nvml.deviceGetHandleByUUID(gpu.uuid)).used
            except NVMLError as error:
                if not np.isnan(latest["memory_used"]):
                    notes.append(f"GPU {gpu.index} failed during the block. {error}")
                    continue
                used = np.nan
            own = dict(zip(_METRICS, statistics, strict=True))
            peak_w = _PEAK_OVER_LIMIT * own["power_limit"]["peak"]
            if latest["energy"] > 0:
                row["energy_j"] = np.fmin(latest["energy"], peak_w * seconds)
                row["energy_error_j"] = peak_w * min(seconds, _UNSEEN_S)
            row["memory_peak"] = np.maximum(own["memory_used"]["peak"], used)
            if not np.isnan(latest["utilization_gpu"]):
                row["utilization_gpu"] = own["utilization_gpu"]["mean"]
            if not any(gpu.uuid in note for note in notes):
                notes += _reasons(gpu, row, latest)
        return seconds, rows, notes


#: The blocks that this thread or asyncio task is inside.
_ENTERED: contextvars.ContextVar[tuple[_Block, ...]] = contextvars.ContextVar("blocks", default=())


def _reasons(gpu: Device, row: np.void, latest: np.void) -> list[str]:
    """Say why figures are NaN although no query failed."""
    reasons = []
    if lacking := [name for name in _METRICS if np.isnan(latest[name])]:
        kind = "MIG instance" if gpu.uuid.startswith("MIG-") else "GPU"
        reasons.append(f"NVML does not report {', '.join(lacking)} for {kind} {gpu.index}.")
    if latest["energy"] == 0:
        reasons.append(f"The energy counter of GPU {gpu.index} did not move during the block.")
    if np.isnan(row["utilization_gpu"]) and "utilization_gpu" not in lacking:
        reasons.append(f"The utilization of GPU {gpu.index} needs a block of at least 0.4 s.")
    return reasons


class Measurement:
    """The figures of the block that ended last. One that is not known is NaN."""

    seconds: float = np.nan
    energy_j: float = np.nan
    """The sum over the GPUs, whichever process used them."""
    energy_error_j: float = np.nan
    """The true energy is within this much of `energy_j`."""
    memory_peak: float = np.nan
    """The most bytes in use on any one of the GPUs, by all processes."""
    utilization_gpu: float = np.nan
    """The mean in percent, over the block and the GPUs."""
    devices: Table
    """The last four for each GPU."""
    notes: list[str]
    """Why figures are NaN."""

    def __init__(self, device: Any, *, synchronizes: bool) -> None:
        # A decorator runs at import, where there may be no GPU, so it is looked up on entering.
        self._device, self._synchronizes = device, synchronizes
        self._blocks: list[_Block] = []
        self.devices, self.notes = np.empty(0, _ROW), []

    def __enter__(self) -> Self:
        self._blocks.append(block := _Block(self._device, synchronizes=self._synchronizes))
        _ENTERED.set((*_ENTERED.get(), block))
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        # Threads and tasks may share this object, and a generator may be resumed in another one.
        blocks = self._blocks.copy()
        block = ([each for each in _ENTERED.get() if each in blocks] or blocks)[-1]
        self._blocks.remove(block)
        _ENTERED.set(tuple(each for each in _ENTERED.get() if each is not block))
        seconds, rows, notes = block.end(has_failed=kind is not None)
        # One update, so that blocks which end together on two threads do not mix their figures.
        vars(self).update(
            seconds=seconds,
            devices=rows,
            notes=notes,
            energy_j=float(rows["energy_j"].sum()),
            energy_error_j=float(rows["energy_error_j"].sum()),
            memory_peak=float(rows["memory_peak"].max()),
            utilization_gpu=float(rows["utilization_gpu"].mean()),
        )

    def __call__(self, function: _Function) -> _Function:
        """Measure each call. The function gets this object as its attribute `measurement`."""
        kinds = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
        if any(is_kind(function) for is_kind in kinds):
            raise TypeError("measure cannot decorate a generator or a coroutine; use a with block")

        @functools.wraps(function)
        def measured(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        vars(measured)["measurement"] = self
        return cast(_Function, measured)

    def __repr__(self) -> str:
        if np.isnan(self.seconds):
            return "<Measurement: no block has ended>"

        def shown(value: float, form: Callable[[Any], str]) -> str:
            return "n/a" if np.isnan(value) else form(value)

        energy, error = (shown(j, formatting.energy) for j in (self.energy_j, self.energy_error_j))
        figures = (
            f"{formatting.duration(round(self.seconds * 1e9))}, energy {energy} ± {error}, "
            f"peak memory {shown(self.memory_peak, formatting.size)}, "
            f"utilization {shown(self.utilization_gpu, formatting.percent)}"
        )
        return f"<Measurement: {' '.join([figures + '.', *self.notes])}>"


def measure(device: Any = 0, *, synchronize: bool = True) -> Measurement:
    """Measure a block's time, energy, peak memory and utilization, in `with` or as a decorator.

    Args:
        device: One GPU or several, as for `Sampler`.
        synchronize: Wait for this process's work on those GPUs at both ends of the block.
    """
    if inspect.isfunction(device):
        raise TypeError("measure needs parentheses as a decorator: @pynvmlx.measure()")
    return Measurement(device, synchronizes=synchronize)
