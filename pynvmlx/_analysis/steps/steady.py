"""Cut a job's batches down to the part that is judged."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.steps.finder import Steps
from pynvmlx._analysis.steps.judged import Judged
from pynvmlx._analysis.summary.scan import Batch
from pynvmlx._model import schema
from pynvmlx._model.arrays import NEVER, Integers
from pynvmlx._model.batches import ALL_TIME, Batches, Window
from pynvmlx._model.tables import WORK, Table, Tables

_KEPT_WHOLE = "unfinished", "pc_samples", "memory_totals", "memory_by_stack"
_CUT = tuple(name for name in schema.RECORDED if name not in _KEPT_WHOLE)


def _keeping(
    tables: Tables, names: Iterable[str], is_kept: Callable[[Table, Integers], NDArray[np.bool_]]
) -> Tables:
    """`is_kept` gets the rows of each named table, and their times."""
    rows, other_ranges = dict(tables.rows), tables.other_ranges
    for name in names:
        own = rows[name]
        if (kept := is_kept(own, own[schema.RECORDED[name].time_column])).all():
            continue
        rows[name] = own.compress(kept)
        if name == "ranges":  # An epoch's range may still own the work.
            other_ranges = np.concatenate([other_ranges, own[~kept]])
    return dataclasses.replace(tables, rows=rows, other_ranges=other_ranges)


def _cut_at(samples: Table, changes: Integers) -> Table:
    """A thread that stays at one place has one row for all that time, which may be many steps."""
    firsts = np.searchsorted(changes, samples["start_ns"], "right")
    counts = (np.searchsorted(changes, samples["end_ns"]) - firsts).clip(0) + 1
    pieces = np.repeat(samples, counts)
    after = np.arange(len(pieces)) + np.repeat(firsts - (np.cumsum(counts) - counts), counts)
    edges = np.concatenate([[-NEVER], changes, [NEVER]])
    pieces["start_ns"] = np.maximum(pieces["start_ns"], edges[after])
    pieces["end_ns"] = np.minimum(pieces["end_ns"], edges[after + 1])
    return pieces[np.argsort(pieces["start_ns"], kind="stable")]


def _launched_in(tables: Tables, judged: Judged, bounds: Window = ALL_TIME) -> Tables:
    """All rows were launched, or else begin, within `bounds`."""
    is_judged = np.concatenate([[False], judged.is_judged, [False]])
    changes = judged.edges[is_judged[1:] != is_judged[:-1]]

    def is_kept(rows: Table, times: Integers) -> NDArray[np.bool_]:
        if "launch_ns" in (rows.dtype.names or ()):
            times = np.where(rows["launch_ns"] < 0, times, rows["launch_ns"])
        return np.asarray(np.searchsorted(changes, times, "right") % 2 == 1)

    samples = {"stack_samples": _cut_at(tables.rows["stack_samples"], changes)}
    first, last = np.searchsorted(changes, bounds, "right")
    # If all rows lie in one judged span, only a stack sample can reach out of it.
    names = samples if first == last and first % 2 == 1 else _CUT
    return _keeping(dataclasses.replace(tables, rows=tables.rows | samples), names, is_kept)


def _with_tables(batch: Batch, tables: Tables) -> Batch:
    cut = dataclasses.replace(batch, tables=tables)
    if all(tables.rows[name] is batch.tables.rows[name] for name in WORK):
        cut.work = batch.work
    return cut


def launched_in(batch: Batch, judged: Judged) -> Batch:
    """Keep the work that was launched in the judged part, and the host's rows that begin in it."""
    times, (start, end) = batch.work.launch_ns, batch.window
    bounds = int(times.min(initial=start, where=times >= 0)), int(times.max(initial=end))
    return _with_tables(batch, _launched_in(batch.tables, judged, bounds))


def overlapping(batch: Batch, window: Window) -> Batch:
    """Keep all that happens in the window, whenever it was launched."""
    if window[0] <= batch.window[0] and batch.window[1] <= window[1]:
        return batch

    def is_kept(rows: Table, times: Integers) -> NDArray[np.bool_]:
        ends = rows["end_ns"] if "end_ns" in (rows.dtype.names or ()) else times
        return np.asarray((times < window[1]) & ((ends >= window[0]) | (ends < 0)))

    return _with_tables(batch, _keeping(batch.tables, _CUT, is_kept))


class Steady:
    """Wraps batches. A process that has no part to judge keeps what falls in that of its host.

    With `keeps_between`, it keeps the other steps among the steady ones, which would look idle.
    """

    def __init__(self, batches: Batches, steps: Steps, *, keeps_between: bool = False) -> None:
        self._batches, self._judged = batches, dict(steps.judged)
        self._processes = batches.metadata.rows["processes"].copy()
        for number, judged in steps.judged.items():
            row = self._processes[number]
            row["start_ns"], row["end_ns"] = np.clip(judged.span, row["start_ns"], row["end_ns"])
            if keeps_between:
                first, last = np.flatnonzero(judged.is_judged)[[0, -1]]
                self._judged[number] = Judged.between(judged.edges[[first, last + 1]], judged.span)
        hosts, own = self._processes["host"], self._processes[list(steps.judged)]
        self._windows = {
            host: (own["start_ns"][is_here].min(), own["end_ns"][is_here].max())
            for host in set(own["host"])
            if (is_here := own["host"] == host).any()
        }
        for host, window in self._windows.items():
            for column in "start_ns", "end_ns":
                times = self._processes[column]
                times[hosts == host] = np.clip(times[hosts == host], *window)

    def _with_processes(self, tables: Tables) -> Tables:
        return dataclasses.replace(tables, rows=tables.rows | {"processes": self._processes})

    @property
    def metadata(self) -> Tables:
        return self._with_processes(self._batches.metadata)

    def cuts(self, processes: Sequence[int]) -> list[int]:
        return self._batches.cuts(processes)

    def of_process(self, process: int, window: Window = ALL_TIME) -> Tables:
        tables = self._with_processes(self._batches.of_process(process, window))
        tables.start_ns, tables.end_ns = self._processes[["start_ns", "end_ns"]][process].tolist()
        span = self._windows.get(self._processes["host"][process], ALL_TIME)
        beside = Judged.between(np.array(span), span)
        return _launched_in(tables, self._judged.get(process, beside))

    def samples_of(self, device: int) -> Table:
        samples = self._batches.samples_of(device)
        start, end = self._windows.get(self.metadata.rows["devices"]["host"][device], ALL_TIME)
        own: Table = samples[(start <= samples["time_ns"]) & (samples["time_ns"] <= end)]
        return own
