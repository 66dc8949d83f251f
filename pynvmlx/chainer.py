"""A trainer extension for Chainer and for pytorch-pfn-extras. It imports neither."""

import math
from typing import Any

from pynvmlx._base import checks
from pynvmlx._collect import device_selection
from pynvmlx._collect.devices import Device
from pynvmlx._integrations import trainers
from pynvmlx._integrations.cupy_pool import PoolPeaks
from pynvmlx._integrations.usage import Usage, UsageMeter, has_numbered_keys
from pynvmlx._model.losses import warn_at_caller

__all__ = ["GPUReport"]


class GPUReport:
    """Reports the GPU's usage since its last call, for LogReport and PrintReport to show.

    The keys are `gpu/utilization` (mean, percent), `gpu/power` (mean, W), `gpu/memory_peak` (the
    device's, bytes) and `gpu/pool_peak` (in use in CuPy's pool, bytes). What is not available is
    NaN. By default it is called just before LogReport writes a row, so that no peak is averaged.

    It puts nothing in a snapshot: after a resume, its first report covers the time since then.

    Args:
        device: As for `Sampler`; None for the GPU that holds the model, or else GPU 0. With a list
            or `"all"`, the keys carry CUDA's numbers: `gpu0/power`, `gpu1/power`.
        hz: Samples a second.
        prefix: What the keys begin with.
    """

    trigger = staticmethod(trainers.is_about_to_log)
    # After the writers (300), so that an evaluation counts in the row that shows its results.
    priority = 290
    default_name = "GPUReport"
    name: str | None = None

    def __init__(self, device: Any = None, hz: float = 100, *, prefix: str = "gpu") -> None:
        if not isinstance(prefix, str):
            raise TypeError(f"prefix must be a string, not {prefix!r}")
        if not prefix:
            raise ValueError("prefix must not be empty")
        self._prefix = prefix
        self._hz = checks.sampling_rate(hz)
        self._chosen = None if device is None else device_selection.resolve(device)
        self._is_numbered = has_numbered_keys(device)
        self._gpus: list[Device] = []
        self._meters: tuple[UsageMeter, PoolPeaks] | None = None
        self._has_warned = False

    def initialize(self, trainer: Any) -> None:
        """Begin measuring. The trainer calls this before its first iteration."""
        self._gpus = self._chosen or device_selection.resolve(trainers.model_device(trainer))
        self._start()

    def __call__(self, trainer: Any) -> None:
        """Add the figures since the last call to `trainer.observation`."""
        if self._meters:
            usages, pool_peaks = self._meters[0].take(), self._meters[1].take()
        else:  # Training has gone on after an error, and nothing was measured meanwhile.
            if self._gpus:
                self._start()
            else:
                self.initialize(trainer)
            usages, pool_peaks = [Usage()] * len(self._gpus), [math.nan] * len(self._gpus)
        for gpu, usage, pool_peak in zip(self._gpus, usages, pool_peaks, strict=True):
            prefix = f"{self._prefix}{gpu.index if self._is_numbered else ''}"
            figures = usage._asdict() | {"pool_peak": pool_peak}
            trainer.observation.update({f"{prefix}/{key}": figures[key] for key in figures})
            self._warn_if_averaged(trainer, [f"{prefix}/memory_peak", f"{prefix}/pool_peak"])

    def finalize(self, manager: Any = None) -> None:
        """Stop measuring. Chainer passes no argument, and pytorch-pfn-extras its manager."""
        meters, self._meters = self._meters, None
        for meter in meters or ():
            meter.close()

    def on_error(self, trainer: Any, exc: BaseException, tb: Any) -> None:
        """Stop measuring, since pytorch-pfn-extras does not finalize after an error."""
        self.finalize()

    def _start(self) -> None:
        self.finalize()
        indices = [gpu.index for gpu in self._gpus]
        self._meters = UsageMeter(self._gpus, self._hz), PoolPeaks(indices)

    def _warn_if_averaged(self, trainer: Any, keys: list[str]) -> None:
        if not self._has_warned and any(trainers.log_holds(trainer, key) for key in keys):
            self._has_warned = True
            warn_at_caller(
                "GPUReport is called more often than LogReport writes, so the log shows the mean "
                "of several peaks, not the highest. Extend it without a trigger, or with "
                "LogReport's.",
                RuntimeWarning,
            )
