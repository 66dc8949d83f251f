"""A report as JSON or CSV. The keys are public, and the docs list them."""

import csv
import dataclasses
import json
import math
from collections.abc import Iterator
from typing import IO, Any

from pynvmlx._analysis.findings.results import caveat
from pynvmlx._analysis.memory.holders import uses
from pynvmlx._analysis.steps.finder import Steps
from pynvmlx._analysis.summary.job import JobSummary
from pynvmlx._base.formatting import printable
from pynvmlx._model.tables import Table

_FORMULA_STARTS = ("=", "+", "-", "@")


def known(value: Any) -> Any:
    """Return None for a missing value, which is NaN or the integer -1."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return None if value == -1 else value


def _rows(table: Table) -> Iterator[list[Any]]:
    return ([known(value) for value in row] for row in table.tolist())


def _job(summary: JobSummary) -> dict[str, Any]:
    job = summary.job
    status = job.status if job else None
    step_energy = (summary.steps or Steps()).step_energy
    return {
        "command": job.command if job else None,
        "exit_status": status if status is not None and status >= 0 else None,
        "signal": -status if status is not None and status < 0 else None,
        "failed_rank": known(job.failed_rank) if job else None,
        "wall_ns": known(job.wall_ns) if job else None,
        "is_partial": job.is_partial if job else False,
        "processes": summary.processes,
        "hosts": summary.hosts,
        "gpus": summary.gpus,
        "gpus_used": summary.gpus_used,
        "launches": summary.launches,
        "steps": summary.steps.count if summary.steps else 0,
        "step_ns": known(summary.steps.step_ns) if summary.steps else None,
        "step_energy_j": known(step_energy[0]),
        "step_energy_error_j": known(step_energy[1]),
        "memory": [
            {"process": own.process, "device": own.device} | uses(own.peak)
            for own in summary.memory
        ],
        "compiled_memory": [needs._asdict() for needs in summary.compiled_needs],
        "energy_j": known(summary.energy_j()),
        "energy_is_estimate": summary.energy_is_estimate(),
    }


def write_json(summary: JobSummary, file: IO[str], top: int | None = None) -> None:
    document: dict[str, Any] = {} if summary.is_single_view else {"job": _job(summary)}
    for view in summary.views:
        table = view.top(summary.tables[view.key], top)
        document[view.key] = [
            dict(zip(table.dtype.names or (), row, strict=True)) for row in _rows(table)
        ]
    if summary.findings is not None:
        document["findings"] = [
            {key: known(value) for key, value in dataclasses.asdict(finding).items()}
            for finding in summary.findings
        ]
        document["unchecked"] = summary.findings.unchecked
        document["caveat"] = caveat(summary.findings) or None
    document |= {"losses": summary.losses, "notes": summary.notes}
    file.write(json.dumps(document, indent=2, allow_nan=False) + "\n")


def _cell(value: Any, encoding: str) -> Any:
    if isinstance(value, bool):
        return json.dumps(value)
    if not isinstance(value, str):
        return value
    text = printable(value, encoding)  # A leading tab or CR is now an escape, so no formula.
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def write_csv(table: Table, file: IO[str]) -> None:
    writer = csv.writer(file, lineterminator="\n")
    encoding = getattr(file, "encoding", None) or "utf-8"
    writer.writerow(_cell(name, encoding) for name in table.dtype.names or ())
    writer.writerows([_cell(value, encoding) for value in row] for row in _rows(table))
