"""Export the call tree and memory in pprof's format. Field numbers are those of profile.proto."""

import gzip
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np

from pynvmlx._analysis.calltree.contexts import Contexts
from pynvmlx._analysis.calltree.tree import CallTree
from pynvmlx._analysis.memory.history import History, MemoryReplay
from pynvmlx._analysis.memory.holders import EARLIER
from pynvmlx._analysis.summary.code import CallTreeTotals
from pynvmlx._analysis.summary.scan import Accumulator, Scan
from pynvmlx._formats.writers.shared import wire
from pynvmlx._model.batches import Batches
from pynvmlx._model.frames import UNNAMED, Frame, upward

_SAMPLE_TYPE, _SAMPLE, _MAPPING, _LOCATION, _FUNCTION, _STRING = range(1, 7)
_TIME_NS, _DURATION_NS, _DEFAULT_SAMPLE_TYPE = 9, 10, 14
_LINE_OF_LOCATION = 4
_ONLY_MAPPING = 1

_MEASURES = {
    "gpu_ns": ("gpu", "nanoseconds"),
    "launches": ("launches", "count"),
    "wall_ns": ("wall", "nanoseconds"),
}
_MEMORY = ("alloc_objects", "count"), ("alloc_space", "bytes"), ("inuse_space", "bytes")

#: Frames from the innermost, and a value for each sample type.
_Sample = tuple[list[Frame], Sequence[int]]


class _Memory(Accumulator):
    """Sums over the processes and their GPUs, each at its own peak."""

    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        scan.accumulator(MemoryReplay).listeners.append(self._add)
        # The last row is for a `stack_id` of -1.
        self._by_stack = np.zeros((len(self.metadata.rows["stacks"]) + 1, len(_MEMORY)), np.int64)
        self._earlier_bytes = 0

    def _add(self, history: History) -> None:
        figures = history.counts, history.allocated, history.held(history.peak)
        self._by_stack[history.stack_ids] += np.column_stack(figures)
        self._earlier_bytes += history.peak.earlier_bytes

    def samples(self) -> Iterator[_Sample]:
        if self._earlier_bytes:
            yield [Frame(EARLIER)], (0, 0, self._earlier_bytes)
        if len(stack_ids := np.flatnonzero(self._by_stack.any(axis=1))):
            stack_ids[stack_ids == len(self._by_stack) - 1] = -1
            tree = Contexts(self.metadata, libraries=True)
            nodes = tree.with_traced(tree.of_stacks(stack_ids)[0], stack_ids).tolist()
            for node, values in zip(nodes, self._by_stack[stack_ids].tolist(), strict=True):
                yield [tree.frames[tree.frame_ids[n]] for n in upward(tree.parents, node)], values


class _Strings(dict[str, int]):
    def __missing__(self, text: str) -> int:
        self[text] = len(self)
        return self[text]


def _numbers(*values: int) -> bytes:
    """Encode the values as fields 1, 2 and so on."""
    return b"".join(wire.integer(field, value) for field, value in enumerate(values, 1) if value)


def _locations(ids: dict[Frame, int], strings: _Strings) -> Iterator[bytes]:
    # Mark the mapping as fully symbolized, or pprof would look for an executable.
    has_everything = (wire.integer(field, 1) for field in range(7, 11))
    yield wire.message(_MAPPING, _numbers(_ONLY_MAPPING), *has_everything)
    functions: dict[tuple[int, ...], int] = {}
    for frame, location in ids.items():
        # With no system name pprof leaves the name alone, and does not cut `<module>` out of it.
        name = strings[frame.function or UNNAMED], 0
        key = *name, strings[frame.file], max(frame.first_line, 0)
        if key not in functions:
            functions[key] = len(functions) + 1
            yield wire.message(_FUNCTION, _numbers(functions[key], *key))
        line = wire.message(_LINE_OF_LOCATION, _numbers(functions[key], max(frame.line, 0)))
        yield wire.message(_LOCATION, _numbers(location, _ONLY_MAPPING), line)


def _times(tree: CallTree, columns: list[str]) -> Iterator[_Sample]:
    listed = [Frame(*row) for row in tree.frames.tolist()]
    parents, frames = tree.nodes["parent"].tolist(), tree.nodes["frame"].tolist()
    for node, values in enumerate(tree.nodes[columns].tolist()):
        if any(values):
            yield [listed[frames[above]] for above in upward(parents, node)], values


def write(batches: Batches, file: BinaryIO) -> None:
    scan = Scan(batches, libraries=True)
    calls, memory = scan.accumulator(CallTreeTotals), scan.accumulator(_Memory)
    scan.run()
    tree, metadata = calls.tree, batches.metadata
    columns = [column for column in _MEASURES if column != "wall_ns" or tree.has_wall_time]
    types = [_MEASURES[column] for column in columns]
    types += _MEMORY if scan.accumulator(MemoryReplay).fullest else ()
    strings = _Strings({"": 0})
    ids: dict[Frame, int] = {}
    with gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
        for name, unit in types:
            packed.write(wire.message(_SAMPLE_TYPE, _numbers(strings[name], strings[unit])))
        packed.write(wire.integer(_DEFAULT_SAMPLE_TYPE, strings["gpu"]))
        packed.write(wire.integer(_TIME_NS, max(metadata.start_ns, 0)))
        packed.write(wire.integer(_DURATION_NS, max(metadata.end_ns - metadata.start_ns, 0)))
        for first, samples in (0, _times(tree, columns)), (len(columns), memory.samples()):
            for frames, own in samples:
                locations = (ids.setdefault(frame, len(ids) + 1) for frame in frames)
                values = [*[0] * first, *own, *[0] * (len(types) - first - len(own))]
                packed.write(
                    wire.message(_SAMPLE, wire.packed(1, locations), wire.packed(2, values))
                )
        packed.writelines(_locations(ids, strings))
        packed.writelines(wire.text(_STRING, text) for text in strings)
