"""How long `pynvmlx top` takes to open on a day of many ranks."""

import os
import pty
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from data import running_day
from harness.timing import interval, show

_RANKS, _ROUNDS = 64, 5
_TOP = sys.executable, "-m", "pynvmlx", "top"
#: How many steps the latest window has.
_CASES = {"standby": 0, "continuous": 6, "after a capture": 190}


def _first_screen_s(folder: Path) -> float:
    ours, theirs = pty.openpty()
    start, shown = time.perf_counter(), b""
    with subprocess.Popen(
        [*_TOP, folder], stdin=theirs, stdout=theirs, env=os.environ | {"TERM": "xterm"}
    ) as top:
        os.close(theirs)
        while b"Current line" not in shown:
            shown += os.read(ours, 2**16)
        seconds = time.perf_counter() - start
        top.kill()
    os.close(ours)
    return seconds


def _once_s(folder: Path, *, has_steps: bool) -> float:
    start = time.perf_counter()
    shown = subprocess.check_output([*_TOP, folder, "--once"], text=True)
    seconds = time.perf_counter() - start
    step = r"[\d.]+ ms" if has_steps else "n/a"
    if len(re.findall(rf"^ *\d+ .*  {step} .*%.*gpt\.py:", shown, re.MULTILINE)) != _RANKS:
        raise RuntimeError(f"Some rank lacks its step time, utilization or line:\n{shown}")
    return seconds


def opening() -> None:
    """The live view leaves some ranks' steps for its later screens, and `--once` finds them all."""
    for label, steps in _CASES.items():
        with tempfile.TemporaryDirectory() as parent:
            running_day.save(folder := Path(parent, "run"), _RANKS, steps)
            os.sync()  # Otherwise the system writes gigabytes while the commands are timed.
            first = [_first_screen_s(folder) for _ in range(_ROUNDS)]
            once = [_once_s(folder, has_steps=steps > 0) for _ in range(_ROUNDS)]
        show(f"{label}: the first screen, s (target 2)", interval(first, form="{:.2f}"))
        show("    --once, s", interval(once, form="{:.2f}"))
