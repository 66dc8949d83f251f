"""How far a recording lags behind its job, which is what `kill -9` loses."""

import time
import warnings
from pathlib import Path

from harness import job_profilers, jobs
from harness.timing import show

import pynvmlx

_PERIOD_S, _DURATION_S = 0.05, 6


def _newest_ns(folder: Path) -> int:
    """When the last kernel that is on disk ended."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pynvmlx.LossWarning)  # A running job looks cut short.
        return int(pynvmlx.load(folder / job_profilers.PROFILE).kernels["end_ns"].max(initial=0))


def lag() -> None:
    """The job launches a kernel, and the recording is read, twenty times a second."""
    with jobs.started("one_kernel", [job_profilers.record()]) as (job,):
        start_ns, lags = time.time_ns(), []
        while time.time_ns() - start_ns < _DURATION_S * 1e9:
            job.run(1)
            time.sleep(_PERIOD_S)
            newest_ns = max(_newest_ns(job.folder), start_ns)
            lags.append((time.time_ns() - newest_ns) / 1e9)
        if lags[-1] == max(lags) > _DURATION_S / 2:
            raise job.failure(f"has written no kernel for {lags[-1]:.1f} s")
    show("the most that a kill would lose, s", f"{max(lags):.2f}")
