"""Script the simulated NVIDIA libraries. csrc/simulated/ says which keys each one reads."""

import ctypes
import shutil
from pathlib import Path

from pynvmlx.testing import _script
from pynvmlx.testing._script import FOLDER, render, uuid

LIBRARIES = {"NVML": "libnvidia-ml.so.1", "CUDA": "libcuda.so.1", "CUPTI": "libcupti.so.13"}
DATA = Path(__file__).parent.parent / "data"

#: The key that makes the energy counter run.
ENERGY_MILLIWATTS = "*.nvmlDeviceGetTotalEnergyConsumption.milliwatts"

NOT_SUPPORTED, NO_PERMISSION, GPU_IS_LOST = 3, 4, 15


def machine(gpus=2):
    """The script of a machine with that many idle H100s, which has CUDA and CUPTI too."""
    devices = ",".join(map(uuid, range(gpus)))
    return _script.machine(gpus) | {"cuda.devices": devices, "cuptiGetVersion": 130001}


def variables():
    return {f"PYNVMLX_{name}_LIBRARY": str(FOLDER / file) for name, file in LIBRARIES.items()}


def driver_without(folder, *symbols):
    """A copy of the simulated NVML in which those symbols have other names."""
    path = shutil.copy(FOLDER / "libnvidia-ml.so.1", folder)
    with open(path, "r+b") as library:
        data = library.read()
        for symbol in symbols:
            assert f"\0nvml{symbol}\0".encode() in data
            data = data.replace(f"\0nvml{symbol}\0".encode(), f"\0gone{symbol}\0".encode(), 1)
        library.seek(0)
        library.write(data)
    return {"PYNVMLX_NVML_LIBRARY": path}


class Simulation:
    """Changes the script of this process's simulated libraries while they run."""

    def __init__(self):
        self.libraries = {name: ctypes.CDLL(str(FOLDER / file)) for name, file in LIBRARIES.items()}

    def set(self, script):
        for library in self.libraries.values():
            library.pynvmlx_simulate(render(script))

    def reset(self):
        for library in self.libraries.values():
            library.pynvmlx_simulate(None)

    def number(self, key):
        for library in self.libraries.values():
            library.pynvmlx_simulated_number.restype = ctypes.c_int64
        return max(lib.pynvmlx_simulated_number(key.encode()) for lib in self.libraries.values())

    def calls(self, function):
        return self.number(f"calls.{function}")

    def log(self):
        """The NVML calls since the last time, under the key "logs", as (function, its inputs)."""
        self.libraries["NVML"].pynvmlx_simulated_log.restype = ctypes.c_char_p
        lines = self.libraries["NVML"].pynvmlx_simulated_log().decode().splitlines()
        return [tuple(line.split(" ", 1)) for line in lines]

    def enabled_kinds(self):
        self.libraries["CUPTI"].pynvmlx_simulated_kinds.restype = ctypes.c_uint64
        mask = self.libraries["CUPTI"].pynvmlx_simulated_kinds()
        return {kind for kind in range(64) if mask >> kind & 1}
