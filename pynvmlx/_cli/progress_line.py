"""The line of progress that a command shows on a terminal."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from pynvmlx._base import progress
from pynvmlx._base.formatting import printable


@contextlib.contextmanager
def shown(first_text: str) -> Iterator[Callable[[str], None]]:
    """Show what is reported to `progress`, and the texts passed to the function that is yielded."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda text: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(first_text, spinner="line") as status:

        def show(text: str) -> None:
            status.update(Text(printable(text), no_wrap=True))

        with progress.shown_by(show):
            yield show
