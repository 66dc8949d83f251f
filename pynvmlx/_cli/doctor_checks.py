"""The checks of `doctor` that need compiled code: each library, and each way of measuring."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any, Literal

import pynvmlx
from pynvmlx import nvml
from pynvmlx._collect import devices, ranges
from pynvmlx._native import discovery

Diagnosis = dict[str, Any]

_CUPTI_12 = {18: "12.0", 19: "12.1", 20: "12.2", 21: "12.3", 22: "12.4", 23: "12.5", 24: "12.6"}
_CUPTI_12 |= {25: "12.7", 26: "12.8", 27: "12.9", 28: "12.9"}
_VARIABLES = (
    *(f"PYNVMLX_{library}_LIBRARY" for library in ("NVML", "CUDA", "CUPTI")),
    *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", ranges.NVTX_VARIABLE),
)


def _nvml_version() -> str:
    discovery.load_nvml()
    return nvml.systemGetDriverVersion()


def _cuda_version() -> str:
    return "{}.{}".format(*divmod(discovery.load_cuda() // 10, 100))


def _cupti_version() -> str:
    number = discovery.load_cupti()
    return _CUPTI_12.get(number) or f"{number // 10000}.{number // 100 % 100}"


def _problem(error: Exception) -> str:
    return str(error).partition(" Tried:")[0]  # The paths are listed under their library.


def _library(name: Literal["nvml", "cuda", "cupti"], load: Callable[[], str]) -> Diagnosis:
    version = problem = None
    try:
        version = load()
    except pynvmlx.Error as error:
        problem = _problem(error)
    path, attempts = discovery.report(name)
    tried = [
        {"path": candidate, "source": source, "turned_down": reason or None}
        for candidate, source, reason in attempts
    ]
    return {"path": path, "version": version, "problem": problem, "tried": tried}


def _gpus() -> list[Diagnosis]:
    """List the GPUs that CUDA sees, and then the hidden ones, whose index is None."""
    try:
        visible, known = devices.devices(), devices.inventory()
    except pynvmlx.Error:
        return []
    uuids = {gpu.uuid for gpu in visible}
    hidden = [gpu for gpu in known.gpus + known.instances if gpu.uuid not in uuids]
    return [
        *(dataclasses.asdict(gpu) for gpu in visible),
        *(dataclasses.asdict(gpu) | {"index": None} for gpu in hidden),
    ]


def _try_sampling() -> str:
    metrics = pynvmlx.metrics("all")
    names = [metric.name for metric in metrics]
    with pynvmlx.Sampler("all", hz=1, metrics=names) as sampler:
        if sampler.stats.errors:
            raise pynvmlx.Error("Some queries fail. See whether nvidia-smi can read every GPU.")
    lacking = [metric.name for metric in metrics if not metric.supported]
    return f"all metrics but {', '.join(lacking)}" if lacking else "all metrics"


def _try_tracing() -> str:
    with pynvmlx.trace() as trace:
        pass
    if len(trace.devices) == 0:
        raise pynvmlx.Error("CUDA sees no GPU. Check CUDA_VISIBLE_DEVICES and the job's GPUs.")
    return "CUPTI attaches"


def _try_counters() -> str:
    with pynvmlx.Sampler("all", hz=100, metrics="counters"):
        pass
    counters = pynvmlx.metrics("all", source="counters")
    lacking = [metric.name for metric in counters if not metric.supported]
    return f"all counters but {', '.join(lacking)}" if lacking else "all counters"


def _try_gpm() -> str:
    metrics = pynvmlx.metrics("all", source="gpm")
    if not all(metric.supported for metric in metrics):
        raise pynvmlx.Error("NVML offers GPM only on whole GPUs from Hopper on.")
    names = [metric.name for metric in metrics]
    sampler = pynvmlx.Sampler("all", hz=1, metrics=names).start()
    sampler._halt()
    if notes := sampler._started().notes():
        raise pynvmlx.Error(" ".join(notes))
    return f"{', '.join(names)} at up to 10 Hz, even where the counters are refused"


def _try_pc_sampling() -> str:
    with pynvmlx.trace(pc_sampling=True):
        return "it is permitted, and CUPTI is new enough"


def _try_nvtx() -> str:
    if not pynvmlx.enable_nvtx():
        raise pynvmlx.Error(
            f"Another tool is hooked in. Unset {ranges.NVTX_VARIABLE} to see other libraries' "
            "ranges; pynvmlx.annotate works either way."
        )
    return "no other tool is hooked in"


def _check(attempt: Callable[[], str]) -> Diagnosis:
    try:
        return {"works": True, "detail": attempt()}
    except (pynvmlx.Error, ValueError) as error:
        return {"works": False, "detail": _problem(error)}


def diagnose() -> Diagnosis:
    return {
        "core": discovery.core_path(),
        "environment": {name: os.environ[name] for name in _VARIABLES if name in os.environ},
        "libraries": {
            "nvml": _library("nvml", _nvml_version),
            "cuda": _library("cuda", _cuda_version),
            "cupti": _library("cupti", _cupti_version),
        },
        "gpus": _gpus(),
        "checks": {
            "sampling": _check(_try_sampling),
            "tracing": _check(_try_tracing),
            "nvtx": _check(_try_nvtx),
            "counters": _check(_try_counters),
            "gpm": _check(_try_gpm),
            "pc_sampling": _check(_try_pc_sampling),
        },
    }
