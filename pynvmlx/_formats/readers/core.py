"""Turn the batches of a live trace, as the C++ core returns them, into tables."""

import linecache
from typing import Any

import numpy as np

from pynvmlx._base.secrets import mask_source
from pynvmlx._model.tables import DTYPES, WORK, Tables, from_memory, name_array
from pynvmlx._native.tracing import Batch
from pynvmlx._symbols.stack_tree import LiveStacks

_LONGEST_LINE = 400


def _add_text_of_cells(frames: list[dict[str, Any]]) -> None:
    """Get the source lines of notebook cells, which are linecache's entries with no mtime."""
    for frame in frames:
        entry = linecache.cache.get(frame["file"], ()) if frame.get("is_user") else ()
        if len(entry) > 1 and entry[1] is None:
            text = linecache.getline(frame["file"], frame["line"]).strip()
            frame["source"] = mask_source(text)[:_LONGEST_LINE] or None


class BatchReader:
    """Reads the successive batches of one trace. Each brings only the new names and stacks."""

    def __init__(self) -> None:
        self._names = name_array([])
        self._stacks = LiveStacks()
        self._last_end_ns: int | None = None

    def read(self, batch: Batch) -> Tables:
        self._names = np.concatenate([self._names, name_array(batch.new_names)])
        tables = Tables(names=self._names.copy())
        for name, memory in batch.tables.items():
            if name == "other_ranges":
                tables.other_ranges = from_memory(memory, DTYPES["ranges"])
            else:
                tables.rows[name] = from_memory(memory, DTYPES[name])
        tables.losses.update(batch.losses)
        tables.notes += batch.notes
        _add_text_of_cells(batch.new_frames)
        parents, frames = ([stack[part] for stack in batch.new_stacks] for part in (0, 1))
        self._stacks.read(tables, batch.new_frames, parents, frames)
        # While work is in flight, the window only reaches as far as the work that has arrived.
        tables.start_ns = self._last_end_ns or batch.start_ns
        known = tables.start_ns if batch.has_work_in_flight else max(batch.end_ns, tables.start_ns)
        ends = (int(tables.rows[name]["end_ns"].max(initial=known)) for name in WORK)
        self._last_end_ns = tables.end_ns = max(ends)
        return tables
