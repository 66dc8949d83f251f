"""How far a recording lags behind its job, which is what `kill -9` loses."""

import time
import warnings
from pathlib import Path

import numpy as np
from harness import job_profilers, jobs
from harness.timing import show

import pynvmlx

_PERIOD_S = 0.05


def _newest_ns(folder: Path) -> int:
    """When the last kernel that is on disk ended."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pynvmlx.LossWarning)  # A running job looks cut short.
        return int(pynvmlx.load(folder / job_profilers.PROFILE).kernels["end_ns"].max(initial=0))


def _longest_lag_s(workload_name: str, seconds: float) -> float:
    """The job launches a kernel, and the recording is read, twenty times a second."""
    with jobs.started(workload_name, [job_profilers.record()]) as (job,):
        start_ns, lags = time.time_ns(), []
        while time.time_ns() - start_ns < seconds * 1e9:
            job.run(1)
            time.sleep(_PERIOD_S)
            newest_ns = max(_newest_ns(job.folder), start_ns)
            lags.append((time.time_ns() - newest_ns) / 1e9)
        if np.argmax(lags) == len(lags) - 1 and lags[-1] > seconds / 2:
            raise job.failure(f"has written no kernel for {lags[-1]:.1f} s")
    return max(lags)


def lag() -> None:
    show("the most that a kill would lose, s", f"{_longest_lag_s('one_kernel', 6):.2f}")
    behind = _longest_lag_s("beside_a_hung_kernel", 14)
    show("the same beside a kernel that never ends, s", f"{behind:.2f}")
