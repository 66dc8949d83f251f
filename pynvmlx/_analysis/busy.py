"""The share of time in which kernels ran."""

import math
import re

import numpy as np
from numpy.typing import NDArray

from pynvmlx._tables import WORK, Table, Tables

_DTYPE = np.dtype([("time_ns", "i8"), ("device", "i8"), ("busy", "f8"), ("communication", "f8")])
_MOST_ROWS = 2**26
_COMMUNICATION = re.compile(r"(void )?nccl[A-Za-z]*Kernel")

Times = NDArray[np.int64]


def covered_until(starts: Times, ends: Times, moments: Times) -> Times:
    """For each moment, how much time before it lies in any of the spans, which start in order."""
    if len(starts) == 0:
        return np.zeros(len(moments), np.int64)
    reach = np.maximum.accumulate(ends)
    added = reach - np.maximum(starts, np.concatenate([starts[:1], reach[:-1]]))
    last = np.searchsorted(starts, moments, side="right") - 1
    covered = np.cumsum(added)[last] - np.maximum(reach[last] - moments, 0)
    return np.where(last >= 0, covered, 0)


def _known_until(tables: Tables, device: int) -> int:
    """The earliest time at which an unfinished kernel may have begun on the device."""
    kernels, unfinished = (tables.rows[name] for name in ("kernels", "unfinished"))
    unfinished = unfinished[unfinished["device"] == device]
    earliest = np.iinfo(np.int64).max
    for stream in np.unique(unfinished["stream"]):
        launched = unfinished["launch_ns"][unfinished["stream"] == stream].min()
        ahead = kernels["end_ns"][(kernels["device"] == device) & (kernels["stream"] == stream)]
        earliest = min(earliest, int(ahead.max(initial=launched)))
    return earliest


def timeline(tables: Tables, hz: float) -> Table:
    kernels = tables.rows["kernels"]
    used = [tables.rows[name]["device"] for name in (*WORK, "unfinished")]
    devices = np.unique(np.concatenate(used))
    if len(devices) == 0:
        return np.empty(0, _DTYPE)
    first = int(kernels["start_ns"].min(initial=tables.start_ns))
    length = max(int(kernels["end_ns"].max(initial=tables.end_ns)) - first, 1)
    period = min(1e9 / hz, length)
    count = math.ceil(round(length / period, 9))
    if count * len(devices) > _MOST_ROWS:
        raise ValueError(f"hz={hz:g} would give {count * len(devices):,} rows; choose a lower rate")
    offsets = np.rint(np.arange(count) * period).astype(np.int64)
    edges = first + np.append(offsets[offsets < length], length)

    is_nccl = np.zeros(len(tables.names), bool)
    for name_id in np.unique(kernels["name_id"]).tolist():
        is_nccl[name_id] = _COMMUNICATION.match(tables.names[name_id]) is not None
    communicates = is_nccl[kernels["name_id"]]

    rows = np.empty((len(edges) - 1, len(devices)), _DTYPE)
    rows["time_ns"] = edges[:-1, None]
    rows["device"] = devices
    for place, device in enumerate(devices):
        here = kernels["device"] == device
        for column, chosen in (
            ("busy", here & ~communicates),
            ("communication", here & communicates),
        ):
            covered = covered_until(kernels["start_ns"][chosen], kernels["end_ns"][chosen], edges)
            rows[column][:, place] = 100 * np.diff(covered) / np.diff(edges)
        is_unknown = edges[1:] > _known_until(tables, device)
        rows["busy"][is_unknown, place] = rows["communication"][is_unknown, place] = np.nan
    return rows.reshape(-1)
