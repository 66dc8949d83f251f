"""What NVIDIA publishes about common GPUs."""

import re
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from pynvmlx._model.tables import Table

_T = TypeVar("_T")

# For recordings that lack the SM count. The first pattern that matches the GPU's name is used.
_SM_COUNTS = {
    r"MIG|Laptop|Mobile|Max-Q|GRID|\d+[ABCQ]$": None,  # Partitions, and smaller laptop models.
    "H100 PCIe|H800 PCIe": 114,
    "H100|H800|H200|GH200": 132,
    "H20": 78,
    "B200": 148,
    "A100|A800": 108,
    "A40|RTX A6000|RTX 3090 Ti": 84,
    "A30|P100": 56,
    "A10": 72,
    "L40S?|RTX 6000 Ada": 142,
    "L4": 58,
    "V100S?": 80,
    "T4": 40,
    "RTX 3090$": 82,
    "RTX 4090$": 128,
    "RTX 5090$": 170,
}


class TensorCores(NamedTuple):
    #: The peak rate of dense 16-bit GEMMs that accumulate in float32, over the peak FP32 rate.
    speedup: float
    #: TF32 and bfloat16 came with Ampere.
    has_tf32: bool = True


# The comments give the two rates in TFLOPS.
_TENSOR_CORES = {
    "B200|GB200": TensorCores(30),  # 2,250 and 75
    "H100|H800|H200|GH200": TensorCores(15),  # 989 and 67
    "A100|A800|A30": TensorCores(16),  # 312 and 19.5
    "V100S?|T4": TensorCores(8, has_tf32=False),  # 125 and 15.7
    "A10|A40|L4|L40S|RTX A6000|RTX 6000 Ada": TensorCores(4),  # 125 and 31
    r"RTX 20\d0|Quadro RTX|TITAN RTX": TensorCores(4, has_tf32=False),  # 54 and 13.4
}
#: GeForce cards have the lowest ratio, such as 165 and 83 for the RTX 4090.
_SLOWEST_TENSOR_CORES = TensorCores(2)


def _by_name(table: Mapping[str, _T], name: str | None) -> _T | None:
    return next((table[model] for model in table if re.search(rf"\b({model})\b", name or "")), None)


def sm_count_of(name: str | None, uuid: str | None) -> int | None:
    return None if (uuid or "").startswith("MIG") else _by_name(_SM_COUNTS, name)


def sm_counts(devices: Table) -> list[int | None]:
    gpus = devices[["sm_count", "name", "uuid"]].tolist()
    return [count if count > 0 else sm_count_of(*gpu) for count, *gpu in gpus]


def tensor_cores_of(name: str | None, compute_major: int) -> TensorCores | None:
    """None if the GPU is not known to have any. Some of compute capability 7.5 have none."""
    has_some = compute_major >= 8 or "RTX" in (name or "")
    return _by_name(_TENSOR_CORES, name) or (_SLOWEST_TENSOR_CORES if has_some else None)
