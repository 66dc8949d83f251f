"""Read the CSV logs of nvidia-smi and `pynvmlx query` as samples."""

import numpy as np

from pynvmlx._formats.pnx.rows import sort
from pynvmlx._formats.readers.shared import unpacking
from pynvmlx._formats.readers.shared.request import Request
from pynvmlx._formats.readers.smi import daylight_saving, gpus, numbers, processes, times
from pynvmlx._formats.readers.smi.sheet import Sheet
from pynvmlx._model.tables import Tables, sample_dtype


def read(request: Request) -> Tables:
    with unpacking.text(request.path) as file:
        sheet = Sheet(file, request)
    metrics = numbers.metrics_of(sheet)
    samples = np.empty(sheet.rows, sample_dtype(list(metrics)))
    for name, values in metrics.items():
        samples[name] = values
    tables = Tables()
    samples["time_ns"] = times.of(sheet, request.log)
    if "timestamp" in sheet.columns:
        if len(untimed := np.flatnonzero(samples["time_ns"] < 0)):
            sheet.damage("have no time, and are left out", sheet.lines[untimed[0]], len(untimed))
    else:
        tables.notes.append(
            f"{request.path} has no timestamp column, so its samples have no times, and no energy."
        )
    is_kept = (samples["time_ns"] >= 0) | ("timestamp" not in sheet.columns)
    samples["device"][is_kept], tables.rows["devices"] = gpus.of(
        sheet, is_kept, samples["time_ns"][is_kept], tables.notes
    )
    daylight_saving.check(sheet, request.log, samples["time_ns"], samples["device"])
    samples = samples[is_kept]
    if sheet.lists_processes:
        samples = processes.by_tick(samples, processes.pids_of(sheet)[is_kept], tables.notes)
    tables.rows["samples"] = samples = sort(samples, "time_ns")
    if len(samples) and samples["time_ns"][0] >= 0:
        tables.start_ns, tables.end_ns = samples["time_ns"][[0, -1]].tolist()
    tables.notes += sheet.notes()
    tables.losses["damaged"] = sheet.damaged
    return tables
