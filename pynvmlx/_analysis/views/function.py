"""GPU time and wall time by function."""

from pynvmlx._analysis.diff import matching
from pynvmlx._analysis.summary import code
from pynvmlx._analysis.summary.job import JobSummary
from pynvmlx._analysis.summary.view import DiffTable
from pynvmlx._model.tables import Table


def _labels(shown: Table, summary: JobSummary) -> list[str]:
    paths = code.short_paths(shown["file"])
    return [code.row_label(row["name"], row, paths) for row in shown]


VIEW = code.declare_view(
    "function",
    "functions",
    in_report="always",
    diff=[
        code.gpu_time_diff("function"),
        # Sampled time is noisy, and includes imports and file reads.
        DiffTable(
            "functions_host",
            "Functions (sampled wall time on the host, which --fail-above ignores)",
            "",
            time="wall_ns",
            on_gpu=False,
            can_fail=False,
            prepare=code.comparable,
            match=matching.in_files,
        ),
    ],
    labels=_labels,
    label_forms=code.call_forms,
)
