"""The job's steps, in order."""

from collections.abc import Iterator

import numpy as np

from pynvmlx._analysis.steps.finder import StepFinder
from pynvmlx._analysis.steps.kinds import STEADY
from pynvmlx._analysis.steps.sentences import NO_STEPS, how_found
from pynvmlx._analysis.summary import metering
from pynvmlx._analysis.summary.job import JobSummary
from pynvmlx._analysis.summary.view import Column, DiffTable, View
from pynvmlx._base.formatting import energy
from pynvmlx._model.tables import Table, from_columns

_PARTS = [
    Column(
        "computing_ns",
        "Computing",
        "ns",
        "time in which a kernel other than communication ran",
        is_summed=True,
    ),
    Column(
        "communication_ns",
        "Communication",
        "ns",
        "time in which only communication ran",
        is_summed=True,
        is_optional=True,
    ),
    Column(
        "copy_ns",
        "Copies",
        "ns",
        "time in which only copies and memsets ran",
        is_summed=True,
        is_optional=True,
    ),
    Column("idle_ns", "Idle", "ns", "the rest of the step", is_summed=True),
]


def _labels(shown: Table, summary: JobSummary) -> Iterator[str]:
    for name, kind, difference in shown[["name", "kind", "difference"]].tolist():
        label = (
            name
            if kind == STEADY and not difference
            else f"{name} ({'slow' if kind == STEADY else kind})"
        )
        yield f"{label}: {difference}" if difference else label


def _slowest(rows: Table, count: int | None) -> Table:
    return rows[np.sort(np.argsort(-rows["wall_ns"] / rows["count"], kind="stable")[:count])]


def _remarks(rows: Table, shown: Table, summary: JobSummary) -> Iterator[str]:
    if summary.steps:
        whose = f" These are the steps of process {rows['process'][0]}." * (summary.processes > 1)
        yield f"Steps are {how_found(summary.steps)}.{whose}"
        joules, error = summary.steps.step_energy
        if joules > 0:
            yield f"During a steady step the GPU uses {energy(joules)} ± {energy(error)}."
        if rows["count"].max(initial=1) > 1:
            yield f"Of the {summary.steps.count:,} steps, the later ones share rows."


def _parts_of_steady_steps(rows: Table) -> Table:
    steady, parts = rows[rows["is_steady"]], _PARTS * bool(rows["is_steady"].any())
    return from_columns(
        name=np.array([part.heading for part in parts], object),
        total_ns=np.array([steady[part.key].sum() for part in parts], np.int64),
    )


VIEW = View(
    name="step",
    key="steps",
    title="Steps",
    accumulator=StepFinder,
    columns=[
        Column(
            "wall_ns", "Time", "ns", "from the end of the step before to its own", is_summed=True
        ),
        *_PARTS,
        Column("launches", "Launches", "count", is_summed=True),
        *metering.COLUMNS,
    ],
    diff=[
        DiffTable(
            "steps",
            "Where the steady steps' time went",
            "",
            launches=None,
            can_fail=False,
            prepare=_parts_of_steady_steps,
        )
    ],
    if_empty=NO_STEPS,
    in_report="never",
    top=_slowest,
    name_heading="Step",
    labels=_labels,
    remarks=_remarks,
)
