"""The variables that tell the driver to load the core, and the core what to record.

csrc/recording/settings.cpp reads them.
"""

import argparse
import os
import re
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from pynvmlx._base import checks, launchers
from pynvmlx._cli.record.problems import StartError, remark
from pynvmlx._collect.ranges import NVTX_VARIABLE
from pynvmlx._native import discovery, metric_names

CUDA_VARIABLE = "CUDA_INJECTION64_PATH"

Options = dict[str, int | str]

# The flags that change what is measured, or what that costs.
_MEASURING = (
    "allocations api capture_range continuous delay detach duration graphs hz max_overhead "
    "metrics native_stacks no_memory no_nvtx no_stacks operators pc_sampling small_arrays standby"
)

#: CUPTI loses 0.6 MiB of GPU memory with each finalization. For each percent of --max-overhead the
#: windows may write 26 MB a day.
MOST_FINALIZATIONS, BYTES_PER_S, LEAST_PAUSE_S = 64, 300, 5.0
_MAX_OVERHEAD_PERCENT = 50


def plain_host_name() -> str:
    return re.sub(rb"[^\w.-]", b"_", os.fsencode(os.uname().nodename)).decode()


def _warn_once(message: str) -> None:
    """Warn on rank 0 only, since every rank may run `record`."""
    if launchers.rank(os.environ) <= 0:
        remark(message)


def _known_metrics(wanted: str | None) -> list[str]:
    """A job that has queued for hours must not fail for a misspelt name."""
    known = []
    for name in metric_names.listed(wanted, metric_names.TRACE_DEFAULTS):
        try:
            known += metric_names.columns(name)
        except ValueError as error:
            _warn_once(f"{error} The job goes on without it.")
    return list(dict.fromkeys(known))


def mode(arguments: argparse.Namespace) -> int:
    """As in csrc/recording/settings.h."""
    chosen = arguments.standby, arguments.continuous, arguments.capture_range
    return next((number for number, is_chosen in enumerate(chosen, 1) if is_chosen), 0)


def _window_options(arguments: argparse.Namespace) -> Options:
    if arguments.max_overhead is not None and not arguments.continuous:
        raise ValueError("--max-overhead is the budget of --continuous, which is not given")
    if not mode(arguments):
        if arguments.keep:
            raise ValueError("--keep needs --standby, --continuous or --capture-range")
        return {}
    refused = {
        "--detach": arguments.detach,
        "--pc-sampling": arguments.pc_sampling,
        "--graphs whole": arguments.graphs == "whole",
        "--duration": arguments.duration is not None and arguments.capture_range,
    }
    if flag := next(filter(refused.get, refused), None):
        own = ("--standby", "--continuous", "--capture-range")[mode(arguments) - 1]
        raise ValueError(f"{flag} cannot be used with {own}")
    percent = 1 if arguments.max_overhead is None else arguments.max_overhead
    if not 0.01 <= percent <= _MAX_OVERHEAD_PERCENT:
        raise ValueError(f"--max-overhead must be from 0.01 to {_MAX_OVERHEAD_PERCENT} percent")
    chosen: Options = {
        "mode": mode(arguments),
        "overhead_ppm": round(1e4 * percent),
        "most_finalizations": MOST_FINALIZATIONS,
        "bytes_per_s": round(BYTES_PER_S * percent),
        "least_pause_ns": round(1e9 * LEAST_PAUSE_S / max(percent, 1)),
    }
    if arguments.keep:
        chosen["keep_ns"] = checks.nanoseconds("--keep", arguments.keep)
    return chosen


def options(arguments: argparse.Namespace) -> Options:
    """Raises ValueError, with the flag's name, for a value that is out of range."""
    chosen: Options = {
        "api": int(arguments.api),
        "allocations": int(arguments.allocations),
        "memory": int(not arguments.no_memory),
        "small_arrays": int(arguments.small_arrays),
        "whole_graphs": int(arguments.graphs == "whole"),
        "stacks": int(not arguments.no_stacks),
        "native_stacks": int(arguments.native_stacks),
        "operators": int(arguments.operators),
        "pc_sampling": int(arguments.pc_sampling),
        "keeps_source": int(not arguments.no_source),
        "max_bytes": checks.byte_limit(arguments.max_bytes, "--max-bytes"),
        "timeout_ns": checks.nanoseconds("--timeout", arguments.timeout, allow_zero=True),
        "detach": int(arguments.detach),
        "keeps_command": int(not arguments.no_command_line),
        "kept_variables": "+".join(launchers.KEPT),
        "rank_variables": "+".join(launchers.RANK_VARIABLES),
        "delay_ns": checks.nanoseconds("--delay", arguments.delay, allow_zero=True),
    }
    chosen |= _window_options(arguments)
    if arguments.small_arrays and arguments.no_memory:
        raise ValueError("--small-arrays follows memory, but --no-memory turns that off")
    if arguments.duration is not None:
        chosen["duration_ns"] = checks.nanoseconds("--duration", arguments.duration)
    if arguments.hz != 0:
        period_ns = round(1e9 / checks.sampling_rate(arguments.hz, "--hz"))
        if metrics := _known_metrics(arguments.metrics):
            chosen |= {"period_ns": period_ns, "metrics": "+".join(metrics)}
        if arguments.pc_sampling and any(map(metric_names.is_counter, metrics)):
            chosen["pc_sampling"] = 0
            _warn_once("PC sampling cannot be used beside hardware counters, so it is turned off.")
    elif arguments.metrics is not None:
        raise ValueError("--metrics names what to sample, but --hz 0 samples nothing")
    return chosen


def flags(arguments: argparse.Namespace, defaults: argparse.Namespace) -> list[str]:
    """List the measuring flags that differ from their defaults, in a canonical order and form."""
    given = []
    for name in _MEASURING.split():
        if (value := getattr(arguments, name)) == getattr(defaults, name):
            continue
        if name == "metrics":
            value = ",".join(sorted({metric.strip() for metric in value.split(",")}))
        elif isinstance(value, float):
            value = f"{value:.15g}"
        given.append("--" + name.replace("_", "-") + ("" if value is True else f"={value}"))
    return given


def _is_another_tool(environment: Mapping[str, str], variable: str) -> bool:
    path = environment.get(variable)
    return bool(path) and not os.path.basename(path or "").startswith("libpynvmlx-")


def hooks(environment: Mapping[str, str], *, with_nvtx: bool) -> dict[str, str]:
    if _is_another_tool(environment, CUDA_VARIABLE):
        raise StartError(
            f"{CUDA_VARIABLE} already names another tool, {environment[CUDA_VARIABLE]}, and the "
            "driver loads only one. Run without that tool, or unset the variable."
        )
    chosen = {CUDA_VARIABLE: discovery.core_path()}
    if with_nvtx and _is_another_tool(environment, NVTX_VARIABLE):
        remark(f"{NVTX_VARIABLE} names another tool, so NVTX ranges go there and are not recorded.")
    elif with_nvtx:
        chosen[NVTX_VARIABLE] = discovery.core_path()
    return chosen


def variables(chosen: Options, folder: Path, run: str) -> dict[str, str]:
    chosen = chosen | {"run": run, "origin_host": plain_host_name(), "origin_ns": time.time_ns()}
    # A job that runs in another Python must find the same CUPTI wheel as our check did.
    wheels = [entry for entry in sys.path if os.path.isdir(os.path.join(entry, "nvidia"))]
    wheels = [each for each in wheels if os.path.isabs(each) and not os.path.samefile(each, ".")]
    return {
        "PYNVMLX_RECORD_FOLDER": os.path.abspath(folder),
        "PYNVMLX_RECORD_OPTIONS": ",".join(f"{key}:{value}" for key, value in chosen.items()),
        "PYNVMLX_RECORD_PACKAGES": ":".join(wheels),
    }
