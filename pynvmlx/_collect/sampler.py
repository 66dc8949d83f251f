"""Sample GPUs at a fixed rate, on the core's threads."""

from __future__ import annotations

import dataclasses
import math
import threading
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from pynvmlx._base import checks
from pynvmlx._base.errors import Error
from pynvmlx._collect import device_selection
from pynvmlx._model import tables
from pynvmlx._model.losses import LossReporter, yielding_to
from pynvmlx._model.tables import Table
from pynvmlx._native import discovery, metric_names, sampling

if TYPE_CHECKING:
    from typing_extensions import Self

_FIRST_ROW_NS = 20 * 10**9
_LAST_ROWS_NS = 30 * 10**9  # Decoding a burst of counters takes seconds.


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
        hz: Ticks a second, from 1/60 to 10,000; with hardware counters up to 100,000, in bursts.
        metrics: Names from `pynvmlx.metrics(source="all")`, `"counters"` for all those that the
            chip has, or CUPTI's own; None for the defaults, to which `"+name"` adds.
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
        self._metrics = metric_names.chosen(metrics)
        self._has_counters = any(map(metric_names.is_counter, self._metrics))
        self._hz = checks.sampling_rate(hz, in_bursts=self._has_counters)
        self._keep_ns = checks.nanoseconds("keep", math.inf if keep is None else keep)
        self._max_bytes = checks.byte_limit(max_bytes)
        self._gpus = device_selection.resolve(device)
        self._dtype = tables.DTYPES["samples"]
        self._core: sampling.Sampler | None = None
        self._starting = threading.Lock()
        self._reporter = LossReporter()

    def start(self) -> Self:
        """Begin sampling. It returns once every GPU has its first row."""
        self._start(ticks=checks.FOREVER_NS)
        return self

    def stop(self) -> None:
        """End sampling. Stopping again does nothing."""
        if self._core and self._halt():
            self._report()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, kind: object, *exception: object) -> None:
        with yielding_to(kind):
            self.stop()

    def read(self) -> Table:
        """The rows not read before, in order of time."""
        self._report()  # First, since a warning may be set to raise.
        return self._read()

    def window(self, seconds: float) -> Table:
        """The rows of the last `seconds` of sampling, read or not."""
        duration_ns = checks.nanoseconds("seconds", seconds)
        return tables.from_memory(self._started().window(duration_ns), self._dtype)

    def latest(self) -> Table:
        """The newest row of each GPU, in the order of `device`. It makes no driver call.

        With hardware counters, rows arrive in batches about a tenth of a second apart.
        """
        return tables.from_memory(self._started().latest(), self._dtype)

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
            columns = metric_names.columns(self._metrics, [gpu.index for gpu in self._gpus])
            self._dtype = tables.sample_dtype(columns)
            self._core = core = sampling.Sampler(
                indices=[gpu.index for gpu in self._gpus],
                uuids=[gpu.uuid for gpu in self._gpus],
                metrics=columns,
                hz=self._hz,
                ticks=ticks,
                keep_ns=self._keep_ns,
                max_bytes=self._max_bytes,
            )
        try:
            if not core.wait_for_first_rows(_FIRST_ROW_NS):
                silent = {gpu.index for gpu in self._gpus} - set(self.latest()["device"].tolist())
                source = "CUPTI" if self._has_counters else "NVML"
                raise Error(
                    f"{source} does not answer for GPU {', '.join(map(str, sorted(silent)))}. "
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
        core = self._started()
        try:
            if self._has_counters and not core.is_inherited:
                core.request_stop()
                core.wait_for_end(_LAST_ROWS_NS)
        finally:
            core.stop()
        return not core.is_inherited

    def _read(self) -> Table:
        return tables.from_memory(self._started().read(), self._dtype)

    def _report(self) -> None:
        self._reporter.report(self._losses(), self._started().notes())

    def _leave_out_unused_gpus(self) -> None:
        """A GPU's counters serve one process, and the ranks of a job may all see every GPU."""
        if self._has_counters:
            in_use = discovery.cuda_devices_in_use()
            self._gpus = [gpu for gpu in self._gpus if gpu.index in in_use] or self._gpus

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
    duration_ns = checks.nanoseconds("duration", duration)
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
