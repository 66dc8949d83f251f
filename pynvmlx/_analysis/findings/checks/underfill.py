"""Kernels that leave most of the SMs (streaming multiprocessors) without work."""

import re

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.findings.check import LostTimeCheck
from pynvmlx._analysis.findings.evidence import Evidence
from pynvmlx._analysis.findings.finding import Finding
from pynvmlx._analysis.findings.gaps import SHORT_KERNEL_NS
from pynvmlx._analysis.findings.lost_time import Intervals, make_intervals
from pynvmlx._analysis.work import Work
from pynvmlx._base.formatting import counted, percent
from pynvmlx._model.arrays import Integers, columns, groups
from pynvmlx._model.samples import interval_starts, metrics_of
from pynvmlx._model.tables import Table, Tables

#: The `amount` of a kernel is the share of the SMs that it used, in millionths.
_ALL_SMS = 10**6
_MAX_SHARE = 0.25
_MIN_SAMPLES = 2

# For recordings that lack the SM count. The first pattern that matches the GPU's name is used.
_SM_COUNTS = {
    r"MIG|Laptop|Mobile|Max-Q|GRID|\d+[ABCQ]$": None,  # Partitions, and smaller laptop models.
    "H100 PCIe|H800 PCIe": 114,
    "H100|H800|H200|GH200": 132,
    "H20": 78,
    "B200": 148,
    "A100|A800": 108,
    "A40|RTX A6000|RTX 3090 Ti": 84,
    "A30|P100": 56,
    "A10": 72,
    "L40S?|RTX 6000 Ada": 142,
    "L4": 58,
    "V100S?": 80,
    "T4": 40,
    "RTX 3090$": 82,
    "RTX 4090$": 128,
    "RTX 5090$": 170,
}


def sm_count_of(name: str | None, uuid: str | None) -> int | None:
    if (uuid or "").startswith("MIG"):
        return None
    for model, count in _SM_COUNTS.items():
        if re.search(rf"\b({model})\b", name or ""):
            return count
    return None


class _SmActive:
    """The samples of the counter `sm_active` on one GPU."""

    def __init__(self, samples: Table) -> None:
        is_read = np.isfinite(samples["sm_active"])
        self._starts, self._ends = interval_starts(samples)[is_read], samples["time_ns"][is_read]
        self._sums = np.append(0, np.cumsum(samples["sm_active"][is_read] / 100))

    def during(self, starts: Integers, ends: Integers) -> NDArray[np.float64]:
        """Average the samples that lie fully inside each interval. NaN if there are too few."""
        first = np.searchsorted(self._starts, starts)
        end = np.searchsorted(self._ends, ends, side="right")
        counts = np.where(end - first >= _MIN_SAMPLES, end - first, np.nan)
        means: NDArray[np.float64] = (self._sums[end] - self._sums[first]) / counts
        return means


class SmUnderutilization(LostTimeCheck):
    kind, label = "underfill", "SM underutilization"
    has_slow_work = True
    must_repeat = False  # One long kernel on a few SMs wastes as much as many short ones.

    def start(self) -> None:
        gpus = self.metadata.rows["devices"][["sm_count", "name", "uuid"]].tolist()
        self._sm_counts = [count if count > 0 else sm_count_of(*gpu) for count, *gpu in gpus]
        self._has_counter = "sm_active" in metrics_of(self.metadata.rows["samples"])
        self._sm_active: dict[int, _SmActive] = {}
        #: The time of all long kernels, and of the long kernels whose use of SMs is not known.
        self._long_ns = self._unknown_ns = 0

    def end_host(self) -> None:
        self._sm_active.clear()

    def slow_work(self, batch: Tables, work: Work) -> Intervals:
        # A graph that was traced as a whole has no grid. NCCL uses few SMs on purpose.
        kernels, durations = batch.rows["kernels"], work.duration_ns[work.kernels]
        long = np.flatnonzero((durations > SHORT_KERNEL_NS) & ~work.communicates)
        x, y, z = (side[long] for side in columns([kernels], "grid_x grid_y grid_z"))
        blocks = np.where(x > 0, x.astype(float) * np.maximum(y, 1) * np.maximum(z, 1), np.nan)
        shares = np.full(len(long), np.nan)
        for device, members in groups(work.device[long]):
            if device >= 0:
                shares[members] = self._used_shares(device, blocks[members], work, long[members])
        self._long_ns += int(durations[long].sum())
        self._unknown_ns += int(durations[long[np.isnan(shares)]].sum())
        at, shares = long[shares <= _MAX_SHARE], shares[shares <= _MAX_SHARE]
        stack_ids = kernels["stack_id"][at]
        return make_intervals(
            *(column[at] for column in (work.start_ns, work.end_ns, work.device)),
            launch_line=self.lines.of_stacks(stack_ids),
            detail=work.name_id[at],
            amount=np.rint(np.maximum(shares, 0) * _ALL_SMS),
        ).take(~self.lines.is_compiling(stack_ids))

    def lost_ns(self, intervals: Intervals, exposed_ns: Integers) -> Integers:
        """A kernel loses only the share of the SMs that it leaves unused."""
        unused_ns: Integers = np.ceil(exposed_ns * (1 - intervals.amount / _ALL_SMS)).astype("i8")
        return unused_ns

    def _used_shares(
        self, device: int, blocks: NDArray[np.float64], work: Work, at: Integers
    ) -> NDArray[np.float64]:
        shares = blocks / (self._sm_counts[device] or np.nan)
        if not self._has_counter:
            return shares
        if device not in self._sm_active:
            self._sm_active[device] = _SmActive(self.batches.samples_of(device))
        measured = self._sm_active[device].during(work.start_ns[at], work.end_ns[at])
        return np.where(np.isnan(measured) | np.isnan(blocks), shares, measured)

    def why_unchecked(self) -> str | None:
        if 2 * self._unknown_ns <= self._long_ns:
            return None
        if all(self._sm_counts):
            return (
                "The recording lacks the grid size of most kernels. For CUDA graphs, record with "
                '`--graphs nodes` or graphs="nodes".'
            )
        return (
            "The number of SMs of this GPU is not known. Sample the counter sm_active "
            "with `--metrics sm_active --hz 10000`."
        )

    def judge(self, evidence: Evidence) -> Finding:
        name_id, kernels = evidence.top_detail(), evidence.total
        worst = evidence.only(lambda key: key.detail == name_id)
        share = worst.total.amount / worst.total.count / _ALL_SMS
        if (sms := self._sm_counts[evidence.device]) and not self._has_counter:
            used = f"had {share * sms:.3g} thread blocks on average for the GPU's {sms} SMs"
        else:
            used = f"kept {percent(100 * share)} of the SMs active"
        finding = Finding(
            self.kind,
            "SM underutilization: kernels run on only a few of the GPU's SMs",
            f"GPU {evidence.device} ran {counted(kernels.count, 'kernel')} on at most a quarter of "
            "its SMs (streaming multiprocessors), with no other work in parallel. The unused "
            f"share of that time is {evidence.cost()}. "
            f"The largest part of it is from {evidence.kernel(name_id)}, which {used}.",
            "Launch at least as many thread blocks as there are SMs: spread the work over more "
            "threads, batch small problems into one launch, or run them on several streams.",
            kernels.ns,
        )
        return worst.locate(finding, "It was launched at {}.", margin=1)
