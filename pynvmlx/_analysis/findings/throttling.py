"""A GPU that lowers its clocks to stay within its power, its temperature or another limit."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.findings.charges import LEAST_REPEATS
from pynvmlx._analysis.findings.clocks import BITS, REASONS, BusyTime, column, reasons
from pynvmlx._analysis.findings.results import Finding
from pynvmlx._analysis.work import Work
from pynvmlx._base.formatting import duration, percent
from pynvmlx._model.arrays import Integers, groups
from pynvmlx._model.samples import interval_starts, metrics_of
from pynvmlx._model.tables import Table, Tables

_UNCHECKED = (
    f"The reasons for the clocks of the GPUs in use were not sampled. Sample {REASONS} and "
    "clocks_sm, with `--metrics` or metrics=."
)
_LEAST_SHARE = 0.1

_POWER = (
    "Compare the power limit with the greatest that `nvidia-smi -q -d POWER` allows, and ask for "
    "more if there is room. At the greatest, only work that needs less energy runs faster."
)
_COOLING = "Have the GPU's cooling and power supply checked, or run on another."
_POLICY = "See `nvidia-smi -q -d PERFORMANCE`, and compare the clocks with another GPU's."
# The hardware slowdown is also set whenever its thermal slowdown or its power brake is.
_CAUSES = {
    "heat": (BITS["sw_thermal_slowdown"] | BITS["hw_thermal_slowdown"], _COOLING),
    "its power supply": (BITS["hw_power_brake_slowdown"], _COOLING),
    "its power limit": (BITS["sw_power_cap"], _POWER),
    "its hardware's protection": (BITS["hw_slowdown"], _COOLING),
    "its board limit": (BITS["board_limit"], _POLICY),
    "its reliability policy": (BITS["reliability"], _POLICY),
}
_ANY = sum(BITS.values())
# These may also be what sets a healthy GPU's top speed, so they count only at a lower one.
_POLICIES = BITS["board_limit"] | BITS["reliability"]


class Throttling:
    def __init__(self, metadata: Tables, samples_of: Callable[[int], Table]) -> None:
        metrics = metrics_of(metadata.rows["samples"])
        self._is_sampled = any(name.startswith("clocks_event_reasons_") for name in metrics)
        self._samples_of = samples_of
        #: Of one host's GPUs that ran kernels. None for one that was never held back.
        self._busy: dict[int, BusyTime | None] = {}
        self.why_unchecked: str | None = _UNCHECKED

    def _is_held(self, samples: Table) -> bool:
        bits = reasons(samples)
        if len(bits := bits[bits >= 0]) >= LEAST_REPEATS:
            self.why_unchecked = None
        return bool((bits & _ANY).any())

    def add(self, process: int, work: Work) -> None:
        for device, members in groups(work.device[work.kernels]) if self._is_sampled else ():
            if device >= 0 and device not in self._busy:
                samples = self._samples_of(device)
                self._busy[device] = BusyTime(samples) if self._is_held(samples) else None
            # A communication kernel mostly waits, and that takes no longer at a lower clock.
            at = np.arange(len(work.name_id))[members][~work.communicates[members]]
            if (busy := self._busy.get(device)) and len(at):
                busy.add(process, work.start_ns[at], work.end_ns[at])

    def end_host(self) -> Iterator[Finding | None]:
        while self._busy:
            device, busy = self._busy.popitem()
            if busy:
                yield _throttled(device, busy.samples, busy.ns(), "")

    def of_samples(self, device: int, samples: Table) -> Finding | None:
        """Where no kernels were traced, utilization tells the busy time."""
        if not self._is_held(samples):
            return None
        shares = column(samples, "utilization_gpu").clip(0, 100) / 100
        doubt = " Utilization was not sampled, so idle time may be among that."
        lengths = samples["time_ns"] - np.maximum(interval_starts(samples), samples["time_ns"][0])
        busy_ns = np.rint(lengths * np.nan_to_num(shares, nan=1)).astype(np.int64)
        return _throttled(device, samples, busy_ns, doubt if np.isnan(shares).all() else "")


def _longest_run(is_held: NDArray[np.bool_]) -> tuple[int, int]:
    """Its first and last sample."""
    edges = np.flatnonzero(np.diff(is_held, prepend=False, append=False))
    longest = 2 * int(np.argmax(edges[1::2] - edges[::2]))
    return int(edges[longest]), int(edges[longest + 1]) - 1


def _throttled(device: int, samples: Table, busy_ns: Integers, doubt: str) -> Finding | None:
    """A low clock costs nothing while the GPU is idle, so a sample weighs its `busy_ns`."""
    bits, clocks = reasons(samples), column(samples, "clocks_sm")
    is_used, is_free = (bits >= 0) & (busy_ns > 0), (bits >= 0) & (bits & _ANY & ~_POLICIES == 0)
    free = float(clocks[is_free & (clocks > 0)].max(initial=0))
    is_held = is_used & (~is_free | ((bits & _POLICIES > 0) & (clocks < free)))
    held_ns, used_ns = int(busy_ns[is_held].sum()), int(busy_ns[is_used].sum())
    if np.count_nonzero(is_held) < LEAST_REPEATS or held_ns < _LEAST_SHARE * used_ns:
        return None
    named = np.where(is_free, bits, bits & ~_POLICIES)
    cause = max(_CAUSES, key=lambda cause: busy_ns[is_held & (named & _CAUSES[cause][0] > 0)].sum())
    evidence = (
        f"GPU {device} held its clocks back, mostly because of {cause}, for {duration(held_ns)}, "
        f"{percent(100 * held_ns / used_ns)} of the {duration(used_ns)} in which it was busy."
        f"{doubt}"
    )
    stake, slow = -1, is_held & (clocks > 0)
    if slow.any():
        mean = float(np.average(clocks[slow], weights=busy_ns[slow]))
        evidence += f" Its multiprocessors then ran at {mean:,.0f} MHz on average"
        # A lower one is that of an idle GPU, and says nothing of the speed that it could have.
        if free >= np.median(clocks[slow]):
            stake = int((busy_ns[slow] * np.maximum(1 - clocks[slow] / free, 0)).sum())
            evidence += f", and otherwise at up to {free:,.0f} MHz."
        else:
            evidence += ". They were never seen at full speed, so the cost is not known."
    for metric, words in (
        ("temperature_gpu", "It reached {:.0f} C."),
        ("power_draw", "It drew up to {:,.0f} W."),
    ):
        if (most := np.fmax.reduce(column(samples, metric)[is_held])) > 0:
            evidence += " " + words.format(most)
    begin, end = _longest_run(is_held)
    return Finding(
        "throttling",
        f"The GPU is slowed by {cause}",
        evidence,
        _CAUSES[cause][1],
        stake,
        device=device,
        start_ns=int(interval_starts(samples)[begin]),
        end_ns=int(samples["time_ns"][end]),
    )
