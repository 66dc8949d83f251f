"""Streams that could overlap, but take turns because of work on the default stream between them.

Work on the legacy default stream waits for all blocking streams, and they all wait for it.
"""

import collections
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.findings.check import LostTimeCheck
from pynvmlx._analysis.findings.evidence import Evidence
from pynvmlx._analysis.findings.finding import Finding
from pynvmlx._analysis.findings.frameworks import Advice
from pynvmlx._analysis.findings.gpu_models import sm_counts
from pynvmlx._analysis.findings.kernels import WHOLE, block_counts
from pynvmlx._analysis.findings.lost_time import MIN_REPEATS, Intervals, make_intervals
from pynvmlx._analysis.work import Work
from pynvmlx._model.arrays import Integers, columns, run_starts
from pynvmlx._model.tables import WORK, Tables

#: CUPTI's id for the default stream of a process's first context.
_DEFAULT_STREAM = 7

_ADVICE: Advice = {
    "CuPy": "Run this line inside one of the streams, or create them with "
    "cupy.cuda.Stream(non_blocking=True).",
    "CUDA": "Give this call one of the streams, or create them with cudaStreamNonBlocking.",
}


class _Operations(NamedTuple):
    start_ns: Integers
    end_ns: Integers
    launch_ns: Integers
    device: NDArray[Any]
    stream: NDArray[Any]
    stack_id: NDArray[Any]
    #: The share of the SMs that a kernel has blocks for. It is 0 for a copy or memset.
    share: NDArray[np.float64]

    def take(self, which: Any) -> "_Operations":
        return _Operations(*(column[which] for column in self))


class Serialization(LostTimeCheck):
    """The slow work is that which the default stream held back, with the line of the holder.

    Its `detail` is twice its stream, plus 1 for a copy. Its `amount` is its share of the SMs.
    """

    kind, label = "serialization", "Serialized streams"
    has_slow_work, must_repeat = True, False

    def start(self) -> None:
        # The last entry is for a `device` of -1.
        self._sms = np.array([*sm_counts(self.metadata.rows["devices"]), None], float)
        #: For each process, the first and last operations of its last three runs on one stream.
        self._last: dict[int, _Operations] = {}

    def end_host(self) -> None:
        self._last.clear()

    def slow_work(self, batch: Tables, work: Work) -> Intervals:
        # The streams of these two never wait for the default stream, unless they are told to.
        if self.framework.name in ("PyTorch", "Triton", "JAX"):
            return make_intervals(*np.empty((3, 0), np.int64))
        process = next(int(rows["process"][0]) for name in WORK if len(rows := batch.rows[name]))
        ops = new = self._operations(batch)
        if earlier := self._last.get(process):
            ops = _Operations._make(map(np.append, earlier, new))
        start, end, launched, device, stream = ops[:5]
        firsts = run_starts(stream)
        lasts = np.append(firsts[1:], len(stream)) - 1
        self._last[process] = ops.take(np.unique([firsts[-3:], lasts[-3:]]))

        # Each run on the default stream, with the operation before it and the run after it.
        runs = np.flatnonzero(stream[firsts[1:-1]] == _DEFAULT_STREAM) + 1
        ahead, held = firsts[runs] - 1, firsts[runs + 1]
        is_held = (stream[held] != stream[ahead]) & (device[held] == device[ahead])
        is_held &= (end[ahead] <= start[ahead + 1]) & (end[held - 1] <= start[held])
        is_held &= (launched[held] >= 0) & (launched[held] < end[ahead])
        holders = np.full(len(firsts), -1)
        holders[runs[is_held] + 1] = firsts[runs[is_held]]
        holders = np.repeat(holders, lasts - firsts + 1)[-len(new.stream) :]
        slow = new.take(at := np.flatnonzero(holders >= 0))
        return make_intervals(
            *(slow.start_ns, slow.end_ns, slow.device),
            launch_line=self.lines.of_stacks(ops.stack_id[holders[at]]),
            detail=2 * slow.stream + (slow.share == 0),
            amount=np.rint(slow.share * WHOLE),
        )

    def _operations(self, batch: Tables) -> _Operations:
        tables = [batch.rows[name] for name in WORK]
        if all((rows["stream"] == _DEFAULT_STREAM).all() for rows in tables):
            # That is so in most jobs, and then only the ends of the one run matter.
            tables = [rows[[0, -1]] if len(rows) else rows for rows in tables]
        kernels, others = tables[0], np.zeros(sum(map(len, tables[1:])))
        shares = np.fmin(block_counts(kernels) / self._sms[kernels["device"]], 1)
        ops = _Operations._make(
            [*columns(tables, " ".join(_Operations._fields[:-1])), np.append(shares, others)]
        )
        return ops.take(np.argsort(ops.start_ns, kind="stable")) if len(others) else ops

    def judge(self, evidence: Evidence) -> Finding | None:
        """With full overlap, the busiest stream, the SMs or the copy engine would set the time."""
        by_stream: collections.Counter[int] = collections.Counter()
        sms_ns = copying_ns = 0
        for detail, part in evidence.group_by("detail").items():
            by_stream[detail // 2] += part.ns
            sms_ns += part.ns * part.amount // (part.count * WHOLE)
            copying_ns += part.ns * (detail % 2)
        held = evidence.total
        saved_ns = held.ns - max(sms_ns, copying_ns, *by_stream.values())
        if held.count < MIN_REPEATS or saved_ns <= 0:
            return None
        finding = Finding(
            self.kind,
            "Serialization: work on the default stream makes other streams take turns",
            f"{held.count:,} operations on {len(by_stream)} streams waited for the default stream, "
            f"though GPU {evidence.device} had room. Overlap would save about "
            f"{evidence.share(saved_ns)}.",
            self.framework.choose(_ADVICE),
            saved_ns,
        )
        return evidence.locate(finding, margin=2)
