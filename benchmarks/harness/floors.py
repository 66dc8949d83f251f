"""Build and call floors.cpp, the baselines: CUPTI and NVML used with no pynvmlx around them."""

import ctypes
import functools
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pynvmlx
from pynvmlx._native import discovery

_HERE = Path(__file__).resolve().parent
_VARIABLE = "PYNVMLX_BENCHMARK_FLOORS"


def compile_library(source: str, output: str) -> None:
    """Compile a file of this folder. Any toolkit's headers will do."""
    sys.path.append(str(_HERE.parents[1]))
    from build_tools import headers

    found = [f for group in headers.candidates(os.environ, sys.path) for f in group.folders]
    complete = [f for f in found if all((f / h).exists() for h in ("cupti.h", "nvml.h", "crt"))]
    flags = ["-O2", "-g", "-std=c++17", "-shared", "-fPIC", "-pthread"]
    flags += ["-Wno-deprecated-declarations"]
    flags += [f"-I{folder}" for folder in complete + found]
    compiler = os.environ.get("CXX", "c++")
    subprocess.run([compiler, *flags, _HERE / source, "-o", output, "-ldl"], check=True)


def build(folder: str) -> None:
    """Compile the floors for this process and its children."""
    os.environ[_VARIABLE] = f"{folder}/floors.so"
    compile_library("floors.cpp", os.environ[_VARIABLE])


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(os.environ[_VARIABLE])


def _cupti_path() -> str:
    discovery.load_cupti()
    return discovery.report("cupti")[0] or ""


def injection() -> dict[str, str]:
    """The variables with which the driver loads the floor into a job, as it does the recorder."""
    return {
        "CUDA_INJECTION64_PATH": os.environ[_VARIABLE],
        "PYNVMLX_BENCHMARK_CUPTI": _cupti_path(),
    }


def launcher(kernel: ctypes.c_void_p, stream: ctypes.c_void_p, count: int) -> Callable[[], object]:
    launch = ctypes.CDLL(discovery.report("cuda")[0]).cuLaunchKernel
    return functools.partial(_library().launch_many, launch, kernel, stream, count)


@contextmanager
def cupti_floor(detach: bool = True) -> Iterator[None]:
    _library().floor_start(os.fsencode(_cupti_path()))
    yield
    if _library().floor_stop(detach) == 0:
        raise RuntimeError("the floor saw no kernels")


@contextmanager
def cupti_initialised() -> Iterator[None]:
    _library().floor_initialise(os.fsencode(_cupti_path()))
    yield
    _library().floor_finalize()


@contextmanager
def nvml_loop(hz: int) -> Iterator[None]:
    uuid, path = pynvmlx.devices()[0].uuid, discovery.report("nvml")[0] or ""
    _library().loop_start(os.fsencode(path), uuid.encode(), ctypes.c_long(10**9 // hz))
    yield
    _library().loop_stop()
