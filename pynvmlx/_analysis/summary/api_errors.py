"""The CUDA calls that returned an error."""

import collections
import re

import numpy as np

from pynvmlx._model.arrays import Integers
from pynvmlx._model.tables import Names, Table

# Before CUDA 10.1 the runtime had its own number for this.
_NOT_READY = 600, 34
_REPEATS_AN_ERROR = re.compile(r"cuda(Get|PeekAt)LastError")


def _is_failure(name: str, status: int) -> bool:
    """A query answers "not ready", and cudaGetLastError returns the error of another call."""
    return not (_REPEATS_AN_ERROR.match(name) or ("Query" in name and status in _NOT_READY))


class ApiErrors:
    def __init__(self, names: Names) -> None:
        self._names = names
        self._has_status = np.zeros(len(names), bool)
        self._counts: collections.Counter[tuple[int, int]] = collections.Counter()

    def add(self, calls: Table) -> None:
        name_ids, statuses = calls["name_id"], calls["status"]
        self._has_status[name_ids[statuses >= 0]] = True
        pairs = np.column_stack([name_ids[statuses > 0], statuses[statuses > 0]])
        distinct, counts = np.unique(pairs, axis=0, return_counts=True)
        for (name_id, status), count in zip(distinct.tolist(), counts.tolist(), strict=True):
            if _is_failure(self._names[name_id], status):
                self._counts[name_id, status] += count

    def columns(self) -> dict[str, Integers]:
        """By `name_id`, how many calls failed, and their commonest error code."""
        failed, error = np.where(self._has_status, 0, -1), np.full(len(self._names), -1)
        for count, (name_id, status) in sorted((n, key) for key, n in self._counts.items()):
            failed[name_id] += count
            error[name_id] = status
        return {"failed": failed, "error": error}
