"""GPU time and wall time by source file."""

from pynvmlx._analysis.diff import matching
from pynvmlx._analysis.summary.code import code_view, comparable
from pynvmlx._analysis.summary.view import DiffTable
from pynvmlx._model.tables import Table


def _path_forms(path: str) -> list[str]:
    parts = path.split("/")
    return [path, *("/".join(["...", *parts[first:]]) for first in range(2, len(parts)))]


def _named_by_base_name(rows: Table) -> Table:
    """The two runs may come from checkouts in different folders."""
    rows = comparable(rows)
    rows["name"] = [name.rpartition("/")[2] for name in rows["name"]]
    return rows


VIEW = code_view(
    "file",
    "files",
    diff=[
        DiffTable(
            "files",
            "Files (GPU time of what they launched)",
            "The GPU time of file {}",
            prepare=_named_by_base_name,
            match=matching.in_files,
        )
    ],
    label_forms=_path_forms,
)
