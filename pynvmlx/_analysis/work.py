"""The kernels, copies and memsets of a batch as contiguous columns."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.communication import is_communication
from pynvmlx._model.arrays import columns
from pynvmlx._model.tables import WORK, Names, Tables

_BLOCK_ROWS = 65536


class Communication:
    """Finds communication kernels. It looks at a name once, and only if a kernel has it."""

    def __init__(self, names: Names) -> None:
        self._names = names
        self._answers = np.full(len(names), -1, np.int8)

    def among(self, name_ids: NDArray[Any]) -> NDArray[np.bool_]:
        found = np.zeros(len(name_ids), bool)
        for start in range(0, len(name_ids), _BLOCK_ROWS):
            block = name_ids[start : start + _BLOCK_ROWS]
            for name_id in np.unique(block[self._answers[block] < 0]).tolist():
                self._answers[name_id] = is_communication(self._names[name_id])
            found[start : start + len(block)] = self._answers[block]
        return found


class Work:
    """Kernels come first in each column. `name_id` and `communicates` cover only kernels."""

    def __init__(self, tables: Tables, communication: Communication) -> None:
        self.start_ns, self.end_ns, self.launch_ns, self.range_id, self.device = columns(
            [tables.rows[name] for name in WORK], "start_ns end_ns launch_ns range_id device"
        )
        self.duration_ns = self.end_ns - self.start_ns
        self.name_id = np.ascontiguousarray(tables.rows["kernels"]["name_id"])
        self._communication = communication
        self.kernels, self.copies = slice(len(self.name_id)), slice(len(self.name_id), None)

    @functools.cached_property
    def communicates(self) -> NDArray[np.bool_]:
        return self._communication.among(self.name_id)
