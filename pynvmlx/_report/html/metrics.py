"""A GPU's samples as the curves of the page's timeline."""

from typing import Any

import numpy as np

from pynvmlx._analysis.summary import energy
from pynvmlx._model.arrays import run_starts
from pynvmlx._model.samples import UNITS, counters_of, metrics_of, unit_of
from pynvmlx._model.tables import Table

#: These follow from `memory_used`.
_IMPLIED = ("memory_free", "memory_total")


def statistics(rows: Table) -> Table:
    """The report's rows, but with energy counted from the first reading, as in its curve."""
    rows, is_energy = rows.copy(), rows["metric"] == energy.COUNTER
    for column in "mean", "max", "min":
        rows[column][is_energy] -= rows["min"][is_energy]
    return rows


def curves(samples: Table, origin_ns: int, max_rows: int) -> dict[str, Any]:
    """Above `max_rows` samples, each point holds the mean, min and max of several."""
    times = samples["time_ns"] - origin_ns
    period = int(np.median(np.diff(times))) if len(times) > 1 else 0
    firsts, sampling_period = None, period
    if len(times) > max_rows:
        period = max(period, int(times[-1] - times[0]) // max_rows + 1)
        firsts = run_starts((times - times[0]) // period)
        times = times[firsts]
    found, counters = [], counters_of(samples)
    # A log of nvidia-smi may have a hundred fields. Show first those that pynvmlx also samples.
    for metric in sorted(metrics_of(samples), key=lambda name: name not in UNITS):
        is_known = np.isfinite(samples[metric])
        if not is_known.any():
            continue
        values = np.where(is_known, samples[metric], np.nan)
        if metric == energy.COUNTER:  # It has counted since the driver was loaded.
            values -= np.nanmin(values)
        curve: dict[str, Any] = {"mean": values}
        if firsts is not None:
            counts = np.add.reduceat(is_known, firsts, dtype=np.float64)
            sums = np.add.reduceat(np.nan_to_num(values), firsts)
            curve["mean"] = sums / np.where(counts, counts, np.nan)
            curve["low"], curve["high"] = (f.reduceat(values, firsts) for f in (np.fmin, np.fmax))
        curve |= {"metric": metric, "unit": unit_of(metric)}
        # A hardware counter covers the period before its sample. Other values are drawn forward.
        curve["looks_back"] = metric in counters
        curve["is_implied"] = metric in _IMPLIED and "memory_used" in metrics_of(samples)
        found.append(curve)
    return {
        "steps": np.diff(times, prepend=0) - period,
        "period_ns": period,
        "sampling_period_ns": sampling_period,
        "is_coarse": firsts is not None,
        "curves": found,
    }
