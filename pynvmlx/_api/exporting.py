"""The list of export formats. The suffix of the output path chooses among them."""

import functools
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from pynvmlx._base import checks
from pynvmlx._formats.writers.shared.files import replacing
from pynvmlx._model import tables
from pynvmlx._model.batches import Batches

#: Writes a job to a path, and returns a sentence for each thing that the user should know.
Exporter = Callable[[Batches, Path], list[str]]


class Writer(NamedTuple):
    suffixes: tuple[str, ...]
    #: Error messages say "SUFFIX for PURPOSE".
    purpose: str
    #: As "module:function", so that a writer is imported only when it is used.
    function: str
    #: If True, the function is an `Exporter`. Otherwise it is `write(batches, binary_file)`.
    takes_path: bool = False


_IN = "pynvmlx._formats.writers"

WRITERS = (
    Writer((".html",), "a web page", f"{__name__}:export_page", takes_path=True),
    Writer((".pftrace", ".perfetto-trace"), "Perfetto", f"{_IN}.perfetto:write"),
    Writer((".sqlite",), "Nsight Systems' schema", f"{_IN}.nsys:export", takes_path=True),
    Writer((".json", ".json.gz"), "Kineto's JSON", f"{_IN}.kineto:export", takes_path=True),
    Writer((".parquet",), "all tables", f"{_IN}.parquet:export", takes_path=True),
    Writer((".csv",), "one table", f"{__name__}:_export_csv", takes_path=True),
    Writer((".pprof", ".pb.gz"), "pprof", f"{_IN}.pprof:write"),
    Writer((".folded",), "a flame graph", f"{_IN}.folded:write"),
    Writer((".wall.folded",), "a flame graph of wall time", f"{_IN}.folded:write_wall_time"),
    Writer((".pnx",), "a recording in one file", "pynvmlx._formats.pnx.writer:write"),
)
_BY_SUFFIX = {suffix: writer for writer in WRITERS for suffix in writer.suffixes}


def export_page(batches: Batches, path: Path, **options: Any) -> list[str]:
    """Write the HTML page. The options are those of `render`."""
    from pynvmlx._report.html import render

    options.setdefault("title", path.stem)
    with replacing(path) as file:
        page = render(batches, **options)
        file.write(page.html)
    return page.remarks


def _export_csv(batches: Batches, path: Path, table: str = "kernels") -> list[str]:
    from pynvmlx._formats.writers import csv
    from pynvmlx._report.json_csv import write_csv

    return csv.export(batches, path, table, write_csv)


def _export_file(
    write: Callable[[Batches, BinaryIO], None], batches: Batches, path: Path
) -> list[str]:
    with replacing(path) as file:
        write(batches, file)
    return []


def suffix_of(path: Path) -> str:
    """Return the longest known suffix that the name ends with."""
    if matches := list(filter(path.name.lower().endswith, _BY_SUFFIX)):
        return max(matches, key=len)
    *others, last = (f"{writer.suffixes[0]} for {writer.purpose}" for writer in WRITERS)
    raise ValueError(
        f"The name {str(path)!r} has no known suffix. End it with {', '.join(others)}, or {last}."
    )


def exporter_for(path: Path, table: str | None = None) -> Exporter:
    """Check the arguments before any recording is read, and return the function that exports."""
    suffix = suffix_of(path)
    if table is not None:
        if suffix != ".csv":
            raise ValueError(f"A table is chosen only for a .csv, and {str(path)!r} is a {suffix}.")
        return functools.partial(_export_csv, table=checks.one_of("table", table, tables.DTYPES))
    writer = _BY_SUFFIX[suffix]
    function = pkgutil.resolve_name(writer.function)
    return function if writer.takes_path else functools.partial(_export_file, function)
