"""Busy time, peak memory and energy by GPU."""

from collections.abc import Iterator

import numpy as np

from pynvmlx._analysis.summary.gpus import GpuTotals
from pynvmlx._analysis.summary.job import JobSummary
from pynvmlx._analysis.summary.view import Column, DiffTable, View
from pynvmlx._base.formatting import counted, duration, energy
from pynvmlx._model.tables import Table


def _without_idle(rows: Table, summary: JobSummary) -> Table:
    return rows if summary.is_single_view or not summary.gpus_used else rows[rows["count"] > 0]


def _labels(shown: Table, summary: JobSummary) -> Iterator[str]:
    for host, index, name in shown[["host", "nvml_index", "name"]].tolist():
        yield f"{host}{f':{index}' if index >= 0 else ''} {name}" if summary.hosts > 1 else name


def _energy_remarks(rows: Table, summary: JobSummary) -> Iterator[str]:
    known = rows[rows["energy_j"] >= 0]
    if len(known) == 0:
        return
    estimates = known[known["energy_is_estimate"]]
    names = ("power" if name == "energy" else name for name in estimates["energy_source"])
    if sources := " or ".join(dict.fromkeys(names)):
        whose = f" of {counted(len(estimates), 'GPU')}" * (len(estimates) < len(known))
        yield f"Energy{whose} is an estimate from {sources}."
    else:
        yield "Energy is from the GPU's own counter."
    if (known["covered_ns"] < 0).all():
        spans = dict.fromkeys(duration(f(known["energy_covered_ns"])) for f in (np.min, np.max))
        yield f"It covers {' to '.join(spans)}."
    if summary.gpus_used > 1 and not np.isnan(summary.energy_j()):
        total = "an estimated " * summary.energy_is_estimate() + energy(summary.energy_j())
        yield f"The {summary.gpus_used:,} GPUs that had work used {total}."
    if partial := np.count_nonzero(known["energy_covered_ns"] < 0.9 * known["covered_ns"]):
        gpus = counted(int(partial), "GPU")
        yield f"On {gpus} the samples cover under 90% of the time, so the true energy is higher."


def _remarks(rows: Table, shown: Table, summary: JobSummary) -> Iterator[str]:
    sentences = []
    if not summary.is_single_view:  # Otherwise the legend says this.
        if (rows["busy_percent"] >= 0).any():
            sentences.append("Busy % is of the whole recorded time, including start-up.")
        if (rows["communication_ns"] > 0).any():
            sentences.append("Comm. is the time in communication kernels, and is not part of Busy.")
    if (rows["peak_memory_bytes"] >= 0).any():
        sentences.append("Memory and energy are for the whole GPU, including other programs.")
    yield " ".join([*sentences, *_energy_remarks(rows, summary)])


def _named_by_number(rows: Table) -> Table:
    rows["name"] = [f"GPU {device}" for device in rows["device"]]
    return rows


VIEW = View(
    name="device",
    key="devices",
    title="GPUs",
    accumulator=GpuTotals,
    columns=[
        Column("device", "GPU", "id"),
        Column("busy_ns", "Busy", "ns", "time in which a compute kernel ran", is_summed=True),
        Column(
            "busy_percent", "Busy %", "percent", "of the whole recorded time, including start-up"
        ),
        Column(
            "communication_ns",
            "Comm.",
            "ns",
            "time in communication kernels, including their waits",
            is_summed=True,
        ),
        Column(
            "unfinished_ns",
            "Unfinished",
            "ns",
            "time in which an unfinished kernel may have run; it is not idle time",
            is_summed=True,
            is_optional=True,
        ),
        Column("peak_memory_bytes", "Peak memory", "bytes", "the highest sample of used memory"),
        Column("energy_j", "Energy", "joules", is_summed=True),
    ],
    diff=[
        DiffTable(
            "devices",
            "GPUs (busy time)",
            "The busy time of {}",
            time="busy_ns",
            prepare=_named_by_number,
        )
    ],
    if_empty="No GPU was recorded.",
    prepare=_without_idle,
    labels=_labels,
    label_forms=lambda name: [name, name.replace("NVIDIA ", "")],
    numbered_by="device",
    remarks=_remarks,
)
