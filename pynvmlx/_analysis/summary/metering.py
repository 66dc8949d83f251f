"""A GPU's energy in spans of time, such as a range's calls, and the bound of its error."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.summary.energy import COUNTER, were_counted
from pynvmlx._analysis.summary.view import Column
from pynvmlx._model.arrays import Integers, without_overlap
from pynvmlx._model.samples import metrics_of
from pynvmlx._model.tables import Table

Floats = NDArray[np.float64]

_ABOUT = "of the whole GPU; it needs calls that follow each other closely for a second"
COLUMNS = [
    Column("energy_j", "Energy", "joules", _ABOUT, is_optional=True, is_detail=True),
    Column("energy_error_j", "±", "joules", "the error's bound", is_optional=True, is_detail=True),
]

#: The counter is this old at most when it is read.
_COUNTER_LAG_NS = 10**8
#: With samples at 10 Hz, the counter cannot tell apart what is closer together than this.
_BLUR_NS = 2 * _COUNTER_LAG_NS
#: A figure is given if at most this share of its time may have been confused with other time.
_MAX_UNCERTAIN = 0.2


class Runs(NamedTuple):
    """Spans of one key that follow each other closely, and how much of each run they cover."""

    keys: Integers
    starts: Integers
    ends: Integers
    covered: Integers

    def take(self, which: NDArray[Any]) -> "Runs":
        return Runs(*(column[which] for column in self))

    @property
    def can_be_resolved(self) -> NDArray[np.bool_]:
        return np.asarray(self.ends - self.starts - self.covered + _BLUR_NS < self.covered)


def joined(runs: Runs) -> Runs:
    """Join the runs that follow each other closely. They are sorted, and do not overlap."""
    keys, starts, ends, covered = runs
    is_apart = (np.diff(keys, prepend=-1) > 0) | (starts - np.roll(ends, 1) >= _BLUR_NS)
    firsts = np.flatnonzero(is_apart)
    ends, covered = np.maximum.reduceat(ends, firsts), np.add.reduceat(covered, firsts)
    return Runs(keys[firsts], starts[firsts], ends, covered)


def runs_of(keys: Integers, starts: Integers, ends: Integers) -> Runs:
    keys, starts, ends = without_overlap(keys, starts, ends)
    return joined(Runs(keys, starts, ends, ends - starts))


def metered(samples: Table, runs: Runs, covered_ns: Integers) -> tuple[Floats, Floats]:
    """Return each key's joules and their error, or NaN. `covered_ns` is all the time of each key.

    What the runs lack of that is taken to have had their mean power, and counts as uncertain.
    """
    size = len(covered_ns)
    known = (
        samples[np.isfinite(samples[COUNTER])] if COUNTER in metrics_of(samples) else samples[:0]
    )
    if len(known) < 2 or not (rises := np.diff(known[COUNTER])).any():
        return np.full(size, np.nan), np.full(size, np.nan)
    origin = known["time_ns"][0]
    times, starts, ends = (t - origin for t in (known["time_ns"], runs.starts, runs.ends))
    steps, lengths = np.diff(times), (ends - starts).clip(1)

    def within(amounts: NDArray[np.number]) -> Floats:
        total = np.append(0, np.cumsum(amounts))
        return np.asarray(np.interp(ends, times, total) - np.interp(starts, times, total))

    counts = were_counted(rises, steps)
    seen_ns = within(steps * counts)
    watts = within(rises * counts) / seen_ns.clip(1)
    edges = steps[np.searchsorted(times[1:-1], [starts, ends])].max(axis=0, initial=0)
    blurred = _COUNTER_LAG_NS + edges + (lengths - runs.covered) + (lengths - seen_ns)
    certain_ns = np.bincount(runs.keys, (runs.covered - blurred).clip(0), size)
    weights = runs.covered * (seen_ns > 0)
    mean = np.bincount(runs.keys, watts * weights, size) / np.bincount(
        runs.keys, weights, size
    ).clip(1)
    peak = (rises / steps.clip(_COUNTER_LAG_NS)).max()
    if "power_draw_instant" in metrics_of(samples):
        peak = np.fmax.reduce(samples["power_draw_instant"] / 1e9, initial=peak)
    uncertain_ns = covered_ns - certain_ns
    is_given = (mean > 0) & (uncertain_ns <= _MAX_UNCERTAIN * covered_ns)
    joules, error = np.where(is_given, [mean * covered_ns, peak * uncertain_ns], np.nan)
    return joules, error
