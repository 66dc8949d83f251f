"""What the commands that make the page share."""

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path

from pynvmlx._base.errors import Error
from pynvmlx._base.formatting import printable
from pynvmlx._cli import reading, writing
from pynvmlx._formats.writers.shared.files import replacing
from pynvmlx._report import html as page


def _refuse_other_file(target: Path) -> None:
    """As in `report --html rank*.json`, where the page's name is forgotten."""
    if target.suffix.lower() not in (".html", ".htm"):
        with target.open("rb") as file:
            if not b"<!doctype html".startswith(file.read(14).lower()):
                raise Error(
                    f"{target} is not a page, so it is not replaced. --html takes the name to "
                    "write, such as run.html."
                )


def render(arguments: argparse.Namespace, target: Path | None = None) -> bytes:
    """`target` is where it will be written."""
    names = [os.path.basename(os.path.abspath(path)) for path in arguments.recording]
    title = names[0] + (f" and {len(names) - 1:,} more" if len(names) > 1 else "")
    with reading.progress() as follow:
        recording = reading.open_recording(arguments)
        if target:
            writing.refuse_own_input(target, recording.files)
        # The chosen ranks may have begun later than the recording.
        start_s = (arguments.start or 0) if arguments.ranks is None else None
        made = page.render(follow(recording), title, libraries=arguments.libraries, start_s=start_s)
    for remark in made.remarks:
        print(f"pynvmlx: {printable(remark)}", file=sys.stderr)
    return made.html


def write(target: Path, make_html: Callable[[], bytes]) -> None:
    """A target that cannot be written shows before the page is made, which may take minutes."""
    with writing.unwinding_when_terminated(), replacing(target) as file:
        size = file.write(make_html())
    print(f"Wrote {target} ({size:,} bytes). Open it in any browser.", file=sys.stderr)


def export(arguments: argparse.Namespace, target: Path) -> None:
    if target.is_file():
        writing.refuse_own_input(target, filter(Path.is_file, map(Path, arguments.recording)))
        _refuse_other_file(target)
    write(target, lambda: render(arguments, target))
