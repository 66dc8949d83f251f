"""Find a log's header, or explain what the file is if it has none."""

import csv
import re
from collections.abc import Sequence

from pynvmlx._base.errors import FormatError
from pynvmlx._formats.readers.shared.request import UnrelatedFileError, unrelated
from pynvmlx._formats.readers.smi import fields

#: The comma comes last, because in a file with another separator it may be a decimal mark.
SEPARATORS = "\t;|,"
_LOGGED = re.compile(r"\d (MiB|%|W|MHz)\b|\d %|\d{4}/\d\d/\d\d \d\d:|NVIDIA|Tesla|GPU-|\[N/A]")
_ONLY_NUMBERS = re.compile(r"[\d .]+([,;\t][\d .]+)+")
_OF_PROCESSES = re.compile(r"(?=.*\bpid\b).*(process_name|used_(gpu_)?memory|max_memory_usage)")
_HOW_TO_LOG = "Log with `nvidia-smi --query-gpu=timestamp,index,memory.used,... --format=csv -l 1`"


def cells_of(line: str, separator: str) -> list[str]:
    if '"' not in line:
        return [cell.strip() for cell in line.split(separator)]
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def find(line: str) -> tuple[str, list[str]] | None:
    """Return the separator and the cells, if at least half of the non-empty cells name fields."""
    best, most = None, 0
    for separator in SEPARATORS:
        cells = cells_of(line, separator)
        known = [field for cell in cells if (field := fields.find(cell))]
        is_log = any(field.role == "metric" for field in known)
        if is_log and len(known) > most and 2 * len(known) >= len(list(filter(None, cells))):
            best, most = (separator, cells), len(known)
    return best


def _separator_of(row: str) -> str:
    return next((each for each in SEPARATORS if each in row), ",")


def _unknown_header(line: str, row: str) -> FormatError | None:
    """If `line` looks like a header of `row`, return an error that says why it is not accepted."""
    headings, cells = (cells_of(each, _separator_of(row)) for each in (line, row))
    if len(headings) != len(cells) or 2 * len(list(filter(None, headings))) <= max(len(cells), 2):
        return None
    if not (unknown := [name[:40] for name in headings if name and not fields.find(name)]):
        return UnrelatedFileError(f"it is a log of nvidia-smi that has no metric. {_HOW_TO_LOG}")
    return UnrelatedFileError(
        "it is not a pynvmlx recording, but a table with fields that nvidia-smi does not know: "
        f"{', '.join(map(repr, unknown[:10]))}. If it is a log of nvidia-smi, name its "
        f"{len(cells)} columns as --query-gpu did, in the header, with --columns or with "
        "load(columns=...)"
    )


def missing(title: list[str], given: Sequence[str] | None) -> FormatError:
    """Return the error for a file with no header, and no row that fits the `given` columns."""
    rows = [t for t in title if _LOGGED.search(t) or _ONLY_NUMBERS.fullmatch(t)]
    if any(map(_OF_PROCESSES.match, title)):
        return UnrelatedFileError(
            "it is nvidia-smi's list of processes without their used_gpu_memory. Log with "
            "`nvidia-smi --query-compute-apps=timestamp,gpu_uuid,pid,used_gpu_memory --format=csv`"
        )
    above = title[: title.index(rows[0])] if rows and not given else []
    if above and (error := _unknown_header(above[-1], rows[0])):
        return error
    if not rows or (given is None and 2 * len(rows) <= len(title)):
        return unrelated("not a pynvmlx recording, but text with no header of nvidia-smi's")
    width, sample = len(cells_of(rows[0], _separator_of(rows[0]))), rows[0][:80]
    if given:
        return FormatError(
            f"{len(given)} columns are named, but its rows have {width}, as in {sample!r}"
        )
    return FormatError(
        f"it looks like a log of nvidia-smi without a header, as in {sample!r}. Name its "
        f"{width} columns as --query-gpu did, with --columns or with load(columns=...)"
    )
