from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from pynvmlx.nvml._base import Device

__all__ = ["deviceGetFieldValues"]

def deviceGetFieldValues(
    device: Device, fieldIds: Iterable[int | tuple[int, int]]
) -> NDArray[np.void]: ...
