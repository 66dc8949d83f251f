"""Choose the format of an export by its suffix."""

import functools
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from pynvmlx._base import checks
from pynvmlx._formats import writers as exporting
from pynvmlx._model import tables
from pynvmlx._model.batches import Batches

#: It writes a job to a path, and returns a sentence for each thing that the user should know.
Exporter = Callable[[Batches, Path], list[str]]

PAGE = ".html"

# Functions that fill an open file. The first suffix that fits is taken.
_WRITERS = {
    ".pnx": "pnx.writer.write",
    ".pftrace": "writers.perfetto.write",
    ".perfetto-trace": "writers.perfetto.write",
    ".pprof": "writers.pprof.write",
    ".pb.gz": "writers.pprof.write",
    ".wall.folded": "writers.folded.write_wall_time",
    ".folded": "writers.folded.write",
}
_EXPORTERS = {
    ".sqlite": "writers.nsys.export",
    ".json": "writers.kineto.export",
    ".json.gz": "writers.kineto.export_gzipped",
    ".parquet": "writers.tabular.parquet.export",
}


def suffix_of(path: Path) -> str:
    for suffix in *_WRITERS, *_EXPORTERS, ".csv", PAGE:
        if path.name.lower().endswith(suffix):
            return suffix
    raise ValueError(
        f"The name {str(path)!r} does not tell a format. End it with .html for a page, .pftrace "
        "for Perfetto, .sqlite for Nsight Systems' schema, .json or .json.gz for torch.profiler's, "
        ".parquet or .csv for tables, .pprof for pprof, .folded for a flame graph, or .pnx for a "
        "recording in one file."
    )


def _function(dotted_name: str) -> Any:
    module, _, name = dotted_name.rpartition(".")
    return getattr(importlib.import_module(f"pynvmlx._formats.{module}"), name)


def _into_file(
    write: Callable[[Batches, BinaryIO], None], batches: Batches, path: Path
) -> list[str]:
    with exporting.replacing(path) as file:
        write(batches, file)
    return []


def _as_csv(table: str, batches: Batches, path: Path) -> list[str]:
    from pynvmlx._formats.writers.tabular import csv
    from pynvmlx._report import documents

    return csv.export(batches, path, table, documents.write_csv)


def _as_page(batches: Batches, path: Path) -> list[str]:
    from pynvmlx._report import html as page

    with exporting.replacing(path) as file:
        made = page.render(batches, path.stem, start_s=None)
        file.write(made.html)
    return made.remarks


def exporter_for(path: Path, table: str | None = None) -> Exporter:
    """Whatever is wrong with the arguments shows here, before a recording is read."""
    suffix = suffix_of(path)
    if suffix == ".csv":
        chosen = "kernels" if table is None else checks.one_of("table", table, tables.DTYPES)
        return functools.partial(_as_csv, chosen)
    if table is not None:
        raise ValueError(f"A table is chosen only for a .csv, and {str(path)!r} is a {suffix}.")
    if suffix == PAGE:
        return _as_page
    if suffix in _WRITERS:
        return functools.partial(_into_file, _function(_WRITERS[suffix]))
    export: Exporter = _function(_EXPORTERS[suffix])
    return export
