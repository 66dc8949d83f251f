"""Write tables as one .pnx file."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np

from pynvmlx._formats.pnx import chunks, columns, frames
from pynvmlx._formats.writers.shared.flat import split_rows, windows_of
from pynvmlx._model.batches import OF_A_PROCESS, Batches
from pynvmlx._model.frames import Frame
from pynvmlx._model.intervals import intervals_of
from pynvmlx._model.tables import Names, Table, Tables

_ROWS_A_CHUNK = 2**14
_CHARACTERS_A_CHUNK = 2**20


def _row_chunks(kind: str, source: int, table: Table) -> Iterator[bytes]:
    for rows in split_rows(table, _ROWS_A_CHUNK):
        starts, ends = columns.extents(rows)
        span = int(starts.min()), int(ends.max())
        yield chunks.pack(kind, source, columns.encode(rows), len(rows), span)


def _name_chunks(source: int, names: Names) -> Iterator[bytes]:
    for part in chunks.split((len(name) + 1 for name in names), _CHARACTERS_A_CHUNK):
        listed = {"first": part.start, "names": names[part].tolist()}
        yield chunks.pack_object("names", source, listed)


def _stack_chunks(source: int, stacks: Table) -> Iterator[bytes]:
    for first in range(0, len(stacks), _ROWS_A_CHUNK):
        rows = stacks[first : first + _ROWS_A_CHUNK]
        listed = {"parents": rows["parent"].tolist(), "frames": rows["frame"].tolist()}
        yield chunks.pack_object("stacks", source, {"first": first, **listed})


def _as_objects(table: Table) -> list[dict[str, Any]]:
    return [dict(zip(table.dtype.names or (), row, strict=True)) for row in table.tolist()]


class Writer:
    """Writes one .pnx file. Call `add` for each process to include, and then `finish`."""

    def __init__(self, batches: Batches, file: BinaryIO, *, keeps_source: bool = True) -> None:
        self._batches, self._file, self._owner = batches, file, chunks.new_source()
        owner, metadata = self._owner, batches.metadata
        self._window = dict(zip(("window_start_ns", "window_end_ns"), metadata.window, strict=True))
        facts = {"role": "file", "start_ns": metadata.start_ns, "end_ns": metadata.end_ns}
        devices = _as_objects(metadata.rows["devices"])
        facts |= {"devices": devices, "world_size": metadata.world_size}
        file.write(chunks.FILE_HEADER + chunks.pack_object("facts", owner, facts | self._window))
        file.writelines(_name_chunks(owner, metadata.names))
        own_frames = [Frame(*row) for row in metadata.rows["frames"].tolist()]
        if not keeps_source:
            own_frames = [frame._replace(source=None) for frame in own_frames]
        file.writelines(frames.frame_chunks(owner, own_frames))
        file.writelines(_stack_chunks(owner, metadata.rows["stacks"]))
        if job := metadata.job:
            launcher = chunks.new_source()
            about: dict[str, Any] = {"role": "launcher", "command": job.command, "flags": job.flags}
            about |= {"wall_ns": job.wall_ns, "partial": job.is_partial}
            about |= {"status": job.status, "failed_rank": job.failed_rank}
            about["interrupted"] = job.was_interrupted
            file.write(chunks.pack_object("facts", launcher, about) + chunks.pack_end(launcher))

    def add(self, process: int) -> None:
        for _ in self.add_except(process, ()):
            pass

    def add_except(self, process: int, tables: Collection[str]) -> Iterator[Tables]:
        """Write all but `tables`. Yield each batch, so that the caller can write those itself."""
        source, file = chunks.new_source(), self._file
        (facts,) = _as_objects(self._batches.metadata.rows["processes"][process : process + 1])
        has_ended, visible = facts.pop("ended_cleanly"), facts.pop("visible_devices")
        facts["environment"] = {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}
        facts |= {"role": "process", "borrows_from": f"{self._owner:016x}"}
        if facts["start_ns"] == facts["end_ns"] == facts["cuda_ns"]:  # It was never traced.
            facts["start_ns"] = facts["end_ns"] = -1
        intervals = _as_objects(intervals_of(self._batches.metadata, process))
        facts |= {"has_windows": 1} if intervals else {}
        file.write(chunks.pack_object("facts", source, facts | self._window))
        for index, entry in enumerate(intervals):
            del entry["process"]
            file.write(chunks.pack_object("interval", source, entry | {"index": index}))
        own_ids, others = [], []
        for batch in windows_of(self._batches, process):
            for kind in OF_A_PROCESS:
                if kind not in tables:
                    file.writelines(_row_chunks(kind, source, batch.rows[kind]))
            own_ids.append(batch.rows["ranges"]["id"].copy())
            others.append(batch.other_ranges)
            yield batch
        # A batch's `other_ranges` may also be in another batch, as either kind of range.
        outside = np.concatenate(others)
        outside = outside[np.sort(np.unique(outside["id"], return_index=True)[1])]
        outside = outside[~np.isin(outside["id"], np.concatenate(own_ids))]
        file.writelines(_row_chunks("other_ranges", source, outside))
        if has_ended:
            file.write(chunks.pack_end(source))

    def finish(self, sampled: Iterable[int] | None = None) -> None:
        """Write the samples of the `sampled` GPUs (by default all), the losses and the notes."""
        batches, file, owner = self._batches, self._file, self._owner
        for device in range(len(batches.metadata.rows["devices"])) if sampled is None else sampled:
            file.writelines(_row_chunks("samples", owner, batches.samples_of(device)))
        metadata = batches.metadata  # Only now is all damage known.
        # A process that was cut short is recognized by its missing end.
        closing = {"losses": metadata.losses | {"cut_short": 0}, "notes": metadata.notes}
        file.write(chunks.pack_object("facts", owner, closing) + chunks.pack_end(owner))


def write(batches: Batches, file: BinaryIO) -> None:
    writer = Writer(batches, file)
    for process in range(len(batches.metadata.rows["processes"])):
        writer.add(process)
    writer.finish()
