"""Measure the cost of a call through each NVML binding, and of importing the binding."""

import functools
import subprocess
import sys
import tempfile
import threading
import timeit
from typing import Any

import numpy as np
from harness.timing import alternate, interval, pinned_seconds, show

# The code that initialises NVML, gets a handle, and reads utilization and power.
_LIKE_PYNVML = (
    "m.nvmlInit()",
    "m.nvmlDeviceGetHandleByIndex(0)",
    "m.nvmlDeviceGetUtilizationRates(h).gpu",
    "m.nvmlDeviceGetPowerUsage(h)",
)
_BINDINGS = {
    "pynvmlx.nvml": (
        "m.init()",
        "m.deviceGetHandleByIndex(0)",
        "m.deviceGetUtilizationRates(h).gpu",
        "m.deviceGetPowerUsage(h)",
    ),
    "pynvmlx.pynvml": _LIKE_PYNVML,
    "pynvml": _LIKE_PYNVML,
    "cuda.bindings.nvml": (
        "m.init_v2()",
        "m.device_get_handle_by_index_v2(0)",
        "m.device_get_utilization_rates(h).gpu",
        "m.device_get_power_usage(h)",
    ),
}
_PAIRS = [
    ("pynvmlx.nvml", "cuda.bindings.nvml"),
    ("pynvmlx.nvml", "pynvml"),
    ("pynvmlx.pynvml", "pynvml"),
]


def _compare(what: str, times: dict[str, list[float]], unit: str) -> None:
    for name, values in times.items():
        show(f"{what}, {name}, {unit}", interval(values, form="{:.1f}"))
    for ours, theirs in _PAIRS:
        ratios = np.divide(times[theirs], times[ours])
        show(f"{what}, {theirs} over {ours}", interval(ratios, form="{:.2f}"))


def calls(*, threaded: bool = False) -> None:
    """With `threaded`, a second Python thread sleeps meanwhile, so that calls release the GIL."""
    if threaded:
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    count = 2000
    for column, what in (2, "utilization"), (3, "power"):
        loops = {}
        for name, code in _BINDINGS.items():
            scope: dict[str, Any] = {}
            exec(f"import {name} as m; {code[0]}; h = {code[1]}", scope)
            loops[name] = functools.partial(timeit.Timer(code[column], globals=scope).timeit, count)
        times: dict[str, list[float]] = {name: [] for name in loops}
        for _, name in alternate(list(loops), rounds=200):
            times[name].append(pinned_seconds(loops[name]) / count * 1e9)
        _compare(what, times, "ns")


def starting() -> None:
    """Time the import and nvmlInit in new interpreters, with all bytecode cached."""
    times: dict[str, list[float]] = {name: [] for name in _BINDINGS}
    with tempfile.TemporaryDirectory() as cache:
        for number, name in alternate(list(_BINDINGS), rounds=16):
            code = (
                "import sys, time; sys.dont_write_bytecode = False; start = time.perf_counter()\n"
                f"import {name} as m; {_BINDINGS[name][0]}; print(time.perf_counter() - start)"
            )
            command = [sys.executable, "-X", f"pycache_prefix={cache}", "-c", code]
            seconds = float(subprocess.check_output(command))
            if number:  # The first round fills the cache.
                times[name].append(seconds * 1e3)
    _compare("import and init", times, "ms")
