"""The data of the memory tab. Its size does not grow with a job's length or with its ranks."""

from typing import Any

import numpy as np

from pynvmlx._analysis.calltree.contexts import Contexts
from pynvmlx._analysis.calltree.tree import inclusive
from pynvmlx._analysis.calltree.user_lines import NO_LINE, UserLines
from pynvmlx._analysis.findings import Findings
from pynvmlx._analysis.findings.evidence import line_label
from pynvmlx._analysis.memory import holders
from pynvmlx._analysis.memory.history import History, MemoryReplay, Snapshot
from pynvmlx._analysis.summary.order import batch_order
from pynvmlx._analysis.summary.scan import Scan
from pynvmlx._analysis.views.module import Modules, module_frames
from pynvmlx._model.arrays import Integers
from pynvmlx._model.batches import Batches
from pynvmlx._model.frames import Frame
from pynvmlx._model.tables import DTYPES, Tables
from pynvmlx._report.html.frames import frame_columns

#: The kinds of finding that lead to the tab.
FINDINGS = "oom", "leak", "fragmentation"
_MAX_BANDS = 7
#: For the flame graphs of all GPUs together. docs/page.md states it.
MAX_BOXES = 2000

#: Frames, and for each of them a row with its bytes at every snapshot.
_Held = tuple[list[Frame], Integers]


def shown_histories(batches: Batches, fullest: list[History], findings: Findings) -> list[History]:
    """Add to the fullest process's histories those that the findings are about."""
    shown = {(own.process, own.device): own for own in fullest}
    for finding in findings:
        if finding.kind in FINDINGS and (key := (finding.process, finding.device)) not in shown:
            scan = Scan(batches)
            replay = scan.accumulator(MemoryReplay)
            scan.run(position for position in batch_order(batches) if position[0] == key[0])
            shown[key] = next(own for own in replay.fullest if own.device == key[1])
    return list(shown.values())


def _summed(history: History, snapshots: list[Snapshot], owners: Integers, size: int) -> Integers:
    sums = np.zeros((len(snapshots), size), np.int64)
    for row, snapshot in zip(sums, snapshots, strict=True):
        np.add.at(row, owners, history.held(snapshot))
    return sums.T


def _largest(held: _Held, count: int) -> tuple[Integers, dict[str, Any]]:
    """Return the rows that were ever largest, and their data. Equal ones keep their order."""
    frames, sizes = held
    most = sizes.max(axis=1, initial=0)
    kept = np.argsort(-most, kind="stable")[: min(count, np.count_nonzero(most))]
    table = np.array([frames[row] for row in kept], DTYPES["frames"])
    return kept, {"frames": frame_columns(table), "held": sizes[kept].ravel()}


def _boxes(parents: list[int], own: _Held, count: int) -> dict[str, Any]:
    """A box includes those below it, so it precedes them and stays exact if they are left out."""
    above = np.array(parents, np.int64)
    kept, boxes = _largest((own[0], inclusive(above, own[1].T).T), count)
    numbers = np.full(len(above) + 1, -1)
    numbers[kept] = np.arange(len(kept))
    return boxes | {"parent": numbers[above[kept]]}


class MemoryCharts:
    def __init__(self, metadata: Tables, charts: int, *, libraries: bool) -> None:
        self._metadata, self._max_boxes = metadata, MAX_BOXES // charts
        self._lines, self._contexts = UserLines(metadata), Contexts(metadata, libraries=libraries)

    def _by_line(self, history: History, snapshots: list[Snapshot]) -> dict[str, Any]:
        lines, contexts = holders.by_line(history, self._lines, snapshots), self._contexts
        sizes = np.array([*lines.values()], np.int64).reshape(len(lines), len(snapshots))
        _, bands = _largest(([self._lines.frames[line] for line in lines], sizes), _MAX_BANDS)
        nodes = contexts.with_traced(contexts.of_stacks(history.stack_ids)[0], history.stack_ids)
        frames = [contexts.frames[frame] for frame in contexts.frame_ids]
        own = frames, _summed(history, snapshots, nodes, len(frames))
        return {"bands": bands, "boxes": _boxes(contexts.parents, own, self._max_boxes)}

    def _by_module(self, history: History, snapshots: list[Snapshot]) -> dict[str, Any] | None:
        table = self._metadata.rows["frames"]
        owners = module_frames(self._metadata, history.stack_ids) % (len(table) + 1)
        by_frame = np.zeros((3, len(table) + 1), np.int64)
        by_frame[0, owners] = 1
        np.add.at(by_frame[1], owners, history.held(history.peak))
        modules = Modules(table, by_frame)
        if not (rows := modules.rows()):
            return None
        row_of = {path: number for number, row in enumerate(rows) for path in row.paths}
        numbers = np.array([row_of[modules.path_of_frame[frame]] for frame in owners.tolist()])
        frames = [Frame(row.name, kind="module", module=modules.described(row)[0]) for row in rows]
        own = frames, _summed(history, snapshots, numbers, len(rows))
        parents, last_at = [], {-1: -1}
        for number, row in enumerate(rows):
            parents.append(last_at[row.depth - 1])
            last_at[row.depth] = number
        _, bands = _largest(own, _MAX_BANDS)
        return {"bands": bands, "boxes": _boxes(parents, own, self._max_boxes)}

    def of(self, history: History, origin_ns: int) -> dict[str, Any]:
        kept = filter(None, [*history.snapshots, history.failure, history.end])
        by_time = {snapshot.time_ns: snapshot for snapshot in kept}
        times, snapshots = sorted(by_time), [by_time[time] for time in sorted(by_time)]
        askers = self._lines.of_stacks(np.array([own.stack_id for own in snapshots])).tolist()
        figures = "live_bytes", "cached_bytes", "earlier_bytes", "requested_bytes"
        end_ns = max(self._metadata.rows["processes"]["end_ns"][history.process], times[-1])
        return {name: np.array([getattr(own, name) for own in snapshots]) for name in figures} | {
            "process": history.process,
            "device": history.device,
            "times": np.array(times) - origin_ns,
            "end_ns": end_ns - origin_ns,
            "capacity_bytes": max(own.capacity_bytes for own in snapshots),
            "peak": times.index(history.peak.time_ns),
            "uses": list(map(holders.uses_text, snapshots)),
            "askers": ["" if n == NO_LINE else line_label(self._lines.frames[n]) for n in askers],
            "line": self._by_line(history, snapshots),
            "module": self._by_module(history, snapshots),
        }
