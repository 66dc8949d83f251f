"""Open recordings and other tools' files as one job."""

import contextlib
import dataclasses
import functools
import importlib
import shutil
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from pynvmlx._base import progress
from pynvmlx._base.errors import FormatError
from pynvmlx._formats import detect, full_disk
from pynvmlx._formats.job.folders import files_in, rank_in_name, ranks_by_name
from pynvmlx._formats.job.joining import Joiner
from pynvmlx._formats.job.logs import Logs
from pynvmlx._formats.pnx import metadata, writer
from pynvmlx._formats.pnx.reader import Recording
from pynvmlx._formats.readers import Reader
from pynvmlx._formats.readers.shared import unpacking
from pynvmlx._formats.readers.shared.request import LogOptions, Request, UnrelatedFileError
from pynvmlx._model.batches import ALL_TIME, InMemory, Window
from pynvmlx._model.tables import Table, Tables


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        error.args = (f"{path} cannot be read: {error}.",)
        raise


def _read(reader: Reader, request: Request) -> Tables:
    module = importlib.import_module(f"pynvmlx._formats.readers.{reader.module}")
    tables: Tables = module.read(request)
    return tables


class OneFile(InMemory):
    """A job that consists of a single file of another tool, held in memory."""

    def __init__(self, path: Path, tables: Tables) -> None:
        super().__init__(tables)
        self.files, self._tables = [path], tables

    def whole(self) -> Tables:
        return self._tables


class Converted:
    """Converts each file to a temporary .pnx (a part), so only one is in memory at a time.

    The .pnx reader then merges their names, GPUs and stacks, and selects ranks and times.
    """

    _recording: Recording

    def __init__(self, log: LogOptions, ranks: Collection[int] | None, *, reads_all: bool) -> None:
        self._log, self._ranks, self._joiner = log, None if reads_all else ranks, Joiner(ranks)
        with full_disk.naming_the_temporary_folder():
            self._folder = Path(tempfile.mkdtemp(prefix="pynvmlx-"))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        self._parts: list[Path] = []
        self._logs: list[tuple[Path, Tables]] = []
        self._notes: list[str] = []
        self._damaged = 0
        self.files: list[Path] = []

    def _next_part(self) -> Path:
        return self._folder / f"{len(self._parts)}.pnx"

    def _add_part(self, fill: Callable[[BinaryIO], None]) -> None:
        part = self._next_part()
        with full_disk.naming_the_temporary_folder(), part.open("wb") as file:
            fill(file)
        self._parts.append(part)

    def _write(self, tables: Tables) -> None:
        self._add_part(functools.partial(writer.write, InMemory(tables)))

    def add(self, path: Path, rank: int, *, is_alone: bool, is_in_folder: bool = False) -> None:
        if path.is_dir():
            self._parts.append(path)
            return
        with _naming(path):
            if reader := detect.reader_for(path):
                request = Request(path, self._log, is_alone, rank_in_name(path), self._ranks)
                tables = _read(reader, request)
                if reader.is_log:
                    self._logs.append((path, tables))
                elif is_in_folder and (original := self._joiner.original_of(path, tables, rank)):
                    note = f"{path} repeats the kernels of {original}, and is left out."
                    self._notes.append(note)
                else:
                    self._joiner.add_profile(path, self._next_part(), tables, rank)
                    self._write(tables)
            elif unpacking.is_gzipped(path):
                self._add_part(functools.partial(unpacking.unpack, path))
            else:
                self._parts.append(path)
        self.files.append(path)

    def _add_logs(self) -> None:
        others = Tables()
        if self._logs and self._parts:
            others = Recording(self._parts, gpu_keys=self._joiner.gpu_keys).metadata
        logs = Logs(others, self._joiner, len(self._logs))
        for path, log in self._logs:
            logs.add(path, self._next_part(), log)
            self._write(log)
        self._logs.clear()

    def add_all(self, folder: Path, ranks: dict[Path, int], *, is_alone: bool) -> None:
        """Add a folder's files. An unreadable one gives a note, and the others still open."""
        errors: list[FormatError] = []
        for number, (path, rank) in enumerate(ranks.items()):
            try:
                with progress.part(number, len(ranks)):
                    self.add(path, rank, is_alone=is_alone and len(ranks) == 1, is_in_folder=True)
            except FormatError as error:
                errors.append(error.with_traceback(None))
        damage = [str(error) for error in errors if not isinstance(error, UnrelatedFileError)]
        if len(errors) == len(ranks):
            raise FormatError(f"{folder} holds no recording. {[*damage, errors[0]][0]}")
        self._notes += damage + [str(e) for e in errors if isinstance(e, UnrelatedFileError)]
        self._damaged += len(damage)

    def choose(
        self, ranks: Collection[int] | None, start_ns: int | None, end_ns: int | None
    ) -> None:
        self._add_logs()
        self._recording = Recording(self._parts, ranks, start_ns, end_ns, self._joiner.gpu_keys)
        own = (path for path in self._recording.files if path.parent != self._folder)
        self.files = list(dict.fromkeys([*self.files, *own]))

    def _with_problems(self, tables: Tables) -> Tables:
        losses = tables.losses | {"damaged": tables.losses["damaged"] + self._damaged}
        notes = tables.notes + metadata.limit_notes(self._notes)
        return dataclasses.replace(tables, losses=losses, notes=notes)

    @property
    def metadata(self) -> Tables:
        return self._with_problems(self._recording.metadata)

    def cuts(self, processes: Sequence[int]) -> list[int]:
        return self._recording.cuts(processes)

    def of_process(self, process: int, window: Window = ALL_TIME) -> Tables:
        return self._with_problems(self._recording.of_process(process, window))

    def samples_of(self, device: int) -> Table:
        return self._recording.samples_of(device)

    def whole(self) -> Tables:
        return self._with_problems(self._recording.whole())


def _is_ours(path: Path) -> bool:
    with _naming(path):
        return detect.reader_for(path) is None and not unpacking.is_gzipped(path)


def open_job(
    paths: list[Path],
    ranks: Collection[int] | None,
    start_ns: int | None,
    end_ns: int | None,
    log: LogOptions,
    capture: int | None = None,
) -> Recording | OneFile | Converted:
    folders = {path: files_in(path) for path in paths if path.is_dir()}
    files = [path for path in paths if path not in folders]
    if not any(folders.values()) and all(map(_is_ours, files)):
        return Recording(paths, ranks, start_ns, end_ns, capture=capture)
    if capture is not None:
        raise ValueError("Only a recording of `pynvmlx record` has captures to choose from.")
    rank_of = ranks_by_name(
        list(dict.fromkeys(each for path in paths for each in folders.get(path) or [path]))
    )
    is_whole = start_ns is None and end_ns is None
    if len(paths) == len(files) == 1 and ranks is None and is_whole:
        with _naming(path := files[0]):
            if reader := detect.reader_for(path):
                return OneFile(path, _read(reader, Request(path, log, rank=rank_of[path])))
    # `start` and `end` count from the earliest start of all ranks, so they need every rank read.
    job = Converted(log, ranks, reads_all=not is_whole)
    seen: set[Path] = set()
    for path in paths:
        new = {p: rank_of[p] for p in folders.get(path) or [path] if p.resolve() not in seen}
        seen.update(each.resolve() for each in new)
        if new and folders.get(path):
            job.add_all(path, new, is_alone=len(paths) == 1)
        elif new:
            job.add(path, rank_of[path], is_alone=len(paths) == 1)
    job.choose(ranks, start_ns, end_ns)
    return job
