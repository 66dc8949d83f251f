"""Index a recording's files by source (writer): read the metadata, and locate the rows."""

import contextlib
import itertools
import os
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from pynvmlx._base import launchers, progress
from pynvmlx._base.errors import FormatError
from pynvmlx._formats.pnx import chunks, columns
from pynvmlx._formats.pnx.chunks import Chunk
from pynvmlx._formats.pnx.fields import each, field, mapping
from pynvmlx._formats.pnx.stacks import StackReader
from pynvmlx._model import losses, tables

#: Of these kinds only a source's last chunk counts, and only if the source has no end.
SNAPSHOTS = ("open_ranges", "waiting")
_NOT_ROWS = {"facts", "names", "frames", "stacks", "symbols", "interval", "end", *SNAPSHOTS}
#: A chunk's place is its offset, with the number of its part above these bits.
PART_SHIFT = 40
_PART = re.compile(r".*\.part([1-9][0-9]{0,5})\.pnx")
_DEVICE_NUMBERS = "nvml_index", "sm_count", "compute_major", "compute_minor"


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Add the path to any FormatError that is raised in the block."""
    try:
        yield
    except FormatError as error:
        raise FormatError(f"{path} cannot be read: {error}.") from None


@contextlib.contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    with path.open("rb") as file, naming(path):
        yield file


def part_number(path: Path) -> int:
    """A long recording has its rows in files beside the process's own, which counts as part 0."""
    return int(match[1]) if (match := _PART.fullmatch(path.name)) else 0


def recording_files(folder: Path) -> list[Path]:
    """Each part comes after its process's own file. Copying programs leave hidden files."""
    paths = (p for p in folder.iterdir() if p.suffix == chunks.SUFFIX and p.name[0] != ".")
    return sorted(filter(Path.is_file, paths), key=lambda path: (part_number(path), path))


def _was_saved(path: Path) -> bool:
    with opened(path) as file:
        chunks.is_recording(path, file)  # This raises for a later version of the format.
        first = chunks.header_at(file, len(chunks.FILE_HEADER))
        body = chunks.body(file, first) if first and first.kind == "facts" else None
        return body is not None and chunks.from_json(body).get("role") == "file"


class Facts:
    """The metadata of one source, merged from its "facts" chunks."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.role: str = field(values, "role", str, "process")
        self.host: str = field(values, "host", str, "")
        self.pid: int = field(values, "pid", int, -1, bits=32)
        self.command: str | None = field(values, "command", str, None)
        environment = mapping(values, "environment", str)
        self.visible_devices = environment.get("CUDA_VISIBLE_DEVICES")
        self.rank: int = field(values, "rank", int, -1, bits=32)
        self.failed_rank: int = field(values, "failed_rank", int, -1, bits=32)
        self.size = launchers.size(environment)
        self.world_size: int = field(values, "world_size", int, self.size, bits=32)
        self.flags = None if values.get("flags") is None else each(values, "flags", str)
        times = ("created_ns", "cuda_ns", "start_ns", "end_ns", "wall_ns")
        self.created_ns, self.cuda_ns, self.start_ns, self.end_ns, self.wall_ns = (
            int(field(values, key, int, -1)) for key in times
        )
        if self.start_ns >= 0:
            self.start_ns = max(self.start_ns, field(values, "kept_from_ns", int, -1))
        self.window: tuple[int, int] = (
            field(values, "window_start_ns", int, -chunks.FOREVER),
            field(values, "window_end_ns", int, chunks.FOREVER),
        )
        self.status: int | None = field(values, "status", int, None, bits=32)
        self.is_partial: bool = field(values, "partial", bool, False)
        self.was_interrupted: bool = field(values, "interrupted", bool, False)
        self.has_windows = bool(field(values, "has_windows", int, 0))
        self.keeps_source = bool(field(values, "keeps_source", int, 1))
        self.borrows_from: str | None = field(values, "borrows_from", str, None)
        self.notes: list[str] = each(values, "notes", str)
        counts = mapping(values, "losses", int)
        self.losses: dict[str, int] = dict.fromkeys(losses.KINDS, 0) | counts
        self.devices = [
            tables.DeviceRow(
                field(gpu, "host", str, self.host),
                field(gpu, "uuid", str, ""),
                field(gpu, "name", str, ""),
                *(field(gpu, key, int, -1, bits=32) for key in _DEVICE_NUMBERS),
            )
            for gpu in each(values, "devices", dict)
        ]


class Interval(NamedTuple):
    """The latest entry for one window of tracing. A time that has not come yet is -1."""

    capture: int
    start_ns: int
    end_ns: int
    cost_ns: int
    #: Where its rows are.
    part: int
    offset: int
    bytes: int
    problem: str


class Source:
    """The chunks of one writer."""

    facts: Facts

    def __init__(self, path: Path, number: int) -> None:
        self.path = path
        self.id = f"{number:016x}"
        self.has_ended = False
        #: These map the source's ids to the index's. An entry whose chunk was lost is -1.
        self.name_ids, self.frame_ids, self.stack_ids = array("i"), array("i"), array("i")
        #: The places of the chunks of each kind.
        self.offsets: dict[str, array[int]] = defaultdict(lambda: array("q"))
        #: The place and the header of the latest chunk of each kind.
        self.snapshots: dict[str, tuple[int, Chunk]] = {}
        self.last_work_ns = -1
        #: How many rows it has besides its samples.
        self.rows = 0
        #: The columns of its samples, from the first chunk that is whole.
        self.metrics: list[str] | None = None
        self.parts = {0: path}
        self.values: dict[str, Any] = {}
        #: By index.
        self.intervals: dict[int, Interval] = {}

    def open_part(self, part: int) -> Iterator[tuple[Path, BinaryIO]]:
        """Yield the part's file, or nothing: a running job deletes its oldest parts."""
        with (
            contextlib.suppress(*[FileNotFoundError] * bool(part)),
            opened(path := self.parts[part]) as file,
        ):
            yield path, file


class Index:
    """Built in one pass over the files, without reading any rows."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self.sources: dict[int, Source] = {}
        self.names: dict[str, int] = {}
        self.stacks = StackReader()
        self.damage: dict[Path, set[int]] = defaultdict(set)
        self.files: list[Path] = []
        # Limits how many ids the files may skip. Each byte of a file allows one more.
        self._room_for_lost = 2**20
        for path in sorted(paths, key=part_number):
            if path.is_dir():
                self._add_folder(path)
            else:
                self._add_file(path, is_in_folder=False)

    @property
    def damaged(self) -> int:
        return sum(map(len, self.damage.values()))

    @property
    def notes(self) -> list[str]:
        return [
            f"{path} is cut off or damaged; its whole chunks were read." for path in self.damage
        ]

    def _add_folder(self, folder: Path) -> None:
        paths = recording_files(folder)
        if any(path.name.startswith(chunks.LAUNCHER_PREFIX) for path in paths):
            # What was exported or saved into a job's folder repeats the job's own rows.
            paths = [path for path in paths if part_number(path) or not _was_saved(path)]
        if not paths:
            raise FormatError(
                f"{folder} holds no recording: it has no {chunks.SUFFIX} files. Give the folder "
                "that `pynvmlx record` wrote."
            )
        # A running job deletes its oldest parts, and adds rows whose names we have not read.
        sizes = {}
        for path in filter(part_number, paths):
            with contextlib.suppress(FileNotFoundError):
                sizes[path] = path.stat().st_size
        own_files = list(itertools.filterfalse(part_number, paths))
        for number, path in enumerate(own_files):
            with progress.part(number, len(paths)):
                self._add_file(path, is_in_folder=True)
        first_files = {source.path for source in self.sources.values()}
        for number, (path, size) in enumerate(sizes.items(), len(own_files)):
            if (first := path.with_suffix("").with_suffix(chunks.SUFFIX)) not in first_files:
                self.damage[first].add(0)
                continue
            with contextlib.suppress(FileNotFoundError), progress.part(number, len(paths)):
                self._add_file(path, is_in_folder=True, size=size)

    def _add_file(self, path: Path, *, is_in_folder: bool, size: int = chunks.FOREVER) -> None:
        if path.exists() and not path.is_file():
            raise FormatError(f"{path} is not a regular file. Save the recording to one first.")
        with opened(path) as file:
            if chunks.is_recording(path, file):
                self.files.append(path)
                self._scan(path, file, size)
            elif is_in_folder:  # One lost file must not keep a job's others from opening.
                self.damage[path].add(0)
            else:
                raise FormatError(
                    f"it is {'not a pynvmlx recording' if path.stat().st_size else 'empty'}. "
                    "Give a .pnx file, or the folder that `pynvmlx record` wrote"
                )

    def _scan(self, path: Path, file: BinaryIO, size: int) -> None:
        own: dict[int, Source | None] = {}
        offset, part = 0, part_number(path)
        self._room_for_lost += os.fstat(file.fileno()).st_size
        for chunk in chunks.scan(file):
            if chunk is None:
                self.damage[path].add(offset)
                continue
            if (offset := chunk.offset) >= size:
                break
            if chunk.source not in own:
                own[chunk.source] = self.claim(path, chunk.source)
            if source := own[chunk.source]:
                self.take(source, part, file, chunk)
        for source in filter(None, own.values()):
            source.facts = Facts(source.values)
            if source.facts.role == "file" and not source.has_ended:
                self.damage[path].add(offset)

    def claim(self, path: Path, number: int) -> Source | None:
        """Return None if an earlier file has these chunks, and this one is a copy."""
        source, part = self.sources.get(number), part_number(path)
        if source is None and part:
            raise FormatError("it holds only a part of a recording. Give the whole folder")
        if source is None:
            source = self.sources[number] = Source(path, number)
        elif part in source.parts:
            return None
        source.parts[part] = path
        return source

    def take(self, source: Source, part: int, file: BinaryIO, chunk: Chunk) -> None:
        kind, place = chunk.kind, chunk.offset + (part << PART_SHIFT)
        if kind not in _NOT_ROWS:
            source.offsets[kind].append(place)
            if kind in tables.WORK and source.last_work_ns < chunk.last_ns < chunks.FOREVER:
                source.last_work_ns = chunk.last_ns
            if kind != "samples":
                source.rows += chunk.rows
            elif source.metrics is None:
                self._take_body(source, part, file, chunk)
        elif kind == "end":
            source.has_ended = True
        elif kind in SNAPSHOTS:
            source.snapshots[kind] = place, chunk
        else:
            self._take_body(source, part, file, chunk)

    def _take_body(self, source: Source, part: int, file: BinaryIO, chunk: Chunk) -> None:
        kind = chunk.kind
        if (body := chunks.body(file, chunk)) is None:
            self.damage[source.parts[part]].add(chunk.offset)
        elif kind == "samples":
            source.metrics = columns.float_columns(body)
        elif kind == "facts":
            values = chunks.from_json(body)
            if "part_start_ns" in values:  # The earlier parts may have been deleted.
                source.values.setdefault("kept_from_ns", values["part_start_ns"])
            source.values.update(values)
        elif kind == "interval":
            values = chunks.from_json(body)
            capture = field(values, "capture", int, -1, bits=32)
            numbers = (field(values, key, int, -1) for key in Interval._fields[1:-1])
            entry = Interval._make((capture, *numbers, field(values, "problem", str, "")))
            source.intervals[field(values, "index", int, 0)] = entry
        elif kind == "symbols":
            self.stacks.take_symbols(body)
        else:
            self._take_list(source, kind, chunks.from_json(body))

    def _skip_lost(self, kind: str, listed: dict[str, Any], ids: "array[int]", least: int) -> int:
        """Return the id of the chunk's first entry, and pad `ids` with -1 up to it."""
        first: int = field(listed, "first", int, 0)
        self._room_for_lost -= max(first - len(ids), 0)
        if first < least or self._room_for_lost < 0:
            raise FormatError(f"its {kind} claim to begin at number {first:,}")
        ids.extend(array("i", [-1]) * (first - len(ids)))
        return first

    def _take_list(self, source: Source, kind: str, listed: dict[str, Any]) -> None:
        if kind == "names":
            first = self._skip_lost(kind, listed, source.name_ids, 0)
            ids = [self.names.setdefault(name, len(self.names)) for name in each(listed, kind, str)]
            source.name_ids[first : first + len(ids)] = array("i", ids)
        elif kind == "frames":
            self._skip_lost(kind, listed, source.frame_ids, len(source.frame_ids))
            self.stacks.take_frames(listed, source.frame_ids)
        else:
            self._skip_lost(kind, listed, source.stack_ids, len(source.stack_ids))
            self.stacks.take_stacks(listed, source.frame_ids, source.stack_ids)
