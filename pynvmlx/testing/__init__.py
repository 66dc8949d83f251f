"""Scripted GPUs behind NVML's real C interface, for tests on machines that have none."""

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

from pynvmlx.testing import _script
from pynvmlx.testing._driver import simulated_driver
from pynvmlx.testing._gpu import SimulatedGPU

__all__ = ["SimulatedGPU", "simulated_gpus"]

_MAX_GPUS = 255


@contextlib.contextmanager
def simulated_gpus(
    count: int = 1, *, init_status: int = 0, **values: Any
) -> Iterator[list[SimulatedGPU]]:
    """Within the block, NVML shows `count` idle H100s, here and in child processes.

    That holds for every client of NVML, nvidia-ml-py included. CUDA is not simulated. Afterwards
    this process has no driver: a library cannot be exchanged once it is loaded.

    Args:
        count: From 0 to 255.
        init_status: What nvmlInit returns, such as `nvml.ERROR_DRIVER_NOT_LOADED`.
        values: Given to each GPU's `set`.
    """
    if not 0 <= operator.index(count) <= _MAX_GPUS:
        raise ValueError(f"count must be from 0 to {_MAX_GPUS}, not {count!r}")
    script = _script.machine(int(count)) | {"nvmlInit.status": int(operator.index(init_status))}
    with simulated_driver(script) as driver:
        gpus = [SimulatedGPU(driver, index) for index in range(count)]
        for gpu in gpus or [SimulatedGPU(driver, 0)]:  # With none, the values are still checked.
            gpu.set(**values)
        yield gpus
