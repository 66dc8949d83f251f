"""A toy simulation that needs no framework, with a common fault: it copies to pageable memory."""

import ctypes
from importlib import resources

import pynvmlx
from pynvmlx._cli.demo.driver import Driver

_POINTS, _BLOCK = 2**23, 256
_STEPS = 200


def simulate() -> None:
    driver = Driver()
    ptx = resources.files("pynvmlx._cli.demo").joinpath("kernels.ptx").read_bytes()
    smooth, react = driver.load(ptx, "_Z6smoothxPKfPf", "_Z5reactxPKfPf")
    count, grid, block = ctypes.c_longlong(_POINTS), (_POINTS // _BLOCK, 1, 1), (_BLOCK, 1, 1)
    field, scratch = driver.allocate(4 * _POINTS), driver.allocate(4 * _POINTS)
    driver.upload(field, bytes(ctypes.c_float(0.5)) * _POINTS)
    on_host = bytearray(4 * _POINTS)
    for _ in range(_STEPS):
        with pynvmlx.annotate("step"):
            driver.launch(smooth, grid, block, [count, field, scratch])
            driver.launch(react, grid, block, [count, scratch, field])
            driver.download(field, on_host)


if __name__ == "__main__":
    simulate()
