"""Turn what the core hands over into tables."""

import numpy as np

from pynvmlx import _tables
from pynvmlx._native.tracing import Batch


class BatchReader:
    """Reads the successive batches of one trace. Each brings only the names that are new."""

    def __init__(self) -> None:
        self._names = _tables.name_array([])
        self._told_until_ns: int | None = None

    def read(self, batch: Batch) -> _tables.Tables:
        self._names = np.concatenate([self._names, _tables.name_array(batch.new_names)])
        tables = _tables.Tables(names=self._names.copy())
        for name, memory in batch.tables.items():
            if name == "other_ranges":
                tables.other_ranges = _tables.from_memory(memory, _tables.DTYPES["ranges"])
            else:
                tables.rows[name] = _tables.from_memory(memory, _tables.DTYPES[name])
        tables.losses.update(batch.losses)
        # While work is in flight, the stretch only reaches as far as the work that has arrived.
        tables.start_ns = self._told_until_ns or batch.start_ns
        known = tables.start_ns if batch.has_work_in_flight else max(batch.end_ns, tables.start_ns)
        ends = (int(tables.rows[name]["end_ns"].max(initial=known)) for name in _tables.WORK)
        self._told_until_ns = tables.end_ns = max(ends)
        return tables
