"""Put blocks of lines on a terminal, or in a batch job's log."""

from collections.abc import Iterable

from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style

from pynvmlx._report.text.layout import Line, Page

_LOG_WIDTH = 160


def page_for(console: Console) -> Page:
    """For a file rich takes 80, or another stream's width, unless COLUMNS or its caller chose."""
    is_known = getattr(console, "_width", None) or (console.is_terminal and console.width)
    return Page(console.width if is_known else _LOG_WIDTH, console.encoding, cell_len)


def listed(page: Page, heading: str, items: list[str]) -> list[Line]:
    lines = [line for item in items for line in page.paragraph(item, bullet="- ")]
    return page.paragraph(heading, "bold") + lines


def print_blocks(console: Console, blocks: Iterable[list[Line]]) -> None:
    """With an empty line between them."""
    segments: list[Segment] = []
    for block in filter(None, blocks):
        segments += [Segment.line()] * bool(segments)
        for text, style in block:
            segments += Segment(text, Style.parse(style) if style else None), Segment.line()
    # If rich wrote it, a closed pipe would end the process with a status of rich's choosing.
    with console.capture() as captured:
        console.print(Segments(segments), crop=False, end="")
    console.file.write(captured.get())
    console.file.flush()
