"""Print the screen once, or redraw it until the user quits."""

import argparse
import contextlib
import math
import select
import sys
import time
from collections.abc import Callable, Iterator

from rich.text import Text

from pynvmlx._cli import writing
from pynvmlx._cli.top import screen
from pynvmlx._cli.top.status import Watcher
from pynvmlx._report.text.layout import Layout
from pynvmlx._report.text.printing import new_console, print_blocks

_PERIOD_S, _BUDGET_S = 1.0, 0.5


@contextlib.contextmanager
def _keys() -> Iterator[Callable[[float], str]]:
    """Yield a function that waits so long for a key. It returns "" if none is pressed."""
    if sys.platform == "win32" or not (sys.stdin and sys.stdin.isatty()):

        def wait(seconds: float) -> str:
            time.sleep(seconds)
            return ""

        yield wait
        return
    import termios
    import tty

    settings = termios.tcgetattr(sys.stdin)
    tty.setcbreak(sys.stdin)
    try:
        yield (
            lambda seconds: (
                (sys.stdin.read(1) or "q") if select.select([sys.stdin], [], [], seconds)[0] else ""
            )
        )
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, settings)


def run(arguments: argparse.Namespace) -> int:
    watcher, console = Watcher(arguments.folder, arguments.ranks), new_console()
    if arguments.once or not console.is_terminal:
        statuses, layout = watcher.look(math.inf), Layout(console)
        blocks = screen.blocks(watcher.metadata, statuses, layout, None)
        print_blocks(console, [*blocks, *screen.stacks(statuses, layout)])
        return 0
    with (
        contextlib.suppress(KeyboardInterrupt),
        writing.unwinding_when_terminated(),
        _keys() as wait_for_key,
        console.screen() as view,
    ):
        while True:
            statuses = watcher.look(_BUDGET_S)
            blocks = screen.blocks(watcher.metadata, statuses, Layout(console), console.height)
            lines = [line for block in filter(None, blocks) for line in (*block, ("", ""))]
            lines.append(("q quits. --once prints each thread's stack.", "dim"))
            view.update(Text("\n", no_wrap=True).join(Text(*line) for line in lines))
            is_behind = any(status.traced is None for status in statuses)
            if wait_for_key(0 if is_behind else _PERIOD_S) == "q":
                break
    return 0
