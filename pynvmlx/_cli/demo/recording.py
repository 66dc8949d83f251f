"""The demo as it ran on an H100. `python -m pynvmlx._cli.demo.recording FILE` records it again."""

import dataclasses
import sys
from pathlib import Path

import numpy as np

import pynvmlx
from pynvmlx._model.tables import DTYPES, DeviceRow, device_table


def load() -> pynvmlx.Trace:
    return pynvmlx.load(Path(__file__).with_name("h100.pnx"))


def anonymized(trace: pynvmlx.Trace) -> pynvmlx.Trace:
    """Remove the host name, command line and GPU UUIDs, so that the file can be published."""
    data = trace._data
    process = ("", -1, -1, "pynvmlx demo", None, True, -1, -1, data.start_ns, data.end_ns)
    rows = {
        "processes": np.array([process], DTYPES["processes"]),
        "devices": device_table(DeviceRow(name=name) for name in trace.devices["name"]),
    }
    return pynvmlx.Trace(dataclasses.replace(data, rows=data.rows | rows, notes=[]))


if __name__ == "__main__":
    from pynvmlx._cli.demo import driver, workload

    anonymized(workload.record(driver.Driver())).save(sys.argv[1])
