"""For how long a process had made no progress when its recording ended, and where it stood."""

import collections
import enum
import itertools
import operator
import re
import statistics
from dataclasses import dataclass, field

import numpy as np

from pynvmlx._analysis.calltree.user_lines import NO_LINE, UserLines
from pynvmlx._analysis.collectives.launches import LAUNCH
from pynvmlx._analysis.summary.scan import Batch
from pynvmlx._model.arrays import NEVER, frames_of, groups
from pynvmlx._model.batches import Batches
from pynvmlx._model.intervals import intervals_of
from pynvmlx._model.tables import Table, Tables, empty

SECOND = 10**9
MIN_STALL_NS = 10 * SECOND
#: Pauses among so many of the first launches belong to start-up.
_START_UP_SHARE = 0.25
#: When a watchdog aborts a collective, the work behind it still runs before the process ends.
_DRAINING_NS = 2 * SECOND
#: A thread is stuck if its two most common stacks have this share of its time.
_STUCK_SHARE = 0.9
#: The stacks of so many kernels stand for all of a process's.
_USUAL_STACKS = 9
_SAVING = re.compile(r"(\b|_)(save(?!d)|checkpoint|dump)")
#: Activation checkpointing has the same words but runs the model. It does so through an autograd
#: function, as in Megatron, or from one of these files of PyTorch, JAX, DeepSpeed and others.
_RUNS_MODEL = re.compile(r"(forward|backward)$")
_RECOMPUTING_FILE = re.compile(
    r"torch/utils/checkpoint\.py|ad_checkpoint\.py|activation_checkpoint"
    r"|transformer_engine/pytorch/distributed\.py"
)


@dataclass
class Progress:
    launches: int = 0
    last_ns: int = -1
    #: The long times in which no work finished: the launches before each, its start and its end.
    pauses: list[tuple[int, int, int]] = field(default_factory=list)
    #: The kernels that never finished, and the last long one that communicates.
    unfinished: Table = field(default_factory=lambda: empty("kernels"))
    long_wait: Table = field(default_factory=lambda: empty("kernels"))
    #: The size of the batch with the most kernels, and the stacks of some from all over it.
    usual_stacks: tuple[int, list[int]] = (0, [])

    def add(self, batch: Batch) -> None:
        work, rows = batch.work, batch.tables.rows
        if len(rows["unfinished"]):
            self.unfinished = rows["unfinished"][:1].copy()
        if not len(work.end_ns):
            return
        if (count := len(rows["kernels"])) > self.usual_stacks[0]:
            spread = np.linspace(0, count - 1, _USUAL_STACKS).astype(int)
            self.usual_stacks = count, rows["kernels"]["stack_id"][spread].tolist()
        ends = np.maximum.accumulate(
            np.append(self.last_ns, work.end_ns[np.argsort(work.start_ns)])
        )
        for at in np.flatnonzero((np.diff(ends) >= MIN_STALL_NS // 2) & (ends[:-1] >= 0)).tolist():
            self.pauses.append((self.launches + at, int(ends[at]), int(ends[at + 1])))
        self.launches, self.last_ns = self.launches + len(work.end_ns), int(ends[-1])
        is_long = work.communicates & (work.duration_ns[work.kernels] >= MIN_STALL_NS)
        if is_long.any():
            self.long_wait = rows["kernels"][is_long][-1:].copy()


class Host(enum.Enum):
    """What the stack samples of a stalled process show."""

    UNSEEN = enum.auto()
    MOVING = enum.auto()
    #: It stands still in saving or compiling, which may rightly take minutes.
    SLOW = enum.auto()
    STILL = enum.auto()


@dataclass
class Stall:
    process: int
    start_ns: int
    end_ns: int
    #: The longest pause after which its work went on.
    usual_ns: int
    #: The kernel that it waits for, if there is one.
    kernel: Table
    #: That kernel's row among the launches of NCCL, if it has a number there.
    launch: Table = field(default_factory=lambda: np.empty(0, LAUNCH))
    #: The line that launched the kernel, or else the one at which the host stands.
    line: int = NO_LINE
    #: These are filled in by `look_at_host`.
    function: str = ""
    nccl_call: str = ""
    host: Host = Host.UNSEEN

    @property
    def ns(self) -> int:
        return self.end_ns - self.start_ns

    @property
    def is_working(self) -> bool:
        return self.ns < MIN_STALL_NS // 2 and not (len(self.kernel) or self.nccl_call)


def stall_of(metadata: Tables, process: int, progress: Progress, *, has_failed: bool) -> Stall:
    start, end = metadata.rows["processes"][["start_ns", "end_ns"]][process].tolist()
    pauses, kernel = progress.pauses, progress.unfinished
    if len(own := intervals_of(metadata, process)):  # Only an interval that is still open tells.
        start, end = (
            own[["start_ns", "end_ns"]][-1].tolist() if own["cost_ns"][-1] < 0 else (end, end)
        )
        pauses = [pause for pause in pauses if pause[1] >= start]
    start = max(start, progress.last_ns, *kernel["launch_ns"].tolist())
    waited = progress.long_wait
    was_aborted = has_failed and len(waited) and not len(kernel)
    if was_aborted and progress.last_ns < waited["end_ns"][0] + _DRAINING_NS:
        kernel, (start, end) = waited, waited[["start_ns", "end_ns"]][0].tolist()
    usual = (
        last - first
        for before, first, last in pauses
        if before > _START_UP_SHARE * progress.launches and last <= start
    )
    return Stall(process, start, max(start, end), max(usual, default=0), kernel)


def _path(frames: Table) -> list[object]:
    """Each function and then its line, from the outermost inward."""
    calls = frames[["function", "file", "line"]][::-1].tolist()
    return [part for function, file, line in calls for part in ((function, file), line)]


def _is_saving(frames: Table, usual: list[Table]) -> bool:
    """Functions and lines say nothing if a model's code, or most kernels, run inside them."""
    path = _path(frames)
    shared = [sum(itertools.takewhile(bool, map(operator.eq, path, _path(s)))) for s in usual]
    # Counted from the inside, a frame has its line at 2 * depth, and its function after that.
    own_parts = len(path) - statistics.median_low(shared or [0])
    user_depth = frames["is_user"].argmax()
    for depth, (function, file, source) in enumerate(frames[["function", "file", "source"]]):
        if _RECOMPUTING_FILE.search(file or "") or own_parts <= 2 * depth:
            return False
        if depth == user_depth and _SAVING.search(source or ""):
            return True
        if _RUNS_MODEL.search(function) or own_parts <= 2 * depth + 1:
            return False
        if _SAVING.search(function):
            return True
    return False


def look_at_host(stall: Stall, progress: Progress, batches: Batches, lines: UserLines) -> None:
    tables = batches.of_process(stall.process, (stall.start_ns - MIN_STALL_NS, NEVER))
    samples, pid = tables.rows["stack_samples"], tables.rows["processes"]["pid"][stall.process]
    ranges = np.concatenate([tables.other_ranges, tables.rows["ranges"]])
    ranges = ranges[ranges["end_ns"] < 0]
    calls = zip(ranges["start_ns"].tolist(), tables.names[ranges["name_id"]], strict=True)
    if not len(stall.kernel) and (own := [call for call in calls if call[1].startswith("nccl")]):
        entered_ns, stall.nccl_call = min(own)
        if stall.nccl_call != "ncclCommAbort":  # A watchdog calls that at the end of a long wait.
            stall.start_ns = max(stall.start_ns, entered_ns)
    samples = samples[
        (lines.of_stacks(samples["stack_id"]) != NO_LINE) & (samples["start_ns"] < stall.end_ns)
    ]
    if (samples["thread"] == pid).any():
        samples = samples[samples["thread"] == pid]
    if not len(samples):
        return
    # Of a process that ended at once, the last sample counts.
    lengths = samples["end_ns"].clip(max=stall.end_ns) - samples["start_ns"].clip(stall.start_ns)
    lengths = np.append(lengths[:-1].clip(0), max(lengths[-1], 1))
    times = collections.Counter(
        {n: int(lengths[own].sum()) for n, own in groups(samples["stack_id"])}
    )
    top = np.array([stack for stack, _ in times.most_common(2)])
    frames = frames_of(tables, top[0])
    stall.line, stall.function = int(lines.of_stacks(top)[0]), frames["function"][0]
    if sum(times[stack] for stack in top.tolist()) < _STUCK_SHARE * times.total():
        stall.host = Host.MOVING
    else:
        usual = [frames_of(tables, stack_id) for stack_id in progress.usual_stacks[1]]
        is_slow = lines.is_compiling(top)[0] or _is_saving(frames, usual)
        stall.host = Host.SLOW if is_slow else Host.STILL
