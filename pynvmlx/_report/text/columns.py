"""Format the values of a view's columns."""

from collections.abc import Callable
from typing import Any

from pynvmlx._analysis.summary.view import Column, Unit
from pynvmlx._base import formatting

FORMATS: dict[Unit, Callable[[Any], str]] = {
    "ns": formatting.duration,
    "count": formatting.number,
    "percent": formatting.percent,
    "bytes": formatting.size,
    "bytes/s": formatting.rate,
    "joules": formatting.energy,
    "id": lambda number: str(number) if number >= 0 else formatting.MISSING,
    "text": lambda text: formatting.printable(text, "ascii"),
}

#: The hardware counters, which any view may have as extra columns. `about` is the full name.
COUNTERS = (
    Column("sm_active", "SM active", "percent", "SM active"),
    Column("sm_occupancy", "Occupancy", "percent", "SM occupancy"),
    Column("tensor_active", "Tensor", "percent", "Tensor Cores active"),
    Column("dram_read", "DRAM read", "bytes/s", "DRAM read"),
    Column("dram_write", "DRAM write", "bytes/s", "DRAM write"),
    Column("pcie_read", "PCIe read", "bytes/s", "PCIe read"),
    Column("pcie_write", "PCIe write", "bytes/s", "PCIe write"),
    Column("nvlink_rx", "NVLink RX", "bytes/s", "NVLink receive"),
    Column("nvlink_tx", "NVLink TX", "bytes/s", "NVLink transmit"),
)
