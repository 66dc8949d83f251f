"""Turn what the core hands over into tables."""

import contextlib
import linecache
import os
from typing import Any

import numpy as np

from pynvmlx import _tables
from pynvmlx._native.tracing import Batch
from pynvmlx._stack_tree import LiveStacks

_LONGEST_LINE = 400


def _is_as_it_was_run(file: str, process_start_ns: int | None) -> bool:
    entry = linecache.cache.get(file, ())
    if len(entry) > 1 and entry[1] is None:  # A cell, or other text that is in no file.
        return True
    if process_start_ns is None:
        return False
    try:
        return os.path.isfile(file) and os.stat(file).st_mtime_ns < process_start_ns + 10**9
    except OSError:
        return False


def _add_source(frames: list[dict[str, Any]], process_start_ns: int | None) -> None:
    """By way of linecache, which also has a notebook's cells."""
    own = [frame for frame in frames if frame.get("is_user")]
    files = {frame["file"] for frame in own}
    readable = {file for file in files if _is_as_it_was_run(file, process_start_ns)}
    for file in readable:
        linecache.checkcache(file)
    for frame in own:
        if frame["file"] in readable:
            with contextlib.suppress(SyntaxError, UnicodeError):
                text = linecache.getline(frame["file"], frame["line"]).strip()
                frame["source"] = text[:_LONGEST_LINE] or None


class BatchReader:
    """Reads the successive batches of one trace. Each brings only the new names and stacks."""

    def __init__(self) -> None:
        self._names = _tables.name_array([])
        self._stacks = LiveStacks()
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
        tables.notes += batch.notes
        _add_source(batch.new_frames, self._stacks.process_start_ns)
        parents, frames = ([stack[part] for stack in batch.new_stacks] for part in (0, 1))
        self._stacks.read(tables, batch.new_frames, parents, frames)
        # While work is in flight, the stretch only reaches as far as the work that has arrived.
        tables.start_ns = self._told_until_ns or batch.start_ns
        known = tables.start_ns if batch.has_work_in_flight else max(batch.end_ns, tables.start_ns)
        ends = (int(tables.rows[name]["end_ns"].max(initial=known)) for name in _tables.WORK)
        self._told_until_ns = tables.end_ns = max(ends)
        return tables
