"""A toy simulation: upload a field, update it for a second, and download it at checkpoints."""

import ctypes
import time
import warnings
from pathlib import Path

import numpy as np

import pynvmlx
from pynvmlx._cli.demo.driver import Driver

_POINTS = 2**23
_BLOCK = 256
_STEPS_PER_CHECKPOINT = 50


def record(driver: Driver, seconds: float = 1.0) -> pynvmlx.Trace:
    ptx = Path(__file__).with_name("kernels.ptx").read_bytes()
    kernels = driver.load(ptx, "_Z6smoothxPKfPf", "_Z5reactxPKfPf")
    start = np.random.default_rng(0).random(_POINTS, np.float32).tobytes()
    count, grid, block = ctypes.c_longlong(_POINTS), (_POINTS // _BLOCK, 1, 1), (_BLOCK, 1, 1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pynvmlx.LossWarning)  # The report lists the losses.
        with pynvmlx.trace(hz=1000) as trace:
            with pynvmlx.annotate("set up"):
                field, scratch = driver.allocate(len(start)), driver.allocate(len(start))
                driver.upload(field, start)
                driver.clear(scratch, len(start))
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline:
                for _ in range(_STEPS_PER_CHECKPOINT):
                    with pynvmlx.annotate("step"):
                        driver.launch(kernels[0], grid, block, [count, field, scratch])
                        driver.launch(kernels[1], grid, block, [count, scratch, field])
                with pynvmlx.annotate("checkpoint"):
                    driver.download(field, len(start) // 8)
    return trace
