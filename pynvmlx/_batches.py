"""Turn what the core hands over into tables."""

import numpy as np

from pynvmlx import _tables
from pynvmlx._native.tracing import Batch


class BatchReader:
    """Reads the successive batches of one trace. Each brings only the names that are new."""

    def __init__(self) -> None:
        self._names = _tables.name_array([])

    def read(self, batch: Batch) -> _tables.Tables:
        self._names = np.concatenate([self._names, _tables.name_array(batch.new_names)])
        tables = _tables.Tables(batch.start_ns, batch.end_ns, names=self._names.copy())
        for name, memory in batch.tables.items():
            if name == "other_ranges":
                tables.other_ranges = _tables.from_memory(memory, _tables.DTYPES["ranges"])
            else:
                tables.rows[name] = _tables.from_memory(memory, _tables.DTYPES[name])
        tables.losses.update(batch.losses)
        return tables
