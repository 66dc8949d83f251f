"""Turn a log of --query-compute-apps, which has a row for each process, into samples of GPUs."""

import numpy as np

from pynvmlx._formats.readers.smi.sheet import Sheet
from pynvmlx._model.arrays import Integers
from pynvmlx._model.tables import Table, sample_dtype

_MOST_COLUMNS = 64
#: The rows of one tick follow each other at least this closely.
_BURST_NS = 20 * 10**6


def pids_of(sheet: Sheet) -> Integers:
    """Return each row's pid, or -1."""
    if (column := sheet.columns.get("pid")) is None:
        return np.full(sheet.rows, -1)
    digits = ("".join(filter(str.isdecimal, text.removesuffix(".0")))[:18] for text in column.texts)
    pids: Integers = np.array([int(text or -1) for text in digits])[column.numbers()]
    return pids


def _ticks(rows: Table, pids: Integers) -> Integers:
    """Number each GPU's ticks. One ends at a pause, or where a process appears again."""
    numbers, count = np.empty(len(rows), np.int64), 0
    latest: dict[int, tuple[int, int, set[int]]] = {}
    listed = zip(rows[["time_ns", "device"]].tolist(), pids.tolist(), strict=True)
    for at, ((time_ns, device), pid) in enumerate(listed):
        number, last_ns, seen = latest.get(device, (-1, 0, set()))
        is_repeated = pid in seen and (pid >= 0 or time_ns < 0)
        if number < 0 or is_repeated or abs(time_ns - last_ns) > _BURST_NS:
            number, count, seen = count, count + 1, set()
        seen.add(pid)
        numbers[at], latest[device] = number, (number, time_ns, seen)
    return numbers


def by_tick(rows: Table, pids: Integers, notes: list[str]) -> Table:
    ticks, used = _ticks(rows, pids), rows["process_memory"]
    firsts = np.unique(ticks, return_index=True)[1]
    largest = dict.fromkeys(pids[np.argsort(-used, kind="stable")].tolist())
    largest.pop(-1, None)
    names = {pid: f"process_memory_{pid}" for pid in sorted(list(largest)[:_MOST_COLUMNS])}
    samples = np.empty(len(firsts), sample_dtype(["memory_used", *names.values()]))
    for column in "time_ns", "device":
        samples[column] = rows[column][firsts]
    samples["memory_used"] = np.bincount(ticks, used, len(firsts))
    for pid, name in names.items():
        samples[name] = np.nan
        samples[name][ticks[pids == pid]] = used[pids == pid]
    notes.append("The log lists processes, so memory_used is the sum of those on each GPU.")
    if len(largest) > len(names):
        notes.append(f"Of {len(largest):,} processes, the {len(names)} largest have a column.")
    return samples
