"""Measure the completeness and the cost of hardware counters and of PC sampling."""

import collections
import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from harness import workloads
from harness.timing import alternate, interval, pinned_seconds, resident_bytes, show

import pynvmlx

_STREAMED_S = 60
_MIX = ["counters", "power_draw", "memory_used"]


def _long_kernels() -> Callable[[], None]:
    """About 40 ms of long kernels: matrix products, and sums that fill the SMs."""
    import cupy

    matrix, vector = cupy.ones((4096, 4096), "f"), cupy.zeros(2**28, "f")

    def work() -> None:
        for _ in range(10):
            matrix @ matrix
            cupy.add(vector, 1, out=vector)
        cupy.cuda.runtime.deviceSynchronize()

    work()
    return work


def _sampling_cpu_s() -> float:
    """Return the CPU time of the sampling threads, as the scheduler counts it."""
    seconds = 0.0
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            if (task / "comm").read_text().startswith(("pynvmlx-counter", "pynvmlx-tick")):
                seconds += sum(map(int, (task / "stat").read_text().split()[13:15]))
    return seconds / os.sysconf("SC_CLK_TCK")


def _edge_error_us(rows: Any, work: Callable[[], None], sampler: pynvmlx.Sampler) -> float:
    """How much later the counters see work begin than a trace does."""
    time.sleep(0.01)
    with pynvmlx.trace(detach=False) as trace:
        work()
    time.sleep(0.3)
    rows.append(sampler.read())
    start_ns = trace.kernels["start_ns"][0]
    near = rows[-1][rows[-1]["time_ns"] > start_ns - 8_000_000]
    first = near[np.argmax(near["sm_active"] > 0)]
    return float((first["time_ns"] - start_ns) / 1e3 - first["sm_active"])


def streaming() -> None:
    """Every counter at 10 kHz, beside two of NVML's metrics, with the GPU busy throughout."""
    work, rows = _long_kernels(), list[Any]()
    with pynvmlx.Sampler(0, 10_000, _MIX) as sampler:
        early_us = _edge_error_us(rows, work, sampler)
        start, cpu_s, sizes = time.monotonic(), _sampling_cpu_s(), []
        for part in range(1, 7):
            while time.monotonic() < start + _STREAMED_S * part / 6:
                work()
            rows.append(sampler.read())
            # The sampler keeps the rows that were read, so they are there twice.
            sizes.append(resident_bytes("VmRSS") - 2 * sum(each.nbytes for each in rows))
        cpu_s = _sampling_cpu_s() - cpu_s
        late_us = _edge_error_us(rows, work, sampler)
    table = np.concatenate([*rows, sampler.read()])
    show("rows; missed; errors", f"{len(table):,}; {sampler.stats.missed}; {sampler.stats.errors}")
    show("the longest step between rows, µs", f"{np.diff(table['time_ns']).max() / 1e3:.1f}")
    held = [f"{(size - sizes[0]) / 1e6:.1f}" for size in sizes]
    show("growth in MB besides the rows, by sixths", " ".join(held))
    show("share of a core", f"{cpu_s / _STREAMED_S:.1%}")
    show("an edge after the trace's, first and last, µs", f"{early_us:.0f}, {late_us:.0f}")


def burst() -> None:
    work = _long_kernels()
    for metrics in "sm_active", "counters":
        with pynvmlx.Sampler(0, 100_000, metrics) as sampler:
            start = time.monotonic()
            while time.monotonic() < start + 0.95:
                work()
            time.sleep(max(start + 1 - time.monotonic(), 0))
        waited_s, times = time.monotonic() - start - 1, sampler.read()["time_ns"]
        figure = f"{len(times):,}; {sampler.stats.missed}; {np.diff(times).max() / 1e3:.1f}"
        show(f"{metrics}: rows; missed; longest step, µs", figure)
        peak = resident_bytes("VmHWM") / 1e9
        show("    seconds to stop; the process's peak GB", f"{waited_s:.1f}; {peak:.1f}")


def cost() -> None:
    """Compare the run time with every counter at 1 kHz to that with no sampler."""
    long_kernels = _long_kernels()
    for metrics, hz in ("sm_active", 1000), ("counters", 1000), ("counters", 10):
        with pynvmlx.Sampler(0, hz, metrics):
            start, cpu_s = time.monotonic(), _sampling_cpu_s()
            while time.monotonic() < start + 3:
                long_kernels()
            share = (_sampling_cpu_s() - cpu_s) / (time.monotonic() - start)
        show(f"{metrics} at {hz} Hz: share of a core, with the GPU busy", f"{share:.1%}")
    loads = {"long kernels": long_kernels, "tiny CuPy kernels": workloads.cupy_kernels().run}
    seconds = collections.defaultdict(list)
    for _, is_on in alternate([False, True], 8):
        with pynvmlx.Sampler(0, 1000, "counters") if is_on else contextlib.nullcontext():
            for name, work in loads.items():
                work()
                seconds[name, is_on].append(sum(pinned_seconds(work) for _ in range(3)))
    for name in loads:
        show(f"{name}: run time", interval(np.divide(seconds[name, True], seconds[name, False])))


def _show_clocks(name: str, work: Callable[[], object]) -> None:
    metrics = ["clocks_sm", "clocks_mem", "clocks_event_reasons_active"]
    parts = collections.defaultdict(list)
    for _, is_on in alternate([False, True], 2):
        with pynvmlx.Sampler(0, 100, metrics + ["counters"] * is_on) as sampler:
            deadline = time.monotonic() + 1
            while time.monotonic() < deadline:
                work()
        parts[is_on].append(sampler.window(0.5))
    for is_on in False, True:
        rows = np.concatenate(parts[is_on])
        sm, memory = (f"{rows[m].min():.0f} to {rows[m].max():.0f}" for m in metrics[:2])
        reasons = " ".join(f"{int(mask):#x}" for mask in np.unique(rows[metrics[2]]))
        label = f"{name}, {'with' if is_on else 'no'} counters: SM; memory; reasons"
        show(label, f"{sm} MHz; {memory} MHz; {reasons}")


def clocks() -> None:
    """Read NVML to see whether CUPTI locks the clocks while it samples counters."""
    import cupy

    _show_clocks("no context", lambda: time.sleep(0.1))
    _show_clocks("tiny kernels", workloads.cupy_kernels().run)
    matrix = cupy.random.default_rng(0).standard_normal((8192, 8192), "f").astype("e")
    _show_clocks("full power", lambda: (matrix @ matrix).device.synchronize())


def pc_sampling() -> None:
    """Compare the run time to that of a plain trace. The first run is timed separately."""
    loads = {"long kernels": _long_kernels(), "tiny CuPy kernels": workloads.cupy_kernels().run}
    seconds, first = collections.defaultdict(list), collections.defaultdict(list)
    for _, is_on in alternate([False, True], 8):
        with pynvmlx.trace(pc_sampling=is_on) as trace:
            first[is_on].append(pinned_seconds(loads["long kernels"]))
            for name, work in loads.items():
                seconds[name, is_on].append(sum(pinned_seconds(work) for _ in range(2)))
        if any(trace.losses.values()) or (len(trace.pc_samples) > 0) != is_on:
            raise RuntimeError(f"the trace is not as it should be: {trace}, {trace.losses}")
    for name in loads:
        show(f"{name}: run time", interval(np.divide(seconds[name, True], seconds[name, False])))
    added_ms = 1e3 * np.subtract(first[True], first[False])
    show("added to the first launch, ms", interval(added_ms, form="{:.0f}"))
