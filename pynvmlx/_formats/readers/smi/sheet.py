"""Split a log into columns of text, skipping titles, repeated headers and broken lines."""

import re
from array import array
from collections.abc import Iterator
from typing import TextIO

import numpy as np
from numpy.typing import NDArray

from pynvmlx._base.errors import FormatError
from pynvmlx._formats.readers.shared.request import Request
from pynvmlx._formats.readers.smi import fields, headers
from pynvmlx._formats.readers.smi.fields import Field

MAX_LINE_LENGTH = 2**16
MAX_TITLE_LINES = 100
MAX_COLUMNS = 512

_WHOLE_CELL = re.compile(r".*(\d ?(MiB|%|W|MHz)|]|N/A)")
_TWO_DECIMALS = re.compile(r"\d+[.,]\d\d")
_DIGIT = re.compile(r"\d")


class Column:
    """Logs repeat their values, so each distinct text is stored and parsed only once."""

    def __init__(self, field: Field) -> None:
        self.field = field
        self.texts = {"": 0}
        self.ids = array("i")

    def pad(self, rows: int) -> None:
        self.ids.extend(array("i", [0]) * (rows - len(self.ids)))

    def numbers(self) -> NDArray[np.int32]:
        """Return each row's index into `texts`."""
        return np.asarray(self.ids, np.int32)


class Sheet:
    def __init__(self, file: TextIO, request: Request) -> None:
        self._path, self._given = request.path, request.log.columns
        #: A metric has a column for each unit in which a header gives it.
        self.columns: dict[str, Column] = {}
        #: The line number of each row.
        self.lines = array("q")
        self.separator = ","
        self._layout: list[Column | None] = []
        self._damage: dict[str, tuple[int, int]] = {}
        self._unknown: dict[str, None] = {}
        self._title: list[str] = []
        #: The line number and cell count of the first complete line that does not fit the header.
        self._misfit: tuple[int, int] | None = None
        for number, line, has_ended in _lines(file):
            self._take(number, line, has_ended)
        if not self._layout:
            raise headers.missing(self._title, self._given)
        if not self.rows:
            raise self._no_rows()
        for column in self.columns.values():
            column.pad(self.rows)
        metrics = {c.field.name for c in self.columns.values() if c.field.role == "metric"}
        if self.lists_processes and len(metrics) > 1:
            raise FormatError("it has rows of both GPUs and processes. Log each to its own file")

    @property
    def rows(self) -> int:
        return len(self.lines)

    @property
    def lists_processes(self) -> bool:
        return any(column.field.name == "process_memory" for column in self.columns.values())

    @property
    def damaged(self) -> int:
        return sum(count for _, count in self._damage.values())

    def damage(self, what: str, line: int, count: int = 1) -> None:
        first, earlier = self._damage.get(what, (line, 0))
        self._damage[what] = min(first, line), earlier + count

    def first_line(self, column: Column, text: str) -> int:
        return self.lines[column.ids.index(column.texts[text])]

    def notes(self) -> list[str]:
        notes = [
            f"In {self._path}, lines that {what}: {count:,}, from line {first:,}."
            for what, (first, count) in self._damage.items()
        ]
        if self._unknown:
            names = ", ".join(map(repr, self._unknown))
            notes.append(f"In {self._path}, columns unknown to nvidia-smi are left out: {names}.")
        return notes

    def _lay_out(self, separator: str, headings: list[str]) -> None:
        self.separator, self._layout = separator, []
        for heading in headings:
            is_of_process = heading == "name" and "pid" in headings
            field, column = fields.find("process_name" if is_of_process else heading), None
            if field and field.role != "other":
                key = f"{field.name} {field.unit}".strip()
                column = self.columns.setdefault(key, Column(field))
                column.pad(self.rows)
            elif heading.strip() and not field and len(self._unknown) < MAX_COLUMNS:
                self._unknown[heading] = None
            self._layout.append(None if column in self._layout else column)
            if max(len(self.columns), len(self._layout)) > MAX_COLUMNS:
                raise FormatError(f"it has more than {MAX_COLUMNS} columns")
        while not headings[len(self._layout) - 1].strip() and self._given is None:
            self._layout.pop()
        self._header = headings

    def _take(self, number: int, line: str, has_ended: bool) -> None:
        if not self._layout and not self._begin(line):
            return
        cells = headers.cells_of(line, self.separator)
        if cells == self._header or not any(cells):
            return
        # A run with other fields may have been appended. A header has few digits.
        if len(_DIGIT.findall(line)) * 20 < len(line) and (heading := headers.find(line)):
            self._lay_out(*heading)
            return
        width = len(self._layout)
        # A process's name may be a command line with commas, which nvidia-smi does not quote.
        if len(cells) > width and self.lists_processes and line.count(", ") == width - 1:
            cells = [cell.strip() for cell in line.split(", ")]
        if len(cells) < width or any(cells[width:]):
            what = "have other columns than the header" if has_ended else "are cut off"
            self.damage(f"{what}, and are left out", number)
            self._misfit = self._misfit or ((number, len(cells)) if has_ended else None)
            return
        if not has_ended and len(cells) == width and self._may_be_cut(cells[-1]):
            if (last := self._layout[-1]) and last.field.role != "metric":
                self.damage("are cut off, and are left out", number)
                return
            self.damage("have no end, so that their last value may be cut off and is NaN", number)
            cells[-1] = ""
        self.lines.append(number)
        for column, cell in zip(self._layout, cells, strict=False):
            if column:
                column.ids.append(column.texts.setdefault(cell, len(column.texts)))

    def _may_be_cut(self, cell: str) -> bool:
        column = self._layout[-1]
        if column is None or _WHOLE_CELL.fullmatch(cell):
            return False
        # nvidia-smi gives a field a fixed number of decimals.
        numbers = [text for text in column.texts if text[:1].isdigit()]
        is_fixed = len(column.texts) > 2 and numbers and all(map(_TWO_DECIMALS.fullmatch, numbers))
        if is_fixed and _TWO_DECIMALS.fullmatch(cell):
            return False
        is_number = column.field.role != "identity"
        others = (text for text in column.texts if text[:1].isdigit() or not is_number or not cell)
        return any(
            len(text) > len(cell) and (is_number or text.startswith(cell)) for text in others
        )

    def _begin(self, line: str) -> bool:
        """Look for the header. Return True if the line is the first row of a headerless log."""
        if heading := headers.find(line):
            self._lay_out(*heading)
            return False
        for separator in headers.SEPARATORS if self._given and _DIGIT.search(line) else "":
            cells, given = headers.cells_of(line, separator), list(self._given or ())
            fits = len(cells) >= len(given) and not any(cells[len(given) :])
            is_split = separator in line or separator == ","
            if fits and is_split and 2 * len(list(filter(None, cells))) > len(given):
                self._lay_out(separator, given)
                return True
        self._title.append(line)
        if len(self._title) > MAX_TITLE_LINES:
            raise headers.missing(self._title, self._given)
        return False

    def _no_rows(self) -> FormatError:
        if not self._misfit:
            return FormatError(
                "it is a log of nvidia-smi that has a header, but no whole row. nvidia-smi may "
                "hold rows back while it writes to a file, so stop it with SIGINT before reading"
            )
        (number, cells), width = self._misfit, len(self._layout)
        advice = "Give the log as nvidia-smi wrote it"
        if cells > width and self.separator == ",":
            advice = "If its numbers have decimal commas, save it with semicolons between the cells"
        return FormatError(
            f"no row fits its header: line {number:,} has {cells} cells, and the header has "
            f"{width}. {advice}"
        )


def _lines(file: TextIO) -> Iterator[tuple[int, str, bool]]:
    """Yield each non-blank line with its number, and whether it ends with a line break."""
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH + 1), ""), 1):
        if len(line) > MAX_LINE_LENGTH:
            raise FormatError(f"its line {number:,} is longer than {MAX_LINE_LENGTH:,} characters")
        # A crash leaves NULs, and `cat` leaves invisible markers where two files meet.
        if text := line.replace("\0", "").rstrip("\r\n").lstrip("\ufeff").strip(" \x1a"):
            yield number, text, line[-1] in "\r\n"
