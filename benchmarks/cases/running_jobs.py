"""What `--standby` and `--continuous` cost, and how soon a capture begins."""

import functools
import os
import subprocess
import sys
import time

import numpy as np
from harness import floors, job_profilers, jobs, rounds
from harness.job_profilers import PROFILE, UNTRACED, profile_bytes
from harness.jobs import Job
from harness.timing import alternate, estimate, interval, show

import pynvmlx

WORKLOADS = "cupy_kernels", "torch_training", "jax_loop", "gpu_bound_loop"

_START_S, _WARM_UP_S, _HALF_S, _TURN_S = 10, 0.5, 20, 0.02
_CONTINUOUS_S, _DAY_S = 100, 86_400


def _seconds(name: str, usual_s: int) -> int:
    """A GPU-bound job does not feel the host's noise, and needs less time."""
    return usual_s * 2 // 5 if name == "gpu_bound_loop" else usual_s


def _ratios(group: list[Job], until: float) -> list[np.ndarray]:
    """Each other job's time for a step over the first job's, in each round.

    A turn is a single step, since the host's speed changes less within a short round.
    """
    seconds: dict[Job, list[float]] = {job: [] for job in group}
    for _, job in alternate(group, 10**5):
        job.run(1)  # The job has been asleep, and the GPU has run another process.
        seconds[job].append(job.run(1))
        if time.monotonic() > until and len({len(own) for own in seconds.values()}) == 1:
            break
    return [np.divide(seconds[job], seconds[group[0]]) for job in group[1:]]


def _show_day(job: Job, bytes_before: int, seconds: float) -> None:
    rate = (profile_bytes(job.folder) - bytes_before) / seconds
    show("    MB in a day at this rate (target 100)", f"{rate * _DAY_S / 1e6:.0f}")


def _capture_delay_s(job: Job) -> float:
    words = [sys.executable, "-m", "pynvmlx", "capture", PROFILE, "--duration", "0.2", "-q"]
    request = job.folder / PROFILE / "capture-request"
    with subprocess.Popen(words, cwd=job.folder, stdout=subprocess.DEVNULL) as capture:
        while not request.exists() and capture.poll() is None:
            job.run(seconds=_TURN_S)
        asked_ns = request.stat().st_mtime_ns
        while capture.poll() is None:
            job.run(seconds=_TURN_S)
    jobs.end([job])
    return float(pynvmlx.load(job.folder / PROFILE).intervals["start_ns"][0] - asked_ns) / 1e9


def standby(name: str) -> None:
    """Processes differ by more than the target, so each is compared with itself before the delay.

    No job is stopped between its turns, so the recorder's threads do all their work.
    """
    half_s = _seconds(name, _HALF_S)
    delay_s = _START_S + half_s
    ours, start = job_profilers.record("--standby", "--delay", str(delay_s)), time.monotonic()
    with jobs.started(name, [UNTRACED, ours, UNTRACED]) as group:
        for job in group:  # They all get the same cores, since cores differ in speed too.
            job.run(seconds=_WARM_UP_S)
            os.sched_setaffinity(job.pid, {rounds.pin_threads(job.pid)})
        before = _ratios(group, start + delay_s - 1)
        time.sleep(3)
        bytes_before, start = profile_bytes(group[1].folder), time.monotonic()
        after = _ratios(group, start + half_s)
        for label, late, early in zip(("standby", "control"), after, before, strict=True):
            show(f"{name}: {label} / unrecorded", interval(late, over=early))
            show(
                "    by the means, with rare delays", interval(late, over=early, statistic=np.mean)
            )
        _show_day(group[1], bytes_before, time.monotonic() - start)
        show("    seconds until a capture begins (target 1)", f"{_capture_delay_s(group[1]):.2f}")


def initialised(name: str) -> None:
    """CUPTI is initialised before the delay too, so `standby` does not see what that costs."""
    time_turn = rounds.start_workload(name)

    def take_turn(is_initialised: bool) -> float:
        with floors.cupti_initialised():
            if is_initialised:
                return time_turn()
        return time_turn()

    without, ours = (functools.partial(take_turn, state) for state in (False, True))
    ratio, control = map(estimate, rounds.ratios_to_floor(without, ours, _HALF_S))
    show(f"{name}: CUPTI initialised / not", f"{ratio.formatted()}, control {control.formatted()}")


def _over_untouched(each: np.ndarray, steps: np.ndarray, is_touched: np.ndarray) -> float:
    usual = np.average(each[~is_touched], weights=steps[~is_touched])
    return float(np.average(each, weights=steps) / usual)


def continuous(name: str) -> None:
    with jobs.started(name, [job_profilers.record("--continuous")]) as (job,):
        turns, until = [], time.monotonic() + _seconds(name, _CONTINUOUS_S)
        while time.monotonic() < until:
            start_ns, steps = time.time_ns(), job.steps
            each_s = job.run(seconds=_TURN_S)
            turns.append((start_ns, time.time_ns(), job.steps - steps, each_s))
        jobs.end([job])
        windows = pynvmlx.load(job.folder / PROFILE).intervals
        starts, ends, steps, each = np.array(turns).T
        # Attaching and finalizing come just outside a window.
        is_touched = np.zeros(len(turns), bool)
        for first, last in windows[["start_ns", "end_ns"]].tolist():
            is_touched |= (starts < last + 2e8) & (ends > first - 5e8)
        ratio = _over_untouched(each, steps, is_touched)
        # As a control, the same windows are laid over the untouched turns at every offset.
        quiet = [np.resize(own[~is_touched], len(turns)) for own in (each, steps)]
        controls = [
            _over_untouched(quiet[0], quiet[1], np.roll(is_touched, offset))
            for offset in range(len(turns))
        ]
        claimed = 1 + windows["cost_ns"].clip(0).sum() / (ends[-1] - starts[0])
        show(f"{name}: all turns / those between windows", f"{ratio:.4f}, {len(windows)} windows")
        low, high = np.percentile(controls, [2.5, 97.5])
        show("    control: the same where there was no window", f"{low:.4f} to {high:.4f}")
        show("    as the recorder estimates it", f"{claimed:.4f}")
