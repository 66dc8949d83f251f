"""Build and drive floors.cpp."""

import ctypes
import functools
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pynvmlx
from pynvmlx._native import discovery

_HERE = Path(__file__).resolve().parent
_VARIABLE = "PYNVMLX_BENCHMARK_FLOORS"


def build(folder: str) -> None:
    """Compile it for this process and its children. Any toolkit's headers will do."""
    sys.path.append(str(_HERE.parent))
    from build_tools import headers

    found = [f for group in headers.candidates(os.environ, sys.path) for f in group.folders]
    complete = [f for f in found if all((f / h).exists() for h in ("cupti.h", "nvml.h", "crt"))]
    output = os.environ[_VARIABLE] = f"{folder}/floors.so"
    flags = ["-O2", "-std=c++17", "-shared", "-fPIC", "-pthread", "-Wno-deprecated-declarations"]
    flags += [f"-I{folder}" for folder in complete + found]
    compiler = os.environ.get("CXX", "c++")
    subprocess.run([compiler, *flags, _HERE / "floors.cpp", "-o", output, "-ldl"], check=True)


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(os.environ[_VARIABLE])


@contextmanager
def cupti_floor() -> Iterator[None]:
    discovery.load_cupti()
    _library().floor_start(os.fsencode(discovery.report("cupti")[0] or ""))
    yield
    if _library().floor_stop() == 0:
        raise RuntimeError("the floor saw no kernels")


@contextmanager
def nvml_loop(hz: int) -> Iterator[None]:
    uuid, path = pynvmlx.devices()[0].uuid, discovery.report("nvml")[0] or ""
    _library().loop_start(os.fsencode(path), uuid.encode(), ctypes.c_long(10**9 // hz))
    yield
    _library().loop_stop()
