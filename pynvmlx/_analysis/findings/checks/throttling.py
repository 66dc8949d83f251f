"""A GPU that lowers its clocks to stay within its power, temperature or another limit."""

from operator import ior

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.busy import covered_until
from pynvmlx._analysis.findings.check import Check
from pynvmlx._analysis.findings.finding import Finding
from pynvmlx._analysis.findings.lost_time import MIN_REPEATS
from pynvmlx._analysis.summary.scan import Batch
from pynvmlx._analysis.summary.workers import Slot, slots
from pynvmlx._base.formatting import duration, percent
from pynvmlx._model.arrays import Integers, groups
from pynvmlx._model.samples import interval_starts, metrics_of
from pynvmlx._model.tables import Table

_REASONS = "clocks_event_reasons_active"
#: The nvmlClocksEventReason bits that slow a GPU. An nvidia-smi log may have a column for each.
_BITS = {
    "sw_power_cap": 0x4,
    "hw_slowdown": 0x8,
    "sw_thermal_slowdown": 0x20,
    "hw_thermal_slowdown": 0x40,
    "hw_power_brake_slowdown": 0x80,
    "board_limit": 0x200,
    "reliability": 0x400,
}
_MIN_SHARE = 0.1

_POWER = (
    "Have the power limit raised, if it is below the maximum that `nvidia-smi -q -d POWER` shows."
)
_COOLING = "Have the GPU's cooling and power supply checked, or run on another GPU."
_POLICY = "See `nvidia-smi -q -d PERFORMANCE`, and compare the clocks with those of another GPU."
# NVML also sets hw_slowdown with hw_thermal_slowdown or hw_power_brake_slowdown, so it comes later.
_CAUSES = {
    "heat": (_BITS["sw_thermal_slowdown"] | _BITS["hw_thermal_slowdown"], _COOLING),
    "its power supply": (_BITS["hw_power_brake_slowdown"], _COOLING),
    "its power limit": (_BITS["sw_power_cap"], _POWER),
    "its hardware protection": (_BITS["hw_slowdown"], _COOLING),
    "its board limit": (_BITS["board_limit"], _POLICY),
    "its reliability policy": (_BITS["reliability"], _POLICY),
}
_ANY = sum(_BITS.values())
# These may also set the top clock of a healthy GPU, so they count only at a lower clock.
_POLICIES = _BITS["board_limit"] | _BITS["reliability"]


def _metric(samples: Table, metric: str) -> NDArray[np.float64]:
    if metric not in metrics_of(samples):
        return np.full(len(samples), np.nan)
    return np.where(np.isfinite(samples[metric]), samples[metric], np.nan)


def _reasons(samples: Table) -> Integers:
    """Return the clock event reasons of each sample, or -1 where they were not read."""
    masks, present = _metric(samples, _REASONS), metrics_of(samples)
    names = {f"clocks_event_reasons_{name}": bit for name, bit in _BITS.items()}
    flags = [bit * np.sign(samples[name]) for name, bit in names.items() if name in present]
    if flags:
        has_only_flags = np.isnan(masks) & ~np.isnan(flags).all(axis=0)
        masks = np.where(has_only_flags, np.nansum(flags, 0), masks)
    return np.where((masks >= 0) & (masks < 2**53), masks, -1).astype(np.int64)


class _BusyTime:
    """The time in which kernels ran during each sample of one GPU."""

    def __init__(self, samples: Table) -> None:
        self.samples = samples
        self._starts, self._ends = interval_starts(samples), np.array(samples["time_ns"])
        self._sums = np.zeros(len(samples), np.int64)
        self._counted_until: dict[int, int] = {}

    def add(self, process: int, starts: Integers, ends: Integers) -> None:
        """Add the kernels of each process in order of time."""
        until = self._counted_until.get(process, 0)
        starts, ends = np.maximum(starts, until), np.maximum(ends, until)
        self._counted_until[process] = until = int(ends.max())
        part = slice(
            np.searchsorted(self._ends, starts.min()), np.searchsorted(self._starts, until)
        )
        edges = np.stack([self._starts[part], self._ends[part]])
        before, after = covered_until(starts, ends, edges)
        self._sums[part] += after - before

    def ns(self) -> Integers:
        """Cap the sums, because the kernels of time-sliced processes appear to overlap."""
        found: Integers = np.minimum(self._sums, self._ends - self._starts)
        return found


class Throttling(Check):
    kind, label = "throttling", "Power or thermal throttling"
    needs_kernels = False

    def start(self) -> None:
        metrics = metrics_of(self.metadata.rows["samples"])
        self._is_sampled = any(name.startswith("clocks_event_reasons_") for name in metrics)
        #: The GPUs of one host that ran kernels. A GPU that was never throttled has None.
        self._busy: dict[int, _BusyTime | None] = {}
        self._has_reasons = False

    def _is_throttled(self, samples: Table) -> bool:
        bits = _reasons(samples)
        self._has_reasons |= len(bits := bits[bits >= 0]) >= MIN_REPEATS
        return bool((bits & _ANY).any())

    def gathers(self, *, is_again: bool) -> list[Slot] | None:
        return slots(self, _has_reasons=ior)

    def add(self, batch: Batch) -> None:
        work = batch.work
        for device, members in groups(work.device[work.kernels]) if self._is_sampled else ():
            if device >= 0 and device not in self._busy:
                samples = self.batches.samples_of(device)
                self._busy[device] = _BusyTime(samples) if self._is_throttled(samples) else None
            # A communication kernel mostly waits, and that takes no longer at a lower clock.
            at = np.arange(len(work.name_id))[members][~work.communicates[members]]
            if (busy := self._busy.get(device)) and len(at):
                busy.add(batch.process, work.start_ns[at], work.end_ns[at])

    def end_host(self) -> None:
        while self._busy:
            device, busy = self._busy.popitem()
            if busy:
                self.found.append(_judge(device, busy.samples, busy.ns(), ""))

    def add_samples(self, device: int, samples: Table) -> None:
        """With no kernels, take the busy time from the sampled utilization."""
        if not len(samples) or not self._is_throttled(samples):
            return
        shares = _metric(samples, "utilization_gpu").clip(0, 100) / 100
        doubt = " Utilization was not sampled, so this may include idle time."
        lengths = samples["time_ns"] - np.maximum(interval_starts(samples), samples["time_ns"][0])
        busy_ns = np.rint(lengths * np.nan_to_num(shares, nan=1)).astype(np.int64)
        self.found.append(_judge(device, samples, busy_ns, doubt if np.isnan(shares).all() else ""))

    def why_unchecked(self) -> str | None:
        if self._has_reasons:
            return None
        return (
            f"The throttle reasons of the GPUs in use were not sampled. Sample {_REASONS} and "
            "clocks_sm with `--metrics` or metrics=."
        )


def _longest_run(is_throttled: NDArray[np.bool_]) -> tuple[int, int]:
    """Return the first and last sample of the longest throttled period."""
    edges = np.flatnonzero(np.diff(is_throttled, prepend=False, append=False))
    longest = 2 * int(np.argmax(edges[1::2] - edges[::2]))
    return int(edges[longest]), int(edges[longest + 1]) - 1


def _judge(device: int, samples: Table, busy_ns: Integers, doubt: str) -> Finding | None:
    """A low clock costs nothing while the GPU is idle, so each sample is weighted by `busy_ns`."""
    bits, clocks = _reasons(samples), _metric(samples, "clocks_sm")
    is_used = (bits >= 0) & (busy_ns > 0)
    is_unlimited = (bits >= 0) & (bits & _ANY & ~_POLICIES == 0)
    full_mhz = float(clocks[is_unlimited & (clocks > 0)].max(initial=0))
    is_throttled = is_used & (~is_unlimited | ((bits & _POLICIES > 0) & (clocks < full_mhz)))
    throttled_ns, used_ns = int(busy_ns[is_throttled].sum()), int(busy_ns[is_used].sum())
    if np.count_nonzero(is_throttled) < MIN_REPEATS or throttled_ns < _MIN_SHARE * used_ns:
        return None
    named = np.where(is_unlimited, bits, bits & ~_POLICIES)
    cause = max(
        _CAUSES, key=lambda cause: busy_ns[is_throttled & (named & _CAUSES[cause][0] > 0)].sum()
    )
    evidence = (
        f"GPU {device} was throttled for {duration(throttled_ns)}, or "
        f"{percent(100 * throttled_ns / used_ns)} of its busy time.{doubt}"
    )
    stake, slow = -1, is_throttled & (clocks > 0)
    if slow.any():
        mean = float(np.average(clocks[slow], weights=busy_ns[slow]))
        evidence += f" Its SM clock then averaged {mean:,.0f} MHz"
        # A lower unthrottled clock is an idle clock, and does not show the full speed.
        if full_mhz >= np.median(clocks[slow]):
            stake = int((busy_ns[slow] * np.maximum(1 - clocks[slow] / full_mhz, 0)).sum())
            evidence += f", down from {full_mhz:,.0f} MHz."
        else:
            evidence += ". No sample shows its full speed, so the cost is not known."
    for metric, words in (
        ("temperature_gpu", "Its temperature reached {:.0f} C."),
        ("power_draw", "It drew up to {:,.0f} W."),
    ):
        if (peak := np.fmax.reduce(_metric(samples, metric)[is_throttled])) > 0:
            evidence += " " + words.format(peak)
    begin, end = _longest_run(is_throttled)
    return Finding(
        Throttling.kind,
        f"Throttling: the GPU is slowed by {cause}",
        evidence,
        _CAUSES[cause][1],
        stake,
        device=device,
        start_ns=int(interval_starts(samples)[begin]),
        end_ns=int(samples["time_ns"][end]),
    )
