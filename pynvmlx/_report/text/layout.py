"""Fit paragraphs and tables to the terminal. Names are shortened, and figures never are."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from pynvmlx._base import shortening
from pynvmlx._base.formatting import printable

#: A line's text, and rich's name for its style.
Line = tuple[str, str]
_Cells = Sequence[Sequence[str]]

_MIN_WIDTH = 16
#: A name that would be cut to fewer characters than this gets a line of its own.
_MIN_NAME_WIDTH = 48


@dataclass
class Section:
    title: str
    #: The last column is the name. Only it may hold untrusted text, and only it is shortened.
    headers: Sequence[str]
    rows: list[Sequence[str]]
    remarks: list[str] = field(default_factory=list)
    forms_of: shortening.Forms = shortening.plain_forms
    #: Whether names may be cut short rather than get lines of their own.
    is_name_minor: bool = False


def _width(cells: _Cells, gap: int) -> int:
    return sum(max(map(len, column)) + gap for column in zip(*cells, strict=True)) - gap


class Layout:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._width, self._encoding = max(console.width, _MIN_WIDTH), console.encoding

    def paragraph(
        self, text: str, style: str = "", bullet: str = "", max_lines: int | None = None
    ) -> list[Line]:
        """Wrap text without breaking a word, which may be a number or a path."""
        lines = textwrap.wrap(
            printable(text, self._encoding),
            self._width,
            initial_indent=bullet,
            subsequent_indent=" " * len(bullet),
            break_long_words=False,
            break_on_hyphens=False,
        )
        if max_lines is not None and len(lines) > max_lines:
            last = f"{lines[max_lines - 1]} {lines[max_lines].lstrip()}"[: self._width - 3]
            lines[max_lines - 1 :] = [f"{last}..."]
        return [(line, style) for line in lines]

    def table(self, section: Section) -> Iterator[Line]:
        yield from self.paragraph(section.title, "bold")
        yield from self._rows(section)
        for remark in section.remarks:
            yield from self.paragraph(remark, "dim")

    def _rows(self, section: Section) -> Iterator[Line]:
        """Try figures and names side by side, then with less spacing, then with names below."""
        labels = [printable(row[-1], self._encoding) for row in section.rows]
        wanted = shortening.room_wanted(labels, section.forms_of, cell_len)
        wanted = min(wanted, _MIN_WIDTH if section.is_name_minor else _MIN_NAME_WIDTH)
        wanted = max(wanted, len(section.headers[-1]))
        spaced = [section.headers[:-1], *(row[:-1] for row in section.rows)]
        tight = [spaced[0], *([cell.replace(" ", "") for cell in row] for row in spaced[1:])]

        for cells, gap in (spaced, 2), (tight, 1):
            if (room := self._width - _width(cells, gap) - 2) >= wanted:
                names = shortening.shorten(labels, room, section.forms_of, cell_len)
                header, *lines = self._aligned(cells, gap)
                yield f"{header}  {section.headers[-1]}", "dim"
                for line, name in zip(lines, names, strict=True):
                    yield f"{line}  {name}".rstrip(), ""
                return

        cells, gap = (spaced, 2) if _width(spaced, 2) <= self._width else (tight, 1)
        headers, *figures = zip(*self._wrapped(cells, gap), strict=True)
        yield from ((line, "dim") for line in headers)
        names = shortening.shorten(labels, self._width - 2, section.forms_of, cell_len)
        for own, name in zip(figures, names, strict=True):
            yield from ((line, "") for line in own)
            if name:
                yield f"  {name}".rstrip(), "cyan"

    def _wrapped(self, cells: _Cells, gap: int) -> Iterator[list[str]]:
        """Split the columns into groups that fit, where rich would cut the figures instead."""
        while count := len(cells[0]):
            while count > 1 and _width([row[:count] for row in cells], gap) > self._width:
                count -= 1
            yield self._aligned([row[:count] for row in cells], gap)
            cells = [row[count:] for row in cells]

    def _aligned(self, cells: _Cells, gap: int) -> list[str]:
        columns = (Column(justify="right", no_wrap=True) for _ in cells[0])
        grid = Table.grid(*columns, padding=(0, gap, 0, 0), collapse_padding=False, pad_edge=True)
        for row in cells:
            grid.add_row(*map(Text, row))
        options = self._console.options.update_width(_width(cells, gap) + gap)
        lines = self._console.render_lines(grid, options, pad=False)
        return ["".join(segment.text for segment in line).rstrip() for line in lines]
