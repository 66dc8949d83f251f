"""Export the call tree in pprof's format. The field numbers are those of profile.proto."""

import gzip
from collections.abc import Iterator
from typing import BinaryIO

from pynvmlx._analysis.calltree.tree import CallTree, call_tree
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


class _Strings(dict[str, int]):
    def __missing__(self, text: str) -> int:
        self[text] = len(self)
        return self[text]


def _numbers(*values: int) -> bytes:
    """Encode the values as fields 1, 2 and so on."""
    return b"".join(wire.integer(field, value) for field, value in enumerate(values, 1) if value)


def _locations(tree: CallTree, strings: _Strings) -> Iterator[bytes]:
    """A frame's id is its row plus 1."""
    # Mark the mapping as fully symbolized, or pprof would look for an executable.
    has_everything = (wire.integer(field, 1) for field in range(7, 11))
    yield wire.message(_MAPPING, _numbers(_ONLY_MAPPING), *has_everything)
    functions: dict[tuple[int, ...], int] = {}
    for row in sorted(set(tree.nodes["frame"].tolist())):
        frame = Frame(*tree.frames[row].tolist())
        # With no system name pprof leaves the name alone, and does not cut `<module>` out of it.
        name = strings[frame.function or UNNAMED], 0
        key = *name, strings[frame.file], max(frame.first_line, 0)
        if key not in functions:
            functions[key] = len(functions) + 1
            yield wire.message(_FUNCTION, _numbers(functions[key], *key))
        line = wire.message(_LINE_OF_LOCATION, _numbers(functions[key], max(frame.line, 0)))
        yield wire.message(_LOCATION, _numbers(row + 1, _ONLY_MAPPING), line)


def _samples(tree: CallTree, columns: list[str]) -> Iterator[bytes]:
    parents, frames = tree.nodes["parent"].tolist(), tree.nodes["frame"].tolist()
    for node, values in enumerate(tree.nodes[columns].tolist()):
        if any(values):
            locations = (frames[above] + 1 for above in upward(parents, node))
            yield wire.message(_SAMPLE, wire.packed(1, locations), wire.packed(2, values))


def write(batches: Batches, file: BinaryIO) -> None:
    tree, metadata = call_tree(batches, libraries=True), batches.metadata
    columns = [column for column in _MEASURES if column != "wall_ns" or tree.has_wall_time]
    strings = _Strings({"": 0})
    with gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
        for column in columns:
            name, unit = _MEASURES[column]
            packed.write(wire.message(_SAMPLE_TYPE, _numbers(strings[name], strings[unit])))
        packed.write(wire.integer(_DEFAULT_SAMPLE_TYPE, strings["gpu"]))
        packed.write(wire.integer(_TIME_NS, max(metadata.start_ns, 0)))
        packed.write(wire.integer(_DURATION_NS, max(metadata.end_ns - metadata.start_ns, 0)))
        packed.writelines(_samples(tree, columns))
        packed.writelines(_locations(tree, strings))
        packed.writelines(wire.text(_STRING, text) for text in strings)
