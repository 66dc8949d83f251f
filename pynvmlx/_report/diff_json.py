"""The JSON of `diff`. Its keys are public, and docs/diff.md lists them."""

import json
from collections.abc import Sequence
from typing import IO, Any

from pynvmlx._analysis.diff.comparison import Change, Comparison, Side, is_memory
from pynvmlx._analysis.diff.matching import Measured
from pynvmlx._analysis.diff.step_time import StepChange
from pynvmlx._report import diff_notes
from pynvmlx._report.json_csv import known
from pynvmlx._report.text.diff import reasons


def _measured(row: Measured | None, unit: str) -> dict[str, Any] | None:
    if row is None:
        return None
    keys = "calls", "launches", "file", "line"
    return {f"total_{unit}": known(row.total_ns)} | {key: known(getattr(row, key)) for key in keys}


def _row(row: Change, unit: str) -> dict[str, Any]:
    return {
        "name": row.latest.name,
        "status": row.status,
        "fails": row.fails,
        "before": _measured(row.before, unit),
        "after": _measured(row.after, unit),
        f"expected_{unit}": row.expected_ns,
        f"change_{unit}": row.change_ns,
        "change_percent": known(row.percent),
        "per_call_percent": known(row.per_call_percent),
    }


def _step(step: StepChange) -> dict[str, Any]:
    return {
        "before_ns": round(step.before_ns),
        "after_ns": round(step.after_ns),
        "change_percent": step.percent,
        "error_percent": known(step.error_percent),
        "rank": step.rank,
    }


def _side(path: str, side: Side) -> dict[str, Any]:
    total, (joules, error) = side.total(), side.steps.step_energy
    return {
        "path": path,
        "gpu_ns": total.total_ns,
        "launches": total.launches,
        "steps": side.steps.count,
        "steady_steps": side.steps.steady_count,
        "step_energy_j": known(joules),
        "step_energy_error_j": known(error),
        "peak_bytes": known(side.peak_bytes),
        "processes": side.processes,
        "gpu_models": side.gpu_models,
        "flags": side.summary.job.flags if side.summary.job else None,
        "losses": side.summary.losses,
    }


def write(comparison: Comparison, paths: Sequence[str], file: IO[str], top: int | None) -> None:
    length, unit = comparison.length, "bytes" if is_memory(comparison.by) else "ns"
    document = {
        "before": _side(paths[0], comparison.before),
        "after": _side(paths[1], comparison.after),
        "work": {"ratio": float(length.ratio), "source": length.source, "range": length.name},
        "step": comparison.step and _step(comparison.step),
        "total": comparison.total and _row(comparison.total, unit),
        **{
            table: [_row(row, unit) for row in rows[:top]]
            for table, rows in comparison.tables.items()
        },
        "fail_above": comparison.fail_above,
        "verdict": diff_notes.verdict(comparison),
        "reasons": reasons(comparison),
        "notes": [*diff_notes.doubts(comparison), *diff_notes.notes(comparison)],
    }
    file.write(json.dumps(document, indent=2, allow_nan=False) + "\n")
