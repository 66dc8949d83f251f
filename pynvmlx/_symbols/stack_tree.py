"""Build the job's `frames` and `stacks` tables, with each frame and stack stored only once."""

import os
import time
from array import array
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._base.errors import FormatError
from pynvmlx._model import memory
from pynvmlx._model.frames import Frame, from_object
from pynvmlx._model.tables import Table, Tables, empty
from pynvmlx._symbols import Symbols

# This is far deeper than the core records. Exports write each stack in full, so they need a limit.
_MAX_DEPTH = 2**13


class StackTree:
    """Entries are never removed, so ids are stable."""

    def __init__(self) -> None:
        self.frames: dict[Frame, int] = {}
        #: The key is the parent stack and the frame.
        self.stacks: dict[tuple[int, int], int] = {}
        self._depths = array("i")
        self._tables = {name: empty(name) for name in ("frames", "stacks")}

    def frame_id(self, frame: Frame) -> int:
        return self.frames.setdefault(frame, len(self.frames))

    def stack_id(self, parent: int, frame: int) -> int:
        if (found := self.stacks.get((parent, frame))) is None:
            depth = self._depths[parent] + 1 if parent >= 0 else 1
            if depth > _MAX_DEPTH:
                raise FormatError(f"a stack is more than {_MAX_DEPTH:,} frames deep")
            self._depths.append(depth)
            found = self.stacks[parent, frame] = len(self.stacks)
        return found

    def tables(self) -> dict[str, Table]:
        """Return copies that the caller owns."""
        for name, rows in ("frames", self.frames), ("stacks", self.stacks):
            old = self._tables[name]
            if len(rows) > len(old):
                new = np.array(list(rows)[len(old) :], old.dtype)
                self._tables[name] = np.concatenate([old, new])
        return {name: table.copy() for name, table in self._tables.items()}


class NamedStacks:
    """Collects the frames and stacks of one source, and symbolizes the native frames."""

    def __init__(self, symbols: Symbols) -> None:
        self.tree, self._symbols = StackTree(), symbols
        #: One address becomes several frames if calls were inlined.
        self._frame_ids: list[list[int]] = []
        self._stack_ids = array("i")

    def add(self, frames: Sequence[Frame], stacks: Iterable[tuple[int, int]]) -> None:
        """Ids continue from the previous call. Each stack is a pair of parent and frame."""
        named = self._symbols.look_up(frame.code_address for frame in frames if frame.needs_symbols)
        for frame in frames:
            inlined = named[frame.code_address] if frame.needs_symbols else [frame]
            self._frame_ids.append([self.tree.frame_id(each) for each in inlined])
        for parent, own_frame in stacks:
            stack = self._stack_ids[parent] if parent >= 0 else -1
            for frame_id in self._frame_ids[own_frame]:
                stack = self.tree.stack_id(stack, frame_id)
            self._stack_ids.append(stack)

    def numbering(self) -> NDArray[np.int32]:
        """Map the source's stack ids to the tree's. The last entry is for an id of -1."""
        return np.append(np.array(self._stack_ids, np.int32), np.int32(-1))


def _process_start_ns() -> int | None:
    try:
        ticks = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[19])
    except OSError:
        return None
    booted_ns = time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    return booted_ns + ticks * 10**9 // os.sysconf("SC_CLK_TCK")


class LiveStacks:
    """The stacks of one running trace, in this process."""

    def __init__(self, *, keeps_source: bool = True) -> None:
        self._symbols = Symbols(keeps_source=keeps_source, unchanged_since_ns=_process_start_ns())
        self._named = NamedStacks(self._symbols)

    def read(
        self,
        tables: Tables,
        new_frames: Iterable[Mapping[str, Any]],
        new_parents: Iterable[int],
        new_stack_frames: Iterable[int],
    ) -> None:
        """Put all frames and stacks so far into a batch, and renumber its stack ids in place."""
        frames = [from_object(frame) for frame in new_frames]
        self._named.add(frames, zip(new_parents, new_stack_frames, strict=True))
        tables.rows.update(self._named.tree.tables())
        tables.notes += self._symbols.notes
        numbers = self._named.numbering()
        if not np.array_equal(numbers[:-1], np.arange(len(numbers) - 1)):

            def renumber(rows: Table) -> None:
                rows["stack_id"] = numbers[rows["stack_id"]]

            for name, rows in tables.rows.items():
                if name == "memory_by_stack":  # Each batch states all that is held.
                    tables.rows[name] = memory.renumbered(rows[:0], rows, renumber)
                elif "stack_id" in (rows.dtype.names or ()):
                    renumber(rows)
