"""Measure how well the sampler keeps its period, and what it costs."""

import collections
import contextlib
import functools
import signal
import subprocess
import threading
import time
import warnings
from collections.abc import Callable
from datetime import datetime

import numpy as np
from harness import floors, workloads
from harness.timing import alternate, interval, pinned_seconds, show

import pynvmlx


def _compute_in_python(seconds: float) -> None:
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        sum(range(1000))


def _ours(hz: int, metrics: list[str] | None = None) -> float:
    with pynvmlx.Sampler(hz=hz, metrics=metrics) as sampler:
        _compute_in_python(2 if metrics is None else 1)
    return sampler.stats.ticks / (sampler.stats.ticks + sampler.stats.missed)


def _pynvml_thread() -> float:
    import pynvml

    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByUUID(pynvmlx.devices()[0].uuid)
    ticks, stop = [], threading.Event()

    def poll() -> None:
        while not stop.is_set():
            ticks.append(time.perf_counter())
            pynvml.nvmlDeviceGetUtilizationRates(handle)
            pynvml.nvmlDeviceGetMemoryInfo(handle)
            pynvml.nvmlDeviceGetPowerUsage(handle)
            time.sleep(max(ticks[-1] + 1e-3 - time.perf_counter(), 0))

    thread = threading.Thread(target=poll)
    thread.start()
    _compute_in_python(0.5)
    stop.set()
    thread.join()
    return (len(ticks) - 1) / (ticks[-1] - ticks[0]) / 1000


def _nvidia_smi() -> float:
    query = "--query-gpu=timestamp,utilization.gpu,memory.used,power.draw"
    command = ["nvidia-smi", "-i", pynvmlx.devices()[0].uuid, query, "--format=csv", "-lms", "1"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    _compute_in_python(0.7)  # Too short to fill the pipe.
    process.send_signal(signal.SIGINT)
    lines = process.communicate()[0].splitlines()[1:-1]
    first, last = (datetime.strptime(lines[i][:23], "%Y/%m/%d %H:%M:%S.%f") for i in (0, -1))
    return (len(lines) - 1) / (last - first).total_seconds() / 1000


def ticks_kept() -> None:
    """Percent of the ticks that have a row, while the main thread computes in Python."""
    everything = [metric.name for metric in pynvmlx.metrics()]
    variants: dict[str, Callable[[], float]] = {
        "pynvmlx at 1 kHz": functools.partial(_ours, 1000),
        "pynvmlx at 10 kHz": functools.partial(_ours, 10_000),
        "pynvmlx at 1 kHz, every metric": functools.partial(_ours, 1000, everything),
        "a pynvml thread at 1 kHz": _pynvml_thread,
        "nvidia-smi -lms 1": _nvidia_smi,
    }
    kept = collections.defaultdict(list)
    for _, name in alternate(list(variants), 5):
        kept[name].append(100 * variants[name]())
    for name in variants:
        show(name, interval(kept[name], statistic=np.mean, form="{:.2f}"))


def cpu_time() -> None:
    """The process's CPU time at 1 kHz with the default metrics, while the main thread sleeps."""
    shares = collections.defaultdict(list)
    for _, name in alternate(["pynvmlx", "bare C loop"], 100):
        with pynvmlx.Sampler(hz=1000) if name == "pynvmlx" else floors.nvml_loop(1000):
            cpu, wall = time.process_time(), time.perf_counter()
            time.sleep(0.1)
            shares[name].append(100 * (time.process_time() - cpu) / (time.perf_counter() - wall))
    for name, values in shares.items():
        show(f"{name}, percent of a core", interval(values, form="{:.1f}"))
    show("pynvmlx / bare C loop", interval(np.divide(shares["pynvmlx"], shares["bare C loop"])))


def slowdown() -> None:
    """Compare the run time with 1 kHz sampling to that without."""
    launches, allocations = workloads.cupy_kernels(), workloads.cupy_allocations()
    cases = [
        ("launch-bound CuPy loop", launches, None, 200),
        ("cudaMalloc and cudaFree loop", allocations, None, 40),
        ("the same, without the memory metrics", allocations, "utilization_gpu,power_draw", 40),
    ]
    for label, workload, metrics, rounds in cases:
        workload.run()
        seconds = collections.defaultdict(list)
        for _, is_sampled in alternate([False, True], rounds):
            with (
                pynvmlx.Sampler(hz=1000, metrics=metrics)
                if is_sampled
                else contextlib.nullcontext()
            ):
                workload.run(5)
                seconds[is_sampled].append(pinned_seconds(workload.run))
        show(label, interval(np.divide(seconds[True], seconds[False])))


def freshness() -> None:
    """Milliseconds between changes of each metric, under bursts of matrix products."""
    import cupy

    matrix = cupy.random.random((8192, 8192), "f").astype("e")
    pauses = np.random.default_rng(0)
    # The column of energy is extrapolated, so it changes at every tick.
    names = [metric.name for metric in pynvmlx.metrics() if metric.name != "energy"]
    with pynvmlx.Sampler(hz=1000, metrics=names) as sampler:
        end = time.perf_counter() + 5
        while time.perf_counter() < end:
            for _ in range(pauses.integers(5, 150)):
                matrix @ matrix
            cupy.cuda.runtime.deviceSynchronize()
            block = cupy.cuda.runtime.malloc(1 << 24)
            time.sleep(pauses.uniform(0.002, 0.05))
            cupy.cuda.runtime.free(block)
    rows = sampler.read()
    for name in names:
        known = rows[~np.isnan(rows[name])]
        gaps = np.diff(known["time_ns"][1:][np.diff(known[name]) != 0]) / 1e6
        figure = f"least {gaps.min():.0f}, median {np.median(gaps):.0f}" if len(gaps) else "steady"
        show(name, f"{figure} ({len(gaps)} changes)" if len(known) else "not supported")


def measuring() -> None:
    """Milliseconds to enter and leave an empty block, beside a window of Zeus."""
    import cupy
    from zeus.monitor import ZeusMonitor

    cupy.zeros(1)
    zeus = ZeusMonitor([0], cpu_indices=[], sync_execution_with="cupy")
    milliseconds = collections.defaultdict(list)
    warnings.filterwarnings("ignore", "The energy consumption")
    for _, name in alternate(["measure", "Zeus"], 200):
        start = time.perf_counter()
        if name == "Zeus":
            zeus.begin_window("block")
            zeus.end_window("block")
        else:
            with pynvmlx.measure():
                pass
        milliseconds[name].append(1000 * (time.perf_counter() - start))
    for name, values in milliseconds.items():
        show(name, interval(values, form="{:.2f}"))
    show(
        "measure / Zeus (target 1)",
        interval(np.divide(milliseconds["measure"], milliseconds["Zeus"])),
    )
