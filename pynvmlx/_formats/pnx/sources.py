"""Index a recording's files by source (writer): read the metadata, and locate the rows."""

import contextlib
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from pynvmlx._base import launchers
from pynvmlx._base.errors import FormatError
from pynvmlx._formats.pnx import chunks
from pynvmlx._formats.pnx.chunks import Chunk
from pynvmlx._formats.pnx.fields import each, field, mapping
from pynvmlx._formats.pnx.stacks import StackReader
from pynvmlx._model import losses, tables

#: Of these kinds only a source's last chunk counts, and only if the source has no end.
SNAPSHOTS = ("open_ranges", "waiting")
_METADATA_KINDS = ("facts", "names", "frames", "stacks", "symbols")
_DEVICE_NUMBERS = "nvml_index", "sm_count", "compute_major", "compute_minor"


@contextlib.contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    """Open the file, and add its path to any FormatError that is raised in the block."""
    with path.open("rb") as file:
        try:
            yield file
        except FormatError as error:
            raise FormatError(f"{path} cannot be read: {error}.") from None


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
        self.window: tuple[int, int] = (
            field(values, "window_start_ns", int, -chunks.FOREVER),
            field(values, "window_end_ns", int, chunks.FOREVER),
        )
        self.status: int | None = field(values, "status", int, None, bits=32)
        self.is_partial: bool = field(values, "partial", bool, False)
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


class Source:
    """The chunks of one writer."""

    facts: Facts

    def __init__(self, path: Path, number: int) -> None:
        self.path = path
        self.id = f"{number:016x}"
        self.has_ended = False
        #: These map the source's ids to the index's. An entry whose chunk was lost is -1.
        self.name_ids, self.frame_ids, self.stack_ids = array("i"), array("i"), array("i")
        self.offsets: dict[str, array[int]] = defaultdict(lambda: array("q"))
        self.snapshots: dict[str, Chunk] = {}
        self.last_work_ns = -1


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
        for path in paths:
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

    def body(self, path: Path, file: BinaryIO, chunk: Chunk) -> bytes | None:
        """Return None, and count the chunk as damaged, if its checksum is wrong."""
        body = chunks.body(file, chunk)
        if body is None:
            self.damage[path].add(chunk.offset)
        return body

    def _add_folder(self, folder: Path) -> None:
        # Hidden files are left by copying programs, such as the ._ files of macOS.
        paths = [p for p in folder.iterdir() if p.suffix == chunks.SUFFIX and p.name[0] != "."]
        paths = [path for path in paths if path.is_file()]
        if any(path.name.startswith(chunks.LAUNCHER_PREFIX) for path in paths):
            # What was exported or saved into a job's folder repeats the job's own rows.
            paths = [path for path in paths if not _was_saved(path)]
        if not paths:
            raise FormatError(
                f"{folder} holds no recording: it has no {chunks.SUFFIX} files. Give the folder "
                "that `pynvmlx record` wrote."
            )
        for path in sorted(paths):
            self._add_file(path, is_in_folder=True)

    def _add_file(self, path: Path, *, is_in_folder: bool) -> None:
        if path.exists() and not path.is_file():
            raise FormatError(f"{path} is not a regular file. Save the recording to one first.")
        with opened(path) as file:
            if chunks.is_recording(path, file):
                self.files.append(path)
                self._scan(path, file)
            elif is_in_folder:  # One lost file must not keep a job's others from opening.
                self.damage[path].add(0)
            else:
                raise FormatError(
                    f"it is {'not a pynvmlx recording' if path.stat().st_size else 'empty'}. "
                    "Give a .pnx file, or the folder that `pynvmlx record` wrote"
                )

    def _scan(self, path: Path, file: BinaryIO) -> None:
        facts_of: dict[int, dict[str, Any]] = {}
        offset = 0
        self._room_for_lost += path.stat().st_size
        for chunk in chunks.scan(file):
            if chunk is None:
                self.damage[path].add(offset)
                continue
            offset = chunk.offset
            if chunk.source not in self.sources:
                self.sources[chunk.source] = Source(path, chunk.source)
                facts_of[chunk.source] = {}
            if chunk.source in facts_of:  # Else an earlier file has it, and this one is a copy.
                self._take(self.sources[chunk.source], facts_of[chunk.source], file, chunk)
        for number, facts in facts_of.items():
            source = self.sources[number]
            source.facts = Facts(facts)
            if source.facts.role == "file" and not source.has_ended:
                self.damage[path].add(offset)

    def _take(self, source: Source, facts: dict[str, Any], file: BinaryIO, chunk: Chunk) -> None:
        if chunk.kind == "end":
            source.has_ended = True
        elif chunk.kind in SNAPSHOTS:
            source.snapshots[chunk.kind] = chunk
        elif chunk.kind not in _METADATA_KINDS:
            source.offsets[chunk.kind].append(chunk.offset)
            if chunk.kind in tables.WORK and chunk.last_ns != chunks.FOREVER:
                source.last_work_ns = max(source.last_work_ns, chunk.last_ns)
        elif (body := self.body(source.path, file, chunk)) is None:
            pass
        elif chunk.kind == "facts":
            facts.update(chunks.from_json(body))
        elif chunk.kind == "symbols":
            self.stacks.take_symbols(body)
        else:
            self._take_list(source, chunk.kind, chunks.from_json(body))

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
