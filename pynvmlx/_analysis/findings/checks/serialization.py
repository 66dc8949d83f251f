"""Streams that could overlap, but take turns because of work on the default stream between them.

Work on the legacy default stream waits for all blocking streams, and they all wait for it.
"""

import collections

import numpy as np

from pynvmlx._analysis.findings.check import LostTimeCheck
from pynvmlx._analysis.findings.evidence import Evidence
from pynvmlx._analysis.findings.finding import Finding
from pynvmlx._analysis.findings.frameworks import Advice
from pynvmlx._analysis.findings.gpu_models import sm_counts
from pynvmlx._analysis.findings.kernels import WHOLE, block_counts
from pynvmlx._analysis.findings.lost_time import MIN_REPEATS, Intervals, make_intervals
from pynvmlx._analysis.work import Work
from pynvmlx._model.arrays import columns, run_starts
from pynvmlx._model.tables import WORK, Table, Tables, from_columns

#: CUPTI's id for the default stream of a process's first context.
_DEFAULT_STREAM = 7
_COLUMNS = "start_ns end_ns launch_ns device stream stack_id process"

_ADVICE: Advice = {
    "CuPy": "Run this line inside one of the streams, or create them with "
    "cupy.cuda.Stream(non_blocking=True).",
    "CUDA": "Give this call one of the streams, or create them with cudaStreamNonBlocking.",
}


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
        self._last: dict[int, Table] = {}

    def end_host(self) -> None:
        self._last.clear()

    def slow_work(self, batch: Tables, work: Work) -> Intervals:
        # The streams of these two never wait for the default stream, unless they are told to.
        if self.framework.name in ("PyTorch", "Triton", "JAX"):
            return make_intervals(*np.empty((3, 0), np.int64))
        ops = self._operations(batch)
        stream, start, end = ops["stream"], ops["start_ns"], ops["end_ns"]
        firsts = run_starts(stream)
        lasts = np.append(firsts[1:], len(ops)) - 1
        kept = ops[np.unique([firsts[-3:], lasts[-3:]])]
        kept["is_new"] = False
        self._last[int(ops["process"][0])] = kept

        ahead, holder, held = lasts[:-2], firsts[1:-1], firsts[2:]
        is_held = (stream[holder] == _DEFAULT_STREAM) & (stream[held] != stream[ahead])
        is_held &= (end[ahead] <= start[holder]) & (end[held - 1] <= start[held])
        is_held &= (ops["launch_ns"][held] >= 0) & (ops["launch_ns"][held] < end[ahead])
        is_held &= ops["device"][held] == ops["device"][ahead]
        runs = np.repeat(np.arange(len(firsts)), lasts - firsts + 1)
        is_slow = np.append([False, False], is_held)[runs] & ops["is_new"]
        slow, holders = ops[is_slow], ops["stack_id"][firsts[runs[is_slow] - 1]]
        return make_intervals(
            *(slow[name] for name in ("start_ns", "end_ns", "device")),
            launch_line=self.lines.of_stacks(holders),
            detail=2 * slow["stream"] + (slow["share"] == 0),
            amount=np.rint(slow["share"] * WHOLE),
        )

    def _operations(self, batch: Tables) -> Table:
        """Return those kept from earlier batches, and then this batch's by their start."""
        tables = [batch.rows[name] for name in WORK]
        (streams,) = columns(tables, "stream")
        if (streams == _DEFAULT_STREAM).all():  # Most jobs. Only the ends of the run matter.
            tables = [rows[[0, -1]] if len(rows) else rows for rows in tables]
        named = dict(zip(_COLUMNS.split(), columns(tables, _COLUMNS), strict=True))
        shares = np.zeros(len(named["stream"]))
        kernels = tables[0]
        shares[: len(kernels)] = np.fmin(block_counts(kernels) / self._sms[kernels["device"]], 1)
        ops = from_columns(**named, share=shares, is_new=np.ones(len(shares), bool))
        ops = ops[np.argsort(ops["start_ns"], kind="stable")]
        return np.concatenate([self._last.get(int(ops["process"][0]), ops[:0]), ops])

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
