"""Script the simulated NVIDIA libraries. csrc/simulated/ says which keys each one reads."""

import ctypes
import json
from pathlib import Path

import pynvmlx

FOLDER = Path(pynvmlx.__file__).parent / "_simulated"
LIBRARIES = {"NVML": "libnvidia-ml.so.1", "CUDA": "libcuda.so.1", "CUPTI": "libcupti.so.13"}
DATA = Path(__file__).parent.parent / "data"

NOT_SUPPORTED, NO_PERMISSION, GPU_IS_LOST = 3, 4, 15
_STATUSES = {"InvalidArgument": 2, "NotSupported": 3, "FunctionNotFound": 13, "NotReady": 27}

# The recorded answers are those of queries that take only a handle. These are the same H100's
# answers to the others, but for the PCIe rates, which are chosen to differ from each other.
_MORE_ANSWERS = {
    "nvmlDeviceGetMemoryInfo_v2": {
        "total": 85520809984,
        "reserved": 503316480,
        "free": 85017493504,
        "used": 0,
    },
    "nvmlDeviceGetTemperature": 53,
    "nvmlDeviceGetClockInfo": [345, 345, 2619],
    "nvmlDeviceGetFieldValues": {"186": 76620},
    "nvmlDeviceGetPcieThroughput": [300, 500],
}


def uuid(gpu):
    return f"GPU-{gpu + 10:x}0c0ffee-1234-5678-9abc-{gpu:012x}"


def _flatten(key, answer):
    if isinstance(answer, dict) and "raises" in answer:
        yield f"{key}.status", _STATUSES[answer["raises"].removeprefix("NVMLError_")]
    elif isinstance(answer, dict | list):
        for part, value in answer.items() if isinstance(answer, dict) else enumerate(answer):
            yield from _flatten(f"{key}.{part}", value)
    else:
        yield key, answer


def machine(gpus=2):
    """The script of a machine with that many idle H100s."""
    answers = json.loads((DATA / "h100-nvml-answers.json").read_text()) | _MORE_ANSWERS
    script = dict(_flatten("*", answers | {"nvmlDeviceGetCount": gpus}))
    for gpu in range(gpus):
        script[f"{gpu}.nvmlDeviceGetUUID"] = uuid(gpu)
        script[f"{gpu}.nvmlDeviceGetPciInfo.busId"] = f"00000000:{gpu + 1:02X}:00.0"
    return script | {"cuda.devices": ",".join(map(uuid, range(gpus))), "cuptiGetVersion": 130001}


def render(script):
    return "".join(f"{key}={value}\n" for key, value in script.items()).encode(
        errors="surrogateescape"
    )


def variables():
    return {f"PYNVMLX_{name}_LIBRARY": str(FOLDER / file) for name, file in LIBRARIES.items()}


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

    def enabled_kinds(self):
        self.libraries["CUPTI"].pynvmlx_simulated_kinds.restype = ctypes.c_uint64
        mask = self.libraries["CUPTI"].pynvmlx_simulated_kinds()
        return {kind for kind in range(64) if mask >> kind & 1}
