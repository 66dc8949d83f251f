"""Put blocks of lines on a terminal, or in a batch job's log."""

import os
from collections.abc import Iterable

from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style

from pynvmlx._report.text.layout import Layout, Line

_LOG_WIDTH = 160


def new_console(*, stderr: bool = False) -> Console:
    """A console as wide as the terminal or COLUMNS. For a file or a pipe it is wide, not 80."""
    console = Console(stderr=stderr)
    has_width = console.is_terminal or os.environ.get("COLUMNS", "").isdigit()
    if not (has_width and console.width):
        console.width = _LOG_WIDTH
    return console


def listed(layout: Layout, heading: str, items: list[str]) -> list[Line]:
    lines = [line for item in items for line in layout.paragraph(item, bullet="- ")]
    return layout.paragraph(heading, "bold") + lines


def print_blocks(console: Console, blocks: Iterable[list[Line]]) -> None:
    """Print the blocks, with an empty line between them."""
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
