"""GPU time and wall time by source file."""

from pynvmlx._analysis.summary import code
from pynvmlx._model.tables import Table


def _path_forms(path: str) -> list[str]:
    parts = path.split("/")
    return [path, *("/".join(["...", *parts[first:]]) for first in range(2, len(parts)))]


def _named_by_base_name(rows: Table) -> Table:
    """The two runs may come from checkouts in different folders."""
    rows = code.comparable(rows)
    rows["name"] = [name.rpartition("/")[2] for name in rows["name"]]
    return rows


VIEW = code.declare_view(
    "file", "files", diff=[code.gpu_time_diff("file", _named_by_base_name)], label_forms=_path_forms
)
