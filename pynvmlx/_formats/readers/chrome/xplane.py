"""The date, host and GPUs of a jax.profiler trace, which only the .xplane.pb beside it has."""

import contextlib
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from pynvmlx._formats.readers.shared.profile import stated_gpu
from pynvmlx._model.tables import DeviceRow

#: The name of a GPU's plane, and of its process in the trace.
GPU = re.compile(r"/device:GPU:([0-9]{1,9})")

# Protobuf field numbers: of the file, of a plane, and of a statistic or its description.
_PLANE, _HOST = 1, 4
_NAME, _DESCRIPTION, _STATISTIC = 2, 5, 6
_KEY, _UNSIGNED, _SIGNED, _TEXT = 1, 3, 4, 5
_LONGEST_TEXT = 2**10
_MAX_FIELDS = 2**18
_DAMAGE = OSError, EOFError, KeyError, TypeError, ValueError, OverflowError


@dataclass
class Session:
    host: str = ""
    start_ns: int = -1
    end_ns: int = -1
    gpus: dict[int, DeviceRow] = field(default_factory=dict)


class _Span(NamedTuple):
    """The byte range of a message or a string, which is read only on demand."""

    start: int
    end: int


class _Reader:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._fields_left = file, _MAX_FIELDS

    def _varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            if not (byte := self._file.read(1)):
                break
            value |= (byte[0] & 0x7F) << shift
            if byte[0] < 0x80:
                return value
        raise EOFError

    def fields(self, message: _Span) -> Iterator[tuple[int, Any]]:
        at, end = message
        while at < end:
            self._fields_left -= 1
            self._file.seek(at)
            number, kind = divmod(self._varint(), 8)
            value = {1: 8, 5: 4}.get(kind) or self._varint()
            start = self._file.tell()
            at = start + value * (kind != 0)
            if at > end or self._fields_left < 0:
                raise EOFError
            yield number, _Span(start, at) if kind else value

    def text(self, span: _Span) -> str:
        start, end = span
        self._file.seek(start)
        return self._file.read(min(end - start, _LONGEST_TEXT)).decode(errors="replace")

    def name(self, message: _Span) -> str:
        return next((self.text(at) for number, at in self.fields(message) if number == _NAME), "")

    def statistics(self, plane: _Span) -> dict[str, dict[int, Any]]:
        """Return the fields of each statistic, by its name."""
        names, values = {}, {}
        for number, span in self.fields(plane):
            if number == _DESCRIPTION:
                entry = dict(self.fields(span))
                names[entry.get(_KEY, 0)] = self.name(entry[_NAME])
            elif number == _STATISTIC:
                statistic = dict(self.fields(span))
                values[statistic.get(_KEY, 0)] = statistic
        return {names[key]: statistic for key, statistic in values.items()}


def _read_plane(reader: _Reader, plane: _Span, session: Session) -> None:
    if (name := reader.name(plane)) == "Task Environment":
        stats = reader.statistics(plane)
        start, end = (stats[f"profile_{when}_time"][_UNSIGNED] for when in ("start", "stop"))
        if 0 <= start <= end < 2**61:
            session.start_ns, session.end_ns = start, end
    elif gpu := GPU.fullmatch(name):
        stats = reader.statistics(plane)
        model = reader.text(stats["gpu_device_name"][_TEXT]) if "gpu_device_name" in stats else None
        keys = "core_count", "compute_cap_major", "compute_cap_minor"
        numbers = (stats.get(key, {}).get(_SIGNED) for key in keys)
        session.gpus[int(gpu[1])] = stated_gpu(model, "", *numbers)


def session_beside(trace: Path) -> Session:
    """Read the .xplane.pb beside `trace`. Missing or unreadable values stay unknown."""
    name = trace.name.removesuffix(".gz").removesuffix(".trace.json")
    path, session = trace.with_name(f"{name}.xplane.pb"), Session()
    if not path.is_file():
        return session
    with contextlib.suppress(*_DAMAGE), path.open("rb") as file:
        for number, span in _Reader(file).fields(_Span(0, file.seek(0, io.SEEK_END))):
            with contextlib.suppress(*_DAMAGE):
                if number == _HOST:
                    session.host = _Reader(file).text(span)
                elif number == _PLANE:
                    _read_plane(_Reader(file), span, session)
    return session
