"""Collect Chrome trace events as table rows. Each subclass handles one tool's dialect."""

import contextlib
import decimal
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec
import numpy as np

from pynvmlx._formats.readers.chrome.decoding import UNTYPED
from pynvmlx._formats.readers.shared.arrays import joined, unknown
from pynvmlx._formats.readers.shared.profile import Profile, dtype_of
from pynvmlx._formats.readers.shared.request import Request
from pynvmlx._model import tables
from pynvmlx._model.frames import Frame
from pynvmlx._model.tables import Table

#: The columns that are collected for each kind of row, after its start and duration.
_COLUMNS = {
    "kernels": "process correlation device stream graph name_id grid_x grid_y grid_z block_x "
    "block_y block_z registers static_shared dynamic_shared",
    "memcpys": "process correlation device stream graph bytes direction src_kind dst_kind "
    "src_device dst_device",
    "memsets": "process correlation device stream graph bytes memory_kind",
    "api": "process thread correlation name_id",
    "launches": "process thread correlation",
    "ranges": "process thread name_id",
    "functions": "process thread name_id",
}
_BATCH_VALUES, _BATCH_BYTES = 2**18, 2**22
MALFORMED = (
    KeyError,
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
    RecursionError,
    msgspec.DecodeError,
)
_MEMORY_KINDS = {word: number for number, word in enumerate(tables.LABELS["memory_kind"], 1)}


def nanoseconds(microseconds: Any) -> int:
    """Convert microseconds, given as an int or as the text of a decimal number."""
    if type(microseconds) is int:
        return microseconds * 1000
    if microseconds[-4:-3] == "." and microseconds[-3:].isdigit():
        return int(microseconds.replace(".", ""))
    if abs(value := float(microseconds)) < 1e12:
        return round(value * 1000)
    if not abs(value) < 1e17:
        raise ValueError(microseconds)
    return round(decimal.Decimal(microseconds) * 1000)


def as_int(value: Any) -> Any:
    """Convert "7" and "7.0", which scripts may write for 7, to an int. Leave other values alone."""
    digits = re.fullmatch(r"(-?[0-9]{1,19})(\.0+)?", value) if type(value) is str else None
    return int(digits[1]) if digits else value


def identifier(value: Any) -> int:
    """Return a pid or thread id, truncated to 31 bits in case it is an address or a hash."""
    if type(value) is int:
        return value if value == -1 else value & 0x7FFFFFFF
    if value is msgspec.UNSET:
        raise KeyError
    digits = re.search(r"(-?[0-9]{1,20})(\.0+)?$", str(value))
    return int(digits[1]) & 0x7FFFFFFF if digits else -1


def memory_kind(word: str) -> int:
    return _MEMORY_KINDS.get(word.lower().replace(" ", "_"), -1)


def with_epoch_times(rows: Table, origin_ns: int) -> Table:
    """Convert collected rows in place. Until then, their `end_ns` holds the duration."""
    rows["start_ns"] += origin_ns
    rows["end_ns"] = np.where(rows["end_ns"] < 0, -1, rows["start_ns"] + rows["end_ns"])
    return rows


class Collector:
    """Times stay relative until `finish`, because their origin may come last in the file."""

    #: It decodes a list of events.
    decoder = UNTYPED

    def __init__(self, request: Request, private: Mapping[str, str] | None = None) -> None:
        """`private` has the columns of more kinds of row, which `describe` must take away."""
        self.request, self.profile = request, Profile(request)
        kinds = {**_COLUMNS, **(private or {})}
        self.columns = {kind: ["start_ns", "end_ns", *own.split()] for kind, own in kinds.items()}
        #: For each kind, the values of the rows not yet converted, as one flat list.
        self.values: dict[str, list[Any]] = {kind: [] for kind in kinds}
        self.batches: dict[str, list[Table]] = {kind: [] for kind in kinds}
        self._small: dict[str, list[Table]] = {kind: [] for kind in kinds}
        self.malformed = 0
        self._frame_ids: dict[str, int] = {}

    def take_event(self, event: Any) -> None:
        raise NotImplementedError

    def describe(self, header: Mapping[str, Any]) -> int:
        """Describe the processes after the last event. Return the epoch time of timestamp 0."""
        raise NotImplementedError

    def take(self, events: list[Any]) -> None:
        take_event = self.take_event
        for event in events:
            try:
                take_event(event)
            except MALFORMED:
                self.malformed += 1
        self.flush_full()

    def flush_full(self) -> None:
        for kind, values in self.values.items():
            if len(values) > _BATCH_VALUES:
                self._flush(kind)

    def name_id(self, name: Any) -> int:
        if type(name) is not str:
            raise TypeError(name)
        return self.profile.name_id(name)

    def frame_id(self, name: str, parse: Callable[[str], Frame]) -> int:
        if name not in self._frame_ids:
            self.profile.frames.append(parse(name))
            self._frame_ids[name] = len(self._frame_ids)
        return self._frame_ids[name]

    def _numbers(self, values: list[Any], width: int) -> Any:
        with contextlib.suppress(*MALFORMED):
            return np.array(values, np.int64).reshape(-1, width)
        with contextlib.suppress(*MALFORMED):
            return np.array(list(map(as_int, values)), np.int64).reshape(-1, width)
        if len(values) == width:
            self.malformed += 1
            return np.empty((0, width), np.int64)
        rows = (values[at : at + width] for at in range(0, len(values), width))
        return np.concatenate([self._numbers(row, width) for row in rows])

    def _flush(self, kind: str) -> None:
        numbers = self._numbers(self.values[kind], len(self.columns[kind]))
        self.values[kind].clear()
        self.add_columns(kind, len(numbers), numbers.T)

    def add_columns(self, kind: str, count: int, columns: Iterable[Any]) -> None:
        names = self.columns[kind]
        dtype = dtype_of(kind) if kind in _COLUMNS else np.dtype([(name, "i8") for name in names])
        rows = unknown(dtype, count)
        for name, values in zip(names, columns, strict=True):
            rows[name] = values
        # Only large arrays go back to the system when they are freed.
        (small := self._small[kind]).append(rows)
        if sum(each.nbytes for each in small) >= _BATCH_BYTES:
            self.batches[kind].append(joined(small))

    def flush(self) -> None:
        for kind in self.columns:
            self._flush(kind)
            if self._small[kind]:
                self.batches[kind].append(joined(self._small[kind]))

    def finish(self, header: Mapping[str, Any]) -> tables.Tables:
        self.fill_profile(header)
        return self.profile.finish()

    def fill_profile(self, header: Mapping[str, Any]) -> None:
        self.flush()
        origin_ns = self.describe(header)
        for kind, batches in self.batches.items():
            batches.reverse()
            while batches:
                self.profile.add(kind, with_epoch_times(batches.pop(), origin_ns))
        if self.malformed:
            self.profile.note(
                f"{self.malformed:,} events in {self.request.path} are not valid JSON, lack a name "
                "or a time, or have values of the wrong kind, and are left out.",
                damaged=self.malformed,
            )
