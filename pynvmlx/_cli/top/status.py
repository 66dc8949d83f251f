"""What each process of a running job is doing, from the latest rows of its recording."""

import collections
import functools
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pynvmlx._analysis.calltree.user_lines import NO_LINE, UserLines
from pynvmlx._analysis.findings.evidence import line_label
from pynvmlx._analysis.steps.finder import StepFinder
from pynvmlx._analysis.summary.scan import Batch, Scan
from pynvmlx._analysis.work import Communication
from pynvmlx._api.loading import redact
from pynvmlx._formats.pnx import metadata
from pynvmlx._formats.pnx.following import Follower
from pynvmlx._formats.pnx.reader import Recording
from pynvmlx._formats.pnx.sources import Source
from pynvmlx._model.arrays import NEVER, frames_of, groups
from pynvmlx._model.batches import ALL_TIME
from pynvmlx._model.frames import Frame
from pynvmlx._model.samples import metrics_of
from pynvmlx._model.tables import Table, Tables

_MAX_KERNELS = 2**16
#: Utilization is a mean over this time. A thread with no sample in it has ended.
_RECENT_NS = 3 * 10**9
#: A process that runs writes every three seconds.
_SILENT_S = 15


@dataclass
class Traced:
    """What the latest kernels show."""

    end_ns: int = -1
    step_ns: int = -1
    devices: list[int] = field(default_factory=list)
    #: The GPU time of each line, and its text.
    lines: collections.Counter[str] = field(default_factory=collections.Counter)
    texts: dict[str, str] = field(default_factory=dict)


@dataclass
class Status:
    rank: int
    host: str
    pid: int
    #: For how long it has written nothing, if that is too long for a process that runs.
    silent_s: float | None
    has_ended: bool
    is_tracing: bool
    end_ns: int
    #: None while it has not been worked out.
    traced: Traced | None = None
    utilization: float = np.nan
    memory_used: float = np.nan
    live_bytes: int = -1
    line: str = ""
    #: Each thread's stack, outermost first.
    stacks: dict[int, tuple[Frame, ...]] = field(default_factory=dict)


def _latest(samples: Table, metric: str) -> np.ndarray:
    if metric not in metrics_of(samples):
        return np.empty(0)
    values = samples[metric][samples["time_ns"] > samples["time_ns"].max(initial=0) - _RECENT_NS]
    return np.asarray(values[np.isfinite(values)])


class Watcher:
    def __init__(self, folder: Path, ranks: Collection[int] | None) -> None:
        self._job, self._ranks = Follower(folder, _MAX_KERNELS), ranks
        #: Each is kept with the place of the last kernels that it covers.
        self._traced: dict[Source, tuple[int, Traced]] = {}
        self.metadata = Tables()

    def look(self, budget_s: float) -> list[Status]:
        """Finding steps is slow, so once the budget is spent it is left for the next call."""
        deadline = time.monotonic() + budget_s
        self._job.update()
        sources = metadata.in_order(self._job.sources.values(), "process")
        chosen = [
            n
            for n, each in enumerate(sources)
            if self._ranks is None or each.facts.rank in self._ranks
        ]
        self._recording = Recording(self._job)
        self.metadata = self._recording.metadata
        redact(self.metadata, keeps_commands=True, keeps_source=True)
        self._lines = UserLines(self.metadata)
        self._samples_of = functools.cache(self._recording.samples_of)
        self._finder: StepFinder | None = None
        found = {process: self._status(sources[process]) for process in chosen}
        # Those that have waited longest come first.
        for process in sorted(
            chosen, key=lambda n: self._traced.get(sources[n], (0, Traced()))[1].end_ns
        ):
            source, status = sources[process], found[process]
            place = max(source.offsets.get("kernels") or [-1])
            if self._traced.get(source, (None,))[0] != place and time.monotonic() < deadline:
                self._traced[source] = place, self._trace(process, source)
            status.traced = self._traced[source][1] if source in self._traced else None
            self._add_present(status, process)
        return list(found.values())

    def _status(self, source: Source) -> Status:
        facts, last = source.facts, next(reversed(source.intervals.values()), None)
        path = source.parts[max(source.parts)]
        silent_s = time.time() - (path.stat().st_mtime if path.exists() else 0)
        return Status(
            *(facts.rank, facts.host, facts.pid),
            silent_s if silent_s > _SILENT_S else None,
            source.has_ended,
            not facts.has_windows or bool(last and last.end_ns < 0 and not last.problem),
            facts.end_ns,
        )

    def _trace(self, process: int, source: Source) -> Traced:
        tables = self._recording.of_process(process)
        if not len(kernels := tables.rows["kernels"]):
            return Traced()
        traced = Traced(int(kernels["end_ns"].max()), devices=np.unique(kernels["device"]).tolist())
        self._finder = self._finder or StepFinder(Scan(self._recording))
        self._finder.add(Batch(process, tables, ALL_TIME, NEVER, Communication(tables.names)))
        starts = [own.start_ns for own in source.intervals.values() if own.start_ns < traced.end_ns]
        since_ns = max(starts, default=0)
        if (judged := self._finder.steps.judged.get(process)) and len(judged.timed):
            latest = judged.timed[
                judged.timed["start_ns"] >= min(since_ns, judged.timed["start_ns"][-1])
            ]
            traced.step_ns = round(np.median(latest["wall_ns"] / latest["count"]))
        kernels = kernels[kernels["end_ns"] >= since_ns]
        for line, own in groups(self._lines.of_stacks(kernels["stack_id"])):
            frame = self._lines.frames[line] if line != NO_LINE else None
            key = line_label(frame) if frame else "(no user frame)"
            if frame and frame.source:
                traced.texts[key] = frame.source
            traced.lines[key] += int((kernels["end_ns"][own] - kernels["start_ns"][own]).sum())
        return traced

    def _add_present(self, status: Status, process: int) -> None:
        totals, samples = (
            self._recording.table_of(process, name) for name in ("memory_totals", "stack_samples")
        )
        latest = dict(totals[["device", "live_bytes"]].tolist())
        status.live_bytes = sum(latest.values()) if latest else -1
        # A process may see many GPUs and use one.
        on_host = np.flatnonzero(self.metadata.rows["devices"]["host"] == status.host).tolist()
        devices = (
            (status.traced and status.traced.devices)
            or list(latest)
            or on_host[: len(on_host) == 1]
        )
        sampled = [self._samples_of(device) for device in devices if device >= 0]
        if busy := [
            values.mean() for own in sampled if len(values := _latest(own, "utilization_gpu"))
        ]:
            status.utilization = float(np.mean(busy))
        if used := [values[-1] for own in sampled if len(values := _latest(own, "memory_used"))]:
            status.memory_used = float(sum(used))
        samples = samples[samples["end_ns"] > samples["end_ns"].max(initial=0) - _RECENT_NS]
        stack_ids = dict(samples[["thread", "stack_id"]].tolist())
        for thread in sorted(stack_ids, key=lambda thread: (thread != status.pid, thread)):
            own = frames_of(self.metadata, stack_ids[thread])[::-1]
            status.stacks[thread] = tuple(Frame(*row) for row in own.tolist())
            (line,) = self._lines.of_stacks(np.array([stack_ids[thread]]))
            if line != NO_LINE and not status.line:
                frame = self._lines.frames[line]
                status.line = f"{line_label(frame)}  {frame.source or ''}"
