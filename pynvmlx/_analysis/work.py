"""The kernels, copies and memsets of a batch as contiguous columns, and their kinds by name."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.communication import is_communication
from pynvmlx._model.arrays import columns
from pynvmlx._model.tables import WORK, Names, Tables


class KernelKinds:
    """Numbers kernels by their names. It looks at a name once, and only if it is asked about."""

    def __init__(self, names: Names, kind_of: Callable[[str], int]) -> None:
        self._names, self._kind_of = names, kind_of
        # The last entry is for a `name_id` of -1.
        self._kinds = np.append(np.full(len(names), -1, np.int8), np.int8(0))

    def of(self, name_ids: NDArray[Any]) -> NDArray[np.int8]:
        if (is_new := (kinds := np.take(self._kinds, name_ids)) < 0).any():
            for name_id in np.flatnonzero(np.bincount(name_ids[is_new])).tolist():
                self._kinds[name_id] = self._kind_of(self._names[name_id])
            kinds = np.take(self._kinds, name_ids)
        return kinds

    def __getitem__(self, name_id: int) -> int:
        return int(self._kinds[name_id])


class Communication(KernelKinds):
    def __init__(self, names: Names) -> None:
        super().__init__(names, is_communication)

    def among(self, name_ids: NDArray[Any]) -> NDArray[np.bool_]:
        return self.of(name_ids) > 0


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
