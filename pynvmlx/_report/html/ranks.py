"""The steps of every rank, in a bounded number of columns, and how each rank ended."""

from typing import Any

import numpy as np

from pynvmlx._analysis.collectives.matching import count_ranks
from pynvmlx._analysis.steps.finder import StepFinder
from pynvmlx._analysis.summary.scan import Accumulator, Batch, Scan
from pynvmlx._model.arrays import run_starts
from pynvmlx._model.tables import Table
from pynvmlx._report.clocks import HostClocks
from pynvmlx._report.html.tracks import unfinished_times

#: Beyond this many steps, a column holds 2 of them, then 4 and so on. docs/page.md states it.
MAX_COLUMNS = 256
_SUMMED = "count", "wall_ns", "computing_ns", "kernels_ns", "busy_ns"
_CELL = np.dtype([(name, "i8") for name in ("start_ns", *_SUMMED)])


def _width(steps: int) -> int:
    """A power of two, so that a rank's columns can be joined again if another has more steps."""
    return 1 << (max(steps - 1, 0) // MAX_COLUMNS).bit_length()


def _binned(rows: Table, width: int) -> Table:
    firsts = run_starts((np.cumsum(rows["count"]) - rows["count"]) // width)
    cells = np.empty(len(firsts), _CELL)
    cells["start_ns"] = rows["start_ns"][firsts]
    for name in _SUMMED:
        cells[name] = np.add.reduceat(rows[name], firsts)
    # As in the table of steps, work that runs on into the next step does not overfill this one.
    for name in "computing_ns", "kernels_ns", "busy_ns":
        cells[name] = np.minimum(cells[name], cells["wall_ns"])
    return cells


class RankSteps(Accumulator):
    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        cells: dict[int, Table] = {}

        def keep(process: int, rows: Table) -> None:
            cells[process] = _binned(rows, _width(int(rows["count"].sum())))

        scan.accumulator(StepFinder).on_steps, self._cells = keep, cells
        self._working: set[int] = set()
        self._communicating: set[int] = set()
        #: Each process's earliest unfinished kernel: its launch, when it is drawn, its name, and
        #: whether it communicates.
        self._unfinished: dict[int, tuple[int, int, str, bool]] = {}

    def add(self, batch: Batch) -> None:
        process, rows = batch.process, batch.tables.rows["unfinished"]
        communicates = batch.communication.among(rows["name_id"])
        if len(batch.work.start_ns) or len(rows):
            self._working.add(process)
        if batch.work.communicates.any() or communicates.any():
            self._communicating.add(process)
        if len(rows):
            times, _ = unfinished_times(rows, batch.tables.end_ns)
            at = int(rows["launch_ns"].argmin())
            name = str(self.metadata.names[rows["name_id"][at]])
            first = int(rows["launch_ns"][at]), int(times[at]), name, bool(communicates[at])
            self._unfinished[process] = min(self._unfinished.get(process, first), first)

    def _shown(self) -> list[int]:
        """A rank's helpers inherit its number, and ranks that no launcher started have none."""
        ranks = self.metadata.rows["processes"]["rank"].tolist()
        shown = [p for p in self._working if ranks[p] >= 0 or p in self._communicating]
        without_work = set(ranks) - {ranks[process] for process in shown} - {-1}
        shown += [ranks.index(rank) for rank in without_work]
        return sorted(shown, key=lambda process: (ranks[process], process))

    def _end(self, process: int, origin: int) -> dict[str, Any]:
        kernel = None
        if process in self._unfinished:
            _, time_ns, name, communicates = self._unfinished[process]
            kernel = {"name": name, "time_ns": time_ns - origin, "communicates": communicates}
        end_ns = self.metadata.rows["processes"]["end_ns"][process]
        return {"end_ns": end_ns - origin, "kernel": kernel}

    def columns(self, clocks: HostClocks) -> dict[str, Any] | None:
        """None unless there are several ranks, with steps or an unfinished kernel."""
        shown, processes = self._shown(), self.metadata.rows["processes"]
        counts = [int(self._cells[p]["count"].sum()) for p in shown if p in self._cells]
        rank_count = count_ranks(processes["rank"][shown])
        if rank_count < 2 or not (counts or self._unfinished.keys() & shown):
            return None
        steps = max(counts, default=0)
        width = _width(steps)
        grid = np.zeros((len(shown), -(-steps // width)), _CELL)
        origins = [clocks.origin_on(processes["host"][process]) for process in shown]
        for row, process, origin in zip(grid, shown, origins, strict=True):
            if process in self._cells:
                own = _binned(self._cells[process], width)
                own["start_ns"] -= origin
                row[: len(own)] = own
        return {
            "processes": np.array(shown),
            "width": width,
            "columns": grid.shape[1],
            "cells": {name: grid[name].ravel() for name in ("start_ns", *_SUMMED)},
            "ends": list(map(self._end, shown, origins)),
        }
