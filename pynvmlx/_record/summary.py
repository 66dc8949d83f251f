"""What `record` prints when the job has ended."""

import os
import shlex
import time
from pathlib import Path

from pynvmlx._formats.pnx import chunks
from pynvmlx._record.folder import LAUNCHER_PREFIX, Run
from pynvmlx._record.problems import remark

# About ten million kernels. A larger recording would keep a job's nodes waiting for its summary.
_MOST_BYTES = 2**26
_PATIENCE_S = 5.0
_ROWS = 10


def _wait_for_other_ranks(folder: Path, size: int) -> None:
    closed: set[Path] = set()
    deadline = time.monotonic() + _PATIENCE_S
    while len(closed) < size and time.monotonic() < deadline:
        time.sleep(0.05)
        for path in set(folder.glob(f"{LAUNCHER_PREFIX}*{chunks.SUFFIX}")) - closed:
            with path.open("rb") as file:
                closed |= {path} if chunks.is_closed(file) else set()


def _print_report(folder: Path) -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Or it starts a thread on every core.
    from rich.console import Console

    from pynvmlx._formats.pnx.reader import Recording
    from pynvmlx._report.terminal import print_report

    print_report(Recording([folder]), Console(stderr=True), top=_ROWS)


def show(folder: Path, run: Run, status: int) -> None:
    """Of several ranks the first speaks for all."""
    if run.rank > 0:
        return
    if status == 0:  # A launcher ends the other ranks only when it hears of a failure.
        _wait_for_other_ranks(folder, run.size)
    size = sum(path.stat().st_size for path in folder.glob("*" + chunks.SUFFIX))
    if size <= _MOST_BYTES:
        _print_report(folder)
    remark(f"Recorded {size:,} bytes. To see it all: pynvmlx report {shlex.quote(str(folder))}")
