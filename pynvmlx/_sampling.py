"""Sample GPUs at a fixed rate, on the core's threads."""

from __future__ import annotations

import dataclasses
import math
import threading
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from pynvmlx import _arguments, _metrics, _selection, _tables
from pynvmlx._errors import Error
from pynvmlx._losses import LossReporter, yielding_to
from pynvmlx._native import sampling
from pynvmlx._tables import Table

if TYPE_CHECKING:
    from typing_extensions import Self

_FIRST_ROW_NS = 20 * 10**9


@dataclasses.dataclass(frozen=True)
class SamplerStats:
    """Counts since the sampler started, summed over its GPUs."""

    ticks: int = 0
    """Rows recorded."""
    missed: int = 0
    """Ticks that came too late to have a row."""
    overwritten: int = 0
    """Rows that gave way, to `keep` or `max_bytes`, before `read()` had returned them."""
    errors: int = 0
    """Queries that failed. A metric that the GPU does not support is no error."""


class Sampler:
    """Records metrics in the background, one row per GPU per tick.

    Use it in a `with` block, or call `start()` and `stop()`. It runs once; its rows stay
    readable after it has stopped.

    Args:
        device: CUDA's number for a GPU, its UUID or PCI bus id, `"cuda:1"`, a CuPy, Chainer,
            PyTorch or JAX device, a list of these, or `"all"`.
        hz: Ticks a second, from 1/60 to 10,000.
        metrics: Names from `pynvmlx.metrics()`; None for the defaults.
        keep: Hold only this many seconds of rows.
        max_bytes: Past this, the oldest rows are overwritten.
    """

    def __init__(
        self,
        device: Any = 0,
        hz: float = 1000,
        metrics: str | Iterable[str] | None = None,
        *,
        keep: float | None = None,
        max_bytes: int = 2**30,
    ) -> None:
        self._hz = _arguments.sampling_rate(hz)
        self._columns = _metrics.columns(metrics)
        self._keep_ns = _arguments.nanoseconds("keep", math.inf if keep is None else keep)
        self._max_bytes = _arguments.byte_limit(max_bytes)
        self._gpus = _selection.resolve(device)
        self._dtype = _tables.sample_dtype(self._columns)
        self._core: sampling.Sampler | None = None
        self._starting = threading.Lock()
        self._reporter = LossReporter()

    def start(self) -> Self:
        """Begin sampling. It returns once every GPU has its first row."""
        self._start(ticks=_arguments.FOREVER_NS)
        return self

    def stop(self) -> None:
        """End sampling. Stopping again does nothing."""
        if self._core and self._halt():
            self._reporter.report(self._losses())

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, kind: object, *exception: object) -> None:
        with yielding_to(kind):
            self.stop()

    def read(self) -> Table:
        """The rows not read before, in order of time."""
        self._reporter.report(self._losses())  # First, since a warning may be set to raise.
        return self._read()

    def window(self, seconds: float) -> Table:
        """The rows of the last `seconds` of sampling, read or not."""
        duration_ns = _arguments.nanoseconds("seconds", seconds)
        return _tables.from_memory(self._started().window(duration_ns), self._dtype)

    def latest(self) -> Table:
        """The newest row of each GPU, in the order of `device`. It makes no driver call."""
        return _tables.from_memory(self._started().latest(), self._dtype)

    @property
    def stats(self) -> SamplerStats:
        if self._core is None:
            return SamplerStats()
        counts = self._core.stats()
        counts["overwritten"] += counts.pop("expired")
        return SamplerStats(**counts)

    def _start(self, ticks: int) -> sampling.Sampler:
        with self._starting:
            if self._core is not None:
                raise Error("This Sampler was already started. Make a new one to sample again.")
            self._core = core = sampling.Sampler(
                indices=[gpu.index for gpu in self._gpus],
                uuids=[gpu.uuid for gpu in self._gpus],
                metrics=self._columns,
                hz=self._hz,
                ticks=ticks,
                keep_ns=self._keep_ns,
                max_bytes=self._max_bytes,
            )
        try:
            if not core.wait_for_first_rows(_FIRST_ROW_NS):
                silent = {gpu.index for gpu in self._gpus} - set(self.latest()["device"].tolist())
                raise Error(
                    f"NVML does not answer for GPU {', '.join(map(str, sorted(silent)))}. "
                    "Leave it out of `device`, and see whether nvidia-smi can read it."
                )
        except BaseException:
            core.stop()
            raise
        return core

    def _started(self) -> sampling.Sampler:
        if self._core is None:
            raise Error(
                "This Sampler has not been started. Call start(), or use it in a with block."
            )
        return self._core

    def _halt(self) -> bool:
        """Stop without a warning; false in a forked child, which has nothing to report."""
        self._started().stop()
        return not self._started().is_inherited

    def _read(self) -> Table:
        return _tables.from_memory(self._started().read(), self._dtype)

    def _losses(self) -> dict[str, int]:
        """Under the names of `Trace.losses`. Rows that `keep` let go were not wanted."""
        counts = self._started().stats()
        return {
            "samples_missed": counts["missed"],
            "samples_overwritten": counts["overwritten"],
            "sample_errors": counts["errors"],
        }


def sample(
    device: Any = 0,
    hz: float = 1000,
    metrics: str | Iterable[str] | None = None,
    *,
    duration: float = 1.0,
    max_bytes: int = 2**30,
) -> Table:
    """Sample for `duration` seconds and return the rows. The arguments are those of `Sampler`.

    It blocks, so it watches other threads and processes, or work that is already queued. If an
    exception such as KeyboardInterrupt ends it, the rows so far are that exception's `.rows`.
    """
    duration_ns = _arguments.nanoseconds("duration", duration)
    sampler = Sampler(device, hz, metrics, max_bytes=max_bytes)
    core = sampler._start(ticks=max(1, math.ceil(round(duration_ns * sampler._hz / 1e9, 6))))
    try:
        time.sleep(duration_ns / 1e9)
        core.wait_for_end(50_000_000)
        sampler.stop()
    except BaseException as error:
        core.stop()
        vars(error)["rows"] = sampler._read()
        raise
    return sampler._read()
