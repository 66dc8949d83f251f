"""Work out which GPU each row of a log belongs to."""

import re

import numpy as np
from numpy.typing import NDArray

from pynvmlx._base.errors import FormatError
from pynvmlx._formats.readers.shared.profile import MAX_GPUS, stated_gpu
from pynvmlx._formats.readers.smi.numbers import is_missing
from pynvmlx._formats.readers.smi.sheet import Sheet
from pynvmlx._model import tables
from pynvmlx._model.arrays import Integers

# The most reliable identifier comes first. GPUs of one model share their name.
_IDENTITIES = "uuid", "bus", "index", "serial", "name"
_MAX_ROWS_PER_TICK = 16


def _indices_in_ticks(times: Integers) -> Integers | None:
    """Number the rows within each tick: nvidia-smi reads all its GPUs in a burst, then waits.

    Return None unless nearly all ticks have the same number of rows, and more than one.
    """
    if len(times) < 4 or not (times[times >= 0] % 10**9).any():
        return None
    steps = np.diff(times)
    is_pause = steps > np.percentile(steps, 97, method="lower") / 2
    firsts = np.flatnonzero(np.append(True, is_pause))
    sizes = np.diff(firsts, append=len(times))
    usual = int(np.median(sizes))
    is_regular = len(sizes) > 1 and np.mean(sizes[:-1] == usual) >= 0.9 and sizes[-1] <= usual
    if not (is_regular and 1 < usual <= _MAX_ROWS_PER_TICK):
        return None
    indices: Integers = (np.arange(len(times)) - np.repeat(firsts, sizes)) % usual
    return indices


def of(
    sheet: Sheet, is_kept: NDArray[np.bool_], times: Integers, notes: list[str]
) -> tuple[Integers, tables.Table]:
    """Return the GPU of each kept row, and the `devices` table."""
    kinds = *_IDENTITIES, "hostname", "compute_cap"
    columns = {kind: sheet.columns[kind] for kind in kinds if kind in sheet.columns}
    texts = {kind: [" ".join(t.split()) for t in column.texts] for kind, column in columns.items()}
    has_identifier = bool(columns.keys() - {"name", "hostname", "compute_cap"})
    has_hosts = len(set(texts.get("hostname", ())) - {""}) > 1
    is_plain = has_identifier or has_hosts or sheet.lists_processes
    indices = None if is_plain else _indices_in_ticks(times)
    advice = f"To be sure, log the field `{'gpu_uuid' if sheet.lists_processes else 'index'}` too."
    if indices is not None:
        notes.append(
            f"The log does not identify its GPUs. Its rows come {indices.max() + 1} at a time, "
            f"and are taken as that many GPUs. {advice}"
        )
    elif not has_identifier:
        alike = " and ".join(["host"] * has_hosts + ["model"] * ("name" in columns))
        each = f"the rows of each {alike}" if alike else "all rows"
        notes.append(f"The log does not identify its GPUs, so {each} count as one. {advice}")
    keys = [column.numbers()[is_kept] for column in columns.values()]
    keys.append(np.zeros(len(times), np.int32) if indices is None else indices.astype(np.int32))
    different, firsts, inverse = np.unique(
        np.column_stack(keys), axis=0, return_index=True, return_inverse=True
    )
    # A GPU that is lost still has its index, but may have an error in place of the rest.
    identifiers = [
        {
            k: texts[k][at]
            for k, at in zip(columns, row, strict=False)
            if not is_missing(texts[k][at])
        }
        | ({} if indices is None else {"place": str(row[-1])})
        for row in different[: 4 * MAX_GPUS].tolist()
    ]
    gpus: list[dict[str, str]] = []
    numbers = np.zeros(len(different), np.int64)
    for at in sorted(range(len(identifiers)), key=lambda at: (-len(identifiers[at]), firsts[at])):
        numbers[at] = _match(gpus, identifiers[at])
        if len(gpus) > MAX_GPUS or len(different) > len(identifiers):
            raise FormatError(f"it names more than {MAX_GPUS:,} GPUs. Are its columns in order?")
    devices = tables.device_table(map(_row, gpus))
    order = np.lexsort((devices["nvml_index"], devices["host"]))
    return np.argsort(order)[numbers][inverse.ravel()], devices[order]


def _row(gpu: dict[str, str]) -> tables.DeviceRow:
    # A spreadsheet turns 8.0 into 8, and 8.6 into 8,6 or 8.60.
    capability = re.fullmatch(r"([0-9]{1,2})(?:[.,]([0-9])0*)?", gpu.get("compute_cap", ""))
    major, minor = map(int, capability.groups("0")) if capability else (-1, -1)
    row = stated_gpu(gpu.get("name"), gpu.get("uuid", ""), major=major, minor=minor)
    index = re.fullmatch(r"([0-9]{1,9})([.,]0+)?", gpu.get("index", ""))
    return row._replace(host=gpu.get("hostname", ""), nvml_index=int(index[1]) if index else -1)


def _match(gpus: list[dict[str, str]], identifiers: dict[str, str]) -> int:
    """Return the first GPU that agrees on the most reliable shared identifier, or add a new one."""
    for number, gpu in enumerate(gpus):
        if len({each["hostname"] for each in (gpu, identifiers) if "hostname" in each}) > 1:
            continue
        shared = [kind for kind in ("place", *_IDENTITIES) if kind in gpu and kind in identifiers]
        if shared and gpu[shared[0]] == identifiers[shared[0]]:
            return number
        if not shared and (len(gpus) == 1 or gpu == identifiers):
            return number
    gpus.append(identifiers)
    return len(gpus) - 1
