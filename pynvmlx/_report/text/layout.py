"""Tables of figures and a name, laid out as lines of a given width."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from rich.cells import cell_len
from rich.console import Console

from pynvmlx._base import shortening
from pynvmlx._base.formatting import printable

#: A line's text, and rich's name for its style.
Line = tuple[str, str]

_LEAST_WIDTH = 16
#: Rather than be cut to less than this, names get lines of their own.
_FAIR_ROOM = 48


@dataclass
class Section:
    title: str
    #: The last column is the name. It alone may hold foreign text, and it alone is ever cut.
    headers: Sequence[str]
    rows: list[Sequence[str]]
    remarks: list[str] = field(default_factory=list)
    forms_of: shortening.Forms = shortening.plain_forms
    #: Whether the names only add to the figures, so that they need no lines of their own.
    is_name_minor: bool = False


def _widths(cells: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(len, column)) for column in zip(*cells, strict=True)]


class Layout:
    def __init__(self, console: Console) -> None:
        self._width, self._encoding = max(console.width, _LEAST_WIDTH), console.encoding

    def paragraph(self, text: str, style: str = "", bullet: str = "") -> list[Line]:
        """A word is never broken, since it may be a number or a path."""
        lines = textwrap.wrap(
            printable(text, self._encoding),
            self._width,
            initial_indent=bullet,
            subsequent_indent=" " * len(bullet),
            break_long_words=False,
            break_on_hyphens=False,
        )
        return [(line, style) for line in lines]

    def table(self, section: Section) -> Iterator[Line]:
        yield from self.paragraph(section.title, "bold")
        yield from self._rows(section)
        for remark in section.remarks:
            yield from self.paragraph(remark, "dim")

    def _rows(self, section: Section) -> Iterator[Line]:
        labels = [printable(row[-1], self._encoding) for row in section.rows]
        wanted = shortening.room_wanted(labels, section.forms_of, cell_len)
        wanted = min(wanted, _LEAST_WIDTH if section.is_name_minor else _FAIR_ROOM)
        wanted = max(wanted, len(section.headers[-1]))
        airy = [section.headers[:-1], *(row[:-1] for row in section.rows)]
        tight = [airy[0], *([cell.replace(" ", "") for cell in row] for row in airy[1:])]

        for cells, gap in (airy, 2), (tight, 1):
            room = self._width - sum(width + gap for width in _widths(cells)) - (2 - gap)
            if room >= wanted:
                short = shortening.shorten(labels, room, section.forms_of, cell_len)
                figures = self._figures(cells, gap)
                yield f"{figures[0][0]}  {section.headers[-1]}", "dim"
                for (line,), name in zip(figures[1:], short, strict=True):
                    yield f"{line}  {name}".rstrip(), ""
                return

        header, *figures = self._figures(airy, 2)
        if len(header) > 1:
            header, *figures = self._figures(tight, 1)
        yield from ((line, "dim") for line in header)
        short = shortening.shorten(labels, self._width - 2, section.forms_of, cell_len)
        for lines, name in zip(figures, short, strict=True):
            yield from ((line, "") for line in lines)
            if name:
                yield f"  {name}".rstrip(), "cyan"

    def _figures(self, cells: Sequence[Sequence[str]], gap: int) -> list[list[str]]:
        """For each row its line, or several where the page is too narrow for one."""
        widths = _widths(cells)
        folds: list[list[int]] = [[]]
        for column, width in enumerate(widths):
            if folds[-1] and sum(widths[c] + gap for c in folds[-1]) + width > self._width:
                folds.append([])
            folds[-1].append(column)
        return [
            [(" " * gap).join(row[c].rjust(widths[c]) for c in fold) for fold in folds]
            for row in cells
        ]
