"""The simulated driver, for benchmarks that time only the host's work."""

import contextlib
import os
from collections.abc import Iterator
from unittest import mock

from pynvmlx.testing import _script
from pynvmlx.testing._driver import simulated_driver


@contextlib.contextmanager
def one_gpu() -> Iterator[None]:
    """It serves this process and its children."""
    script = _script.machine(1) | {"cuda.devices": _script.uuid(0), "cuptiGetVersion": 130001}
    libraries = {
        "PYNVMLX_CUDA_LIBRARY": str(_script.FOLDER / "libcuda.so.1"),
        "PYNVMLX_CUPTI_LIBRARY": str(_script.FOLDER / "libcupti.so.13"),
    }
    with simulated_driver(script), mock.patch.dict(os.environ, libraries):
        yield
