"""One GPU's energy, from its counter or else estimated from its power."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pynvmlx._model.arrays import Integers, run_starts
from pynvmlx._model.samples import metrics_of
from pynvmlx._model.tables import Table

COUNTER = "energy"
#: These are means over the second before each reading, so they cannot alias at 1 Hz or more.
MEAN_POWERS = "power_draw", "power_draw_average"
#: Best first. Instant power aliases with a periodic job, by up to a factor of two.
POWERS = *MEAN_POWERS, "power_draw_instant"
_MEAN_LAG_S = 0.5
# The counter updates every 100 ms. Over less than two updates, most of it is estimated from power.
_SHORTEST_COUNTED_NS = 200_000_000
# A step between samples is a gap if it exceeds both this many periods and this time.
_GAP_PERIODS, _MIN_GAP_NS = 5, 10**9
_SLOWEST_PERIOD_NS = 60 * 10**9


class Energy(NamedTuple):
    joules: float = np.nan
    source: str | None = None
    is_estimate: bool = False
    #: The time that the energy figure covers.
    covered_ns: int = -1


def _mean_per_timestamp(times: Integers, values: NDArray[np.float64]) -> tuple[Integers, Any]:
    """Average the readings that share a timestamp, as they do after a spreadsheet rounds it."""
    if len(firsts := run_starts(times)) == len(times):
        return times, values
    sums, counts = (
        np.add.reduceat(x, firsts) for x in (np.nan_to_num(values), 1.0 - np.isnan(values))
    )
    return times[firsts], sums / np.where(counts > 0, counts, np.nan)


def _is_gap(steps: Integers) -> NDArray[np.bool_]:
    """Find the gaps. A log may continue at a slower rate, so also compare with nearby steps."""

    def longest(period: Any) -> Any:
        return np.maximum(_GAP_PERIODS * np.minimum(period, _SLOWEST_PERIOD_NS), _MIN_GAP_NS)

    is_gap: NDArray[np.bool_] = steps > longest(np.median(steps))
    around = np.pad(steps, 2, "reflect")[np.flatnonzero(is_gap)[:, None] + np.arange(5)]
    is_gap[is_gap] = around[:, 2] > longest(np.median(around, axis=1))
    return is_gap


def _without_lag(joules: float, means: NDArray[np.float64], seconds: float) -> float:
    """Correct the integral of a one-second mean power, which lags by half a second.

    The integral includes the half second before the start and lacks the last one, so swap them.
    That can overshoot on a short span, so keep the mean power between the min and max readings.
    `means` has two rows: the readings at the starts of the integrated steps, and at their ends.
    """
    swapped = joules + _MEAN_LAG_S * float((means[1] - means[0]).sum())
    return float(np.clip(swapped, means.min() * seconds, means.max() * seconds))


def were_counted(rises: NDArray[np.float64], steps: Integers) -> NDArray[np.bool_]:
    """Which steps between the counter's readings it has measured.

    It keeps rising during a gap. If it did not rise, nothing was sampling the GPU, and it begins
    again where another process has taken over.
    """
    return np.asarray((rises > 0) | ((rises == 0) & (steps <= _MIN_GAP_NS)))


def _energy_from(samples: Table, source: str) -> Energy:
    times, values = samples["time_ns"], samples[source]
    values = np.where(np.isfinite(values), values, np.nan)
    if source == COUNTER:
        times, values = times[~np.isnan(values)], values[~np.isnan(values)]
        steps, joules = np.diff(times), np.diff(values)
        counts = were_counted(joules, steps)
    else:
        times, values = _mean_per_timestamp(times, values)
        if len(steps := np.diff(times)) == 0:
            return Energy()
        joules = (values[1:] + values[:-1]) / 2 * steps / 1e9
        counts = ~np.isnan(joules) & ~_is_gap(steps)
    total, covered_ns = float(joules[counts].sum()), int(steps[counts].sum())
    if source in MEAN_POWERS and covered_ns:
        total = _without_lag(
            total, np.array([values[:-1], values[1:]])[:, counts], covered_ns / 1e9
        )
    # A GPU always draws power, so a sum of 0 only means that the counter has not updated.
    is_estimate = source != COUNTER or covered_ns < _SHORTEST_COUNTED_NS
    return Energy(total, source, is_estimate, covered_ns) if total > 0 else Energy()


def energy(samples: Table) -> Energy:
    """Use the most accurate source that covers nearly as much time as any other."""
    present = metrics_of(samples) if len(samples) > 1 else ()
    found = [_energy_from(samples, source) for source in (COUNTER, *POWERS) if source in present]
    enough_ns = 0.9 * max((each.covered_ns for each in found), default=0)
    return next((each for each in found if each.covered_ns >= max(enough_ns, 0)), Energy())
