"""Read a recording's rows: all of them, or a piece at a time."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx import _pieces, _tables
from pynvmlx._errors import FormatError
from pynvmlx._formats.pnx import chunks, columns, outline
from pynvmlx._formats.pnx.chunks import Chunk
from pynvmlx._formats.pnx.sources import Index, Source, opened
from pynvmlx._tables import Table, Tables

Window = tuple[int, int]

_ALWAYS = -chunks.FOREVER, chunks.FOREVER
_DEVICE_COLUMNS = ("device", "src_device", "dst_device")
_LOST_NAME = "(name lost)"


def _renumber(column: NDArray[Any], numbers: NDArray[np.int32]) -> None:
    """The last of the `numbers` stands for all that are out of range."""
    column[:] = numbers[np.minimum(column.astype(np.uint64), len(numbers) - 1).astype(np.intp)]


def _overlaps(rows: Table, window: Window) -> NDArray[np.bool_]:
    starts, ends = columns.extents(rows)
    return (ends >= window[0]) & (starts < window[1])


def _sort(rows: Table, *keys: str) -> Table:
    """In place. Rows come nearly in order, so only those that are out of place are moved."""
    key = np.ascontiguousarray(rows[keys[0]])
    if len(keys) > 1 or (key[1:] < key[:-1]).any():
        order = np.lexsort([*(rows[name] for name in keys[:0:-1]), key])
        moved = np.flatnonzero(order != np.arange(len(order)))
        plain = rows.view(f"V{rows.itemsize}")
        plain[moved] = plain[order[moved]]
    return rows


class Recording:
    """A `Pieces` over files. `start_ns` and `end_ns` count from the start of the recording."""

    def __init__(
        self,
        paths: Iterable[Path],
        ranks: Collection[int] | None = None,
        start_ns: int | None = None,
        end_ns: int | None = None,
    ) -> None:
        self.index = index = Index(paths)
        files, everyone, launchers = (
            outline.in_order(index.sources.values(), role)
            for role in ("file", "process", "launcher")
        )
        self._by_id = {source.id: source for source in index.sources.values()}
        self._processes = everyone if ranks is None else self._choose(everyone, ranks)
        origin, end = outline.whole_span(files + everyone)
        self._window = (
            _ALWAYS[0] if start_ns is None else min(origin + start_ns, chunks.FOREVER),
            _ALWAYS[1] if end_ns is None else min(origin + end_ns, chunks.FOREVER),
        )
        if start_ns and origin + start_ns > end:
            raise ValueError(
                f"start is {start_ns / 1e9:g} s, but the recording lasts {(end - origin) / 1e9:g} s"
            )
        devices, self._devices_of = outline.device_table(files + everyone)
        processes = outline.process_table(self._processes)
        for column in "start_ns", "end_ns":
            processes[column] = np.clip(processes[column], *self._window)
        span = outline.whole_span(self._processes or files)
        first, last = (min(max(time, self._window[0]), self._window[1]) for time in span)
        names, self._lost_name = dict(index.names), -1
        if index.damage or any(file.facts.losses["damaged"] for file in files):
            self._lost_name = names.setdefault(_LOST_NAME, len(names))
        self._outline = Tables(first, last, names=_tables.name_array(list(names)))
        self._outline.rows.update(processes=processes, devices=devices)
        self._outline.job = outline.job(launchers)
        self._outline.losses = outline.losses(files + self._processes)
        self._notes = [note for source in files + self._processes for note in source.facts.notes]
        self._notes += outline.missing_ranks(everyone)

        # The rank that sampled a GPU need not be among those chosen.
        hosts = {process.facts.host for process in self._processes}
        self._samplers: dict[int, list[Source]] = defaultdict(list)
        metrics: dict[str, None] = {}
        for source in files + everyone:
            if "samples" in source.offsets:
                metrics |= dict.fromkeys(self._metrics_of(source))
                for device in dict.fromkeys(self._devices_of[source.id]):
                    if ranks is None or devices["host"][device] in hosts:
                        self._samplers[device].append(source)
        wanted = [name for name in metrics if name not in ("", "time_ns", "device")]
        self._outline.rows["samples"] = np.empty(0, _tables.sample_dtype(wanted))
        self._last_samples: tuple[Source, Table] | None = None

    @property
    def outline(self) -> Tables:
        losses = dict(self._outline.losses)
        losses["damaged"] += self.index.damaged
        notes = outline.fewest(self._notes + self.index.notes)
        return dataclasses.replace(self._outline, losses=losses, notes=notes)

    def of_process(self, process: int) -> Tables:
        rows, other_ranges = self._rows_of([process])
        return _pieces.with_rows(self.outline, process, rows, other_ranges)

    def samples_of(self, device: int) -> Table:
        runs = [self._samples(source) for source in self._samplers.get(device, ())]
        runs = [own for run in runs if len(own := run[run["device"] == device])]
        kept: list[Table] = []
        for run in sorted(runs, key=lambda run: run["time_ns"][0]):
            if kept:  # Another process took over, or one in another container sampled it too.
                run = run[run["time_ns"] > kept[-1]["time_ns"][-1]]
                if len(run) and "energy" in (run.dtype.names or ()):
                    so_far = np.fmax.reduce(kept[-1]["energy"], initial=0)
                    run["energy"] += so_far - np.fmin.reduce(run["energy"])
            kept += [run] * bool(len(run))
        return np.concatenate([self._outline.rows["samples"], *kept])

    def whole(self) -> Tables:
        rows, other_ranges = self._rows_of(range(len(self._processes)))
        samples = [self._outline.rows["samples"], *map(self.samples_of, sorted(self._samplers))]
        rows["samples"] = _sort(np.concatenate(samples), "time_ns")
        tables = self.outline
        return dataclasses.replace(tables, rows=tables.rows | rows, other_ranges=other_ranges)

    @staticmethod
    def _choose(processes: Sequence[Source], ranks: Collection[int]) -> list[Source]:
        chosen = [process for process in processes if process.facts.rank in ranks]
        if not chosen:
            present = {process.facts.rank for process in processes} - {-1}
            has = f"Its ranks are {outline.spelled(present)}" if present else "It has no ranks"
            raise ValueError(f"None of those ranks is in the recording. {has}.")
        return chosen

    def _metrics_of(self, source: Source) -> list[str]:
        with opened(source.path) as file:
            for offset in source.offsets["samples"]:
                chunk = chunks.header_at(file, offset)
                if chunk and (body := self.index.body(source.path, file, chunk)) is not None:
                    return columns.float_columns(body)
        return []

    def _samples(self, source: Source) -> Table:
        if self._last_samples is None or self._last_samples[0] is not source:
            dtype = self._outline.rows["samples"].dtype
            rows = self._read([(-1, source)], "samples", dtype, self._window)
            self._last_samples = source, _sort(rows, "time_ns")
        return self._last_samples[1]

    def _rows_of(self, processes: Iterable[int]) -> tuple[dict[str, Table], Table]:
        sources = [(process, self._processes[process]) for process in processes]

        def read(kind: str, like: str, window: Window = self._window) -> Table:
            return self._read(sources, kind, _tables.DTYPES[like], window)

        rows = {name: _sort(read(name, name), "start_ns") for name in (*_tables.WORK, "api")}
        rows["allocations"] = _sort(read("allocations", "allocations"), "time_ns")
        unfinished = np.concatenate([read(kind, "kernels") for kind in ("unfinished", "waiting")])
        rows["unfinished"] = _sort(unfinished, "process", "correlation")

        # Work in the window may belong to a range that had ended by then.
        earliest = self._window[0]
        if earliest != _ALWAYS[0]:
            for name in (*_tables.WORK, "unfinished"):
                launches = rows[name]["launch_ns"]
                earliest = int(launches.min(initial=earliest, where=launches >= 0))
        wider = earliest, self._window[1]
        ranges, still_open = read("ranges", "ranges", wider), read("open_ranges", "ranges", wider)
        if len(still_open):
            keys = ["process", "id"]
            rivals = ranges[np.isin(ranges["id"], still_open["id"])]
            closed = set(rivals[keys].tolist())
            is_open = [key not in closed for key in still_open[keys].tolist()]
            ranges = np.concatenate([ranges, still_open[is_open]])
        is_inside = _overlaps(_sort(ranges, "start_ns"), self._window)
        rows["ranges"] = ranges if is_inside.all() else ranges[is_inside]
        return rows, np.concatenate([read("other_ranges", "ranges", _ALWAYS), ranges[~is_inside]])

    def _chunks(self, source: Source, kind: str, window: Window) -> list[Chunk]:
        found: list[Chunk | None] = []
        if kind in source.snapshots and not source.has_ended:
            found = [source.snapshots[kind]]
        elif kind in source.offsets:
            with opened(source.path) as file:
                found = [chunks.header_at(file, offset) for offset in source.offsets[kind]]
        return [c for c in found if c and c.last_ns >= window[0] and c.first_ns < window[1]]

    def _read(
        self,
        sources: Sequence[tuple[int, Source]],
        kind: str,
        dtype: np.dtype[np.void],
        window: Window,
    ) -> Table:
        """The rows are decoded where they stay, so that they are never held twice."""
        plans = [(*entry, self._chunks(entry[1], kind, window)) for entry in sources]
        table = np.empty(sum(chunk.rows for *_, plan in plans for chunk in plan), dtype)
        count = 0
        for process, source, plan in plans:
            if not plan:
                continue
            numberings = self._numberings(source, dtype)
            with opened(source.path) as file:
                for chunk in plan:
                    if (body := self.index.body(source.path, file, chunk)) is None:
                        continue
                    rows = table[count : count + chunk.rows]
                    columns.decode(body, rows)
                    self._place_in_job(rows, process, numberings)
                    if chunk.first_ns < window[0] or chunk.last_ns >= window[1] != chunks.FOREVER:
                        rows = rows[_overlaps(rows, window)]
                        table[count : count + len(rows)] = rows
                    count += len(rows)
        return table[:count]

    def _numberings(self, source: Source, dtype: np.dtype[np.void]) -> dict[str, NDArray[np.int32]]:
        owner = self._by_id.get(source.facts.borrows_from or "", source)
        gpus = self._devices_of.get(owner.id, [])
        numberings = dict.fromkeys(_DEVICE_COLUMNS, np.array([*gpus, -1], np.int32))
        if not owner.facts.devices and gpus:  # Its list is lost, and one row stands for them all.
            numberings["device"] = np.array(gpus, np.int32)
        names = np.append(np.asarray(owner.name_ids, np.int32), np.int32(-1))
        numberings["name_id"] = np.where(names < 0, np.int32(self._lost_name), names)
        return {name: numberings[name] for name in dtype.names or () if name in numberings}

    def _place_in_job(
        self, rows: Table, process: int, numberings: dict[str, NDArray[np.int32]]
    ) -> None:
        if process >= 0:
            rows["process"] = process
        for column, numbers in numberings.items():
            _renumber(rows[column], numbers)
        if "name_id" in numberings and rows["name_id"].min(initial=0) < 0:
            raise FormatError("a row has a name that is not listed")
