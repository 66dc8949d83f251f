"""The units and time intervals of sampled metrics."""

import numpy as np

from pynvmlx._model.arrays import Integers
from pynvmlx._model.tables import Table

#: The core also declares these, but reading must work without it. A test compares the two.
COUNTER_UNITS = {
    **dict.fromkeys(["sm_active", "sm_occupancy", "tensor_active"], "%"),
    **dict.fromkeys(["dram_read", "dram_write", "pcie_read", "pcie_write"], "B/s"),
    **dict.fromkeys(["nvlink_rx", "nvlink_tx"], "B/s"),
}
#: The unit of every metric that has one.
UNITS = {
    **dict.fromkeys(["utilization_gpu", "utilization_memory"], "%"),
    **dict.fromkeys(["utilization_encoder", "utilization_decoder", "fan_speed"], "%"),
    **dict.fromkeys(["gpm_sm_active", "gpm_sm_occupancy"], "%"),
    **dict.fromkeys(["gpm_tensor_active", "gpm_dram_active"], "%"),
    **dict.fromkeys(["memory_used", "memory_free", "memory_total", "process_memory"], "B"),
    **dict.fromkeys(["power_draw", "power_draw_average", "power_draw_instant", "power_limit"], "W"),
    **dict.fromkeys(["clocks_sm", "clocks_mem"], "MHz"),
    **dict.fromkeys(["pcie_rx", "pcie_tx"], "B/s"),
    "energy": "J",
    **dict.fromkeys(["temperature_gpu", "temperature_memory"], "°C"),
    **COUNTER_UNITS,
}


def unit_of(metric: str) -> str:
    """A log of processes has a column such as `process_memory_1234` for each."""
    return UNITS.get(metric.rstrip("0123456789").removesuffix("_"), "")


def metrics_of(samples: Table) -> tuple[str, ...]:
    return tuple(name for name in samples.dtype.names or () if name not in ("time_ns", "device"))


def counters_of(table: Table) -> tuple[str, ...]:
    """Return the columns that are hardware counters, under our names or CUPTI's."""
    return tuple(name for name in table.dtype.names or () if name in COUNTER_UNITS or "__" in name)


def interval_starts(samples: Table) -> Integers:
    """Return the start of each counter sample: the previous row, or one period ago after a gap."""
    times = np.asarray(samples["time_ns"], np.int64)
    if len(times) < 2:
        return times.copy()
    steps = np.diff(times)
    period = int(np.median(steps))
    lengths: Integers = np.append(period, np.where(steps > 1.75 * period, period, steps))
    return times - lengths
