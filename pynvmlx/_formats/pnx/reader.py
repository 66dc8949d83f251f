"""Read a recording: all of it, or in batches."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np

from pynvmlx._base.formatting import as_runs
from pynvmlx._formats.pnx import memory, metadata
from pynvmlx._formats.pnx.chunks import FOREVER
from pynvmlx._formats.pnx.rows import RowFilter, RowReader, sort
from pynvmlx._formats.pnx.sources import Index, Source
from pynvmlx._model import schema
from pynvmlx._model.batches import ALL_TIME, OF_A_PROCESS, Window, with_rows
from pynvmlx._model.samples import counters_of, interval_starts, metrics_of
from pynvmlx._model.tables import DTYPES, WORK, Table, Tables, empty, name_array, sample_dtype
from pynvmlx._symbols import Symbols
from pynvmlx._symbols.stack_tree import NamedStacks

_LOST_NAME = "(name lost)"
_GAPS = "Some stacks or frames are missing from the recording, so some time has no line."
_ROWS_IN_A_BATCH = 2**19
_LONGEST_PERIOD_NS = 60 * 10**9


def _choose(processes: Sequence[Source], ranks: Collection[int]) -> list[Source]:
    chosen = [process for process in processes if process.facts.rank in ranks]
    if not chosen:
        present = {process.facts.rank for process in processes} - {-1}
        has = f"Its ranks are {as_runs(present)}" if present else "It has no ranks"
        raise ValueError(f"None of those ranks is in the recording. {has}.")
    return chosen


def _window(span: tuple[int, int], start_ns: int | None, end_ns: int | None) -> RowFilter:
    origin, last = span
    if start_ns and origin + start_ns > last:
        raise ValueError(
            f"start is {start_ns / 1e9:g} s, but the recording lasts {(last - origin) / 1e9:g} s"
        )
    return RowFilter(
        ends_from=origin + start_ns if start_ns else -FOREVER,
        starts_before=FOREVER if end_ns is None else min(origin + end_ns, FOREVER),
    )


def _with_open(ranges: Table, still_open: Table) -> Table:
    """Add the open ranges. A file that was cut may list a range both as closed and as open."""
    if len(still_open) == 0:
        return ranges
    keys = ["process", "id"]
    closed = set(ranges[np.isin(ranges["id"], still_open["id"])][keys].tolist())
    is_open = [key not in closed for key in still_open[keys].tolist()]
    return np.concatenate([ranges, still_open[is_open]])


def _overlapping(samples: Table, window: RowFilter) -> Table:
    """A hardware counter covers the interval before its timestamp. Other metrics are instants."""
    is_inside, counters = window.holds(samples), counters_of(samples)
    overlaps = samples["time_ns"] > window.ends_from
    overlaps &= interval_starts(samples) < window.starts_before
    for metric in metrics_of(samples):
        samples[metric][~(overlaps if metric in counters else is_inside)] = np.nan
    return samples[is_inside | overlaps]


class Recording:
    """The `Batches` of .pnx files. `start_ns` and `end_ns` count from the recording's start."""

    def __init__(
        self,
        paths: Iterable[Path] | Index,
        ranks: Collection[int] | None = None,
        start_ns: int | None = None,
        end_ns: int | None = None,
        gpu_keys: metadata.GpuKeys | None = None,
        capture: int | None = None,
    ) -> None:
        self.index = index = paths if isinstance(paths, Index) else Index(paths)
        files, everyone, launchers = (
            metadata.in_order(index.sources.values(), role)
            for role in ("file", "process", "launcher")
        )
        self._processes = everyone if ranks is None else _choose(everyone, ranks)
        self._window = _window(metadata.whole_span(files + everyone), start_ns, end_ns)
        #: The ranks of a capture begin and end it at different times.
        self._spans = {} if capture is None else metadata.of_capture(self._processes, capture)
        if self._spans:
            self._processes, (starts, ends) = (
                list(self._spans),
                zip(*self._spans.values(), strict=True),
            )
            self._window = RowFilter(min(starts), max(ends))
        limits = self._window.ends_from, self._window.starts_before
        devices, devices_of = metadata.device_table(files + everyone, gpu_keys or {})
        processes = metadata.process_table(self._processes)
        for column in "start_ns", "end_ns":
            processes[column] = np.clip(processes[column], *limits)
            if self._spans:
                processes[column] = np.clip(processes[column], starts, ends)
        first, last = np.clip(metadata.whole_span(self._processes or files), *limits).tolist()
        names, lost_name = dict(index.names), -1
        # Names and parts are written apart, so a row may be ahead of its name.
        is_open = any(len(source.parts) > 1 and not source.has_ended for source in everyone)
        if index.damage or is_open or any(file.facts.losses["damaged"] for file in files):
            lost_name = names.setdefault(_LOST_NAME, len(names))
        keeps_source = all(source.facts.keeps_source for source in index.sources.values())
        self.symbols = Symbols(index.stacks.symbols, keeps_source=keeps_source)
        stacks = NamedStacks(self.symbols)
        stacks.add(list(index.stacks.tree.frames), index.stacks.tree.stacks)
        self._rows = RowReader(index, devices_of, lost_name, stacks.numbering())
        self._memory = memory.MemoryReader(self._rows, self._window)
        self._metadata = Tables(first, last, names=name_array(list(names)))
        self._metadata.rows.update(stacks.tree.tables(), processes=processes, devices=devices)
        self._metadata.rows["intervals"] = metadata.interval_table(self._processes, processes)
        self._metadata.job = metadata.job(launchers)
        self._metadata.window = metadata.window(self._processes or files, limits)
        self._metadata.world_size = max((s.facts.world_size for s in files + everyone), default=-1)
        chosen = metadata.files_of(files, everyone, self._processes) + self._processes
        self._metadata.losses = metadata.losses(chosen)
        if capture is not None:  # What became of a process after it is no loss of the capture's.
            self._metadata.losses["cut_short"] = sum(
                not source.has_ended and own.capture == capture and own.end_ns < 0
                for source in self._processes
                for own in source.intervals.values()
            )
        self._notes = metadata.selection_notes(ranks, self._processes, start_ns, end_ns)
        self._notes += metadata.unseen_notes(self._metadata)
        self._notes += [note for source in chosen for note in source.facts.notes]
        self._notes += metadata.missing_ranks(everyone) + index.stacks.notes + self.symbols.notes

        # The rank that sampled a GPU need not be among those chosen.
        hosts = {process.facts.host for process in self._processes}
        self._samplers: dict[int, list[Source]] = defaultdict(list)
        metrics: dict[str, None] = {}
        for source in files + everyone:
            if "samples" in source.offsets:
                metrics |= dict.fromkeys(source.metrics or ())
                for device in dict.fromkeys(devices_of[source.id]):
                    if (ranks is None and capture is None) or devices["host"][device] in hosts:
                        self._samplers[device].append(source)
        wanted = [name for name in metrics if name not in ("", "time_ns", "device")]
        self._metadata.rows["samples"] = np.empty(0, sample_dtype(wanted))
        self._last_samples: tuple[Source, Table] | None = None

    @property
    def metadata(self) -> Tables:
        losses = dict(self._metadata.losses)
        losses["damaged"] += self.index.damaged
        notes = self._notes + self.index.notes
        if self.index.stacks.has_gaps:
            losses["damaged"] = losses["damaged"] or 1  # Damage already counted explains them.
            notes.append(_GAPS)
        return dataclasses.replace(self._metadata, losses=losses, notes=metadata.limit_notes(notes))

    @property
    def files(self) -> list[Path]:
        return self.index.files

    def adopt(self, rows: Table) -> None:
        """Renumber the processes, GPUs and stacks of events stored outside this attachment."""
        numbers = {source: number for number, source in enumerate(self._processes)}
        written = [numbers[source] for source in self.index.sources.values() if source in numbers]
        self._rows.adopt(rows, np.array([*written, -1], np.int32), self._processes[:1])

    def cuts(self, processes: Sequence[int]) -> list[int]:
        self._rows.forget()
        sources = [self._processes[process] for process in processes]
        if sum(source.rows for source in sources) < _ROWS_IN_A_BATCH:
            return []  # This saves reading their headers before the work is split among cores.
        found = [self._rows.extents(s, kind) for s in sources for kind in OF_A_PROCESS]
        extents = np.concatenate(found, dtype=found[0].dtype)  # Finding the dtype is slow.
        extents = sort(extents[self._window.touches(extents)], "first_ns")
        windows = (np.cumsum(extents["rows"]) - extents["rows"]) // _ROWS_IN_A_BATCH
        return sorted(set(extents["first_ns"][1:][np.diff(windows) > 0].tolist()))

    def of_process(self, process: int, window: Window = ALL_TIME) -> Tables:
        rows, other_ranges = self._rows_of([process], window)
        if window == ALL_TIME:
            self._rows.forget()
        return with_rows(self.metadata, process, rows, other_ranges)

    def table_of(self, process: int, name: str) -> Table:
        """One table of one process, as it is stored."""
        rows = self._rows.read(
            [(process, self._processes[process])], name, DTYPES[name], self._window
        )
        return sort(rows, schema.RECORDED[name].time_column)

    def samples_of(self, device: int) -> Table:
        runs = [self._samples(source) for source in self._samplers.get(device, ())]
        runs = [own for run in runs if len(own := run[run["device"] == device])]
        kept: list[Table] = []
        for run in sorted(runs, key=lambda run: run["time_ns"][0]):
            if kept:  # Another process took over, or one in another container sampled it too.
                run = run[run["time_ns"] > kept[-1]["time_ns"][-1]]
                if len(run) and "energy" in (run.dtype.names or ()):
                    so_far = np.fmax.reduce(kept[-1]["energy"], initial=0)
                    run["energy"] = run["energy"] - np.fmin.reduce(run["energy"]) + so_far
            if len(run):
                kept.append(run)
        samples = np.concatenate([self._metadata.rows["samples"], *kept])
        return _overlapping(samples, self._window) if counters_of(samples) else samples

    def whole(self) -> Tables:
        everyone = range(len(self._processes))
        if self._spans:
            parts = [self._rows_of([process], ALL_TIME) for process in everyone]
            other_ranges = np.concatenate([others for _, others in parts])
            rows = {name: np.concatenate([own[name] for own, _ in parts]) for name in OF_A_PROCESS}
            for name in rows.keys() - {"unfinished"}:
                sort(rows[name], schema.RECORDED[name].time_column)
        else:
            rows, other_ranges = self._rows_of(everyone, ALL_TIME)
        samples = [self._metadata.rows["samples"], *map(self.samples_of, sorted(self._samplers))]
        rows["samples"] = sort(np.concatenate(samples), "time_ns")
        tables = self.metadata
        return dataclasses.replace(tables, rows=tables.rows | rows, other_ranges=other_ranges)

    def _samples(self, source: Source) -> Table:
        if self._last_samples is None or self._last_samples[0] is not source:
            dtype = self._metadata.rows["samples"].dtype
            window = self._window
            if counters_of(self._metadata.rows["samples"]):
                window = RowFilter(
                    max(window.ends_from - _LONGEST_PERIOD_NS, -FOREVER),
                    min(window.starts_before + _LONGEST_PERIOD_NS, FOREVER),
                )
            rows = self._rows.read([(-1, source)], "samples", dtype, window)
            self._rows.forget()
            self._last_samples = source, sort(rows, "time_ns")
        return self._last_samples[1]

    def _rows_of(self, processes: Iterable[int], part: Window) -> tuple[dict[str, Table], Table]:
        sources = [(process, self._processes[process]) for process in processes]
        ends_from, starts_before = self._spans[sources[0][1]] if self._spans else self._window[:2]
        own = RowFilter(ends_from, min(starts_before, part[1]), starts_from=part[0])

        def read(kind: str, like: str, window: RowFilter = own) -> Table:
            return self._rows.read(sources, kind, DTYPES[like], window)

        rows = {
            name: sort(read(name, name), table.time_column)
            for name, table in schema.RECORDED.items()
            if name not in ("unfinished", "ranges", *memory.TABLES)  # These need more work.
        }
        # A process that had ended before the selection holds nothing in it.
        ends = self._metadata.rows["processes"]["end_ns"]
        held = [self._memory.read(n, s, own, is_alive=ends[n] > ends_from) for n, s in sources]
        for at, name in enumerate(memory.TABLES):
            rows[name] = sort(
                np.concatenate([empty(name), *(both[at] for both in held)]), "time_ns"
            )
        samples = rows["stack_samples"]  # One row may cover hours with the same stack.
        for column in "start_ns", "end_ns":
            samples[column] = np.clip(samples[column], ends_from, starts_before)
        kinds = ("unfinished", "waiting") if part[0] == -FOREVER else ()
        unfinished = [read(kind, "kernels", RowFilter(ends_from, starts_before)) for kind in kinds]
        unfinished.append(empty("unfinished"))
        rows["unfinished"] = sort(np.concatenate(unfinished), "process", "correlation")

        # Work belongs to the ranges that were open at its launch, which may lie outside.
        first, last = max(own.ends_from, own.starts_from), own.starts_before
        for name in (*WORK, "unfinished") if own != RowFilter() else ():
            launches = rows[name]["launch_ns"]
            first = int(launches.min(initial=first, where=launches >= 0))
            last = int(launches.max(initial=last - 1)) + 1
        wider = RowFilter(first, min(last, FOREVER))
        ranges = _with_open(read("ranges", "ranges", wider), read("open_ranges", "ranges", wider))
        is_own = own.holds(sort(ranges, "start_ns"))
        rows["ranges"] = ranges if is_own.all() else ranges[is_own]
        return rows, np.concatenate([read("other_ranges", "ranges", RowFilter()), ranges[~is_own]])
