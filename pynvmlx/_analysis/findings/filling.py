"""Kernels that leave most of the multiprocessors without work."""

import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.findings.cases import Case
from pynvmlx._analysis.findings.charges import Cause, Charges, charged
from pynvmlx._analysis.findings.idling import TINY_KERNEL_NS
from pynvmlx._analysis.findings.places import Places
from pynvmlx._analysis.findings.results import Finding
from pynvmlx._analysis.work import Work
from pynvmlx._base.formatting import counted, percent
from pynvmlx._model.arrays import Integers, columns, groups
from pynvmlx._model.samples import interval_starts, metrics_of
from pynvmlx._model.tables import Table, Tables

#: A charge's amount is the part of the GPU that the kernel used, out of this.
WHOLE = 10**6
_MOST_FILL = 0.25
_LEAST_SAMPLES = 2

# For recordings that lack the SM count. The first model that fits counts.
_MULTIPROCESSORS = {
    r"MIG|Laptop|Mobile|Max-Q|GRID|\d+[ABCQ]$": None,  # Parts of a GPU, and smaller namesakes.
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


def multiprocessors(name: str | None, uuid: str | None) -> int | None:
    if (uuid or "").startswith("MIG"):
        return None
    for model, count in _MULTIPROCESSORS.items():
        if re.search(rf"\b({model})\b", name or ""):
            return count
    return None


class _Activity:
    """The counter `sm_active` of one GPU."""

    def __init__(self, samples: Table) -> None:
        is_read = np.isfinite(samples["sm_active"])
        self._starts, self._ends = interval_starts(samples)[is_read], samples["time_ns"][is_read]
        self._running = np.append(0, np.cumsum(samples["sm_active"][is_read] / 100))

    def during(self, starts: Integers, ends: Integers) -> NDArray[np.float64]:
        """The mean of the samples that lie wholly in each span, or NaN if they are too few."""
        first = np.searchsorted(self._starts, starts)
        end = np.searchsorted(self._ends, ends, side="right")
        counts = np.where(end - first >= _LEAST_SAMPLES, end - first, np.nan)
        means: NDArray[np.float64] = (self._running[end] - self._running[first]) / counts
        return means


class Filling:
    def __init__(self, metadata: Tables, samples_of: Callable[[int], Table]) -> None:
        gpus = metadata.rows["devices"][["sm_count", "name", "uuid"]].tolist()
        self._sizes = [count if count > 0 else multiprocessors(*gpu) for count, *gpu in gpus]
        self._has_counter = "sm_active" in metrics_of(metadata.rows["samples"])
        self._samples_of = samples_of
        self._activities: dict[int, _Activity] = {}
        #: Of the kernels that are long enough to matter, the time of all and of those not judged.
        self._long_ns = self._unjudged_ns = 0

    def end_host(self) -> None:
        self._activities.clear()

    def suspects(self, kernels: Table, work: Work, places: Places) -> Charges:
        # A graph that was traced whole has no grid, and communication leaves room on purpose.
        durations = work.duration_ns[work.kernels]
        long = np.flatnonzero((durations > TINY_KERNEL_NS) & ~work.communicates)
        x, y, z = (side[long] for side in columns([kernels], "grid_x grid_y grid_z"))
        blocks = np.where(x > 0, x.astype(float) * np.maximum(y, 1) * np.maximum(z, 1), np.nan)
        fills = np.full(len(long), np.nan)
        for device, members in groups(work.device[long]):
            if device >= 0:
                fills[members] = self._fills(device, blocks[members], work, long[members])
        self._long_ns += int(durations[long].sum())
        self._unjudged_ns += int(durations[long[np.isnan(fills)]].sum())
        at, fills = long[fills <= _MOST_FILL], fills[fills <= _MOST_FILL]
        stack_ids = kernels["stack_id"][at]
        return charged(
            *(column[at] for column in (work.start_ns, work.end_ns, work.device)),
            cause=Cause.UNDERFILL,
            place=places.of(stack_ids),
            detail=work.name_id[at],
            amount=np.rint(np.maximum(fills, 0) * WHOLE),
        ).take(~places.compiles(stack_ids))

    def _fills(
        self, device: int, blocks: NDArray[np.float64], work: Work, at: Integers
    ) -> NDArray[np.float64]:
        fills = blocks / (self._sizes[device] or np.nan)
        if not self._has_counter:
            return fills
        if device not in self._activities:
            self._activities[device] = _Activity(self._samples_of(device))
        measured = self._activities[device].during(work.start_ns[at], work.end_ns[at])
        return np.where(np.isnan(measured) | np.isnan(blocks), fills, measured)

    def why_unchecked(self) -> str | None:
        if 2 * self._unjudged_ns <= self._long_ns:
            return None
        if all(self._sizes):
            return (
                "Most kernels' grids are not in the recording. Those of CUDA graphs need "
                '`--graphs nodes` or graphs="nodes".'
            )
        return (
            "The number of this GPU's multiprocessors is not known. Sample the counter sm_active, "
            "with `--metrics sm_active --hz 10000`."
        )

    def finding(self, case: Case) -> Finding | None:
        detail = case.costliest_detail()
        worst = case.only(lambda key: key.detail == detail)
        fill = worst.sum.amount / worst.sum.count / WHOLE
        if (size := self._sizes[case.device]) and not self._has_counter:
            used = f"had {fill * size:.3g} blocks on average for {size} multiprocessors"
        else:
            used = f"kept {percent(100 * fill)} of the multiprocessors active"
        finding = Finding(
            "underfill",
            "Kernels fill little of the GPU",
            f"GPU {case.device} ran {counted(case.sum.count, 'kernel')} on at most a quarter of "
            f"its multiprocessors, with nothing beside them. The unused part comes to "
            f"{case.cost()}. The costliest, {case.name(detail)}, {used}.",
            "Launch at least as many blocks as there are multiprocessors: spread the work over "
            "more threads, batch small problems into one launch, or run them on several streams.",
            case.sum.ns,
        )
        return worst.locate(finding, "It was launched at {}.", context=1)
