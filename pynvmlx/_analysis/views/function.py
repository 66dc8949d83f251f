"""GPU time and wall time by function."""

from pynvmlx._analysis.diff import matching
from pynvmlx._analysis.summary.code import (
    call_forms,
    call_label,
    code_view,
    comparable,
    location,
    short_paths,
)
from pynvmlx._analysis.summary.job import JobSummary
from pynvmlx._analysis.summary.view import DiffTable
from pynvmlx._model.tables import Table


def _labels(shown: Table, summary: JobSummary) -> list[str]:
    paths = short_paths(shown["file"])
    return [call_label(row["name"], location(row, paths)) for row in shown]


VIEW = code_view(
    "function",
    "functions",
    in_report="always",
    diff=[
        DiffTable(
            "functions",
            "Functions (GPU time of what they launched)",
            "The GPU time of function {}",
            prepare=comparable,
            match=matching.in_files,
        ),
        # Sampled time is noisy, and includes imports and file reads.
        DiffTable(
            "functions_host",
            "Functions (sampled wall time on the host, which --fail-above ignores)",
            "",
            time="wall_ns",
            on_gpu=False,
            can_fail=False,
            prepare=comparable,
            match=matching.in_files,
        ),
    ],
    labels=_labels,
    label_forms=call_forms,
)
